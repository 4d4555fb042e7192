"""What is minimised: the loss of a net, or the cost that a Module returns."""

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from singa import _checks, graph, ops, tensor
from singa._blame import warn
from singa.checkpoint.internal import parameters_of
from singa.engine.device import Device
from singa.errors import ArgumentError, ArgumentTypeError, ShapeError, StateError
from singa.graph import Array, Parameter
from singa.layer import Module
from singa.layer.internal import device_of, lacks_parameters, require_constructed
from singa.metric.internal import Figure, Tally, require_free_name
from singa.net import FeedForwardNet, internal
from singa.net.internal import Trained, wiring_of
from singa.ops.scores import Mean
from singa.tensor import Tensor
from singa.tensor.internal import empty_tensor, storage_of
from singa.trainer import _faults
from singa.trainer._feeding import Fed, Feeder, Feeding, ModuleFeeder
from singa.trainer._net_feeding import NetFeeder

Divisor = Callable[[float], float]
"""From a batch's count of losses to the number that their sum is divided by."""
OnGradient = Callable[[int, Tensor], None]
"""Is called with a parameter's index in `parameters` and its gradient, as soon as the gradient is final."""

COUNT = "count"


class Objective(ABC):
    """A net or a Module, behind the few methods that the trainer needs."""

    def __init__(self, model: Any, compile: bool) -> None:
        self.model, self._compile = model, compile
        self.parameters: list[Parameter] = []
        """The model's parameters. `train` returns gradients in this order."""
        self.first_columns: dict[str, Any] | None = None
        """The shapes and dtypes of a Module's first batch, from which a resumed run makes its parameters."""
        self.list_parameters()

    @property
    def lacks_parameters(self) -> bool:
        return isinstance(self.model, Module) and lacks_parameters(self.model)

    @property
    def device(self) -> Device:
        """Where the batches go."""
        return device_of(self.model if isinstance(self.model, Module) else self.model.layers[0])

    def list_parameters(self) -> None:
        self.parameters = parameters_of(self.model)

    def set_up(self, x: Mapping[str, Any]) -> bool:
        """On the first batch, have the model make the parameters that depend on it, and return True."""
        return False

    @abstractmethod
    def feeder(self, feeding: Feeding) -> Feeder: ...

    @abstractmethod
    def train(self, fed: Fed, divisor: Divisor | None = None, on_gradient: OnGradient | None = None) -> Trained:
        """One forward and backward pass. Replays are keyed by the two functions, so pass the same ones each time."""

    @abstractmethod
    def evaluate(self, fed: Fed) -> tuple[Mean, dict[str, Tally]]: ...

    @abstractmethod
    def first_fault(self, feeder: Feeder, fed: Fed) -> str | None:
        """A sentence that names the first value that is not finite, or None if only the cost overflows."""


def objective_of(what: str, model: Any, compile: bool = False) -> Objective:
    if isinstance(model, Module):
        require_constructed(model)
        return _ModuleObjective(model, compile)
    if not isinstance(model, FeedForwardNet):
        raise ArgumentTypeError(f"{what} must be a FeedForwardNet with a loss, or a Module, got {model!r}.")
    if model.loss is None:
        raise ArgumentError(f"{what} has no loss. Give the net one: FeedForwardNet(loss.SoftmaxCrossEntropy()).")
    return _NetObjective(model, compile)


class _NetObjective(Objective):
    model: FeedForwardNet

    def feeder(self, feeding: Feeding) -> Feeder:
        return NetFeeder(self.model, [wiring_of(self.model).output()], feeding, labelled=True)

    def train(self, fed: Fed, divisor: Divisor | None = None, on_gradient: OnGradient | None = None) -> Trained:
        return internal.train(self.model, fed.x, fed.y, fed.sample_weights, divisor, on_gradient, self._compile)

    def evaluate(self, fed: Fed) -> tuple[Mean, dict[str, Tally]]:
        cost, figures = internal.evaluate(self.model, fed.x, fed.y, fed.sample_weights, self._compile)
        return cost, figures

    def first_fault(self, feeder: Feeder, fed: Fed) -> str | None:
        return _faults.in_net(self.model, feeder, fed)


