"""`forward` and `backward`, called by hand on a layer that records operations. The tape is kept between the two."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from singa import graph
from singa._blame import warn
from singa.errors import ArgumentTypeError, ShapeError
from singa.graph import Array
from singa.tensor import Tensor
from singa.tensor.internal import empty_tensor, reshaped, storage_of

if TYPE_CHECKING:
    from singa.layer._traced import TracedLayer


class ForwardPass:
    """One training forward, from which gradients can be taken any number of times."""

    def __init__(self, layer: TracedLayer, tape: graph.Tape, x: Any, y: Any) -> None:
        self._layer, self._tape, self._x, self.outputs = layer, tape, x, graph.arrays_in(y)
        self._many_outputs = isinstance(y, list | tuple)
        self._versions: list[int] | None = None
        """The versions of the parameters' storages at the first `backward`."""

    def backward(self, dy: Any) -> tuple[Any, list[Tensor]]:
        layer, tape = self._layer, self._tape
        parameters, given = [parameter.tensor for parameter in layer._differentiable()], self._as_list(dy)
        if self._versions not in (None, versions := [storage.version for storage in tape.leaves]):
            message = f"{layer.name}: its parameters have changed since the forward pass, and backward sees the change."
            warn(message)
        dys, found = self._gradients(given, parameters)
        if self._versions is None:  # release the weights, so that the optimizer need not copy them to update them
            tape.release_parameters()
            self._versions = versions
        tensors = (empty_tensor() if item is None else as_tensor(layer, item, dys, given) for item in found)
        return graph.with_arrays(self._x, tensors), list(tensors)

    @graph.traced
    def _gradients(self, given: list[Any], parameters: list[Tensor]) -> tuple[list[Any], list[Array | None]]:
        dys = [self._checked(item, y) for item, y in zip(given, self.outputs, strict=True)]
        seeds = [(y, dy) for y, dy in zip(self.outputs, dys, strict=True) if dy is not None]
        return dys, self._tape.copy().gradients(seeds, [*graph.arrays_in(self._x), *parameters])

    def _as_list(self, dy: Any) -> list[Any]:
        """`dy` as a list with one gradient for each output."""
        items, name = list(dy) if isinstance(dy, list | tuple) else [dy], self._layer.name
        if not items or (len(items) > 1 and not self._many_outputs):
            expected = "a list of tensors" if self._many_outputs else "one Tensor or NumPy array"
            raise ArgumentTypeError(f"{name}: the gradient must be {expected}, got a list of {len(items)}.")
        if len(items) != len(self.outputs):
            raise ShapeError(f"{name}: expected {len(self.outputs)} gradients, got {len(items)}.")
        return items

    def _checked(self, given: Any, y: Array) -> Array | None:
        """The gradient of the output `y`, or None if it takes none: it holds integers, or is an RNN's unused state."""
        name = self._layer.name
        dy = graph.as_array(f"{name}: the gradient", given, copy=False)
        if y.dtype.kind != "f" or (not dy.size and self._layer._takes_empty_gradients and y.ndim == 3):
            return None
        if dy.shape != y.shape and dy.shape != (1, *y.shape):
            raise ShapeError(f"{name}: the gradient must have the output's shape {y.shape}, got {dy.shape}.")
        return graph.reshape(graph.move(dy, y.device, y.dtype), y.shape)


def as_tensor(layer: TracedLayer, result: Array, arrays: list[Any], given: list[Any]) -> Tensor:
    """`result` as a Tensor. If it is an unchanged input, the caller's own Tensor object is returned.

    A layer that only reshapes returns another handle on the caller's storage. `given` is what the caller passed, and
    `arrays` are the same inputs as Arrays.
    """
    for array, item in zip(arrays, given, strict=False):
        if array is None or not isinstance(item, Tensor):
            continue
        stored = storage_of(item).array
        if layer._only_reshapes() and item.device is result.device and stored.dtype == result.dtype:
            return reshaped(item, result.shape)
        is_same = graph.value_of(array) is graph.value_of(result) and item.shape == result.shape
        if is_same and graph.read(result) is stored:
            return item
    tensor: Tensor = graph.to_plain(result)
    return tensor
