"""Adapters that give a net and a layer one interface for export.

`sample_shapes` gives the default name and sample shape of each input. `record` traces the model on a list of arrays,
and returns its outputs by name.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from singa import _checks, graph, loss
from singa.errors import ArgumentError, ArgumentTypeError, StateError, UnsupportedError
from singa.graph import Array
from singa.layer import Layer, internal
from singa.net import FeedForwardNet
from singa.net.internal import linking_loss, record_evaluation, wiring_of
from singa.onnx._reading.model import Model


class NetAdapter:
    def __init__(self, net: FeedForwardNet, predict: bool) -> None:
        self._net, self._predict, wiring = net, predict, wiring_of(net)
        last = wiring.output()
        self._results = [last] if predict else [port for node in wiring.nodes for port in node.unconsumed]
        self._nodes = wiring.ancestors(self._results)
        self._starts = [node for node in self._nodes if node.is_input]
        self.name, self.layers = "the net", net.layers
        for node in self._starts:
            if internal.takes_many_inputs(node.layer):
                raise UnsupportedError(
                    f"Cannot export {node.layer.name}: feed it from a Dummy layer for each of its inputs."
                )

    def sample_shapes(self) -> dict[str, tuple[int | None, ...]]:
        """The sample shape of each input. A single step for a recurrent layer gets a free time axis in front."""
        reads_steps: set[int] = set()
        for node in reversed(self._nodes):
            passes_steps = internal.takes_steps(node.layer, ()) and reads_steps.intersection(node.consumers)
            if internal.kind_of(node.layer) == "rnn" or (passes_steps and internal.kind_of(node.layer) != "embedding"):
                reads_steps.add(node.index)
        found = {}
        for node in self._starts:
            sample = _first_samples(node.layer)[0]
            is_step = node.index in reads_steps and len(sample) == 1
            found[node.layer.name if len(self._starts) > 1 else "input"] = (None, *sample) if is_step else sample
        return found

    def record(self, inputs: Sequence[Array]) -> dict[str, Array]:
        if len(inputs) != len(self._starts):
            raise ArgumentError(f"inputs: the net has {len(self._starts)} input layers, got {len(inputs)} inputs.")
        by_layer = {node.layer.name: x for node, x in zip(self._starts, inputs, strict=True)}
        outputs = record_evaluation(self._net, by_layer, self._results)
        if len(outputs) == 1:
            return {"output": loss.linked(linking_loss(self._net), outputs[0]) if self._predict else outputs[0]}
        nodes = [(wiring_of(self._net).nodes[port.node], port.output) for port in self._results]
        names = [f"{node.layer.name}/{output}" if node.many_outputs else node.layer.name for node, output in nodes]
        return dict(zip(names, outputs, strict=True))


class LayerAdapter:
    def __init__(self, layer: Layer, predict: bool) -> None:
        if predict:
            raise ArgumentError(f"predict applies the link of a net's loss, and {layer.name} is a layer, with no loss.")
        self._layer, self.name, self.layers = layer, layer.name, [layer]

    def sample_shapes(self) -> dict[str, tuple[int | None, ...]]:
        samples = _first_samples(self._layer)
        return dict(zip(_numbered("input", len(samples)), samples, strict=True))

    def record(self, inputs: Sequence[Array]) -> dict[str, Array]:
        y = self._layer(*inputs, training=False)
        outputs = [graph.as_array(f"{self.name}: an output", each) for each in graph.arrays_in(y)]
        if not outputs:
            raise UnsupportedError(f"Cannot export {self.name}: it returns no array.")
        if isinstance(self._layer, Model):
            return dict(zip(self._layer.outputs, outputs, strict=True))
        is_named = isinstance(y, Mapping) and all(map(graph.is_array, y.values()))
        return dict(zip(map(str, y) if is_named else _numbered("output", len(outputs)), outputs, strict=True))


class ProcessingAdapter:
    """Another adapter, between the user's `preprocess` and `postprocess` functions."""

    def __init__(self, inner: "Adapter", before: Callable[..., Any] | None, after: Callable[..., Any] | None) -> None:
        for name, function in ("preprocess", before), ("postprocess", after):
            if function is not None and not callable(function):
                raise ArgumentTypeError(f"{name} must be a function, got {_checks.kind_of(function)}.")
        self._inner, self._before, self._after = inner, before, after
        self.name: str = inner.name
        self.layers: Sequence[Layer] = inner.layers

    def sample_shapes(self) -> dict[str, tuple[int | None, ...]]:
        return self._inner.sample_shapes()

    def record(self, inputs: Sequence[Array]) -> dict[str, Array]:
        outputs = self._inner.record(_results("preprocess", self._before, inputs))
        results = _results("postprocess", self._after, list(outputs.values()))
        if len(results) != len(outputs):
            raise ArgumentError(
                f"postprocess must return as many arrays as it takes, {len(outputs)}; got {len(results)}."
            )
        return dict(zip(outputs, results, strict=True))


def _results(name: str, function: Callable[..., Any] | None, arrays: Sequence[Array]) -> Sequence[Array]:
    if function is None:
        return arrays
    y = function(*arrays)
    return [graph.as_array(f"{name}: its result", each) for each in (y if isinstance(y, tuple | list) else [y])]


Adapter = NetAdapter | LayerAdapter | ProcessingAdapter


def adapter_for(model: Any, predict: bool) -> Adapter:
    if not isinstance(model, FeedForwardNet | Layer):
        raise ArgumentTypeError(f"Only a FeedForwardNet or a layer can be exported, got {_checks.kind_of(model)}.")
    return NetAdapter(model, predict) if isinstance(model, FeedForwardNet) else LayerAdapter(model, predict)


def _numbered(stem: str, count: int) -> Iterator[str]:
    return iter([stem] if count == 1 else [f"{stem}_{index}" for index in range(count)])


def _first_samples(layer: Layer) -> Sequence[tuple[int | None, ...]]:
    if not (samples := internal.known_sample_shapes(layer)):
        raise StateError(f"Cannot export {layer.name}: its input's shape is not known. Call it once, or give `inputs`.")
    return samples
