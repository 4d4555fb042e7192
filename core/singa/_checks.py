"""Argument checks. Each takes the argument's description, such as ``"conv1: stride"``, and returns the clean value."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from singa.errors import ArgumentError, ArgumentTypeError

# Every axis, window and count fits a C int, so that no kernel has to guard its own arguments.
LARGEST_SIZE = 2**31 - 1


def integer(what: str, value: Any, low: int = 1, high: int = LARGEST_SIZE) -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise ArgumentTypeError(f"{what} must be an integer, got {value!r}.")
    number = int(value)
    if number < low:
        raise ArgumentError(f"{what} must be at least {low}, got {number}.")
    if number > high:
        raise ArgumentError(f"{what} must be at most {high}, got {number}.")
    return number


def real(
    what: str,
    value: Any,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    above: float = -math.inf,
    below: float = math.inf,
) -> float:
    """A finite number; `low` and `high` are inclusive bounds, `above` and `below` exclusive ones."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ArgumentTypeError(f"{what} must be a number, got {value!r}.")
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    rules = (
        (math.isfinite(number), "finite"),
        (number >= low, f"at least {low:g}"),
        (number <= high, f"at most {high:g}"),
        (number > above, f"above {above:g}"),
        (number < below, f"below {below:g}"),
    )
    for holds, rule in rules:
        if not holds:
            raise ArgumentError(f"{what} must be {rule}, got {value!r}.")
    return number


def boolean(what: str, value: Any) -> bool:
    if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
        raise ArgumentTypeError(f"{what} must be True or False, got {value!r}.")
    return bool(value)


def text(what: str, value: Any) -> str:
    if not isinstance(value, str):
        raise ArgumentTypeError(f"{what} must be a string, got {value!r}.")
    return value


def choice(what: str, value: Any, options: Collection[str]) -> str:
    """The item of `options` that equals `value`, ignoring case."""
    wanted = text(what, value).lower()
    for option in options:
        if option.lower() == wanted:
            return option
    raise ArgumentError(f"{what} must be one of {', '.join(map(repr, options))}, got {value!r}.")


def items(what: str, value: Any) -> list[Any]:
    """The items of a list, a range or another iterable, but not of a string."""
    if isinstance(value, str | bytes) or not isinstance(value, Iterable) or getattr(value, "shape", None) == ():
        raise ArgumentTypeError(f"{what} must be a list, got {value!r}.")
    return list(value)


def pair(what: str, value: Any, low: int = 1) -> tuple[int, int]:
    """An integer or a ``(height, width)`` pair, as a pair."""
    both = value if isinstance(value, tuple | list) else (value, value)
    if len(both) != 2:
        raise ArgumentError(f"{what} must be an integer or a (height, width) pair, got {value!r}.")
    return integer(what, both[0], low), integer(what, both[1], low)


def suggestion(word: object, known: Collection[str]) -> str:
    """`` Did you mean 'x'?``, or nothing if none of `known` is close to `word`."""
    import difflib

    close = difflib.get_close_matches(str(word), known, n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def kind_of(value: object) -> str:
    """The name of `value`'s type with its article, such as 'a list' or 'an ndarray'."""
    name = type(value).__name__
    return f"an {name}" if name.lower().startswith(("a", "e", "i", "o", "nd")) else f"a {name}"
