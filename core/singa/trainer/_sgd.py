"""The training loop."""

import contextlib
import copy
import math
import operator
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import IO, Any

import numpy as np

from singa import _checks, checkpoint, event, schedule
from singa._blame import prefixed
from singa.callback import Callback
from singa.callback.internal import CallbackList, Logs, Loop
from singa.checkpoint import _file
from singa.distributed._step import SharedStep
from singa.distributed._world import MpiWorld, Topic, world
from singa.engine import random
from singa.errors import ArgumentError, ArgumentTypeError, NonFiniteError, StateError
from singa.formats._files import PathLike, path_text
from singa.layer.internal import streams_of
from singa.net import FeedForwardNet, internal
from singa.net._net import Trained
from singa.net.internal import wiring_of
from singa.optimizer import Optimizer
from singa.parameters import Parameters
from singa.proto.model_pb2 import ParamSpec
from singa.reader import Pass, Reader
from singa.reader._source import SKIPPED, batches, require_reader
from singa.tensor import Tensor
from singa.trainer._evaluation import CutShort, measure, named_metric, require_net_with_loss
from singa.trainer._faults import first_fault
from singa.trainer._feeding import Fed, Feeder, Feeding
from singa.trainer._generators import GlobalGenerators
from singa.trainer._position import Position, stream_from_json
from singa.trainer._signals import DeferredSignals


@dataclass
class _Run:
    """One call of `train`."""

    reader: Reader
    feeding: Feeding
    feeder: Feeder
    handler: Callable[[Any], object]
    last_step: float
    signals: DeferredSignals
    values: dict[str, Tensor]
    batches: int | None
    """In a pass, once that is known."""
    stop_wanted: bool = False
    signal: int = 0
    """The one that stopped the run, on any rank."""
    mid_step: bool = False


