"""An operator is a function, whose signature says all that the reader needs to know.

Its positional parameters are the node's inputs, which arrive as arrays, or as None if they are left out. Its keyword
parameters are the attributes that it supports, and a `Literal` lists an attribute's supported values. One that asks
for `outputs` is told how many the node has.
"""

import inspect
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Literal

from numpy.typing import NDArray

from singa.graph import Array

Known = Annotated[NDArray[Any], "known"]
"""An input such as a shape, whose values Python needs. It arrives as a NumPy array."""

Operand = Annotated[Array | float, "operand"]
"""An input that arrives as a Python number if it is a floating-point constant of shape ()."""

Setting = Annotated[Array | float, "setting"]
"""An `Operand` that is never trained, such as an exponent."""


class Operator:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        parameters = inspect.signature(function).parameters.values()
        self._roles = [_role(each.annotation) for each in parameters if each.kind != each.KEYWORD_ONLY]
        self._attributes = {each.name: each.annotation for each in parameters if each.kind == each.KEYWORD_ONLY}
        self.counts_outputs = "outputs" in self._attributes

    def role(self, position: int) -> str:
        """'known', 'operand', 'setting' or '', for the input at that position."""
        return self._roles[min(position, len(self._roles) - 1)]

    def objections(self, attributes: Mapping[str, Any], outputs: int) -> Iterator[str]:
        """What it does not support of a node."""
        if outputs > 1 and not self.counts_outputs:
            yield "more than one output"
        for name, value in attributes.items():
            allowed = self._attributes.get(name)
            if allowed is None:
                yield f"the attribute {name}"
            elif typing.get_origin(allowed) is Literal and value not in typing.get_args(allowed):
                yield f"{name} = {value!r}"
            elif typing.get_origin(allowed) is list and (choices := typing.get_args(typing.get_args(allowed)[0])):
                yield from (f"{name} = {item!r}" for item in dict.fromkeys(value) if item not in choices)


def _role(annotation: Any) -> str:
    for each in annotation, *typing.get_args(annotation):  # it may be optional
        if typing.get_origin(each) is Annotated:
            return str(each.__metadata__[0])
    return ""
