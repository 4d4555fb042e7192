"""The training loop."""

import contextlib
import copy
import itertools
import math
import operator
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from singa import _checks, checkpoint, event, schedule
from singa._blame import prefixed
from singa.callback import Callback
from singa.callback.internal import CallbackList, Logs, Loop, metric_names
from singa.checkpoint import internal as stored
from singa.checkpoint.internal import GlobalGenerators, Streams
from singa.distributed.internal import MpiWorld, Topic, world
from singa.engine import random
from singa.errors import ArgumentError, ArgumentTypeError, NonFiniteError, StateError
from singa.formats.internal import PathLike, path_text
from singa.layer import Module
from singa.net import FeedForwardNet
from singa.net.internal import Trained
from singa.optimizer import Optimizer
from singa.optimizer.internal import register_changes
from singa.parameters import Parameters, attach_for_training, set_gradients, write_tar
from singa.reader import Pass, Reader
from singa.reader.internal import require_reader
from singa.tensor import Tensor
from singa.trainer._evaluation import CutShort, measure
from singa.trainer._feeding import Fed, Feeder, Feeding
from singa.trainer._objective import objective_of, zeros_like_columns
from singa.trainer._pipeline import pending_batches
from singa.trainer._position import Position
from singa.trainer._signals import DeferredSignals
from singa.trainer._step import SplitStep, sample_offsets
from singa.trainer._totals import values_of


@dataclass
class _Training:
    """The state of one call of `train`."""

    reader: Reader
    feeding: Feeding
    feeder: Feeder
    handler: Callable[[Any], object]
    last_step: float
    signals: DeferredSignals
    steps: int | None
    """The number of steps in a pass, once that is known."""
    values: dict[str, Tensor] = field(default_factory=dict)
    trained_names: Set[str] = frozenset()
    """The parameters that had a gradient in the latest step."""
    has_stepped: bool = False
    stop_wanted: bool = False
    signal: int = 0
    """The number of the signal that stopped the run, on any rank, or 0."""
    mid_step: bool = False


