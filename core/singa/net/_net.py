"""The FeedForwardNet class."""

import functools
import itertools
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from singa import _checks, graph
from singa.engine.device import Device
from singa.errors import ArgumentError, ArgumentTypeError, StateError
from singa.layer import Layer, internal, is_training
from singa.layer.internal import History, LayerGroup, warn
from singa.loss import Loss, SigmoidCrossEntropy, SoftmaxCrossEntropy
from singa.metric import Metric
from singa.metric import internal as metrics
from singa.net import _by_hand, _passes
from singa.net._wiring import Node, Port, Wiring, topological_order
from singa.ops.scores import Mean
from singa.proto.model_pb2 import ParamSpec, kEval
from singa.tensor import Tensor
from singa.tensor.internal import as_tensor, empty_tensor, reshaped

L = TypeVar("L", bound=Layer)
Function = Callable[[graph.Array, graph.Array], Any]
Metrics = Metric | Function | Sequence[Metric | Function] | Mapping[str, Metric | Function]

# Layers that may stand between a final softmax or sigmoid and the net's output.
_TRANSPARENT_KINDS = "dummy", "dropout", "flatten", "reshape", "split"

# All live nets, oldest first. `parameters.create` and `trainer.infer` take a bare layer, as in Paddle, and must find
# the net around it. A layer cannot point to its net, because a copy or a pickle of it would bring the net along.
_serial_numbers = itertools.count()
_nets: "weakref.WeakValueDictionary[int, FeedForwardNet]" = weakref.WeakValueDictionary()


class Trained(NamedTuple):
    """The results of one training pass."""

    gradients: list[Tensor]
    cost: Mean
    figures: dict[str, metrics.Tally]
    undo: Callable[[], None]
    """Puts the running statistics and the random streams back as they were before the pass."""


