"""What the trainer, checkpoints and exports may use of nets, beyond their public methods."""

from collections.abc import Callable, Sequence
from typing import Any

from singa import graph
from singa.layer import Layer
from singa.net import _passes
from singa.net._net import FeedForwardNet
from singa.net._net import Trained as Trained
from singa.net._net import net_of as net_of
from singa.net._wiring import Node as Node
from singa.net._wiring import Port as Port
from singa.net._wiring import Wiring
from singa.proto.model_pb2 import kEval, kTrain
from singa.tensor import Tensor

__all__: list[str] = []


def wiring_of(net: FeedForwardNet) -> Wiring:
    return net._wiring


def train(
    net: FeedForwardNet,
    x: Any,
    y: Any,
    weights: Any = None,
    global_count: Callable[[float], float] | None = None,
    on_gradient: Callable[[int, Tensor], None] | None = None,
    compile: bool = False,
) -> Trained:
    """`net.train`, in more detail. If it fails, the net is as it was.

    `global_count` turns this batch's count of losses into the one to divide by. `on_gradient` is called with each
    parameter's place and its non-empty gradient as soon as that is final. Pass the same two at each step, since a
    replay is kept for each pair. `weights` has one for each sample. With `compile`, the user's code is replayed too.
    """
    return net._train(x, y, weights, global_count, on_gradient, compile)


def evaluate(net: FeedForwardNet, x: Any, y: Any, weights: Any, compile: bool) -> Any:
    """The `Mean` of the loss, and the metrics' tallies by name."""
    return net._evaluate(x, y, weights, compile)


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
