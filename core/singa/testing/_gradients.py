"""Checking a layer's backward pass against finite differences of its forward pass."""

import contextlib
import copy
import random as python_random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from singa import _checks, tensor
from singa.engine import Array, random
from singa.errors import ArgumentError, ArgumentTypeError
from singa.layer import Layer
from singa.tensor import Tensor
from singa.tensor.internal import host_values
from singa.testing.conformance import ConformanceError

# The default step and tolerance, by whether the layer really computes in float64.
_DEFAULTS = {True: (1e-6, 1e-5), False: (1e-3, 1e-2)}


def check_gradients(
    layer: Layer,
    x: Any,
    *,
    step: float | None = None,
    tolerance: float | None = None,
    max_elements: int = 200,
    seed: int = 0,
) -> None:
    """Raise an `AssertionError` unless `layer.backward` gives the gradients of its training forward.

    `x` is a batch, as a Tensor or a NumPy array, or a list of them. Integer inputs, such as ids, have no gradient.
    Up to `max_elements` elements of each input and parameter are moved by `step`. Their gradients must be within the
    relative `tolerance` of the central difference. At a kink, any value between the two one-sided slopes is accepted.

    Each forward runs on a fresh float64 copy of `layer`, with the same random numbers. So `layer` does not change, and
    dropout can be checked. The defaults are a step of 1e-6 and a tolerance of 1e-5, or 1e-3 and 1e-2 for a layer that
    computes in float32 anyway.

    >>> from singa import layer
    >>> check_gradients(layer.Dense("fc", 3), np.ones((2, 4)))
    """
    if not isinstance(layer, Layer):
        raise ArgumentTypeError(f"check_gradients needs a singa.layer.Layer, got {layer!r}.")
    step = None if step is None else _checks.real("check_gradients: step", step, above=0)
    tolerance = None if tolerance is None else _checks.real("check_gradients: tolerance", tolerance, 0)
    max_elements = _checks.integer("check_gradients: max_elements", max_elements)
    rng = np.random.default_rng(_checks.integer("check_gradients: seed", seed, 0))

    objective = _Objective(layer, x, rng)
    step = step or _DEFAULTS[objective.is_double][0]
    tolerance = _DEFAULTS[objective.is_double][1] if tolerance is None else tolerance
    # The error that the rounding of the outputs causes in a difference quotient.
    noise = 8 * np.finfo(np.float64 if objective.is_double else np.float32).eps * objective.magnitude / step
    for position, name, gradient in objective.gradients():
        chosen = np.sort(rng.permutation(gradient.size)[:max_elements])
        sides = np.array([[objective.slope(position, index, h) for h in (-step, step)] for index in chosen])
        numeric, found = sides.mean(1), gradient.ravel()[chosen]
        slack = tolerance * np.maximum(abs(numeric), np.median(abs(numeric))) + noise + abs(sides[:, 0] - numeric)
        wrong = ~(abs(found - numeric) <= slack)
        if wrong.any():
            worst = np.argmax(np.where(wrong, abs(found - numeric), -1))
            at = [int(i) for i in np.unravel_index(chosen[worst], gradient.shape)]
            raise ConformanceError(
                f"{layer.name}: the gradient of {name} is wrong in {wrong.sum()} of the {len(chosen)} elements tried. "
                f"At {at}, backward gives {found[worst]:.6g}, and finite differences give {numeric[worst]:.6g}."
            )


