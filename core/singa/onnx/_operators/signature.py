"""An operator is a function, whose signature tells the importer what it supports.

Its positional parameters are the node's inputs. Each arrives as an Array, unless its annotation is one of those below,
or as None if it is left out. Its keyword-only parameters are the attributes that it supports, and a `Literal` lists an
attribute's supported values. An attribute that makes no difference here is accepted and ignored. A keyword-only
parameter called `outputs` gets the node's number of outputs.
"""

import inspect
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Literal

from numpy.typing import NDArray

from singa.graph import Array

OnHost = Annotated[NDArray[Any], "host"]
"""An input whose values Python needs, such as a shape. It arrives as a NumPy array."""

Operand = Annotated[Array | float, "operand"]
"""An input that arrives as a Python number if it is a floating-point constant of shape ()."""

FixedOperand = Annotated[Array | float, "fixed"]
"""An `Operand` that is never trained, such as an exponent."""


class Operator:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        parameters = inspect.signature(function).parameters.values()
        self._roles = [_role(each.annotation) for each in parameters if each.kind != each.KEYWORD_ONLY]
        self._attributes = {each.name: each.annotation for each in parameters if each.kind == each.KEYWORD_ONLY}
        self.counts_outputs = "outputs" in self._attributes

    def role(self, position: int) -> str:
        """How the input at that position arrives: 'host', 'operand' or 'fixed' for the annotations above, or ''."""
        return self._roles[min(position, len(self._roles) - 1)]

    def unsupported_parts(self, attributes: Mapping[str, Any], outputs: int) -> Iterator[str]:
        """Describe each thing about a node that the function does not support."""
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
