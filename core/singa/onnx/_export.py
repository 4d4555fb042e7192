"""A net's graph as an ONNX graph: its inputs, its outputs, and the shapes in between."""

from collections.abc import Mapping, Sequence
from typing import Any

from singa import _checks, formats, layer, loss
from singa._overrides import is_customised
from singa.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from singa.formats._files import PathLike, named, storable_text
from singa.net import FeedForwardNet
from singa.net._wiring import Node, Port
from singa.net.internal import linking_loss, wiring_of
from singa.onnx._builder import Builder, Value
from singa.onnx._layers import WRITERS, softmax

_PASSING = layer.Dummy, layer.Split
_COMPUTING_METHODS = "forward", "spec", "_call"


def export(
    net: FeedForwardNet,
    path: PathLike,
    *,
    predict: bool = False,
    lengths: bool = False,
    metadata: Mapping[str, str] | None = None,
) -> Any:
    """Write `to_model` of the net to a file, atomically, and return it."""
    model = to_model(net, predict=predict, lengths=lengths, metadata=metadata)
    with formats.atomic_write(path) as file:
        file.write(model.SerializeToString())
    return model


def to_model(
    net: FeedForwardNet, *, predict: bool = False, lengths: bool = False, metadata: Mapping[str, str] | None = None
) -> Any:
    """An ``onnx.ModelProto`` that computes ``net.forward(False, x)``, or with `predict`, ``net.predict(x)``.

    The batch axis is free, and so is a time axis that the net leaves open. A sole input is called ``input``, and a sole
    output ``output``; several have their layers' names. Ids are int64, and all else is float32. With `lengths`, padded
    sequences come with a further int64 input, ``lengths`` or ``<layer>/lengths``.
    """
    if not isinstance(net, FeedForwardNet):
        raise ArgumentTypeError(f"Only a FeedForwardNet can be exported, got {net!r}.")
    notes = {} if metadata is None else named("metadata", metadata)
    notes = {key: storable_text(f"metadata: {key}", text) for key, text in notes.items()}
    last, nodes = wiring_of(net).output(), wiring_of(net).nodes
    if _checks.boolean("predict", predict):
        nodes, results = wiring_of(net).ancestors((last,)), [last]
    else:
        results = [port for node in nodes for port in node.unconsumed]
    writers = [_writer(node.layer) for node in nodes]
    graph = Builder()
    values = _inputs(graph, nodes, _checks.boolean("lengths", lengths))
    inputs = list(values.values())
    names = [graph.fresh(_output_name(net, port) if len(results) > 1 else "output") for port in results]
    for node, writer in zip(nodes, writers, strict=True):
        made = _write(graph, node.layer, writer, [values[port] for port in node.sources])
        values.update(zip(node.ports, made, strict=True))
    outputs = []
    for name, port in zip(names, results, strict=True):
        result = _as_floats(graph, values[port])
        graph.node("Identity", [_linked(graph, net, result) if predict else result.name], [name])
        outputs.append(result._replace(name=name))
    counts = [Value(x.lengths, x.shape[:1], is_ids=True) for x in inputs if x.lengths and graph.reads(x.lengths)]
    if lengths and not counts:
        raise ArgumentError("The net has no use for lengths: no recurrent layer or Embedding reads a sequence input.")
    model = graph.model(inputs + counts, outputs)
    for key, text in notes.items():
        model.metadata_props.add(key=key, value=text)
    return model


def _writer(lyr: layer.Layer) -> Any:
    for built_in, writer in WRITERS.items():
        methods = [name for name in _COMPUTING_METHODS if hasattr(built_in, name)]
        if isinstance(lyr, built_in) and not is_customised(lyr, built_in, *methods):
            return writer
    raise UnsupportedError(
        f"Cannot export {lyr.name}: {_checks.kind_of(lyr)} layer runs code of its own, which has no ONNX form."
    )


