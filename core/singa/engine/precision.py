"""The value of `singa.precision`, and how it reaches the specs of products."""

import dataclasses
import functools
import os
import threading
from typing import Any, TypeVar

from singa import _checks
from singa.engine.specs import PRECISIONS, Product, Spec

__all__: list[str] = []

S = TypeVar("S", bound=Spec)


class _Choice:
    name: str | None = None


class _ThreadChoice(_Choice, threading.local):
    pass


_main, _own = _Choice(), _ThreadChoice()


def current() -> str:
    """This thread's choice, or else the main thread's, or else the environment's."""
    return _own.name or _main.name or _from_environment()


@functools.cache
def _from_environment() -> str:
    if name := os.environ.get("SINGA_PRECISION"):
        return _checks.choice("SINGA_PRECISION", name, PRECISIONS)
    return "float32" if os.environ.get("SINGA_TF32", "0") in ("", "0") else "tf32"


class Setting:
    """Takes effect when it is made. As a context manager, it is undone at the end of the block."""

    def __init__(self, name: str) -> None:
        self._choice = _main if threading.current_thread() is threading.main_thread() else _own
        self._before, self._choice.name = self._choice.name, _checks.choice("precision", name, PRECISIONS)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: Any) -> None:
        self._choice.name = self._before


def permitting(spec: S, name: str | None = None) -> S:
    """`spec` with the precision `name`, by default the current one. Only products in float32 have a precision."""
    if not isinstance(spec, Product) or spec.dtype != "float32":
        return spec
    return dataclasses.replace(spec, precision=name or current())
