"""`FeedForwardNet.forward` in training, and `backward`. They run one layer at a time, and fuse nothing."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from singa import graph
from singa.errors import ArgumentError, ArgumentTypeError
from singa.layer import internal
from singa.net import _passes
from singa.net._wiring import Node, Port, Wiring
from singa.proto.model_pb2 import kEval
from singa.tensor import Tensor
from singa.tensor.internal import add_gradients, as_tensor, empty_tensor

LayerGradients = tuple[list[str], list[Tensor], list[Tensor], dict[str, Any]]
"""One layer's parameter names, values and gradients, and the input gradients that were asked for so far."""


class LayerPass(NamedTuple):
    """One layer's training forward."""

    node: Node
    backward: internal.Backward
    output_shapes: Sequence[Any]


def forward(
    wiring: Wiring, flag: bool | int, x: Mapping[str, Any], results: Sequence[Port], first_training: int
) -> tuple[list[Any], list[LayerPass]]:
    """The values at `results`, and the saved passes. Nodes before `first_training` run in evaluation mode."""
    values: dict[Port, Any] = {node.sources[0]: x[node.layer.name] for node in wiring.inputs}
    passes, evaluating = [], False if flag is True else kEval
    with graph.Changes():
        for node in wiring.nodes:
            inputs = [values[port] for port in node.sources]
            own_flag = flag if node.index >= first_training else evaluating
            y, backward = internal.forward_by_hand(node.layer, own_flag, inputs[0] if len(inputs) == 1 else inputs)
            outputs = node.outputs(y)
            values.update(zip(node.ports, outputs, strict=True))
            if backward:
                passes.append(LayerPass(node, backward, [getattr(item, "shape", None) for item in outputs]))
            if _passes.is_verbose():
                _passes.print_flow(wiring, node, outputs, forward=True)
    return [values[port] for port in results], passes


def output_gradients(wiring: Wiring, dy: Any) -> dict[Port, list[Any]]:
    """The gradients that `backward` was given, by the outputs that they belong to."""
    found: dict[Port, list[Any]] = {}
    for name, gradient in (dy if isinstance(dy, Mapping) else {wiring.nodes[-1].layer.name: dy}).items():
        node = wiring.node(name, "dy")
        given = gradient if node.many_outputs and isinstance(gradient, list | tuple) else [gradient]
        ports = node.ports if len(given) == len(node.ports) else node.unconsumed
        if len(given) != len(ports):
            raise ArgumentError(f"dy: {name} has {len(node.ports)} outputs, got {len(given)} gradients.")
        found.update((port, [item]) for port, item in zip(ports, given, strict=True))
    if not found or any(gradients[0] is None for gradients in found.values()):
        raise ArgumentError(f"backward needs the gradient of an output, got {dy!r}.")
    return found


def backward(
    wiring: Wiring, passes: Sequence[LayerPass], dys: dict[Port, list[Any]], named: set[Node]
) -> Iterator[LayerGradients]:
    """Yield each layer's gradients, last layer first. `named` are the nodes whose input gradients are wanted.

    A shared parameter's gradient is empty until the last layer visited that uses it, which yields the sum.
    """
    uses = Counter(name for saved in passes for name in saved.node.parameter_names)
    partial: dict[str, list[Tensor]] = {}
    named_dxs: dict[str, Any] = {}
    for saved in reversed(passes):
        node, names = saved.node, saved.node.parameter_names
        dxs, found = _layer_backward(saved, dys)
        if node in named and dxs:
            named_dxs[node.layer.name] = dxs[0] if len(dxs) == 1 else list(dxs)
        if _passes.is_verbose():
            _passes.print_flow(wiring, node, dxs, forward=False)
        for name, gradient in zip(names, found, strict=False):
            partial.setdefault(name, []).extend([] if gradient.is_empty() else [gradient])
        uses.subtract(names)
        parts = [[] if uses[name] else partial.pop(name, []) for name in names]
        gradients = [add_gradients(terms) if terms else empty_tensor() for terms in parts]
        yield list(names), node.layer.param_values(), gradients, named_dxs


def _layer_backward(saved: LayerPass, dys: dict[Port, list[Any]]) -> tuple[Sequence[Any], list[Tensor]]:
    """Pop the gradients of a layer's outputs from `dys`, and add those of its inputs. Return ``(dxs, gradients)``."""
    node, count = saved.node, len(saved.node.sources)
    totals = [_total(dys.pop(port, None)) for port in node.ports]
    if all(dy is None for dy in totals):
        return (), []
    totals = [Tensor(shape) if dy is None else dy for dy, shape in zip(totals, saved.output_shapes, strict=True)]
    dx, gradients = saved.backward(totals if node.many_outputs else totals[0])
    if dx is None and not node.is_input:
        raise ArgumentTypeError(
            f"{node.layer.name}: backward gave None for dx. To stop the gradient there, give Tensor()."
        )
    if count == 1 and isinstance(dx, list) and len(dx) == 1 and internal.is_built_in(node.layer):
        (dx,) = dx
    dxs = internal.counted(node.layer, "input gradients", dx, count) if count > 1 else [dx]
    for port, gradient in zip(node.sources, dxs, strict=True):
        if gradient is not None and not (isinstance(gradient, Tensor) and gradient.is_empty()):
            dys.setdefault(port, []).append(gradient)
    return dxs, gradients


def _total(gradients: list[Any] | None) -> Any:
    if gradients is None or len(gradients) == 1:
        return gradients and gradients[0]
    return add_gradients([as_tensor("A gradient", gradient) for gradient in gradients])