def _inputs(graph: Builder, nodes: Sequence[Node], lengths: bool) -> dict[Port, Value]:
    """What each input is follows from the layers that it reaches."""
    reads_ids: set[int] = set()
    reads_steps: set[int] = set()
    for node in reversed(nodes):
        lyr: Any = node.layer
        if isinstance(lyr, layer.Embedding) or (isinstance(lyr, _PASSING) and reads_ids.intersection(node.consumers)):
            reads_ids.add(node.index)
        if isinstance(lyr, layer.RNN) or (lyr._takes_steps(()) and reads_steps.intersection(node.consumers)):
            reads_steps.add(node.index)
    starts, values = [node for node in nodes if node.is_input], {}
    for node in starts:
        lyr = node.layer
        if lyr._many_inputs:
            raise UnsupportedError(f"Cannot export {lyr.name}: feed it from a Dummy layer for each of its inputs.")
        name, is_ids = graph.fresh(lyr.name if len(starts) > 1 else "input"), node.index in reads_ids
        sample = lyr._in_shapes[0]
        if node.index in reads_steps and len(sample) == 1 and not is_ids:  # samples that are single steps
            sample = (None, *sample)
        prefix = f"{name}/" if len(starts) > 1 else ""
        shape = "batch", *(size or f"{prefix}steps" for size in sample)
        counts = graph.fresh(f"{prefix}lengths") if lengths and sample else None
        values[node.sources[0]] = Value(name, shape, counts, is_ids)
    return values


def _output_name(net: FeedForwardNet, port: Port) -> str:
    node = wiring_of(net).nodes[port.node]
    return f"{node.layer.name}/{port.output}" if node.many_outputs else node.layer.name


def _linked(graph: Builder, net: FeedForwardNet, scores: Value) -> str:
    linking = linking_loss(net) or loss.Loss()
    link = type(linking).link
    if link is loss.SoftmaxCrossEntropy.link:
        is_one_row = len(scores.shape) > 3 or scores.shape[2:] == (1,)  # an image, or what global pooling left
        return softmax(graph, scores, 1 if is_one_row else -1)
    if link is loss.SigmoidCrossEntropy.link:
        return graph.op("Sigmoid", scores.name)
    if link is loss.Loss.link:
        return scores.name
    raise UnsupportedError(f"Cannot export predict: {type(linking).__name__} has a link of its own.")


def _as_floats(graph: Builder, x: Value) -> Value:
    return x._replace(name=graph.cast(x.name, "float32"), is_ids=False) if x.is_ids else x


def _write(graph: Builder, lyr: Any, writer: Any, inputs: list[Value]) -> list[Value]:
    graph.scope = lyr.name
    if not isinstance(lyr, (*_PASSING, layer.Embedding)):
        inputs = [_as_floats(graph, x) for x in inputs]
    samples = [tuple(size if isinstance(size, int) else None for size in x.shape[1:]) for x in inputs]
    # A free axis is tried with 2 steps, since some layers overlook an axis of size 1.
    if lyr._batched([(1, *(size or 2 for size in sample)) for sample in samples], False)[1]:
        raise UnsupportedError(f"Cannot export {lyr.name}: its input has lost its batch axis.")
    names, shapes = writer(graph, lyr, *inputs), lyr._output_shape(*samples)
    if not lyr._many_outputs:
        names, shapes = [names], [shapes]
    return [_described(lyr, inputs, name, shape) for name, shape in zip(names, shapes, strict=True)]


def _described(lyr: Any, inputs: list[Value], name: str, sample: tuple[int | None, ...]) -> Value:
    """An output, with the batch axis and the lengths that it inherits."""
    given = inputs[0].shape
    axis = getattr(lyr, "_axis", 1) % len(given)
    if isinstance(lyr, layer.Flatten) and axis != 1:
        return Value(name, (None, *sample) if axis else (None,))
    if isinstance(lyr, layer.Concat | layer.Slice) and axis == 0:
        return Value(name, (None, *(size or given[1] for size in sample)))
    shape = given[0], *(size or given[1] for size in sample)
    # As in a net, sequences keep their lengths through any layer that leaves them their steps. A matrix is one of
    # sequences only while its values are passed on as they are.
    passes_on = isinstance(lyr, (*_PASSING, layer.Dropout, layer.Flatten, layer.Reshape))
    keeps_steps = shape[:2] == given[:2] and (len(shape) > 2 or passes_on)
    lengths = next((x.lengths for x in inputs if x.lengths), None) if keeps_steps else None
    return Value(name, shape, lengths, inputs[0].is_ids and isinstance(lyr, _PASSING))
