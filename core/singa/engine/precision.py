"""The current value of `singa.precision`, and how it is applied to specs."""

import dataclasses
import functools
import os
import threading
from typing import Any, TypeVar

from singa import _checks
from singa.engine.specs import PRECISIONS, Product, Spec

__all__: list[str] = []

S = TypeVar("S", bound=Spec)


class _Precision:
    name: str | None = None


class _PerThreadPrecision(_Precision, threading.local):
    pass


_main_thread, _this_thread = _Precision(), _PerThreadPrecision()


def current() -> str:
    """The precision that this thread has set, or else the main thread's, or else the environment's."""
    return _this_thread.name or _main_thread.name or _from_environment()


@functools.cache
def _from_environment() -> str:
    if name := os.environ.get("SINGA_PRECISION"):
        return _checks.choice("SINGA_PRECISION", name, PRECISIONS)
    return "float32" if os.environ.get("SINGA_TF32", "0") in ("", "0") else "tf32"


class Setting:
    """Sets the precision as soon as it is created. As a context manager, it restores the old one after the block."""

    def __init__(self, name: str) -> None:
        self._target = _main_thread if threading.current_thread() is threading.main_thread() else _this_thread
        self._before = self._target.name
        self._target.name = _checks.choice("precision", name, PRECISIONS)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: Any) -> None:
        self._target.name = self._before


def with_precision(spec: S, name: str | None = None) -> S:
    """`spec` with the precision `name`, by default the current one. Only a float32 `Product` is changed."""
    if not isinstance(spec, Product) or spec.dtype != "float32":
        return spec
    return dataclasses.replace(spec, precision=name or current())