class SGD:
    """Trains `cost` with any optimizer or `OptimizationConfig`. Despite its name, it is not tied to one rule.

    `cost` is a net with a loss; or a Module that takes a batch's columns, and returns the batch's mean cost or
    ``(cost, {name: figure})``. The model starts from the values in `parameters`, which from then on is a live view of
    all its weights. `metadata` is a dict of JSON values, such as class names, that every checkpoint stores.

    With `compile`, your own code in `cost` runs once for each set of shapes, as under `ops.compile`. Each step takes
    `accumulate` batches, one after another, and updates the weights as if they were one.
    """

    def __init__(
        self,
        cost: FeedForwardNet | Module,
        parameters: Parameters,
        update_equation: Any,
        *,
        metadata: Mapping[str, Any] | None = None,
        compile: bool = False,
        accumulate: int = 1,
    ) -> None:
        self._objective = objective_of("SGD: cost", cost, _checks.boolean("SGD: compile", compile))
        self._accumulate = _checks.integer("SGD: accumulate", accumulate)
        self.net: Any = cost
        if not isinstance(parameters, Parameters):
            raise ArgumentTypeError(f"SGD: parameters must come from parameters.create, got {parameters!r}.")
        self.parameters = parameters
        self.optimizer = _optimizer(update_equation)
        self.metadata = stored.checked_metadata(metadata)
        self._world = world()
        self._split_step = SplitStep(self._world, self._objective)
        self._followed = 0
        """How many of the model's parameters `self.parameters` is a view of."""
        self._take_parameters()
        self._position = Position(random.fill_stream().seed, schedule.get_registered_initial_step())
        self._restored: tuple[Path, Any] | None = None
        """The checkpoint that the next `train` goes on from, and its callbacks' states."""
        self._callbacks = CallbackList(())
        self._run: _Training | None = None

    @property
    def step(self) -> int:
        """The global step: the run's initial step, plus the updates made."""
        return self._position.initial_step + self.optimizer.iterations

    def train(
        self,
        reader: Reader,
        num_passes: int = 1,
        event_handler: Callable[[Any], object] | None = None,
        reader_dict: Feeding = None,
        *,
        feeding: Feeding = None,
        callbacks: Sequence[Callback] = (),
        max_steps: int | None = None,
    ) -> None:
        """Make `num_passes` over a reader of batches, or fewer if `step` reaches `max_steps`.

        `reader_dict`, or `feeding`, maps the input layers' names and "label" to columns; the default is that order.
        A column "sample_weight" weights the loss. For a Module, the names are those of the arguments of its `call`.
        After `restore` it carries on from the checkpoint, whose passes count towards `num_passes`.
        SIGINT and SIGTERM take effect once the step is over and the callbacks have saved it.
        """
        if self._run:
            raise StateError("train: this trainer is training already.")
        passes = _checks.integer("train: num_passes", num_passes, 0, 2**63)
        if event_handler is not None and not callable(event_handler):
            raise ArgumentTypeError(f"train: event_handler must be a function, got {event_handler!r}.")
        feeding = _either(reader_dict, feeding)
        run = _Training(
            require_reader("train: reader", reader),
            feeding,
            self._objective.feeder(feeding),
            event_handler or (lambda event: None),
            math.inf if max_steps is None else _checks.integer("train: max_steps", max_steps, 0, 2**63),
            DeferredSignals(),
            math.ceil(operator.length_hint(reader) / self._accumulate) or None,
        )
        with self._running(run, CallbackList(callbacks)):
            self._callbacks.call("on_train_begin", {"passes": passes, "max_steps": max_steps})
            # A run that resumes at its last step may still owe the events that end that step, or its pass.
            resuming = bool(self._position.batch_id)
            while not self._stopping(run) and self._position.pass_id < passes:
                if self.step >= run.last_step and not resuming:
                    break
                self._pass(run)
                resuming = False
            self._callbacks.call("on_train_end", {"interrupted": bool(run.signal), "stopped": run.stop_wanted})
            self._world.gather(Topic.FINISHING_TRAINING)  # no rank goes on before the last checkpoint is written
        if number := run.signal or run.signals.pending:
            run.signals.deliver(number)

    def test(self, reader: Reader, reader_dict: Feeding = None, *, feeding: Feeding = None) -> event.TestResult:
        """The mean cost and the metrics over a reader of batches, with the averaged weights if there are any."""
        return self._test(reader, _either(reader_dict, feeding))

    def stop(self) -> None:
        """From a handler or a callback, on any rank: make `train` return once this step is over."""
        if self._run:
            self._run.stop_wanted = True

    def save_parameter_to_tar(self, f: IO[bytes]) -> None:
        """Write the weights for inference: the averaged ones if there are any, with all pending decay applied."""
        values = self.net.named_parameters()
        self.optimizer.catch_up(values)
        with self.optimizer.averaged(values):
            write_tar(self.parameters, f, values)

    def save_checkpoint(self, path: PathLike) -> None:
        """Write all that `restore` needs, atomically, on rank 0. It changes nothing in the run."""
        if self._run and self._run.mid_step:
            raise StateError("save_checkpoint: the step is half done. Save at EndIteration.")
        if self._world.rank:
            return
        arrays, settings = self.optimizer.state_dict()
        figure_arrays: dict[str, Any] = {}
        training = {
            "position": self._position.to_json(figure_arrays),
            "optimizer": settings,
            **Streams.capture(self.net).to_json(),
            "callbacks": self._restored[1] if self._restored else self._callbacks.state(),
            "columns": self._objective.first_columns,
        }
        stored.write(path, self.net, self.metadata, self.step, stored.RunState(training, None, arrays, figure_arrays))

    def restore(self, path: PathLike, *, missing_ok: bool = False) -> bool:
        """Go back to a checkpoint, or to the latest one in a folder, and say whether there was one.

        The next `train` then gives the bits that the unbroken run would have. Only rank 0 needs the file.
        """
        if self._run:
            raise StateError("restore: this trainer is training.")
        path, found = path_text("restore: path", path), None
        if not self._world.rank and not (missing_ok and not os.path.isfile(path) and not checkpoint.latest(path)):
            found = checkpoint.load(path)
        found = self._world.broadcast(Topic.RESTORING, found)
        if found is None:
            return False
        contents = stored.run_state_of(found)
        if (training := contents.training) is None:
            cure = "Use its own restore." if contents.loop else "Use its load_weights."
            raise ArgumentError(f"{found.path} holds a net, but no training run of a trainer. {cure}")
        names = metric_names(self.net)
        with stored.parsing(found.path):
            position = Position.from_json(training["position"], contents.figure_arrays, names)
            streams, settings = Streams.from_json(training), dict(training["optimizer"])
            callbacks, zeros = dict(training["callbacks"].items()), zeros_like_columns(training.get("columns") or {})
        self._objective.list_parameters()
        if zeros:
            self._objective.set_up(zeros)
        stored.require_same_parameters(str(found.path), found.weights, self._objective.parameters)
        with prefixed(f"{found.path}: "):
            self.optimizer.load_state_dict(contents.optimizer_arrays, settings)
        self._take_parameters()
        for each in self._objective.parameters:
            each.tensor.copy_from_numpy(found.weights[each.name])
        streams.restore(self.net)
        self.metadata = found.metadata | self.metadata
        self._position, self._restored = position, (found.path, callbacks)
        return True

    # The loop

    @contextlib.contextmanager
    def _running(self, run: _Training, callbacks: CallbackList) -> Iterator[None]:
        if self._restored:
            with stored.parsing(self._restored[0]):
                callbacks.load_state(self._restored[1])
        else:
            self._position.start_over()
            if not self.optimizer.iterations:
                self._position.initial_step = schedule.get_registered_initial_step()
        self._prepare(run)
        self._run, self._callbacks, self._restored = run, callbacks, None
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, self, "_run", None)
            if self._world.rank:
                stack.enter_context(contextlib.redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
            stack.enter_context(run.signals)
            stack.enter_context(callbacks.attached(Loop(self, self._reported_step, self._validate)))
            yield

    def _pass(self, run: _Training) -> None:
        position, job, started = self._position, self._world, time.perf_counter()
        pass_id = position.pass_id
        present = GlobalGenerators.capture()
        position.generators = job.broadcast(Topic.STARTING_A_PASS, position.generators or present)
        if position.generators is not present:
            position.generators.restore()
        run.handler(event.BeginPass(pass_id))
        done = position.batch_id - bool(position.unreported)
        self._callbacks.call("on_epoch_begin", pass_id, {"batches": run.steps, "done": done})
        if position.unreported:
            for_the_reader = GlobalGenerators.capture()
            self._callbacks.call("on_train_batch_begin", done, {})
            self._report(position.unreported)
            for_the_reader.restore()
            if self._stopping(run):
                return
        current = Pass(position.seed, position.earlier_passes + pass_id, position.batches_read, job.rank, job.size)
        device, title = self._objective.device, f"Pass {pass_id}, batch"
        items = pending_batches(run.reader, current, run.feeder, device, title, per_step=self._accumulate)
        with contextlib.closing(items):
            for first in items:
                if first:
                    if self.step >= run.last_step:
                        return
                    others = itertools.islice(items, self._accumulate - 1)
                    self._step(run, [first(), *(pending() for pending in others if pending)])
                if self._stopping(run):
                    return
        if run.steps and not position.batch_id:
            raise StateError(f"The reader gave nothing in pass {pass_id}. It must return a fresh iterable each time.")
        self.optimizer.catch_up(run.values)
        totals, run.steps = position.totals, position.batch_id
        metrics = values_of(totals.figures)
        logs = {"cost": totals.cost.value, **metrics, "seconds": time.perf_counter() - started}
        unfinished = copy.copy(position)
        position.next_pass()
        run.handler(event.EndPass(pass_id, metrics, self.net))
        try:
            self._callbacks.call("on_epoch_end", pass_id, logs)
        except CutShort:  # validation runs before other callbacks, so a resumed run can end this pass again
            self._position = unfinished

    def _step(self, run: _Training, parts: Sequence[Fed]) -> None:
        """Make one update from the batches `parts`."""
        position = self._position
        ids = position.pass_id, position.batch_id
        if not run.has_stepped and isinstance(self.net, Module):
            with run.feeder.explaining(parts[0].x, parts[0].where):
                self._set_up(parts[0].x)
            self._prepare(run)
        run.has_stepped = True
        run.handler(event.BeginIteration(*ids))
        self._callbacks.call("on_train_batch_begin", position.batch_id, {})
        set_gradients(self.parameters, {})
        trained = self._forward_backward(run.feeder, parts)
        try:
            run.mid_step = True
            if not math.isfinite(trained.cost.total):
                raise self._non_finite(trained, run.feeder, parts)
            named = zip(run.values, trained.gradients, strict=True)
            gradients = {name: found for name, found in named if not found.is_empty()}
            set_gradients(self.parameters, gradients)
            if gradients.keys() != run.trained_names:  # a handler may have unfrozen some
                register_changes(self.optimizer, self._objective.parameters)
                run.trained_names = set(gradients)
            run.handler(event.EndForwardBackward(*ids, self.net))
            rate = self.optimizer.current_rate()
            self.optimizer.update(run.values, gradients)
        except BaseException:
            trained.undo()
            raise
        finally:
            run.mid_step = False
        position.batch_id += 1
        position.batches_read += len(parts)
        position.totals.add(trained.cost, trained.figures)
        cost, metrics = trained.cost.value, values_of(trained.figures)
        run.handler(event.EndIteration(*ids, cost, metrics, self.net))
        self._report({"cost": cost, **metrics, "learning_rate": rate, "size": sum([fed.size for fed in parts])})

    def _report(self, logs: Logs) -> None:
        """Tell the callbacks that the latest step has ended."""
        self._position.unreported = None
        try:
            self._callbacks.call("on_train_batch_end", self._position.batch_id - 1, dict(logs))
        except CutShort:  # validation runs before other callbacks, so a resumed run can report this step again
            self._position.unreported = logs

    def _forward_backward(self, feeder: Feeder, parts: Sequence[Fed]) -> Trained:
        if len(parts) > 1 or self._world.size > 1:
            return self._split_step(feeder, parts)
        with feeder.explaining(parts[0].x, parts[0].where):
            return self._objective.train(parts[0])

    def _test(
        self, reader: Reader, feeding: Feeding, give_up: Callable[[], object] = lambda: False
    ) -> event.TestResult:
        with self.optimizer.averaged(self.net.named_parameters()):
            return measure(self._objective, reader, feeding, self._position.seed, give_up, self._set_up)

    def _validate(self, reader: Reader, feeding: Feeding) -> event.TestResult:
        """`test` for a `Validator`, by default with the training's feeding. A signal cuts it short."""
        run = self._run
        if run is None:
            return self._test(reader, feeding)
        return self._test(reader, feeding or run.feeding, lambda: run.signals.pending)

    def _stopping(self, run: _Training) -> bool:
        run.signal = run.signals.pending
        if self._world.size > 1:
            wishes = self._world.gather(Topic.CHECKING_FOR_A_STOP, run.stop_wanted, run.signal)
            stop_wanted, number = map(max, zip(*wishes, strict=True))
            run.stop_wanted, run.signal = bool(stop_wanted), int(number)
        return run.stop_wanted or bool(run.signal)

    def _non_finite(self, trained: Trained, feeder: Feeder, parts: Sequence[Fed]) -> NonFiniteError:
        trained.undo()
        faults = []
        for fed, offset in zip(parts, sample_offsets(parts), strict=True):
            with random.batch_offset(offset):
                faults.append(self._objective.first_fault(feeder, fed))
        if isinstance(self._world, MpiWorld):
            faults = [next(filter(None, of_part), None) for of_part in zip(*self._world.collect(faults), strict=True)]
        fed, fault = next(((fed, fault) for fed, fault in zip(parts, faults, strict=True) if fault), (parts[0], None))
        last = self.net.name if isinstance(self.net, Module) else self.net.layers[-1].name
        fault = fault or f"All outputs are finite, but the loss overflows on that of the last layer, {last}."
        where = fed.where.lower()
        return NonFiniteError(f"The cost is {trained.cost.value} at step {self.step + 1} ({where}). {fault}")

    # State

    @property
    def _reported_step(self) -> int:
        """The last step whose end the callbacks have heard of."""
        return self.step - bool(self._position.unreported)

    def _set_up(self, x: Mapping[str, Any]) -> None:
        if self._objective.set_up(x):
            self._take_parameters()

    def _take_parameters(self) -> None:
        """Register the model's parameters with the optimizer, and make `self.parameters` a view of any new ones."""
        parameters = self._objective.parameters
        register_changes(self.optimizer, parameters)
        if not self._objective.lacks_parameters and len(parameters) != self._followed:
            attach_for_training(self.parameters, parameters)
            self._followed = len(parameters)

    def _prepare(self, run: _Training) -> None:
        """Start all ranks from the weights and the random streams of rank 0, whatever each one's script did."""
        self._objective.list_parameters()
        self._take_parameters()
        run.values = self.net.named_parameters()
        if self._world.size == 1:
            return
        weights = {} if self._world.rank else {name: np.asarray(value) for name, value in run.values.items()}
        own = weights, Streams.capture(self.net), self._position.seed
        weights, streams, self._position.seed = self._world.broadcast(Topic.STARTING_TO_TRAIN, own)
        if self._world.rank:
            stored.require_same_parameters("The net of rank 0", weights, self._objective.parameters)
            for name, value in run.values.items():
                value.copy_from_numpy(weights[name])
            streams._replace(fills=random.fill_stream()).restore(self.net)


def _optimizer(given: Any) -> Optimizer:
    if isinstance(given, Optimizer):
        return given
    from singa import config

    if not isinstance(given, config.OptimizationConfig):
        raise ArgumentTypeError(f"SGD: update_equation must be an optimizer or an OptimizationConfig, got {given!r}.")
    return config.OptimizerFactory(given).build_optimizer()


def _either(reader_dict: Feeding, feeding: Feeding) -> Feeding:
    if reader_dict is not None and feeding is not None:
        raise ArgumentError("reader_dict and feeding are two names for one argument. Give only one.")
    return feeding if reader_dict is None else reader_dict
