"""The base classes of callbacks, and the list through which the trainer calls them."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from singa import _checks, schedule
from singa.errors import ArgumentTypeError
from singa.metric.internal import by_name
from singa.net import FeedForwardNet

if TYPE_CHECKING:
    from singa.event import TestResult
    from singa.trainer import SGD

Logs: TypeAlias = dict[str, Any]

VALIDATION_PREFIX = "val_"
"""Starts the names of a `Validator`'s figures in the logs."""


class Loop(NamedTuple):
    """The parts of the training loop that the built-in callbacks use."""

    trainer: "SGD"
    first_step: int
    """The global step to count on from: the last one whose end was reported to the callbacks."""
    validate: Callable[[Any, Any], "TestResult"]
    """``validate(reader, feeding)`` tests the model. `feeding` defaults to the training's. A signal ends it early."""


class Callback:
    """The base class of callbacks. Its hooks do nothing until they are overridden, and run on every rank.

    All callbacks get the same `logs` dict, so a callback may add figures for those that run after it.
    """

    trainer: "SGD"
    """The trainer of the run. It is set before `on_train_begin`."""

    _call_order = 0  # callbacks with a lower number run earlier
    _loop: Loop | None = None
    _all_callbacks: Sequence["Callback"] = ()

    def on_train_begin(self, logs: Logs | None = None) -> None:
        """Called at the start of `train`. `logs` has "passes" and "max_steps"."""

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        """Called before each pass.

        `logs` has the number of "batches", if it is known, and how many of them were already "done" before a resume.
        """

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        """Called before each batch's forward pass. `batch` counts from 0 in each pass."""

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        """Called after each update.

        `logs` has the batch's "cost", its metrics by name, its "size" over all ranks, and the "learning_rate".
        """

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        """Called after each pass. `logs` has the pass's mean "cost" and metrics, and the "seconds" that it took."""

    def on_train_end(self, logs: Logs | None = None) -> None:
        """Called at the end of `train`, unless that raises an exception.

        `logs` says whether the run was "interrupted" by a signal, and whether it was "stopped" by `SGD.stop`.
        """

    def close(self) -> None:
        """Release files and other resources. This is called last, even after an exception."""

    def state_dict(self) -> dict[str, Any]:
        """The state that checkpoints store for this callback, as JSON values."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the state from `state_dict`. A resumed run calls this before `on_train_begin`."""

    def _reserve_files(self) -> contextlib.AbstractContextManager[None]:
        """A context that lasts for the run. It is entered before any hook, so it can refuse a run before any write."""
        return contextlib.nullcontext()


class CentralizedCallback(Callback):
    """A callback whose hooks get the global step, which counts from 1 across passes and resumes.

    It is the ``n`` of `schedule.NoamSchedule`. Override the two ``custom_`` hooks. An override of any other hook has to
    call ``super()``.

    >>> import numpy as np
    >>> from singa import datasets, optimizer, parameters, trainer, zoo
    >>> class PrintSteps(CentralizedCallback):
    ...     def custom_on_train_batch_end(self, step, logs=None):
    ...         print(step, logs["size"])
    >>> model = zoo.mlp(input_shape=(4,), hidden=[8], classes=2)
    >>> sgd = trainer.SGD(model, parameters.create(model), optimizer.SGD(lr=0.1))
    >>> data = datasets.Arrays(np.ones((5, 4), "float32"), np.arange(5) % 2)
    >>> sgd.train(data.batches(3), 2, callbacks=[PrintSteps()])
    1 3
    2 2
    3 3
    4 2
    """

    def __init__(self) -> None:
        self._step = schedule.get_registered_initial_step()

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._step = self._loop.first_step if self._loop else schedule.get_registered_initial_step()

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self._step += 1
        self.custom_on_train_batch_begin(self._step, logs)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self.custom_on_train_batch_end(self._step, logs)

    def custom_on_train_batch_begin(self, step: int, logs: Logs | None = None) -> None:
        """Called before the forward pass of `step`."""

    def custom_on_train_batch_end(self, step: int, logs: Logs | None = None) -> None:
        """Called after the update of `step`, with the `logs` of `on_train_batch_end`."""


class CallbackList:
    """A run's callbacks in calling order. Their names, such as "Checkpointer.0", key their state in checkpoints."""

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        if not isinstance(callbacks, list | tuple) or not all(isinstance(item, Callback) for item in callbacks):
            raise ArgumentTypeError(f"callbacks must be a list of callback.Callback objects, got {callbacks!r}.")
        seen: Counter[str] = Counter()
        self.by_name: dict[str, Callback] = {}
        for callback in sorted(callbacks, key=lambda callback: callback._call_order):
            kind = type(callback).__name__
            self.by_name[f"{kind}.{seen[kind]}"] = callback
            seen[kind] += 1

    def call(self, hook: str, *arguments: Any) -> None:
        for callback in self.by_name.values():
            getattr(callback, hook)(*arguments)

    @contextlib.contextmanager
    def attached(self, loop: Loop) -> Iterator[None]:
        """Connect the callbacks to `loop` for the length of a block, and close them at its end."""
        with contextlib.ExitStack() as stack:
            for callback in self.by_name.values():
                callback.trainer, callback._loop, callback._all_callbacks = (
                    loop.trainer,
                    loop,
                    list(self.by_name.values()),
                )
                stack.enter_context(callback._reserve_files())
            for callback in self.by_name.values():
                stack.callback(callback.close)
            yield

    def state(self) -> dict[str, Any]:
        return {name: state for name, callback in self.by_name.items() if (state := callback.state_dict())}

    def load_state(self, states: Mapping[str, Any]) -> None:
        for name in self.by_name.keys() & states.keys():
            self.by_name[name].load_state_dict(states[name])


def metrics_of(model: Any) -> dict[str, Any]:
    """A net's metrics, by their names in events and logs. A Module's figures are not known until it runs."""
    return by_name(model.metric) if isinstance(model, FeedForwardNet) else {}


def metric_names(model: Any) -> list[str]:
    return list(metrics_of(model))


def optional_count(what: str, count: Any) -> int | None:
    return None if count is None else _checks.integer(what, count, high=2**63)