class SGD:
    """Trains `cost`, a net with a loss, with any optimizer or `OptimizationConfig`. The name is historical.

    The net takes the values in `parameters`, which is a live view of all of it from then on. `metadata` is a dict of
    JSON values, such as class names, that goes into every checkpoint.
    """

    def __init__(
        self,
        cost: FeedForwardNet,
        parameters: Parameters,
        update_equation: Any,
        *,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        self.net = require_net_with_loss("SGD: cost", cost)
        if not isinstance(parameters, Parameters):
            raise ArgumentTypeError(f"SGD: parameters must come from parameters.create, got {parameters!r}.")
        self.parameters = parameters
        self.optimizer = _optimizer(update_equation)
        self.metadata = _file.checked_metadata(metadata)
        self._world = world()
        self._shared_step = SharedStep(self._world, cost) if isinstance(self._world, MpiWorld) else None
        self._registered: dict[str, ParamSpec] = {}
        self._register()
        parameters._follow(cost)
        self._position = Position(random.fill_stream().seed, schedule.get_registered_initial_step())
        self._restored: checkpoint.Checkpoint | None = None
        self._callbacks = CallbackList(())
        self._run: _Run | None = None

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
        After `restore` it carries on from the checkpoint, whose passes count towards `num_passes`.
        SIGINT and SIGTERM take effect once the step is over and the callbacks have saved it.
        """
        if self._run:
            raise StateError("train: this trainer is training already.")
        passes = _checks.integer("train: num_passes", num_passes, 0, 2**63)
        if event_handler is not None and not callable(event_handler):
            raise ArgumentTypeError(f"train: event_handler must be a function, got {event_handler!r}.")
        feeding = _either(reader_dict, feeding)
        run = _Run(
            require_reader("train: reader", reader),
            feeding,
            Feeder(self.net, [wiring_of(self.net).output()], feeding, labelled=True),
            event_handler or (lambda event: None),
            math.inf if max_steps is None else _checks.integer("train: max_steps", max_steps, 0, 2**63),
            DeferredSignals(),
            self.net.named_parameters(),
            operator.length_hint(reader) or None,
        )
        with self._running(run, CallbackList(callbacks)):
            self._callbacks.call("on_train_begin", {"passes": passes, "max_steps": max_steps})
            # Even at its last step, a resumed run may have the end of that step, or of its pass, to make up.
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
        """The mean cost and metric over a reader of batches, with the averaged weights if the optimizer keeps any."""
        return self._test(reader, _either(reader_dict, feeding))

    def stop(self) -> None:
        """From a handler or a callback, on any rank: make `train` return once this step is over."""
        if self._run:
            self._run.stop_wanted = True

    def save_parameter_to_tar(self, f: IO[bytes]) -> None:
        """Write the weights for use: sparse rows pay the decay that they owe, and averaged weights stand in."""
        values = self.net.named_parameters()
        self.optimizer.catch_up(values)
        with self.optimizer.averaged(values):
            self.parameters._to_tar(f, values)

    def save_checkpoint(self, path: PathLike) -> None:
        """Write all that `restore` needs, atomically, on rank 0. It changes nothing in the run."""
        if self._run and self._run.mid_step:
            raise StateError("save_checkpoint: the step is half done. Save at EndIteration.")
        if self._world.rank:
            return
        arrays, settings = self.optimizer.state_dict()
        training = {
            "position": self._position.to_json(),
            "optimizer": settings,
            "streams": {path: astuple(stream) for path, stream in self._streams().items()},
            "fills": astuple(random.fill_stream()),
            "callbacks": self._restored._training["callbacks"] if self._restored else self._callbacks.state(),
        }
        _file.write(path, self.net, self.metadata, self.step, arrays, training)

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
        training = found._training
        if training is None:
            raise ArgumentError(f"{found.path} holds a net, but no training run. Use its load_weights.")
        found._require_fit(self.net)
        with _file.parsing(found.path):
            position, fills = Position.from_json(training["position"]), stream_from_json(training["fills"])
            streams = {name: stream_from_json(stream) for name, stream in training["streams"].items()}
            settings, _ = dict(training["optimizer"]), training["callbacks"].keys()
        with prefixed(f"{found.path}: "):
            self.optimizer.load_state_dict(found._optimizer_arrays, settings)
        found.load_weights(self.net, averaged=False)
        self._take_streams(streams, fills)
        self.metadata = found.metadata | self.metadata
        self._position, self._restored = position, found._without_arrays()
        return True

    # The loop

    @contextlib.contextmanager
    def _running(self, run: _Run, callbacks: CallbackList) -> Iterator[None]:
        if self._restored:
            with _file.parsing(self._restored.path):
                callbacks.load_state(self._restored._training["callbacks"])
        else:
            self._position.start_over()
            if not self.optimizer.iterations:
                self._position.initial_step = schedule.get_registered_initial_step()
        self._register()
        self._align_ranks(run)
        self._run, self._callbacks, self._restored = run, callbacks, None
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, self, "_run", None)
            if self._world.rank:
                stack.enter_context(contextlib.redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
            stack.enter_context(run.signals)
            stack.enter_context(callbacks.attached(Loop(self, self._reported_step, self._validate)))
            yield

    def _pass(self, run: _Run) -> None:
        position, job, started = self._position, self._world, time.perf_counter()
        pass_id = position.pass_id
        present = GlobalGenerators.capture()
        position.generators = job.broadcast(Topic.STARTING_A_PASS, position.generators or present)
        if position.generators is not present:
            position.generators.reinstate()
        run.handler(event.BeginPass(pass_id))
        done = position.batch_id - bool(position.unreported)
        self._callbacks.call("on_epoch_begin", pass_id, {"batches": run.batches, "done": done})
        if position.unreported:
            for_the_reader = GlobalGenerators.capture()
            self._callbacks.call("on_train_batch_begin", done, {})
            self._report(position.unreported)
            for_the_reader.reinstate()
            if self._stopping(run):
                return
        current = Pass(position.seed, position.earlier_passes + pass_id, position.batch_id, job.rank, job.size)
        with contextlib.closing(batches(run.reader, current)) as items:
            for batch in items:
                if batch is not SKIPPED:
                    if self.step >= run.last_step:
                        return
                    self._step(run, batch, current)
                if self._stopping(run):
                    return
        if run.batches and not position.batch_id:
            raise StateError(f"The reader gave nothing in pass {pass_id}. It must return a fresh iterable each time.")
        self.optimizer.catch_up(run.values)
        totals, run.batches = position.totals, position.batch_id
        metrics = named_metric(self.net, totals.metric)
        logs = {"cost": totals.cost.value, **metrics, "seconds": time.perf_counter() - started}
        unfinished = copy.copy(position)
        position.next_pass()
        run.handler(event.EndPass(pass_id, metrics, self.net))
        try:
            self._callbacks.call("on_epoch_end", pass_id, logs)
        except CutShort:  # validation comes first, so no callback has acted. A resumed run ends this pass again.
            self._position = unfinished

    def _step(self, run: _Run, batch: Any, current: Pass) -> None:
        position = self._position
        ids = pass_id, batch_id = position.pass_id, position.batch_id
        where = f"Pass {pass_id}, batch {batch_id}"
        fed = run.feeder.feed(batch, where, current)
        run.handler(event.BeginIteration(*ids))
        self._callbacks.call("on_train_batch_begin", batch_id, {})
        self.parameters._gradients = {}
        with run.feeder.explaining(fed.x, where), random.batch_offset(fed.first):
            trained = self._forward_backward(fed)
        try:
            run.mid_step = True
            if not math.isfinite(trained.cost.total):
                raise self._non_finite(trained, run.feeder, fed, where)
            named = zip(run.values, trained.gradients, strict=True)
            gradients = self.parameters._gradients = {name: found for name, found in named if not found.is_empty()}
            if any(self._registered[name].is_static for name in gradients):  # a handler has unfrozen it
                self._register()
            run.handler(event.EndForwardBackward(*ids, self.net))
            rate = self.optimizer.current_rate()
            self.optimizer.update(run.values, gradients)
        except BaseException:
            trained.undo()
            raise
        finally:
            run.mid_step = False
        position.batch_id += 1
        position.totals.add(trained.cost, trained.metric)
        cost, metrics = trained.cost.value, named_metric(self.net, trained.metric)
        run.handler(event.EndIteration(*ids, cost, metrics, self.net))
        self._report({"cost": cost, **metrics, "learning_rate": rate, "size": fed.size})

    def _report(self, logs: Logs) -> None:
        """End the latest step for the callbacks."""
        self._position.unreported = None
        try:
            self._callbacks.call("on_train_batch_end", self._position.batch_id - 1, dict(logs))
        except CutShort:  # as at the end of a pass, no callback has acted
            self._position.unreported = logs

    def _forward_backward(self, fed: Fed) -> Trained:
        return (
            self._shared_step(fed.x, fed.y, fed.weight) if self._shared_step else internal.train(self.net, fed.x, fed.y)
        )

    def _test(
        self, reader: Reader, feeding: Feeding, give_up: Callable[[], object] = lambda: False
    ) -> event.TestResult:
        with self.optimizer.averaged(self.net.named_parameters()):
            return measure(self.net, reader, feeding, self._position.seed, give_up)

    def _validate(self, reader: Reader, feeding: Feeding) -> event.TestResult:
        """`test` for a `Validator`, by default with the training's feeding. A signal cuts it short."""
        run = self._run
        if run is None:
            return self._test(reader, feeding)
        return self._test(reader, feeding or run.feeding, lambda: run.signals.pending)

    def _stopping(self, run: _Run) -> bool:
        wishes = self._world.gather(Topic.CHECKING_FOR_A_STOP, run.stop_wanted, run.signals.pending)
        stop_wanted, number = map(max, zip(*wishes, strict=True))
        run.stop_wanted, run.signal = bool(stop_wanted), int(number)
        return run.stop_wanted or bool(run.signal)

    def _non_finite(self, trained: Trained, feeder: Feeder, fed: Fed, where: str) -> NonFiniteError:
        trained.undo()
        fault = first_fault(self.net, feeder, fed)
        if isinstance(self._world, MpiWorld):
            fault = next(filter(None, self._world.collect(fault)), None)
        last = self.net.layers[-1].name
        fault = fault or f"All outputs are finite, but the loss overflows on that of the last layer, {last}."
        return NonFiniteError(f"The cost is {trained.cost.value} at step {self.step + 1} ({where.lower()}). {fault}")

    # State

    @property
    def _reported_step(self) -> int:
        """The last step whose end the callbacks have heard of."""
        return self.step - bool(self._position.unreported)

    def _register(self) -> None:
        """Give the optimizer the parameters' records that are new or have changed."""
        for spec in self.net.param_specs():
            if self._registered.get(spec.name) != spec:
                self.optimizer.register(spec.name, spec)
                self._registered[spec.name] = copy.deepcopy(spec)

    def _align_ranks(self, run: _Run) -> None:
        """Start all ranks from the weights and the random streams of rank 0, whatever each one's script did."""
        if self._world.size == 1:
            return
        weights = None if self._world.rank else {name: np.asarray(value) for name, value in run.values.items()}
        own = weights, self._streams(), self._position.seed
        weights, streams, self._position.seed = self._world.broadcast(Topic.STARTING_TO_TRAIN, own)
        if self._world.rank and weights is not None:
            _file.require_same_parameters("The net of rank 0", weights, run.values)
            for name, value in run.values.items():
                value.copy_from_numpy(weights[name])
            self._take_streams(streams, random.fill_stream())

    def _streams(self) -> dict[str, random.Stream]:
        return {path: stream for layer in self.net.layers for path, stream in streams_of(layer).items()}

    def _take_streams(self, streams: Mapping[str, random.Stream], fills: random.Stream) -> None:
        for path, stream in self._streams().items():
            vars(stream).update(vars(streams.get(path, stream)))
        vars(random.fill_stream()).update(vars(fills))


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
