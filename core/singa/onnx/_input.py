"""The description of one of a model's inputs."""

from typing import Any, NamedTuple


class Input(NamedTuple):
    """An input's shape, batch axis included, and its dtype. A free axis has a name in place of its size.

    >>> Input(("batch", "steps"), "int64")
    Input(shape=('batch', 'steps'), dtype='int64')
    """

    shape: tuple[int | str, ...]
    dtype: Any = "float32"