class FeedForwardNet(LayerGroup):
    """A graph of layers, with a loss and a metric on the output of the last one added.

    The loss or a metric may also be a function of the scores and the targets, written with `singa.ops`. For several
    metrics, give a list of them, or a dict by name: their values then come as a dict.

    In all methods, `x` is a tensor for the input layer, or a dict with a tensor for each input layer's name.

    >>> import numpy as np
    >>> from singa import layer, loss
    >>> net = FeedForwardNet(loss.SoftmaxCrossEntropy())
    >>> dense = net.add(layer.Dense("fc", 3, input_sample_shape=(8,)))
    >>> gradients, (cost, _) = net.train(np.zeros((2, 8)), np.array([0, 2]))
    >>> [gradient.shape for gradient in gradients], round(cost, 4)
    ([(8, 3), (3,)], 1.0986)
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Register the net for `net_of`. Copying and unpickling skip `__init__`, but come through here."""
        net = _nets[next(_serial_numbers)] = super().__new__(cls)
        return net

    def __init__(self, loss: Loss | Function | None = None, metric: Metrics | None = None) -> None:
        self.loss, self.metric = loss, metric
        self._require_types()
        self.layers: list[Layer] = []
        self.src_of_layer: dict[str, list[Layer]] = {}
        self.dst_of_layer: dict[str, list[Layer]] = {}
        self.out_sample_shape_of_layer: dict[str, list[Any]] = {}
        self.ordered_layers: list[Layer] | None = None
        self._wiring = Wiring()
        self._replays, self._history = graph.Replays(as_tensors=True), History()
        self._batch_size = 1
        """The latest input's batch size. `summary` reports the kernels and fusions for that size."""
        self._checked_shape: Any = None
        """The shape of the latest batch for `_batch_inputs`, if another of that shape needs no checks."""

    # Building

    def add(self, lyr: L, src: Layer | Sequence[Layer] | None = None) -> L:
        """Add a layer, set it up from its sources, and return it.

        `src` is a layer or a list of them; by default the last one added. ``[]`` makes the layer a further input of the
        net. A layer may feed any number of others. The layers that a Split or a Slice feeds take its outputs in the
        order in which they are added.
        """
        node = self._wiring.add(lyr, src)
        sources = [] if node.is_input else [self._wiring.nodes[port.node].layer for port in node.sources]
        self.layers.append(lyr)
        self.src_of_layer[lyr.name], self.dst_of_layer[lyr.name] = sources, []
        for source in sources:
            self.dst_of_layer[source.name].append(lyr)
        self.out_sample_shape_of_layer[lyr.name] = list(node.output_shapes)
        self.ordered_layers, self._replays, self._history = None, graph.Replays(as_tensors=True), History()
        return lyr

    def param_values(self) -> list[Tensor]:
        """Handles on all parameters, in layer order. A shared parameter is listed once."""
        return [parameter.tensor.copy() for parameter in self._wiring.parameters()]

    def param_specs(self) -> list[ParamSpec]:
        """The record of each parameter, in the order of `param_values`."""
        return list(map(internal.named_spec, self._wiring.parameters()))

    def param_names(self) -> list[str]:
        """The name of each parameter, in the order of `param_values`."""
        return [parameter.name for parameter in self._wiring.parameters()]

    def named_parameters(self) -> dict[str, Tensor]:
        """`param_values` by name, as `ops.grad` and an optimizer's `update` take them."""
        return {parameter.name: parameter.tensor.copy() for parameter in self._wiring.parameters()}

    def freeze(self) -> None:
        """Freeze every layer. See `Layer.freeze`."""
        for node in self._wiring.nodes:
            node.layer.freeze()

    def unfreeze(self) -> None:
        """Train every layer again. See `Layer.unfreeze`."""
        for node in self._wiring.nodes:
            node.layer.unfreeze()

    def to_device(self, dev: Device) -> None:
        """Move every layer. See `Layer.to_device`."""
        for node in self._wiring.nodes:
            node.layer.to_device(dev)

    def as_type(self, dtype: Any) -> None:
        """Convert every layer to `tensor.float32` or `tensor.float64`."""
        for node in self._wiring.nodes:
            node.layer.as_type(dtype)

    def summary(self) -> str:
        """A table of the layers: their shapes, and which kernel runs each in training, and why."""
        self._wiring.require_layers()
        _passes.dry_run(self._wiring, self._batch_size)
        layers = [(node.layer, node.output_shapes) for node in self._wiring.nodes]
        return internal.summary(layers, self._wiring.parameters())

    def topo_sort(self, layers: Sequence[Layer], src_of_layer: Mapping[str, Sequence[Layer]]) -> list[Layer]:
        """`layers`, sorted so that each comes after its sources. A list that is already sorted keeps its order."""
        return topological_order(layers, src_of_layer)

    # Files

    def save(self, f: str | os.PathLike[str], buffer_size: int = 10, use_pickle: bool = False) -> None:
        """Write the parameters atomically. The ending ``.safetensors`` or ``.pickle`` selects that format.

        Any other `f` gives a SINGA snapshot, unless `use_pickle` is set, which adds the ending ``.pickle``.
        `buffer_size` has no effect.
        """
        from singa import _weights

        _weights.save(self.named_parameters(), f, use_pickle)

    def load(
        self, f: str | os.PathLike[str], buffer_size: int = 10, use_pickle: bool = False, *, strict: bool = True
    ) -> list[str]:
        """Read the parameters by name from what `save` wrote, or from a training checkpoint. Other names are ignored.

        A parameter that is missing or has another shape is an error, and then no weight changes. With ``strict=False``
        it is skipped with a warning; the result lists the skipped names.
        """
        from singa import _weights

        return _weights.load(self.named_parameters(), f, use_pickle, strict)

    # Whole passes

    def train(self, x: Any, y: Any) -> tuple[list[Tensor], tuple[float, Any]]:
        """One forward and backward pass: ``(gradients, (loss, metric))``. It updates no weight.

        The gradients are those of the mean loss, in the order of `param_values`. Static parameters get empty ones.
        """
        trained = self._train(x, y)
        return trained.gradients, (trained.cost.value, metrics.reported(self.metric, trained.figures))

    backprob = train

    def evaluate(self, x: Any, y: Any) -> tuple[float | None, Any]:
        """``(mean loss, metric)`` in evaluation mode. Either is None if the net lacks it."""
        cost, figures = self._evaluate(x, y)
        return cost and cost.value, metrics.reported(self.metric, figures)

    def predict(self, x: Any) -> Tensor:
        """The output in evaluation mode, through the loss's link: softmax, sigmoid or none. With no loss, softmax."""
        self._require_types()
        batch = self._as_batch(x)
        scores = as_tensor("The net's output", self._infer([self._wiring.output()], batch)[0])
        loss = self._linking_loss()
        if isinstance(loss, SoftmaxCrossEntropy) and scores.size() == scores.shape[0]:
            message = "predict applies a softmax, which is always 1 for a single output."
            warn(f"{message} Use forward(False, x), or give the net a loss that fits.")
        result = loss.link(scores) if loss else scores
        is_single = batch is not x and result.ndim() > 1 and result.shape[0] == 1
        return reshaped(result, result.shape[1:]) if is_single else result

    @graph.traced
    def __call__(self, *inputs: Any, training: bool | None = None) -> Any:
        """The last layer's output, as `ops.Array`, for a dict by name or an array for each input layer in order.

        No link is applied. `training` is as for a call of a layer.
        """
        names = [node.layer.name for node in self._wiring.inputs]
        is_dict = len(inputs) == 1 and isinstance(inputs[0], Mapping)
        if not is_dict and len(inputs) > len(names):
            raise ArgumentError(f"The net has {len(names)} input layers, got {len(inputs)} inputs.")
        ports = self._wiring.nodes[self._wiring.output().node].ports
        x = self._inputs(inputs[0] if is_dict else dict(zip(names, inputs, strict=False)), ports)
        x = graph.map_arrays(lambda item: graph.as_array("x", item), x)
        flag = bool(graph.current().training) if training is None else is_training(training)
        graph.assume(self.layers.__len__)
        outputs = _passes.forward(self._wiring, x, ports, flag)
        return outputs if self._wiring.nodes[-1].many_outputs else outputs[0]

    # Passes by hand

    def forward(self, flag: bool | int, x: Any, output: Sequence[str] = (), freeze: str | None = None) -> Any:
        """Every output that no layer consumes, and those of the layers named in `output`.

        That is a dict by layer name, or the bare value if there is only one. Layers before `freeze` run in evaluation
        mode. In training mode nothing is fused, so that `backward` can give any layer's gradient; `train` is faster.
        """
        wiring, named = self._wiring, self._named(output)
        first_training = 0 if freeze is None else wiring.node(freeze, "freeze").index
        wiring.require_layers()
        wanted = {node: node.ports if node in named else node.unconsumed for node in wiring.nodes}
        results = [port for ports in wanted.values() for port in ports]
        if is_training(flag):
            given, earlier, self._history = self._inputs(x, results), self._history, History()
            values, passes = _by_hand.forward(wiring, flag, given, results, first_training)
            self._history = earlier.after_training(passes)
        else:
            values, self._history = self._infer(results, x, flag), self._history.after_evaluation()
        by_port = dict(zip(results, values, strict=True))
        found = {
            node.layer.name: by_port[ports[0]] if len(ports) == 1 else [by_port[port] for port in ports]
            for node, ports in wanted.items()
            if ports
        }
        return found if len(found) > 1 else found.popitem()[1]

    def backward(
        self, dy: Any, output: Sequence[str] = (), freeze: str | None = None
    ) -> Iterator[_by_hand.LayerGradients]:
        """Go back through the last training `forward`, yielding ``(names, values, gradients, dx)`` for each layer.

        `dy` is the last layer's gradient, or a dict by layer name. `dx` is one growing dict of the input gradients of
        the layers named in `output`. It stops after the layer `freeze`.
        """
        passes, named = self._history.latest(""), self._named(output)
        stop = 0 if freeze is None else self._wiring.node(freeze, "freeze").index
        dys = _by_hand.output_gradients(self._wiring, dy)
        self._history = self._history.after_backward()
        return _by_hand.backward(self._wiring, [each for each in passes if each.node.index >= stop], dys, named)

    # Passes on the graph. The trainer calls these through `internal`.

    def _train(
        self,
        x: Any,
        y: Any,
        weights: Any = None,
        global_count: Callable[[float], float] | None = None,
        on_gradient: Callable[[int, Tensor], None] | None = None,
        compile: bool = False,
    ) -> Trained:
        """`train`, with more options and results. If it fails, the net is left as it was.

        `weights` has a weight for each sample. `global_count` maps this batch's count of losses to the number to divide
        their sum by. `on_gradient` is called with a parameter's position and its gradient as soon as that is final,
        unless it is empty. Pass the same two functions at each step, since a replay is kept for each pair. With
        `compile`, the user's code is replayed too.
        """
        if self.loss is None:
            raise StateError("train needs a loss. Give the net one: FeedForwardNet(loss.SoftmaxCrossEntropy()).")
        given = self._batch_inputs(x)
        with graph.Changes() as changes:
            arguments = given, y, weights, global_count, on_gradient
            found, cost, figures = self._run(FeedForwardNet._record_training, *arguments, compile=compile)
        return Trained([empty_tensor() if each is None else each for each in found], cost, figures, changes.undo)

    def _record_training(self, *arguments: Any) -> Any:
        if isinstance(self.loss, Loss) and self._linking_loss() is None:
            link = "softmax" if isinstance(self.loss, SoftmaxCrossEntropy) else "sigmoid"
            message = f"The net ends in a {link}, and its loss applies another. For training, leave that layer out."
            warn(message)
        return _passes.train(self, *arguments)

    def _evaluate(self, x: Any, y: Any, weights: Any = None, compile: bool = False) -> Any:
        """The `Mean` of the loss, and the metrics' tallies by name."""
        if self.loss is None and self.metric is None:
            raise StateError("evaluate needs a loss or a metric, and the net has neither.")
        return self._run(_passes.evaluate, self._batch_inputs(x), y, weights, compile=compile)

    def _infer(self, results: Sequence[Port], x: Any, flag: bool | int = kEval) -> list[Any]:
        """The values at `results` in evaluation mode. Only the layers and the inputs that lead to them are needed."""
        values: list[Any] = self._run(FeedForwardNet._record_inference, self._inputs(x, results), tuple(results), flag)
        return values

    def _record_inference(self, x: Any, results: Sequence[Port], flag: bool | int) -> list[Any]:
        return _passes.forward(self._wiring, x, results, flag)

    def _run(self, record: Callable[..., Any], *arguments: Any, compile: bool = False) -> Any:
        """Run or replay ``record(self, *arguments)``, giving Tensors. A user's code is replayed only with `compile`."""
        return self._replays(self._record, record, compile, *arguments, replay=not _passes.is_verbose())

    def _record(self, record: Callable[..., Any], compile: bool, *arguments: Any) -> Any:
        self._require_types()
        measures = [self.loss, *metrics.by_name(self.metric).values()]
        has_functions = not all(isinstance(measure, Loss | Metric | None) for measure in measures)
        if not compile and (has_functions or not all(internal.is_built_in(node.layer) for node in self._wiring.nodes)):
            graph.require_eager("the net has code of the user's")
        graph.assume(functools.partial(_loss_and_metrics, weakref.ref(self)))
        self.ordered_layers = list(self.layers)
        return record(self, *arguments)

    # Arguments

    def _named(self, output: Any) -> set[Node]:
        names = [output] if isinstance(output, str) else [] if output is None else _checks.items("output", output)
        return {self._wiring.node(name, "output") for name in names}

    def _inputs(self, x: Any, results: Sequence[Port]) -> dict[str, Any]:
        """`x` as a dict by input layer. It must have every input that `results` depend on."""
        wiring, found = self._wiring, {}
        for name, value in x.items() if isinstance(x, Mapping) else [(wiring.nodes[0].layer.name, x)]:
            node = wiring.node(name, "x") if isinstance(x, Mapping) else wiring.nodes[0]
            if not node.is_input:
                raise ArgumentError(f"x: {name} is fed by other layers, so it takes no input of the net.")
            found[name] = value = internal.as_input(node.layer, value)
            self._batch_size = (getattr(value, "shape", None) or (1,))[0] or 1
        if len(found) < len(wiring.inputs):
            needed = [node.layer.name for node in wiring.ancestors(results) if node.is_input]
            if missing := [name for name in needed if name not in found]:
                raise ArgumentError(
                    f"x has nothing for {', '.join(missing)}. Pass a dict from input layers' names to tensors."
                )
        return found

    def _batch_inputs(self, x: Any) -> Any:
        """`_inputs` for the net's output. A float32 array or a Tensor for the only input layer is returned bare.

        Such a batch skips the checks if it has the shape of the one before it, which keeps a small net's step fast.
        """
        inputs, sole = self._wiring.inputs, x
        if type(x) is dict and len(x) == 1 and inputs:
            sole = x.get(inputs[0].layer.name)
        is_plain = type(sole) is Tensor or (type(sole) is np.ndarray and sole.dtype == np.float32)
        if is_plain and len(inputs) == 1 and sole.shape == self._checked_shape:
            self._batch_size = sole.shape[0]
            return sole
        given = self._inputs(batch := self._as_batch(x), [self._wiring.output()])
        self._checked_shape = sole.shape if is_plain and batch is x and sole.shape[:1] > (0,) else None
        return sole if self._checked_shape and len(inputs) == 1 else given

    def _as_batch(self, x: Any) -> Any:
        """`x`, with a batch axis added if it is one sample. The loss would otherwise misread its first axis."""
        self._wiring.require_layers()
        named = x if isinstance(x, Mapping) else {self._wiring.nodes[0].layer.name: x}
        for name, value in named.items():
            first, shape = self._wiring.node(name, "x").layer, getattr(value, "shape", None)
            if not shape or not internal.is_one_sample(first, shape):
                return x
        batch = {
            name: reshaped(v, (1, *v.shape)) if isinstance(v, Tensor) else np.asarray(v)[None]
            for name, v in named.items()
        }
        return batch if isinstance(x, Mapping) else batch.popitem()[1]

    def _linking_loss(self) -> Loss | None:
        """The loss whose link `predict` applies. None if the loss is a function, or the net's layers apply the link."""
        if not isinstance(loss := self.loss or SoftmaxCrossEntropy(), Loss):
            return None
        node = self._wiring.nodes[-1]
        while internal.kind_of(node.layer) in _TRANSPARENT_KINDS and not node.is_input:
            node = self._wiring.nodes[node.sources[0].node]
        applied = {"softmax": SoftmaxCrossEntropy, "sigmoid": SigmoidCrossEntropy}.get(internal.kind_of(node.layer))
        return None if applied and isinstance(loss, applied) else loss

    def _require_types(self) -> None:
        is_function = callable(self.loss) and not isinstance(self.loss, type | Metric | Layer)
        if not (self.loss is None or is_function):
            raise ArgumentTypeError(
                f"The net's loss must be an instance of loss.Loss or a function, got {self.loss!r}."
            )
        metrics.by_name(self.metric)

    def __repr__(self) -> str:
        count = sum(value.size() for value in self.param_values())
        return f"<{type(self).__name__}: {len(self.layers)} layers, {count:,} parameters>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_history": History()}


def _loss_and_metrics(net: Callable[[], Any]) -> tuple[Any, Any]:
    """`net` is a weak reference: a replay must not keep its net alive, so that dropping the net frees it at once."""
    return net().loss, metrics.by_name(net().metric)


def net_of(*layers: Layer) -> FeedForwardNet | None:
    """The newest live net that holds all of `layers`, or None."""
    for reference in reversed(_nets.valuerefs()):
        net = reference()
        if all(layer in getattr(net, "layers", ()) for layer in layers):
            return net
    return None
