"""Which layer of a net feeds which, and which parameters they share."""

import graphlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from singa import _checks
from singa.errors import ArgumentError, ArgumentTypeError, StateError
from singa.graph import Parameter
from singa.layer import Layer, internal


class Port(NamedTuple):
    """One output of a node. Output -1 stands for the net's input to that node."""

    node: int
    output: int


@dataclass(eq=False)
class Node:
    index: int
    layer: Layer
    sources: list[Port]
    output_shapes: list[Any]
    many_outputs: bool
    parameter_names: list[str]
    consumers: list[int] = field(default_factory=list)
    """The index of the reading node, for each outgoing edge. If the layer has many outputs, edge i carries output i."""

    @property
    def is_input(self) -> bool:
        return self.sources[0].output < 0

    @property
    def ports(self) -> list[Port]:
        return [Port(self.index, output) for output in range(len(self.output_shapes))]

    @property
    def unconsumed(self) -> list[Port]:
        return self.ports[len(self.consumers) :]

    def outputs(self, y: Any) -> list[Any]:
        """What the layer's `forward` gave, as a value for each port."""
        return list(internal.counted(self.layer, "outputs", y, len(self.output_shapes))) if self.many_outputs else [y]


class Wiring:
    """A net's nodes in the order of addition, so that each comes after its sources."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.inputs: list[Node] = []
        self._by_name: dict[str, Node] = {}
        self._first_named: dict[str, Parameter] = {}

    def node(self, name: str, what: str) -> Node:
        if not isinstance(name, str) or name not in self._by_name:
            raise ArgumentError(f"{what}: the net has no layer {name!r}.{_checks.suggestion(name, self._by_name)}")
        return self._by_name[name]

    def add(self, layer: Layer, src: Any) -> Node:
        if not isinstance(layer, Layer):
            raise ArgumentTypeError(f"add: expected a Layer, got {layer!r}.")
        internal.require_constructed(layer)
        if layer.name in self._by_name:
            raise ArgumentError(f"add: the net already has a layer called {layer.name!r}.")
        index = len(self.nodes)
        sources = self._source_ports(layer, src)
        internal.set_up(layer, [self.nodes[port.node].output_shapes[port.output] for port in sources])
        shape = layer.get_output_sample_shape()
        many = isinstance(shape, list | tuple) and bool(shape) and isinstance(shape[0], list | tuple)
        shapes = internal.parse_sample_shapes(layer.name, shape)
        node = Node(index, layer, sources or [Port(index, -1)], shapes, many, self._share_parameters(layer))
        for port in sources:
            self.nodes[port.node].consumers.append(index)
        self.nodes.append(node)
        self._by_name[layer.name], self._output = node, node.ports[-1]
        if node.is_input:
            self.inputs.append(node)
        return node

    def require_layers(self) -> None:
        if not self.nodes:
            raise StateError("The net has no layers.")

    def output(self) -> Port:
        """The last output of the last layer, which the loss reads."""
        self.require_layers()
        return self._output

    def ancestors(self, results: Sequence[Port]) -> list[Node]:
        """The nodes that `results` depend on, their own included."""
        needed = {port.node for port in results}
        for node in reversed(self.nodes):
            if node.index in needed:
                needed.update(port.node for port in node.sources)
        return [node for node in self.nodes if node.index in needed]

    def parameters(self, nodes: Sequence[Node] | None = None) -> list[Parameter]:
        """The parameters of `nodes`, by default of all, in layer order. A shared parameter is listed once."""
        found: dict[str, Parameter] = {}
        for node in self.nodes if nodes is None else nodes:
            for parameter in internal.parameters_of(node.layer):
                found.setdefault(parameter.name, parameter)
        return list(found.values())

    def _source_ports(self, layer: Layer, src: Any) -> list[Port]:
        if src is None:
            src = [node.layer for node in self.nodes[-1:]]
        ports: list[Port] = []
        for source in src if isinstance(src, list | tuple) else [src]:
            if not isinstance(source, Layer):
                raise ArgumentTypeError(f"{layer.name}: src must be a layer or a list of layers, got {source!r}.")
            node = self._by_name.get(source.name)
            if node is None or node.layer is not source:
                raise ArgumentError(f"{layer.name}: its source {source.name!r} is not in this net. Add that first.")
            output = len(node.consumers) + sum(port.node == node.index for port in ports) if node.many_outputs else 0
            if output >= len(node.output_shapes):
                raise ArgumentError(f"{layer.name}: all {output} outputs of {source.name} have their consumer already.")
            ports.append(Port(node.index, output))
        return ports

    def _share_parameters(self, layer: Layer) -> list[str]:
        """Make the layer use the net's parameters that have the same names as its own. Return its parameters' names."""
        own = internal.parameters_of(layer)
        pairs = [(each, self._first_named[each.name]) for each in own if each.name in self._first_named]
        internal.share(layer, pairs)
        for parameter in own:
            self._first_named.setdefault(parameter.name, parameter)
        return [parameter.name for parameter in own]


def topological_order(layers: Sequence[Layer], src_of_layer: Mapping[str, Sequence[Layer]]) -> list[Layer]:
    """See `FeedForwardNet.topo_sort`."""
    if not isinstance(src_of_layer, Mapping):
        raise ArgumentTypeError(f"topo_sort: src_of_layer must be a dict by layer name, got {src_of_layer!r}.")
    layers = _layer_list("topo_sort: layers", layers)
    place = {layer.name: index for index, layer in enumerate(layers)}
    given = {name: _layer_list(f"topo_sort: the sources of {name}", src_of_layer.get(name, ())) for name in place}
    sources = {name: [source.name for source in given[name] if source.name in place] for name in place}
    if all(place[source] < place[name] for name in place for source in sources[name]):
        return layers
    try:
        return [layers[place[name]] for name in graphlib.TopologicalSorter(sources).static_order()]
    except graphlib.CycleError as error:
        raise ArgumentError(f"topo_sort: the layers form a cycle: {' -> '.join(error.args[1])}.") from None


def _layer_list(what: str, value: Any) -> list[Layer]:
    layers = _checks.items(what, value)
    if not all(isinstance(layer, Layer) for layer in layers):
        raise ArgumentTypeError(f"{what} must be a list of layers, got {value!r}.")
    return layers
