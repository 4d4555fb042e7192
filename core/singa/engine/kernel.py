"""What an engine implements: one class for each operation that it does well."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from singa.engine.device import Array, Device
from singa.engine.recorder import Recorder
from singa.engine.specs import Spec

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
        raise NotImplementedError

    def backward(self, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Take ``(saved, dy, wanted)`` and return the gradients of `forward`'s arguments, in their order.

        `wanted` has a bool for each argument. An unwanted gradient may be None, and trailing ones may be left out.
        Parameter gradients are sums over the batch, in arrays of their own. `saved` must stay usable for another call.
        """
        raise NotImplementedError
