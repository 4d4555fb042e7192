"""What the trainer, checkpoints and exports may use of nets, beyond their public methods."""

from collections.abc import Callable, Sequence
from typing import Any

from singa import graph
from singa.layer import Layer
from singa.net import _passes
from singa.net._net import FeedForwardNet, Trained
from singa.net._wiring import Port, Wiring
from singa.ops.scores import Mean
from singa.proto.model_pb2 import kEval, kTrain
from singa.tensor import Tensor

__all__: list[str] = []


def wiring_of(net: FeedForwardNet) -> Wiring:
    return net._wiring


def train(
    net: FeedForwardNet,
    x: Any,
    y: Any,
    global_count: Callable[[float], float] | None = None,
    on_gradient: Callable[[int, Tensor], None] | None = None,
) -> Trained:
    """`net.train`, in more detail. If it fails, the net is as it was.

    `global_count` turns this batch's count of losses into the one to divide by. `on_gradient` is called with each
    parameter's place and its non-empty gradient as soon as that is final. Pass the same two at each step, since a
    replay is kept for each pair.
    """
    return net._train(x, y, global_count=global_count, on_gradient=on_gradient)


def evaluate(net: FeedForwardNet, x: Any, y: Any) -> tuple[Mean | None, Mean | None]:
    return net._evaluate(x, y)


def infer(net: FeedForwardNet, results: Sequence[Port], x: Any) -> list[Any]:
    """The values at `results` in evaluation mode. Only the layers and the inputs that lead to them are needed."""
    return net._infer(results, x)


def record_evaluation(net: FeedForwardNet, x: dict[str, graph.Array], results: Sequence[Port]) -> list[Any]:
    """As `infer`, on the open trace, for arrays by the names of the input layers."""
    return _passes.forward(net._wiring, x, results, kEval)


def inspect(net: FeedForwardNet, x: Any, look: Callable[[Layer, list[Any]], None]) -> None:
    """Show `look` each layer's outputs in a training forward, and then put the net back as it was."""

    @graph.traced
    def record() -> None:
        given = graph.map_arrays(lambda item: graph.as_array("x", item), net._inputs(x, results))
        _passes.forward(net._wiring, given, results, kTrain, look)

    results = [net._wiring.output()]
    with graph.Changes() as changes:
        record()
    changes.undo()


def linking_loss(net: FeedForwardNet) -> Any:
    """The loss whose link `predict` applies, or None if there is nothing to apply."""
    return net._linking_loss()
