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
    """A matrix gradient that is zero outside some rows: ``values[i]`` is added to row ``rows[i]``.

    `rows` is an int32 NumPy array on every device, and its entries may repeat.
    """

    rows: Array
    values: Array


class Kernel(Generic[S]):
    """One operation at one set of shapes. The spec's docstring gives the arguments and the formula.

    Choose algorithms and compile in the constructor. All layers and threads with an equal spec then share the instance,
    so it must hold no parameters and no state of a call.

    The core has validated the arguments, and no array is empty:

    * Floating-point arrays have the spec's dtype and live on `device`. On the host they are aligned NumPy arrays with
      any strides, and results may have any strides too. On other devices they are row-major `DeviceArray` objects.
    * Index arrays (labels, ids, lengths, a loss's `keep`) are contiguous int32 NumPy arrays on every device. Their
      values are in range.
    * Arguments are read-only, except those that ``spec.writes`` lists. An output must not share memory with any
      argument.

    >>> import numpy as np
    >>> from singa.engine import Engine
    >>> from singa.testing import conformance, registered
    >>> class Tanh(Kernel):
    ...     def forward(self, x):
    ...         y = np.tanh(x)
    ...         return y, y
    ...
    ...     def backward(self, y, dy, wanted):
    ...         return (dy * (1 - y * y),)
    >>> with registered(Engine("draft", contract=1, kernels={"tanh": Tanh})):
    ...     {case.check("draft").status for case in conformance.cases(engine="draft", tiny=True)}
    {'passed'}
    """

    precision = "float32"
    """The precision to which the kernel rounds the operands of its matrix products.

    A kernel that rounds sets it in the constructor. It must be no coarser than ``spec.precision``.
    """

    recorder: type[Recorder] | None = None
    """The `Recorder` class that can record this kernel for replay, or None if the kernel must run in Python.

    Set it only if all work on the data goes through calls that this recorder sees. See "Replay" in docs/engines.md.
    """

    forward_into: Callable[..., tuple[Any, Any]] | None = None
    """An optional method ``forward_into(targets, *arguments)``, for a spec that has `writes`.

    It is like `forward`, but only reads the arguments in ``spec.writes``, and stores their new values in the unset
    arrays `targets`. Without this method, the core copies those arguments and lets `forward` write to the copies.
    """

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
    """Check that `kernel.forward` returned a pair, and return it. Unpacking alone would accept an array of two rows."""
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise _wrong_return(kernel, "forward must return (output, saved), such as `return y, None`", returned)
    return returned[0], returned[1]


def output_of(kernel: Kernel[Any], returned: Any) -> Any:
    """The output in what `kernel.forward` returned, for an operation that has no backward pass."""
    return returned[0] if type(returned) is tuple and returned else output_and_saved(kernel, returned)[0]


def gradients_of(kernel: Kernel[Any], returned: Any) -> Sequence[Any]:
    """Check that `kernel.backward` returned a sequence of gradients and not a single one, and return it."""
    if not isinstance(returned, tuple | list) or type(returned) is RowSparse:
        raise _wrong_return(kernel, "backward must return a tuple of gradients, such as `return (dx,)`", returned)
    return returned


def _wrong_return(kernel: Kernel[Any], rule: str, returned: Any) -> EngineError:
    found = f"{len(returned)} value(s)" if type(returned) in (tuple, list) else type(returned).__name__
    return EngineError(f"{_title(kernel)}: {rule}. It returned {found}.")


def _title(kernel: Kernel[Any]) -> str:
    return f"The {kernel.spec.kind} kernel {type(kernel).__module__}.{type(kernel).__name__}"
