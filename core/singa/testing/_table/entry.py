"""What the kit has to know about one kind of operation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from singa.engine import Array
from singa.engine.specs import Shape, Spec
from singa.testing._source import InputSource

Arguments: TypeAlias = dict[str, Any]
DrawArguments: TypeAlias = Callable[[Any, InputSource], Arguments]


def like_output(source: InputSource, arguments: Arguments, output: Array) -> Any:
    return source.normal(output.shape)


def _no_arguments(spec: Any, source: InputSource) -> Arguments:
    raise NotImplementedError("An Entry must decorate the function that draws its arguments.")


@dataclass(frozen=True, kw_only=True)
class Entry:
    """The cases of one kind. Used as a decorator, an entry takes its `draw_arguments` and adds itself to `TABLE`."""

    tiny: Sequence[Spec]
    """Specs that cover every option, and are quick even on an emulator."""

    draw_arguments: DrawArguments = _no_arguments
    """Draws the arguments of `forward` for a spec, by name and in order."""

    large: Sequence[Spec] = ()
    """Specs that span many tiles and threads."""

    values: Sequence[str] = ("nan", "inf")
    """Which of `VALUES` to try besides 'normal'."""

    parameters: Sequence[str] = ()
    """The arguments from which a kernel may cache what it derives."""

    row_major: Sequence[str] = ()
    """The arguments that the contract promises to be row-major."""

    gradient: Callable[[InputSource, Arguments, Any], Any] | None = like_output
    """Draws `dy`, given the arguments and the output. None if there is no backward pass."""

    following: Callable[[Shape], Sequence[Spec]] = lambda shape: ()
    """Given the shape of the previous output in a fused run, the specs that can follow it, the most common first."""

    near_kink: Callable[[Any, Array, Array, float], Array] | None = None
    """Given ``(spec, x, y, margin)``, a mask of the outputs whose gradient may jump if `x` moves by `margin`."""

    accuracy: str = "sum"
    """'exact'; 'pointwise', for a tolerance relative to each element; or 'sum', for one relative to the array's RMS."""

    rounds_each_step: bool = False
    """Whether the contract rounds every intermediate to the dtype, so that the reference cannot run in float64."""

    def __call__(self, draw_arguments: DrawArguments) -> DrawArguments:
        TABLE.update({spec.kind: replace(self, draw_arguments=draw_arguments) for spec in self.tiny})
        return draw_arguments


TABLE: dict[str, Entry] = {}
