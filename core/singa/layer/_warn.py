"""Warnings that point at the user's line."""

import inspect
import warnings


def warn(message: str) -> None:
    """Warn from the nearest caller outside singa. No fixed `stacklevel` fits, since the depth differs by layer."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith("singa."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