class _ModuleObjective(Objective):
    model: Module

    def __init__(self, model: Module, compile: bool) -> None:
        self._replays = graph.Replays(as_tensors=True, on_refusal=_warn_of_no_replay)
        super().__init__(model, compile)

    def list_parameters(self) -> None:
        earlier = [storage_of(each.tensor) for each in self.parameters]
        super().list_parameters()
        if earlier != [storage_of(each.tensor) for each in self.parameters]:
            self._replays = graph.Replays(as_tensors=True, on_refusal=_warn_of_no_replay)

    def set_up(self, x: Mapping[str, Any]) -> bool:
        if self.first_columns is not None:
            return False
        if not self.model.has_setup:
            with graph.Changes() as changes, np.errstate(all="ignore"):
                self._call(x, True)
            changes.undo()
        self.first_columns = {
            name: [column.shape, np.asarray(column).dtype.name, getattr(column, "lengths", None) is not None]
            for name, column in x.items()
        }
        self.list_parameters()
        return True

    def feeder(self, feeding: Feeding) -> Feeder:
        return ModuleFeeder(feeding)

    def train(self, fed: Fed, divisor: Divisor | None = None, on_gradient: OnGradient | None = None) -> Trained:
        with graph.Changes() as changes:
            found, cost, figures = self._replays(self._record, fed.x, True, divisor, on_gradient, replay=self._compile)
        return Trained([empty_tensor() if each is None else each for each in found], cost, figures, changes.undo)

    def evaluate(self, fed: Fed) -> tuple[Mean, dict[str, Tally]]:
        _, cost, figures = self._replays(self._record, fed.x, False, None, None, replay=self._compile)
        return cost, figures

    def first_fault(self, feeder: Feeder, fed: Fed) -> str | None:
        return _faults.in_module(functools.partial(self._call, fed.x, True), self.parameters, feeder, fed)

    def _record(self, x: Mapping[str, Array], training: bool, divisor: Any, on_gradient: Any) -> Any:
        """The parameters' gradients, the `Mean` of the cost, and the figures' tallies."""
        trained = {
            storage_of(each.tensor): index
            for index, each in enumerate(self.parameters)
            if training and not each.spec.is_static
        }
        with graph.Tape(lambda storage: training and graph.is_trained(storage)) as tape:
            cost, figures = _cost_and_figures(self.model.name, self._call(x, training))
        if not tape.leaves.keys() <= trained.keys():
            self._refuse_new_parameters()
        samples = next(iter(x.values())).shape[0]
        count = graph.host(float, [figures.pop(COUNT)]) if COUNT in figures else graph.host_object(samples)
        seed = graph.one_like(cost)
        if divisor:
            share = graph.host(_quotient, [count, graph.python(divisor, [count])], (), np.float64)
            seed = graph.move(share, cost.device, cost.dtype)
        indices = list(trained.values())

        def deliver(position: int, gradient: Array) -> None:
            graph.python(functools.partial(on_gradient, indices[position]), [gradient])

        gradients = tape.gradients(
            [(cost, seed)], [self.parameters[index].tensor for index in indices], on_gradient and deliver
        )
        by_index = dict(zip(indices, gradients, strict=True))
        tallies = {
            name: figure.tally if isinstance(figure, Figure) else graph.host(_as_mean, [figure, count])
            for name, figure in figures.items()
        }
        return list(map(by_index.get, range(len(self.parameters)))), graph.host(_as_mean, [cost, count]), tallies

    def _call(self, x: Mapping[str, Any], training: bool) -> Any:
        """Columns that the feeding has named go to the arguments of those names."""
        by_place = [column for name, column in x.items() if name.isdigit()]
        by_name = {name: column for name, column in x.items() if not name.isdigit()}
        signature = inspect.signature(self.model.call)
        try:
            bound = signature.bind(*by_place, **by_name)
        except TypeError as error:
            raise ArgumentError(
                f"{self.model.name} takes ({', '.join(signature.parameters)}), which does not fit the columns "
                f"{', '.join(x)}: {error}. To pick columns, give a feeding from its arguments' names to their places."
            ) from None
        return self.model(*bound.args, training=training, **bound.kwargs)

    def _refuse_new_parameters(self) -> None:
        """Raise if the Module has made parameters since its setup. It may read those of other models, untrained."""
        known = {each.name for each in self.parameters}
        if late := [each.name for each in parameters_of(self.model) if each.name not in known]:
            raise StateError(
                f"{late[0]} was made after the first call of {self.model.name}, so it would not be trained. "
                "Give its layer an input_sample_shape, or call it once before training."
            )


def zeros_like_columns(first_columns: Mapping[str, Any]) -> dict[str, Any]:
    zeros: dict[str, Any] = {}
    for name, (shape, dtype, has_lengths) in first_columns.items():
        column = np.zeros(shape, dtype)
        zeros[name] = tensor.from_numpy(column, lengths=[shape[1]] * shape[0]) if has_lengths else column
    return zeros


def _cost_and_figures(owner: str, result: Any) -> tuple[Array, dict[str, Array]]:
    is_pair = isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping)
    cost, figures = result if is_pair else (result, {})
    if not isinstance(cost, Array):
        raise ArgumentTypeError(
            f"{owner} must return its cost as an array made with singa.ops, or (cost, {{name: figure}}); "
            f"got {_checks.kind_of(cost)}."
        )
    if cost.size != 1 or cost.dtype.kind != "f":
        raise ShapeError(
            f"{owner} must return one floating-point number as its cost, got {cost.dtype} of shape {cost.shape}. "
            "Take its ops.mean. For a model that returns scores, add it to a FeedForwardNet with a loss."
        )
    numbers = {}
    for name, figure in figures.items():
        require_free_name(name)
        number = figure if isinstance(figure, Array) else ops.asarray(figure)
        if number.size != 1:
            raise ShapeError(f"{owner}: the figure {name!r} must be one number, got shape {number.shape}.")
        numbers[name] = graph.reshape(number, ())
    return graph.reshape(cost, ()), numbers


def _as_mean(value: Any, count: float) -> Mean:
    return Mean(float(value) * count if count else 0.0, count)


def _quotient(count: float, divisor: float) -> Any:
    return np.asarray(count / divisor if divisor else 0.0)


def _warn_of_no_replay(reason: str) -> None:
    warn(f"In spite of compile=True, the cost's Python runs at every step, because {reason}.")
