"""The hooks, and the list through which the trainer calls them."""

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


class Loop(NamedTuple):
    """What the training loop gives to this package's own callbacks."""

    trainer: "SGD"
    first_step: int
    """The last step whose end the callbacks have heard of."""
    validate: Callable[[Any, Any], "TestResult"]
    """Test on a reader, with a feeding that defaults to the training's. A signal cuts it short."""


class Callback:
    """Hooks that do nothing until they are overridden. They run on every rank.

    All callbacks get the same `logs` dict, so one may add figures for the later ones.
    """

    trainer: "SGD"
    """Set before `on_train_begin`."""

    _turn = 0
    _loop: Loop | None = None
    _peers: Sequence["Callback"] = ()  # all the callbacks of the run

    def on_train_begin(self, logs: Logs | None = None) -> None:
        """`logs` has "passes" and "max_steps"."""

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        """`logs` has the number of "batches", if known, and how many of them were "done" before a resume."""

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        """`batch` counts from 0 in each pass."""

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        """`logs` has the batch's "cost", its metric by name, its global "size", and the update's "learning_rate"."""

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        """`logs` has the pass's mean "cost" and metric, and the "seconds" that it took."""

    def on_train_end(self, logs: Logs | None = None) -> None:
        """`logs` says whether the run was "interrupted" by a signal, or "stopped". An exception skips this hook."""

    def close(self) -> None:
        """Release files and the like. It is called last, even after an exception."""

    def state_dict(self) -> dict[str, Any]:
        """JSON values for checkpoints to keep."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take back what `state_dict` gave. A resumed run calls this before `on_train_begin`."""

    def _reserved(self) -> contextlib.AbstractContextManager[None]:
        """Entered before any callback's first hook, so that one may refuse the run while nothing is written."""
        return contextlib.nullcontext()


class CentralizedCallback(Callback):
    """A callback that counts one global step, from 1, across passes and resumes. It is the schedules' ``n``.

    Override the two ``custom_`` hooks. An override of any other has to call ``super()``.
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
        """Before the forward pass of `step`."""

    def custom_on_train_batch_end(self, step: int, logs: Logs | None = None) -> None:
        """After the update of `step`."""


class CallbackList:
    def __init__(self, callbacks: Sequence[Callback]) -> None:
        if not isinstance(callbacks, list | tuple) or not all(isinstance(item, Callback) for item in callbacks):
            raise ArgumentTypeError(f"callbacks must be a list of callback.Callback objects, got {callbacks!r}.")
        seen: Counter[str] = Counter()
        self.by_name: dict[str, Callback] = {}
        for callback in sorted(callbacks, key=lambda callback: callback._turn):
            kind = type(callback).__name__
            self.by_name[f"{kind}.{seen[kind]}"] = callback
            seen[kind] += 1

    def call(self, hook: str, *arguments: Any) -> None:
        for callback in self.by_name.values():
            getattr(callback, hook)(*arguments)

    @contextlib.contextmanager
    def attached(self, loop: Loop) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for callback in self.by_name.values():
                callback.trainer, callback._loop, callback._peers = loop.trainer, loop, list(self.by_name.values())
                stack.enter_context(callback._reserved())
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


def interval(what: str, every: Any) -> int | None:
    """A number of steps, or None for once in each pass."""
    return None if every is None else _checks.integer(what, every, high=2**63)
