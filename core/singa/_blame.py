"""Saying where an error or a warning comes from."""

import inspect
import warnings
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


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the nearest caller outside singa. No fixed `stacklevel` would fit all the ways to get here."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and str(frame.f_globals.get("__name__")).startswith("singa."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
