"""The hook through which `singa.profile` times each call of a program."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from singa.graph._value import Run

timer: ContextVar[Callable[[Run, Any], Run] | None] = ContextVar("timer", default=None)
"""From what a call runs and its `Origin`, to what is run in its place."""
current = timer.get
