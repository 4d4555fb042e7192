"""Recording a net's passes on the graph. `FeedForwardNet` checks their arguments, and replays them where it can."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from singa import graph, loss
from singa.errors import ShapeError
from singa.graph import Array
from singa.layer import Layer, internal
from singa.metric.internal import tallied
from singa.net._wiring import Node, Port, Wiring
from singa.ops.losses import reciprocal
from singa.proto.model_pb2 import kEval, kTrain
from singa.tensor import Tensor
from singa.tensor.internal import storage_of

if TYPE_CHECKING:
    from singa.net._net import FeedForwardNet

Observer = Callable[[Layer, list[Any]], None]
"""Called with each layer and its outputs."""


def forward(
    wiring: Wiring, x: Any, results: Sequence[Port], flag: bool | int, observe: Observer | None = None
) -> list[Any]:
    """The values at `results`. `x` is a dict by input layer, or the only input. Unneeded layers do not run."""
    x = x if isinstance(x, Mapping) else {wiring.nodes[0].layer.name: x}
    values: dict[Port, Any] = {node.sources[0]: x[node.layer.name] for node in wiring.inputs if node.layer.name in x}
    nodes = wiring.ancestors(results)
    last_reader = {port: node for node in nodes for port in node.sources if port not in results}
    for node in nodes:
        inputs = [values[port] for port in node.sources]
        for port in set(node.sources):
            if last_reader.get(port) is node:  # a value that is still held cannot be fused away, or freed
                del values[port]
        if is_verbose():
            inputs = [graph.map_arrays(functools.partial(_printing_gradient, wiring, node), item) for item in inputs]
        outputs = node.outputs(internal.record(node.layer, flag, inputs[0] if len(inputs) == 1 else inputs))
        if is_verbose():
            print_flow(wiring, node, outputs, forward=True)
        if observe:
            observe(node.layer, outputs)
        values.update(zip(node.ports, outputs, strict=True))
        del inputs, outputs
    return [values[port] for port in results]


def train(
    net: FeedForwardNet,
    x: Any,
    y: Any,
    weights: Array | None,
    global_count: Callable[[float], float] | None,
    on_gradient: Callable[[int, Tensor], None] | None,
) -> tuple[list[Array | None], Array, dict[str, Array]]:
    """The parameters' gradients, the `Mean` of the loss, and the metrics' tallies. See `FeedForwardNet._train`."""
    assert net.loss is not None
    parameters = net._wiring.parameters()
    trained: dict[Any, int] = {}  # from each trained storage to its first position in `parameters`
    for slot, parameter in enumerate(parameters):
        if not parameter.spec.is_static:
            trained.setdefault(storage_of(parameter.tensor), slot)
    slots = list(trained.values())
    with graph.Tape(trained.__contains__) as tape:
        (scores,) = forward(net._wiring, x, [net._wiring.output()], kTrain)
        losses = loss.losses_of(net.loss, graph.as_array("The net's output", scores), y, True).weighted(weights)
    count = graph.python(global_count, [losses.count]) if global_count else losses.count
    seed = losses.terms, losses.gradient(graph.host(reciprocal, [count]))

    def deliver(position: int, gradient: Array) -> None:
        if on_gradient:
            graph.python(functools.partial(on_gradient, slots[position]), [gradient])

    gradients = tape.gradients([seed], [parameters[slot].tensor for slot in slots], on_gradient and deliver)
    found = dict(zip(slots, gradients, strict=True))
    figures = tallied(net.metric, scores, y, net.loss)
    return [found.get(slot) for slot in range(len(parameters))], losses.measured(), figures


def evaluate(net: FeedForwardNet, x: Any, y: Any, weights: Array | None) -> Any:
    (scores,) = forward(net._wiring, x, [net._wiring.output()], kEval)
    scores = graph.as_array("The net's output", scores)
    cost = None if net.loss is None else loss.losses_of(net.loss, scores, y, False).weighted(weights).measured()
    return cost, tallied(net.metric, scores, y, net.loss)


def dry_run(wiring: Wiring, batch: int) -> None:
    """Record a training forward without running it, so that `summary` can tell which layers would be fused."""
    trace, values = graph.Trace(graph.ReplayInfo()), dict[Port, Any]()

    def placeholders(node: Node, samples: Sequence[Any]) -> list[Array]:
        shapes = [(batch, *(size or 1 for size in sample)) for sample in samples]
        return [internal.placeholder_for(node.layer, shape) for shape in shapes]

    with graph.using(trace), graph.Tape() as tape:
        for node in wiring.nodes:
            if node.is_input:
                inputs = placeholders(node, internal.sample_shapes(node.layer))
            else:
                inputs = [values[port] for port in node.sources]
            outputs = [tape.watch(y) for y in placeholders(node, node.output_shapes)]
            if internal.is_built_in(node.layer):
                with contextlib.suppress(ShapeError):  # an RNN refuses samples that are single steps
                    outputs = node.outputs(internal.record(node.layer, kTrain, inputs))
            else:
                graph.python(print, inputs)  # never runs; it only reads the inputs, as the layer would
            values.update(zip(node.ports, outputs, strict=True))
        # Fusion skips the values that nobody holds, so hold the net's results and drop all others.
        results = [values[port] for node in wiring.nodes for port in node.unconsumed]
        del values, inputs, outputs
        trace.finish_fusion(fuse=True)
    del results


# What `net.verbose` prints


def is_verbose() -> bool:
    return bool(sys.modules["singa.net"].verbose)


def print_flow(wiring: Wiring, node: Node, values: Any, *, forward: bool) -> None:
    sources = [] if node.is_input else [port.node for port in node.sources]
    origins = sources if forward else node.consumers
    names = "+".join(wiring.nodes[index].layer.name for index in origins)
    for value in graph.arrays_in(values):
        tensor = graph.to_plain(graph.stop_gradient(value)) if isinstance(value, Array) else value
        print(f"{names}-->{node.layer.name}: {tensor.l1():f}")


def _printing_gradient(wiring: Wiring, node: Node, x: Array) -> Array:
    def backward(dys: list[Any], wanted: list[bool]) -> list[Any]:
        print_flow(wiring, node, dys, forward=False)
        return dys

    return graph.with_gradient([x], [x], backward)[0] if graph.is_differentiated(x) else x