class _Objective:
    """The function ``Σ dy·y`` of a layer's inputs and parameters, for a fixed random `dy`."""

    def __init__(self, layer: Layer, x: Any, rng: np.random.Generator) -> None:
        self._name, self._takes_list = layer.name, isinstance(x, list | tuple)
        self._given = _as_list(x)
        inputs = [host_values(f"{layer.name}: the input", item) for item in self._given]
        self._layer = copy.deepcopy(layer)
        if not self._layer.has_setup:
            samples = [array.shape[1:] for array in inputs]
            self._layer.setup(samples if self._takes_list else samples[0])
        self._layer.as_type(tensor.float64)
        parameters = [np.array(value) for value in self._layer.param_values()]
        self._values = [array.astype(np.float64) if array.dtype.kind == "f" else array for array in inputs] + parameters

        self._outputs = _arrays(self._forward(self._values)[1])
        if not all(np.isfinite(y).all() for y in self._outputs):
            raise ArgumentError(
                f"{self._name}: the output is not finite, so it has no gradient to check at this input."
            )
        if not all(map(np.array_equal, self._outputs, _arrays(self._forward(self._values)[1]))):
            raise ConformanceError(f"{self._name}: two copies of the layer give different outputs for the same input.")
        self._dys = [rng.standard_normal(y.shape).astype(y.dtype) for y in self._outputs]
        self.is_double = all(array.dtype == np.float64 for array in self._outputs + parameters if array.size)
        self.magnitude = float(np.linalg.norm([np.linalg.norm(y) for y in self._outputs]))

    def slope(self, position: int, index: int, step: float) -> float:
        """The one-sided difference quotient for one element of one input or parameter."""
        values = list(self._values)
        values[position] = values[position].copy()
        values[position].flat[index] += step
        triples = zip(self._dys, _arrays(self._forward(values)[1]), self._outputs, strict=True)
        return sum(float(np.vdot(dy, moved - y)) for dy, moved, y in triples) / step

    def gradients(self) -> Iterator[tuple[int, str, Array]]:
        """The position, name and `backward`'s gradient of each input and parameter that has a gradient."""
        layer, y = self._forward(self._values)
        dys = [_tensor(dy, like) for dy, like in zip(self._dys, _as_list(y), strict=True)]
        returned = layer.backward(True, dys if isinstance(y, list | tuple) else dys[0])
        if not (isinstance(returned, list | tuple) and len(returned) == 2 and isinstance(returned[1], list | tuple)):
            raise ConformanceError(f"{self._name}: backward must return (dx, a list of parameter gradients).")
        dxs, inputs, parameters = _as_list(returned[0]), len(self._given), len(self._values) - len(self._given)
        if (len(dxs), len(returned[1])) != (inputs, parameters):
            raise ConformanceError(
                f"{self._name}: backward must return gradients for {inputs} input(s) and {parameters} parameter(s), "
                f"and returned {len(dxs)} and {len(returned[1])}."
            )
        names = [f"input {i}" if self._takes_list else "the input" for i in range(inputs)] + layer.param_names()
        static = {inputs + i for i, spec in enumerate(layer.param_specs) if spec.is_static}
        for position, (value, found) in enumerate(zip(self._values, [*dxs, *returned[1]], strict=True)):
            if value.dtype.kind != "f" or not value.size or position in static:
                continue
            name = names[position] if position < len(names) else f"parameter {position - inputs}"
            gradient = np.empty(0) if found is None else np.asarray(found)
            if gradient.size and gradient.shape != value.shape:
                raise ConformanceError(
                    f"{self._name}: the gradient of {name} must have shape {value.shape}, and has {gradient.shape}."
                )
            yield position, name, gradient if gradient.size else np.zeros(value.shape)

    def _forward(self, values: Sequence[Array]) -> tuple[Layer, Any]:
        layer = copy.deepcopy(self._layer)
        for parameter, array in zip(layer.param_values(), values[len(self._given) :], strict=True):
            parameter.copy_from_numpy(array)
        inputs = [_tensor(array, like) for array, like in zip(values, self._given, strict=False)]
        with _restoring_generators():
            return layer, layer.forward(True, inputs if self._takes_list else inputs[0])


@contextlib.contextmanager
def _restoring_generators() -> Iterator[None]:
    """Undo the draws from the shared generators that a layer may use: ours, NumPy's and Python's."""
    fills = random.fill_stream()
    restorers: list[tuple[Callable[[Any], None], Any]] = [
        (lambda calls: setattr(fills, "calls", calls), fills.calls),
        (np.random.set_state, np.random.get_state()),
        (python_random.setstate, python_random.getstate()),
    ]
    try:
        yield
    finally:
        for restore, state in restorers:
            restore(state)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _arrays(tensors: Any) -> list[Array]:
    return [np.array(item) for item in _as_list(tensors)]


def _tensor(values: Array, like: Any) -> Tensor:
    """`values`, with the device and the lengths of `like` if that is a Tensor."""
    if not values.size:
        return Tensor()
    dtype = values.dtype if values.dtype.kind == "f" else tensor.int32
    made = Tensor(device=like.device if isinstance(like, Tensor) else None, dtype=dtype, data=values)
    made.lengths = getattr(like, "lengths", None)
    return made
