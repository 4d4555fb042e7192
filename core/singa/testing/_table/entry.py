"""What the kit has to know about one kind of operation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from singa.engine import Array
from singa.engine.specs import Shape, Spec
from singa.testing._source import Sampler

Arguments: TypeAlias = dict[str, Any]
Builder: TypeAlias = Callable[[Any, Sampler], Arguments]


def like_output(source: Sampler, arguments: Arguments, output: Array) -> Any:
    return source.normal(output.shape)


@dataclass(frozen=True, kw_only=True)
class Entry:
    """Use an instance to decorate the function that draws `forward`'s arguments, by name and in order."""

    tiny: Sequence[Spec]
    """Specs that cover every option, and are quick even on an emulator."""

    large: Sequence[Spec] = ()
    """Specs that span many tiles and threads."""

    values: Sequence[str] = ("nan", "inf")
    """Which of `VALUES` to try besides 'normal'."""

    parameters: Sequence[str] = ()
    """The arguments from which a kernel may cache what it derives."""

    row_major: Sequence[str] = ()
    """The arguments that never have other strides."""

    gradient: Callable[[Sampler, Arguments, Any], Any] | None = like_output
    """Draws `dy`, given the arguments and the output. None if there is no backward pass."""

    following: Callable[[Shape], Sequence[Spec]] = lambda shape: ()
    """The specs that can take an input of some shape inside a fused run, the commonest first."""

    near_kink: Callable[[Any, Array, Array, float], Array] | None = None
    """Given ``(spec, x, y, margin)``, the outputs whose gradient may jump if `x` moves by `margin`."""

    accuracy: str = "sum"
    """'exact'; 'pointwise', where each element is held to its own size; or 'sum', where it is held to the array's."""

    rounds: bool = False
    """Whether the contract rounds every step to the dtype, so that the right answer is not float64's."""

    def __call__(self, draw_arguments: Builder) -> Builder:
        TABLE.update({spec.kind: (self, draw_arguments) for spec in self.tiny})
        return draw_arguments


TABLE: dict[str, tuple[Entry, Builder]] = {}
