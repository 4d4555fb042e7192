"""What an engine implements: one class for each operation that it does well."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from singa.engine.device import Array, Device
from singa.engine.recorder import Recorder
from singa.engine.specs import Spec
from singa.errors import EngineError, UnsupportedError

__all__: list[str] = []

S = TypeVar("S", bound=Spec)


class RowSparse(NamedTuple):
    """A matrix gradient that is zero but for some rows: ``values[i]`` adds to row ``rows[i]``. Rows may repeat."""

    rows: Array
    values: Array


class Kernel(Generic[S]):
    """One operation at one set of shapes. The spec's docstring gives the arguments and the formula.

    Plan in the constructor. The instance is then shared by all layers and threads that have an equal spec, so it keeps
    no parameters and nothing about a call.

    The core has validated the arguments, and no array is empty:

    * Floating-point arrays have the spec's dtype and live on `device`. On the host they are aligned NumPy arrays with
      any strides, and results may have any strides too. Elsewhere they are row-major `DeviceArray` objects.
    * Index arrays (labels, ids, lengths, masks) are contiguous int32 NumPy arrays on every device, and are in range.
    * Arguments are read-only, except those that ``spec.writes`` lists. An output shares no memory with them.
    """

    precision = "float32"
    """What it rounds the operands of its products to. Set it in the constructor, to ``spec.precision`` at most."""

    recorder: type[Recorder] | None = None
    """Names who can record its calls, if all that it does to the data goes through that one. See docs/engines.md."""

    forward_into: Callable[..., tuple[Any, Any]] | None = None
    """An optional method ``(targets, *arguments)``: `forward`, but the arguments in ``spec.writes`` are only read, and
    their new values go to the unset arrays `targets`. Without it, the core gives `forward` copies to write to."""

    def __init__(self, spec: S, device: Device) -> None:
        self.spec = spec
        self.device = device

    @classmethod
    def declines(cls, spec: S) -> str | None:
        """Why this kernel cannot run `spec`, or None if it can. A declined spec goes to the fallback engine."""
        return None

    def fallbacks(self) -> tuple[str, ...]:
        """A line for each part of the work that this kernel leaves to another engine, for ``net.summary()``."""
        return ()

    def forward(self, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        """Return ``(output, saved)``. `saved` is whatever `backward` needs; it is dropped unless ``spec.training``."""
        raise UnsupportedError(f"{_title(self)} has no forward method.")

    def backward(self, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Take ``(saved, dy, wanted)`` and return the gradients of `forward`'s arguments, in their order.

        `wanted` has a bool for each argument. An unwanted gradient may be None, and trailing ones may be left out.
        Parameter gradients are sums over the batch, in arrays of their own. `saved` must stay usable for another call.
        """
        raise UnsupportedError(f"{_title(self)} has no backward method. Write one, or decline specs with `training`.")


def output_and_saved(kernel: Kernel[Any], returned: Any) -> tuple[Any, Any]:
    """What `kernel.forward` returned, once it is seen to be a pair. A bare array of two rows would unpack too."""
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise _wrong_return(kernel, "forward must return (output, saved), such as `return y, None`", returned)
    return returned[0], returned[1]


def output_of(kernel: Kernel[Any], returned: Any) -> Any:
    """As `output_and_saved`, for an operation that has no backward pass."""
    return returned[0] if type(returned) is tuple and returned else output_and_saved(kernel, returned)[0]


def gradients_of(kernel: Kernel[Any], returned: Any) -> Sequence[Any]:
    """What `kernel.backward` returned, once it is seen to be no bare array."""
    if not isinstance(returned, tuple | list) or type(returned) is RowSparse:
        raise _wrong_return(kernel, "backward must return a tuple of gradients, such as `return (dx,)`", returned)
    return returned


def _wrong_return(kernel: Kernel[Any], rule: str, returned: Any) -> EngineError:
    found = f"{len(returned)} value(s)" if type(returned) in (tuple, list) else type(returned).__name__
    return EngineError(f"{_title(kernel)}: {rule}. It returned {found}.")


def _title(kernel: Kernel[Any]) -> str:
    return f"The {kernel.spec.kind} kernel {type(kernel).__module__}.{type(kernel).__name__}"
