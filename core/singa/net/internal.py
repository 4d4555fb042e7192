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

__all__: list[str] = []


# Each takes the net as its first argument.
train = FeedForwardNet._train
evaluate = FeedForwardNet._evaluate
infer = FeedForwardNet._infer
linking_loss = FeedForwardNet._linking_loss


def wiring_of(net: FeedForwardNet) -> Wiring:
    return net._wiring


def record_evaluation(net: FeedForwardNet, x: dict[str, graph.Array], results: Sequence[Port]) -> list[Any]:
    """Like `infer`, but it only records on the open trace. `x` has an array for each input layer's name."""
    return _passes.forward(net._wiring, x, results, kEval)


def inspect(net: FeedForwardNet, x: Any, look: Callable[[Layer, list[Any]], None]) -> None:
    """Call `look` with each layer and its outputs in a training forward, and then undo that pass's changes."""

    @graph.traced
    def record() -> None:
        given = graph.map_arrays(lambda item: graph.as_array("x", item), net._inputs(x, results))
        _passes.forward(net._wiring, given, results, kTrain, look)

    results = [net._wiring.output()]
    with graph.Changes() as changes:
        record()
    changes.undo()
