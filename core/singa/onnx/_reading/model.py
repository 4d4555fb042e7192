"""The Module that runs an ONNX graph."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from singa import _blame, _checks, graph, layer, ops
from singa._blame import warn
from singa.checkpoint.internal import Rebuildable, Recipe
from singa.errors import ArgumentError, ArgumentTypeError, FormatError, ShapeError
from singa.graph import Array, ParameterArray
from singa.onnx._input import Input
from singa.onnx._reading import batches, running, source
from singa.onnx._reading.nodes import graph_of
from singa.onnx._reading.plan import Plan
from singa.onnx._reading.source import ModelFile
from singa.proto.model_pb2 import FillerConf
from singa.tensor import Tensor
from singa.tensor.internal import reshaped, storage_of

_DEFAULT_NAME = "onnx"
_MOST_CACHED_SHAPES = 64


def load(
    model: str | os.PathLike[str] | Any, *, outputs: Sequence[str] | None = None, name: str | None = None
) -> Model:
    """An ONNX file, or an ``onnx.ModelProto``, as a Module on the current `layer.engine`.

    `outputs` names inner values at which to cut the graph, so that a new head can go on top. The parameters keep their
    names from the file; a `name` puts ``<name>/`` in front of each.

    >>> from singa import layer, onnx, ops
    >>> model = load(onnx.to_model(layer.Dense("fc", 2), inputs={"x": ("batch", 8)}))
    >>> model(ops.ones((3, 8))).shape, list(model.named_parameters())
    ((3, 2), ['fc/weight', 'fc/bias'])
    """
    if outputs is not None:
        outputs = [outputs] if isinstance(outputs, str) else _checks.items("outputs", outputs)
        outputs = [_checks.text("outputs: each name", each) for each in outputs]
        if not outputs:
            raise ArgumentError("outputs must name at least one value.")
    with _blame.prefixed(f"Cannot load {model if isinstance(model, str | os.PathLike) else 'the model'}: "):
        return Model(_DEFAULT_NAME if name is None else name, source.read(model, outputs))


class Model(Rebuildable):
    """An ONNX graph as a Module, made by `load`. Call it with the graph's inputs in order, by keyword, or in one dict.

    It returns an array, or a tuple of them if the graph has several outputs.
    """

    def __init__(self, name: str, _source: ModelFile) -> None:
        super().__init__(name)
        self._plan = plan = Plan(graph_of(_source))
        self._skeleton = _without_large_weights(_source, plan)
        self._metadata = {each.key: each.value for each in _source.model.metadata_props}
        self._tensors = {key: self._parameter(key, values) for key, values in plan.weights.items()}
        plan.weights.clear()
        self._folded: dict[Any, running.Values] = {}
        """A cache of the values that were computed on the host, for each set of input shapes."""
        self._replays = graph.Replays()
        self._takes_batches: bool | None = None
        """For a graph that is fixed to one sample, whether whole batches are safe. None until a trial has shown it."""
        samples = [x.shape[1:] for x in plan.inputs.values()]
        if samples and all(isinstance(size, int) for sample in samples for size in sample[1:]):
            self._in_shapes = [tuple([size if isinstance(size, int) else None for size in each]) for each in samples]
            self.has_setup = True

    @property
    def inputs(self) -> dict[str, Input]:
        """The graph's inputs, in order."""
        return dict(self._plan.inputs)

    @property
    def outputs(self) -> list[str]:
        """The names of the graph's outputs, in the order in which a call returns them."""
        return list(self._plan.outputs)

    @property
    def metadata(self) -> dict[str, str]:
        """The file's ``metadata_props``."""
        return dict(self._metadata)

    def __call__(self, *inputs: Any, training: bool | None = None, **named: Any) -> Any:
        given = {key: x if graph.is_array(x) else np.asarray(x) for key, x in self._by_name(inputs, named).items()}
        return self._replays(self._call_module, given, training, replay=not self._plan.reads_values)

    def _call_module(self, given: Mapping[str, Any], training: bool | None) -> Any:
        return super().__call__(given, training=training)

    def call(self, *inputs: Any, **named: Any) -> Any:
        plan, given = self._plan, self._by_name(inputs, named)
        with layer.using(self._engine.name):
            values = {key: self._checked(key, x) for key, x in given.items() if key in plan.required}
            outputs = self._run(values) if self._can_run_whole_batch(values) else batches.one_by_one(self._run, values)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _can_run_whole_batch(self, inputs: Mapping[str, Array]) -> bool:
        if not batches.is_for_one_sample(self._plan.inputs):
            return True
        sizes = {len(x) for x in inputs.values()}
        if len(sizes) > 1 or 0 in sizes:
            raise ShapeError(f"{self.name}: its inputs must have one batch size above 0, got {sorted(sizes)}.")
        if sizes <= {1}:
            return True
        if self._takes_batches is None:
            self._takes_batches = batches.keeps_samples_apart(self._run, inputs)
        return bool(self._takes_batches)

    def _run(self, inputs: Mapping[str, Array]) -> list[Array]:
        folded: running.Values = {}
        if not self._plan.reads_values:
            if len(self._folded) >= _MOST_CACHED_SHAPES:
                self._folded = {}
            folded = self._folded.setdefault(tuple(sorted((key, x.shape) for key, x in inputs.items())), folded)
        values = {key: ParameterArray(tensor) for key, tensor in self._tensors.items()}
        return self._plan.run({**values, **inputs}, folded, self._dtype)

    # Inputs

    def _by_name(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        names = list(self._plan.inputs)
        if len(inputs) == 1 and isinstance(inputs[0], Mapping) and not named:
            inputs, named = [], inputs[0]
        given = dict(zip(names, inputs, strict=False)) | dict(named)
        if len(given) < len(inputs) + len(named) or not self._plan.required <= given.keys() <= {*names}:
            got = ", ".join([f"{len(inputs)} in order"] * bool(inputs) + [*map(str, named)]) or "none"
            raise ArgumentTypeError(f"{self.name} takes the inputs {', '.join(names)}, each once; got {got}.")
        return {key: given[key] for key in names if key in given}

    def _checked(self, key: str, x: Any) -> Array:
        x, (shape, dtype) = ops.asarray(x), self._plan.inputs[key]
        shape = ("batch", *shape[1:]) if batches.is_for_one_sample(self._plan.inputs) else shape
        if x.ndim != len(shape) or any(isinstance(a, int) and a != b for a, b in zip(shape, x.shape, strict=True)):
            raise ShapeError(f"{self.name}: the input {key} must be ({', '.join(map(str, shape))}), got {x.shape}.")
        if x.lengths is not None:
            graph.host(_warn_of_padding, [x.lengths], steps=x.shape[1], what=f"{self.name}: the input {key}")
        x = graph.with_lengths(x, None)
        if dtype.kind in "iu" and x.dtype != dtype:
            return graph.host(whole_numbers, [x], x.shape, dtype, what=f"{self.name}: the input {key}", to=dtype)
        return ops.astype(x, self._dtype if dtype.kind == "f" else dtype, device=self._device)

    # Parameters and checkpoints

    def _parameter(self, key: str, values: NDArray[Any]) -> Tensor:
        """Make a parameter of the file's shape, and return the tensor that the nodes read: for filters, a matrix."""
        name = key if self.name == _DEFAULT_NAME else f"{self.name}/{key}"
        self._declare(key, FillerConf(type="constant", value=0.0), {"name": name}, is_state=key in self._plan.state)
        tensor = self._allocate(len(self._own) - 1, values.shape)
        tensor.copy_from_numpy(values)
        if key not in self._plan.filters:
            return tensor
        storage, matrix = storage_of(tensor), (len(values), values[0].size)
        storage.replace(storage.array.reshape(matrix), storage.device)
        return reshaped(tensor, matrix)

    def _lacks_parameters(self) -> bool:
        return False

    def _recipe(self) -> Recipe:
        data, weights = self._skeleton
        return Recipe({"weights": weights}, {"graph.onnx": data})

    @classmethod
    def _from_recipe(cls, name: str, recipe: Recipe) -> Self:
        model = source.parsed(recipe.files["graph.onnx"])
        with source.reraised_as(FormatError, "its ONNX graph is damaged"):
            shapes = {x.name: [axis.dim_value for axis in x.type.tensor_type.shape.dim] for x in model.graph.input}
            weights = {key: np.broadcast_to(np.float32(0), shapes[key]) for key in recipe.arguments["weights"]}
            return cls(name, ModelFile(model, weights))

    def __getstate__(self) -> dict[str, Any]:
        """A plan holds functions that cannot be pickled, so it is left out, and `__setstate__` builds it again."""
        return super().__getstate__() | {"_plan": None, "_folded": {}, "_replays": graph.Replays()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._plan = type(self)._from_recipe(self.name, self._recipe())._plan


def _without_large_weights(given: ModelFile, plan: Plan) -> tuple[bytes, list[str]]:
    """The serialized graph for a checkpoint, and the names of the large parameters, which it has only as inputs."""
    constants = [key for key in given.weights if key in plan.untrained]
    from_array = source.onnx_package().numpy_helper.from_array
    given.model.graph.initializer.extend(from_array(given.weights[key], key) for key in constants)
    return given.model.SerializeToString(), [key for key in given.weights if key not in constants]


def whole_numbers(values: NDArray[Any], what: str, to: np.dtype[Any]) -> NDArray[Any]:
    """`values` as the integer type `to`, if that changes none of them. The exporter knows this function by name."""
    with np.errstate(invalid="ignore"):
        integers = values.astype(to)
    if (changed := integers != values).any():
        raise ArgumentError(f"{what} takes {to}, which cannot hold {values[changed][0]}.")
    return integers


def _warn_of_padding(lengths: NDArray[np.int32], steps: int, what: str) -> None:
    if lengths.min() < steps:
        warn(f"{what} has lengths, but an ONNX graph takes the padding for data.")
