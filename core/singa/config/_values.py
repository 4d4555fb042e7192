"""Checking one value against its field's annotation."""

import types
import typing
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from singa import _checks
from singa.config._text import MOST_DEPTH, scalar
from singa.errors import ArgumentError, ArgumentTypeError

_TYPE_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list",
    tuple: "a list",
    dict: "a section of `key: value` lines",
    type(None): "null",
}


def alternatives(annotation: Any) -> tuple[Any, ...]:
    """The members of a union, or the annotation alone if it is not a union."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def checked(path: str, value: Any, annotation: Any) -> Any:
    """A copy of `value` as one of the types that `annotation` allows."""
    if isinstance(value, np.generic):
        value = value.item()
    kinds = {typing.get_origin(option) or option: typing.get_args(option) for option in alternatives(annotation)}
    if Any in kinds:
        return _untyped(path, value, flat=True)
    if type(value) in (type(None), bool) and type(value) in kinds:
        return value
    if isinstance(value, str) and str in kinds:
        return value
    if isinstance(value, Real) and not isinstance(value, bool):
        if int in kinds and (isinstance(value, Integral) or (float not in kinds and value % 1 == 0)):
            return int(typing.cast(float, value))
        if float in kinds:
            return _checks.real(path, value)
    for kind in list, tuple:
        if kind in kinds and isinstance(value, list | tuple):
            item_type = next(iter(kinds[kind]), Any)
            items = [checked(f"{path}[{index}]", item, item_type) for index, item in enumerate(value)]
            return kind(_untyped(path, items, flat=True))
    if dict in kinds and isinstance(value, Mapping):
        return _untyped(path, value, flat=False)
    wanted = " or ".join(_TYPE_NAMES.get(kind, "a section") for kind in kinds if kind is not type(None))
    hint = ""
    if str in kinds and isinstance(value, bool | Real):
        hint = " Put it in quotes."
    elif isinstance(value, str) and type(scalar(value)) in (kinds.keys() | {int} if float in kinds else kinds):
        hint = " Remove the quotes."
    elif list in kinds and isinstance(value, str | Real):
        hint = f" Write [{value}]."
    raise ArgumentTypeError(f"{path} must be {wanted}, got {value!r:.80}.{hint}")


def _untyped(path: str, value: Any, flat: bool, depth: int = 0) -> Any:
    """A copy of a value with no declared type: a scalar, a list, or, unless `flat`, nested lists and dicts."""
    if value is None or isinstance(value, str | int | float):
        return value
    if depth >= MOST_DEPTH:
        raise ArgumentError(f"{path:.60}: settings may be nested {MOST_DEPTH} deep at most.")
    if isinstance(value, list | tuple) and not (flat and depth):
        items = [_untyped(f"{path}[{index}]", item, flat, depth + 1) for index, item in enumerate(value)]
        return tuple(items) if isinstance(value, tuple) else items
    if isinstance(value, Mapping) and not flat:
        return {
            _checks.text(f"A key of {path}", key): _untyped(f"{path}.{key}", item, flat, depth + 1)
            for key, item in value.items()
        }
    raise ArgumentTypeError(f"{path} must be text, a number, a bool, None or a flat list of those, got {value!r:.80}.")
