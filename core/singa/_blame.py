"""Adding the place that a `SingaError` came from to its message."""

from collections.abc import Iterator
from contextlib import contextmanager

from singa.errors import SingaError


@contextmanager
def prefixed(prefix: str) -> Iterator[None]:
    """Put `prefix`, such as a file's name, before the message of any `SingaError` that the block raises."""
    try:
        yield
    except SingaError as error:
        error.args = (f"{prefix}{error}",)
        raise
