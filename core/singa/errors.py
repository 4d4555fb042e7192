"""Each error that singa raises is a `SingaError`, and also an instance of the built-in exception that fits.

An error from the operating system, such as a write to a full disk, stays an `OSError`.
"""

__all__ = [
    "ArgumentError",
    "ArgumentTypeError",
    "DeviceMemoryError",
    "EngineError",
    "FallbackError",
    "FallbackWarning",
    "FormatError",
    "IndexingError",
    "MissingDependencyError",
    "MissingFileError",
    "NonFiniteError",
    "SettingError",
    "ShapeError",
    "SingaError",
    "StateError",
    "UnsupportedError",
]


class SingaError(Exception):
    """The base class of all singa's errors."""


class ArgumentError(SingaError, ValueError):
    """An argument has the right type and an unusable value."""


class ArgumentTypeError(SingaError, TypeError):
    """An argument has the wrong type."""


class ShapeError(ArgumentError):
    """A tensor's shape does not fit the operation."""


class IndexingError(ArgumentError, IndexError):
    """An index or an axis does not fit the array."""


class SettingError(ArgumentError, KeyError):
    """A config has no such key, or breaks one of its restrictions."""

    __str__ = ValueError.__str__  # a KeyError would put the message in quotes


class StateError(SingaError, RuntimeError):
    """A call came too early, such as a backward pass before any forward pass."""


class UnsupportedError(SingaError, NotImplementedError):
    """The request is valid, but this layer or format has no way to meet it."""


class EngineError(SingaError, RuntimeError):
    """An engine is unknown, broken or without a device."""


class FallbackError(EngineError):
    """An operation would take a slow fallback, and ``SINGA_STRICT=1`` forbids that."""


class FallbackWarning(UserWarning):
    """An operation runs on another engine or device than the one that was asked for."""


class DeviceMemoryError(SingaError, MemoryError):
    """A device has no room for an array. The device stays usable."""


class NonFiniteError(SingaError, FloatingPointError):
    """Training has reached a cost or a weight that is NaN or infinite."""


class FormatError(SingaError, ValueError):
    """A file is damaged, or is not what its reader expects."""


class MissingFileError(SingaError, FileNotFoundError):
    """A file or folder does not exist."""


class MissingDependencyError(SingaError, ImportError):
    """A feature needs a package that is not installed."""

    __str__ = Exception.__str__  # an ImportError would ignore a change to `args`, such as an added file name
