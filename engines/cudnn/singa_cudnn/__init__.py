"""The cuDNN engine: ``layer.engine = "cudnn"``."""

__all__ = ["version"]


def version() -> int:
    """The installed cuDNN's version, such as 91900 for 9.19.0. It needs no GPU.

    Raises `EngineError` if cuDNN cannot be loaded.
    """
    from singa_cudnn._library import lib

    return int(lib.cudnnGetVersion())
