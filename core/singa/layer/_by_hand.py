"""SINGA's `forward` and `backward` for a layer that records operations: a tape that outlives its trace."""

from __future__ import annotations

import math
import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

from singa import graph
from singa.errors import ArgumentTypeError, ShapeError, StateError
from singa.graph import Array
from singa.tensor import Tensor
from singa.tensor.internal import empty_tensor, storage_of

if TYPE_CHECKING:
    from singa.layer._traced import TracedLayer

_HISTORY_BYTES = 16 << 20


class ForwardPass:
    """One training forward, from which gradients can be taken any number of times."""

    def __init__(self, layer: TracedLayer, tape: graph.Tape, x: Any, y: Any) -> None:
        self._layer, self._tape, self._x, self.outputs = layer, tape, x, graph.arrays_in(y)
        self._many_outputs = isinstance(y, list | tuple)
        self._versions: list[int] | None = None

    def backward(self, dy: Any) -> tuple[Any, list[Tensor]]:
        layer, tape = self._layer, self._tape
        parameters, given = [parameter.tensor for parameter in layer._differentiable()], self._items(dy)
        if self._versions not in (None, versions := [storage.version for storage in tape.leaves]):
            message = f"{layer.name}: its parameters have changed since the forward pass, and backward sees the change."
            warnings.warn(message, stacklevel=3)
        dys, found = self._gradients(given, parameters)
        if self._versions is None:  # from now on, an update need not copy the weights to leave ours alone
            tape.release_parameters()
            self._versions = versions
        tensors = (empty_tensor() if gradient is None else as_tensor(gradient, dys, given) for gradient in found)
        return graph.with_arrays(self._x, tensors), list(tensors)

    @graph.traced
    def _gradients(self, given: list[Any], parameters: list[Tensor]) -> tuple[list[Any], list[Array | None]]:
        dys = [self._checked(item, y) for item, y in zip(given, self.outputs, strict=True)]
        seeds = [(y, dy) for y, dy in zip(self.outputs, dys, strict=True) if dy is not None]
        return dys, self._tape.copy().gradients(seeds, [*graph.arrays_in(self._x), *parameters])

    def _items(self, dy: Any) -> list[Any]:
        items, name = list(dy) if isinstance(dy, list | tuple) else [dy], self._layer.name
        if not items or (len(items) > 1 and not self._many_outputs):
            expected = "a list of tensors" if self._many_outputs else "one Tensor or NumPy array"
            raise ArgumentTypeError(f"{name}: the gradient must be {expected}, got a list of {len(items)}.")
        if len(items) != len(self.outputs):
            raise ShapeError(f"{name}: expected {len(self.outputs)} gradients, got {len(items)}.")
        return items

    def _checked(self, given: Any, y: Array) -> Array | None:
        name = self._layer.name
        dy = graph.as_array(f"{name}: the gradient", given, copy=False)
        if y.dtype.kind != "f" or (not dy.size and self._layer._takes_empty_gradients and y.ndim == 3):
            return None
        if dy.shape != y.shape and dy.shape != (1, *y.shape):
            raise ShapeError(f"{name}: the gradient must have the output's shape {y.shape}, got {dy.shape}.")
        return graph.reshape(graph.move(dy, y.device, y.dtype), y.shape)


def as_tensor(result: Array, arrays: list[Any], given: list[Any]) -> Tensor:
    """`result` as a Tensor. If it is just one of the `given` Tensors, which became `arrays`, it is that very object."""
    for array, item in zip(arrays, given, strict=False):
        is_same = array is not None and graph.value_of(array) is graph.value_of(result) and isinstance(item, Tensor)
        if is_same and item.shape == result.shape and graph.read(result) is storage_of(item).array:
            return item  # type: ignore[no-any-return]
    tensor: Tensor = graph.to_plain(result)
    return tensor


class History(NamedTuple):
    """Which training forward a layer's `backward` answers for."""

    calls: tuple[Any, ...] = ()
    unanswered: int = 0
    """How many training forwards have had no backward pass yet."""
    doubt: str = ""
    """Why the caller may mean another forward than the latest of `calls`."""
    doubt_next: str = ""

    def after_training(self, call: Any, nests: bool) -> History:
        """If the layer `nests`, several forwards may be followed by as many backwards, in reverse order."""
        if not nests or not self.unanswered:
            return History((call,), 1, "", _AGAIN if self.unanswered else "")
        # A loop may run training forwards and never go back, so the history is bounded.
        y = call.outputs[0]
        room = _HISTORY_BYTES // max(math.prod(y.shape) * y.dtype.itemsize, 4096)
        return History((*self.calls[-max(room, 1) :], call), self.unanswered + 1)

    def after_evaluation(self) -> History:
        return self._replace(doubt=_EVALUATED) if self.calls else self

    def latest(self, owner: str) -> Any:
        if not self.calls:
            cause = "was too long ago" if self.unanswered else "is missing"
            raise StateError(f"{owner}backward needs an earlier forward in training mode, and that {cause}.")
        if self.doubt:
            warnings.warn(f"{owner}backward {self.doubt}", stacklevel=4)
        return self.calls[-1]

    def after_backward(self) -> History:
        calls = self.calls[:-1] if self.unanswered > 1 else self.calls
        return History(calls, max(self.unanswered - 1, 0), self.doubt_next)


_EVALUATED = "answers for the latest training forward, and not for the evaluation forward since."
_AGAIN = (
    "answers for the latest training forward again, and not for the one before it. "
    "To use a layer twice in a step, call it inside ops.grad."
)
