"""The base of the optimizers: clipping, penalties, counting and state. `_rules` has the formulas."""

import inspect
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, TypedDict

from numpy.typing import NDArray

from singa import _checks
from singa.engine import selection
from singa.engine.device import Array
from singa.engine.specs import Step
from singa.errors import ArgumentError, ArgumentTypeError, FormatError, StateError, UnsupportedError
from singa.optimizer import _average, _gradient, _penalties, _state
from singa.optimizer._average import MovingAverage
from singa.optimizer._fused import FusedUpdate, FusedUpdates, Member
from singa.optimizer._gradient import Gradient
from singa.optimizer._patterns import NamePatterns
from singa.optimizer._penalties import FUSED_CONSTRAINTS, FUSED_REGULARIZERS, Constraint, L2Regularizer, Regularizer
from singa.optimizer._settings import UNREGISTERED, ParameterSettings
from singa.optimizer._slot import Slot, Slots
from singa.proto.model_pb2 import ConstraintConf, ParamSpec, RegularizerConf
from singa.schedule.internal import initial_step_of, starting_at
from singa.tensor import Tensor
from singa.tensor.internal import reshaped, storage_of, target

Rate: TypeAlias = float | Callable[[int], float]


class Options(TypedDict, total=False):
    """The keywords that every optimizer takes."""

    clipvalue: float | None
    clipnorm: float | None
    global_clipnorm: float | None
    ema: MovingAverage | None


class Optimizer:
    """The base of the optimizers. For a rule of your own, override `apply_with_lr`.

    `lr` is a number, or a function from the number of updates made to the rate (see `singa.schedule`).
    ``weight_decay=c`` is short for ``regularizer=L2Regularizer(c)``.

    A gradient passes through, in order: `clipvalue`, a limit on each element; `clipnorm`, on each tensor's norm, or
    `global_clipnorm`, on the norm of all; the constraint; the regularizer. The caller's gradient is never changed.
    With `ema`, the optimizer keeps a `MovingAverage` of the weights; see `averaged`.
    """

    iterations: int
    """The number of updates made."""

    _variant: Mapping[str, Any] = {}  # the fields of `specs.Update` that the rule fixes
    _needs_step = False
    _first_clipnorm: float | None = None  # AdamW's, which comes before all other clipping
    _unchecked_patterns: Sequence[NamePatterns] = ()  # checked against the parameters' names at the first update

    def __init__(
        self,
        lr: Rate | None = None,
        momentum: float | None = None,
        weight_decay: float | None = None,
        regularizer: Regularizer | RegularizerConf | None = None,
        constraint: Constraint | ConstraintConf | None = None,
        *,
        clipvalue: float | None = None,
        clipnorm: float | None = None,
        global_clipnorm: float | None = None,
        ema: MovingAverage | None = None,
    ) -> None:
        self.lr = lr if callable(lr) else self._optional("lr", lr)
        self.momentum = self._optional("momentum", momentum, 1)
        self.regularizer = _penalties.as_regularizer(self._about("regularizer"), regularizer)
        if weight_decay is not None:
            if regularizer is not None:
                raise ArgumentError(self._about("give weight_decay or a regularizer, not both."))
            self.regularizer = L2Regularizer(_checks.real(self._about("weight_decay"), weight_decay, 0))
        self.constraint = _penalties.as_constraint(self._about("constraint"), constraint)
        self.clipvalue = self._optional("clipvalue", clipvalue)
        self.clipnorm = self._optional("clipnorm", clipnorm)
        self.global_clipnorm = self._optional("global_clipnorm", global_clipnorm)
        if self.clipnorm and self.global_clipnorm:
            raise ArgumentError(self._about("give clipnorm or global_clipnorm, not both."))
        if ema is not None and not isinstance(ema, MovingAverage):
            raise ArgumentTypeError(self._about(f"ema must be a MovingAverage, got {ema!r}."))
        self.ema = ema
        self.iterations = 0
        self.regularizers: dict[Hashable, Regularizer] = {}
        self.constraints: dict[Hashable, Constraint] = {}
        self.learning_rate_multiplier: dict[Hashable, float] = {}
        self._registered: dict[Hashable, ParameterSettings] = {}
        self._slots, self._fused = Slots(), FusedUpdates()
        self._round: tuple[int, int] | None = None  # the (epoch, step) of the update that calls of `apply` are making
        self._applied: set[Hashable] = set()  # the parameters that they have updated so far
        self._averaging = self._delegating = False

    def register(self, name: str, specs: ParamSpec) -> None:
        """Let the parameter `name` have the settings of its record, such as one of ``net.param_specs()``."""
        _checks.text(self._about("register: name"), name)
        if not isinstance(specs, ParamSpec):
            raise ArgumentTypeError(self._about(f"register needs a ParamSpec for {name!r}, got {specs!r}."))
        own = ParameterSettings.of(name, specs, self.regularizer, self._check_momentum)
        lr_mult = _checks.real(f"{name}: lr_mult", specs.lr_mult, 0)
        regularizer = _penalties.CppRegularizer(specs.regularizer) if specs.HasField("regularizer") else None
        constraint = _penalties.CppConstraint(specs.constraint) if specs.HasField("constraint") else None
        tables: list[dict[Hashable, Any]] = [self.regularizers, self.constraints, self.learning_rate_multiplier]
        for table, setting in zip(tables, (regularizer, constraint, None if lr_mult == 1 else lr_mult), strict=True):
            if setting is not None:
                table[name] = setting
            elif name in self._registered:  # the first registration keeps what the user has put into the tables
                table.pop(name, None)
        self._registered[name] = own
        self._fused.clear()

    def current_rate(self) -> float:
        """The learning rate of the next update."""
        return self._step(self._rate(self.lr, self.iterations), self.iterations).rate

    # Updating

    def update(self, values: Mapping[str, Tensor], grads: Mapping[str, Any]) -> None:
        """Make one whole step: clip, take the rate, update each value that has a gradient, and count.

        Both are dicts by parameter name. If anything is wrong with them, nothing changes.
        """
        self._require_ready(values, grads)
        if not grads.keys() <= values.keys():
            stray = next(name for name in grads if name not in values)
            hint = _checks.suggestion(stray, [str(name) for name in values])
            raise ArgumentError(self._about(f"there is a gradient for {stray!r}, but no such value.{hint}"))
        if self._unchecked_patterns:
            self._check_names(values)
        done = self.iterations
        rate = self._rate(self.lr, done)
        step, names = self._step(rate, done), tuple(values)
        fused, arrays, steps = self._fused_update(names, values, grads, step, done)
        others = values if fused is None else [name for name in names if name not in fused.names]
        gradients = {name: g for name in others if (g := self._read(name, grads.get(name), values[name]))}
        scale = None
        if fused and (self.global_clipnorm or self._first_clipnorm):
            of_fused = {name: Gradient(array, fused.device) for name, array in zip(fused.names, arrays, strict=True)}
            both = gradients | of_fused
            self._clip({name: both[name] for name in names if name in both})
            arrays, scale = [g.array for g in of_fused.values()], next(iter(of_fused.values())).scale
        elif gradients:
            self._clip(gradients)
        if type(self).apply_with_lr is not Optimizer.apply_with_lr:
            self._delegate(values, gradients, rate)
            return
        ready = [self._prepare(name, values[name], g, step, done, 0, done) for name, g in gradients.items()]
        idle = _average.idle(self.ema, self._slots, values, gradients, done) if self.ema else []
        self.iterations, self._round = done + 1, None
        for update in ready:
            self._execute(*update)
        if fused:
            fused.run(arrays, steps, scale)
        else:
            self._fuse(names, gradients, ready)
        if self.ema:
            for slot, value in idle:
                _average.advance(slot, value, self.ema._decay(self.iterations))

    def apply(self, epoch: int, grad: Any, value: Tensor, name: str | None = None, step: int = -1) -> Tensor:
        """Update `value` in place at the optimizer's own rate, and return it. See `apply_with_lr`."""
        if self.lr is None:
            raise self._no_rate()
        if callable(self.lr) and type(self).apply_with_lr is not Optimizer.apply_with_lr:
            key = _key(name, value)  # an override expects a number, and does not count updates
            done = self._updates_before(key, epoch, step)
            result = self.apply_with_lr(epoch, self._rate(self.lr, done), grad, value, name, step)
            self._count(key, epoch, step, done)
            return result
        return self.apply_with_lr(epoch, self.lr, grad, value, name, step)

    def apply_with_lr(self, epoch: int, lr: Rate, grad: Any, value: Tensor, name: str | None, step: int = -1) -> Tensor:
        """Update `value` in place, and return it. An empty `grad` does nothing.

        State is kept by `name`, or without one, by the tensor. Calls with the same ``(epoch, step)`` count as one
        update. With no `step`, a new update starts when a parameter comes round again.
        """
        if step == -1 and self._needs_step:
            raise ArgumentError(self._about("apply needs the step, to tell one update from the next. Or use update."))
        if (self.global_clipnorm or self._first_clipnorm) and not self._delegating:
            raise StateError(self._about("clipping by a global norm needs all gradients at once. Use update."))
        self._require_ready()
        key = name if type(name) is str else _key(name, value)
        if key in self._fused:
            done = self._updates_before(key, epoch, step)
            numbers = self._step(self._rate(lr, done), done)
            fused, arrays, steps = self._fused_update(key, {key: value}, {key: grad}, numbers, done)
            if fused:
                self._count(key, epoch, step, done)
                fused.run(arrays, steps, None)
                return value
        if isinstance(grad, Tensor) and isinstance(value, Tensor) and grad.shape != value.shape:
            grad = reshaped(grad, value.shape) if grad.size() == value.size() else grad  # SINGA checks only the size
        if gradient := self._read(key, grad, value):
            done = self._updates_before(key, epoch, step)
            numbers = self._step(self._rate(lr, done), done)
            if not self._delegating:
                self._clip({key: gradient})
            update = self._prepare(key, value, gradient, numbers, done, epoch, step)
            self._count(key, epoch, step, done)
            self._execute(*update)
            self._fuse(key, [key], [update])
        return value

    def apply_regularizer_constraint(
        self, epoch: int, value: Tensor, grad: Tensor, name: str | None = None, step: int = -1
    ) -> Tensor:
        """Run the parameter's constraint and then its regularizer on `grad`, in place, and return it."""
        regularizer, coefficient = self._penalty(name, self._registered.get(name, UNREGISTERED))
        for rule in self.constraints.get(name, self.constraint), regularizer or L2Regularizer(coefficient):
            if rule is not None:
                grad = rule.apply(epoch, value, grad, step)
        return grad

    def catch_up(self, values: Mapping[str, Tensor]) -> None:
        """Apply the pending weight decay of sparse parameters: that of the steps in which a row had no gradient."""
        self._require_ready(values)
        for slot, value in self._slots.among(values):
            if slot.owes:
                slot.follow(value.device, storage_of(value).array.dtype)
                _average.settle(slot, value, None)
                slot.catch_up(value, self.iterations)

    @contextmanager
    def averaged(self, values: Mapping[str, Tensor]) -> Iterator[None]:
        """Within the block, `values` hold their moving averages, if the optimizer keeps any."""
        if self._averaging:
            yield
            return
        try:
            with _average.swapped_in(self._slots.among(values)) as self._averaging:
                yield
        finally:
            self._averaging = False

    # Saving

    def state_dict(self) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
        """Copies of all that updates have changed: arrays by name, and the rest in a form fit for JSON."""
        if self._averaging:
            raise StateError(self._about("take the state outside `with averaged(...)`."))
        state = _state.State(self._slots, self.iterations, initial_step_of(self.lr), self._round, self._applied)
        return _state.export(state, self._variant.get("rule"))

    def load_state_dict(self, arrays: Mapping[str, NDArray[Any]], settings: Mapping[str, Any]) -> None:
        """Go on exactly from a `state_dict` of the same rule. If that is damaged, nothing changes."""
        try:
            state = _state.restore(arrays, settings, self._variant.get("rule"))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            cause = f"{error} is missing." if isinstance(error, KeyError) else error
            raise FormatError(self._about(f"cannot load this state: {cause}")) from error
        for slot in () if self.ema else state.slots.values():
            _average.forget(slot)
        self._slots, self.iterations, initial_step, self._round, self._applied = state
        self._fused.clear()
        if initial_step is not None:
            self.lr = starting_at(self.lr, initial_step)

    # What a rule may change

    def _step(self, rate: float, done: int) -> Step:
        """The hyperparameters of the update that follows `done` others."""
        return Step(rate, self.momentum or 0.0)

    def _check_momentum(self, what: str, momentum: float) -> float:
        return _checks.real(what, momentum, 0, 1)

    def _with_momentum(self, step: Step, momentum: float, done: int) -> Step:
        return step._replace(momentum=momentum)

    def _penalty(self, name: Hashable, own: ParameterSettings) -> tuple[Regularizer | None, float]:
        """``(regularizer, 0)`` for a user's regularizer, and ``(None, coefficient)`` for L2, which the kernel adds."""
        regularizer: Any = self.regularizers.get(name, self.regularizer)
        if type(regularizer) in FUSED_REGULARIZERS:
            return None, regularizer.coefficient * own.decay_mult
        return regularizer if own.decay_mult else None, 0.0

    def _with_decay(self, step: Step, name: Hashable, own: ParameterSettings, l2: float, lazy: bool) -> Step:
        """`step` with the parameter's penalties. Beside L1, or if `lazy`, L2 shrinks the weights after the update."""
        if lazy or own.l1_rate:
            return step._replace(shrink_l1=own.l1_rate, shrink_l2=l2)
        return step._replace(l2=l2) if l2 else step

    def _variant_of(self, name: Hashable) -> Mapping[str, Any]:
        if not self._variant:
            raise UnsupportedError(self._about("this class has no rule. Use SGD or Adam, or override apply_with_lr."))
        return self._variant

    # The stages of an update

    def _rate(self, lr: Any, done: int) -> float:
        if lr is None:
            raise self._no_rate()
        rate = lr(done) if callable(lr) else lr
        if type(rate) is float and 0 <= rate < math.inf:
            return rate
        return _checks.real(self._about(f"the learning rate at step {done}"), rate, 0)

    def _read(self, key: Hashable, grad: Any, value: Tensor) -> Gradient | None:
        own, label = self._registered.get(key, UNREGISTERED), key if isinstance(key, str) else "apply"
        gradient = _gradient.read(label, None if own.is_static else grad, value, own.sparse)
        if gradient:
            self._slots.require_fit(key, value)
        return gradient

    def _clip(self, gradients: Mapping[Any, Gradient]) -> None:
        if self._first_clipnorm:
            _gradient.clip_by_norm(list(gradients.values()), self._first_clipnorm)
        for key, gradient in gradients.items():
            gradient.limit = self._limit(key)
            if self.clipnorm:
                _gradient.clip_by_norm([gradient], self.clipnorm)
        if self.global_clipnorm:
            _gradient.clip_by_norm(list(gradients.values()), self.global_clipnorm)

    def _prepare(
        self, key: Hashable, value: Tensor, gradient: Gradient, numbers: Step, done: int, epoch: int, step: int
    ) -> tuple[Slot, Tensor, Gradient, Step]:
        """Do all that can fail, and return the arguments of `_execute`. No weight or state changes yet."""
        own = self._registered.get(key, UNREGISTERED)
        constraint: Any = self.constraints.get(key, self.constraint)
        if type(constraint) in FUSED_CONSTRAINTS:
            constraint._limit(gradient, value.size())
            constraint = None
        for custom in constraint, self._penalty(key, own)[0]:
            if custom is not None:
                changed = custom.apply(epoch, value, gradient.tensor(value), step)
                if not (result := _gradient.read(type(custom).__name__, changed, value)):
                    raise ArgumentError(f"{type(custom).__name__}.apply must return the gradient, got {changed!r}.")
                gradient = result
        slot = self._slots.of(key, value)
        numbers = self._own_step(key, numbers, done, gradient.limit, gradient.rows is not None or slot.paid is not None)
        slot.bind(value, self._variant_of(key), bool(numbers.momentum))
        if self.ema:
            _average.begin(slot, value, done)
        return slot, value, gradient, numbers

    def _own_step(self, key: Hashable, step: Step, done: int, limit: float, lazy: bool) -> Step:
        """`step` with one parameter's own settings."""
        own = self._registered.get(key, UNREGISTERED)
        step = self._with_decay(step, key, own, self._penalty(key, own)[1], lazy)
        if own.momentum is not None:
            step = self._with_momentum(step, own.momentum, done)
        if key in self.learning_rate_multiplier or limit != math.inf:
            step = step._replace(rate=step.rate * self.learning_rate_multiplier.get(key, 1.0), clip=limit)
        return step

    def _limit(self, key: Hashable) -> float:
        return self._registered.get(key, UNREGISTERED).clamp or self.clipvalue or math.inf

    def _execute(self, slot: Slot, value: Tensor, gradient: Gradient, step: Step) -> None:
        if self.ema:
            _average.settle(slot, value, gradient.rows)
        slot.update(value, gradient, step, self.iterations)
        if self.ema:
            _average.advance(slot, value, self.ema._decay(self.iterations))

    def _delegate(self, values: Mapping[str, Tensor], gradients: Mapping[str, Gradient], rate: float) -> None:
        """Finish `update` through a subclass's own `apply_with_lr`."""
        if self.ema and not self._variant:
            raise UnsupportedError(self._about("ema needs one of the built-in rules."))
        done, self._delegating = self.iterations, True
        self.iterations, self._round = done + 1, (0, done)
        try:
            for name, gradient in gradients.items():
                self.apply_with_lr(0, rate, gradient.tensor(values[name]), values[name], name, done)
        finally:
            self._delegating, self._round = False, None

    def _updates_before(self, key: Hashable, epoch: int, step: int) -> int:
        """How many updates came before the one that this call of `apply` belongs to."""
        continues = self._round == (epoch, step) and not (step == -1 and key in self._applied)
        return self.iterations - continues

    def _count(self, key: Hashable, epoch: int, step: int, done: int) -> None:
        if done == self.iterations:
            if self._unchecked_patterns and self._applied:
                self._check_names(self._applied)
            self.iterations, self._round, self._applied = done + 1, (epoch, step), set()
        self._applied.add(key)

    # Fused updates

    def _fused_settings(self) -> tuple[Any, ...]:
        """The settings that a fused update depends on. It is dropped when one of them changes."""
        clipping = self.clipvalue, self.clipnorm, self.global_clipnorm
        tables = self.regularizers, self.constraints, self.learning_rate_multiplier
        return selection.current(), self.regularizer, self.constraint, self.ema, clipping, *tables

    def _fuse(self, key: Hashable, names: Iterable[Hashable], updates: Sequence[tuple[Any, ...]]) -> None:
        """For the next call with `key`, fuse those of `updates` that need only the update kernel."""
        norms = bool(self.global_clipnorm) + bool(self._first_clipnorm)
        if self.ema or self.clipnorm or norms > 1 or type(self).apply_with_lr is not Optimizer.apply_with_lr:
            return
        members = []
        for name, (slot, value, _, _) in zip(names, updates, strict=True):
            own = self._registered.get(name, UNREGISTERED)
            is_dense = slot.paid is None and not own.sparse and not value.is_transpose()
            has_stages = self.constraints.get(name, self.constraint) or self._penalty(name, own)[0]
            if is_dense and not has_stages and not (norms and self._limit(name) != math.inf):
                tables = id(self.regularizers.get(name, self.regularizer)), self.learning_rate_multiplier.get(name)
                decay = self._with_decay(Step(1.0), name, own, 1.0, False)
                members.append(Member(name, value, slot, (own._replace(source=""), tables, decay)))
        self._fused.renew(key, members, tuple(dict(x) if isinstance(x, dict) else x for x in self._fused_settings()))

    def _fused_update(
        self, key: Hashable, values: Mapping[Any, Any], grads: Mapping[Any, Any], step: Step, done: int
    ) -> tuple[FusedUpdate | None, list[Array], list[Step]]:
        """The fused update for `key` if it is still valid, with this call's gradients and hyperparameters."""
        fused = self._fused.get(key)
        if fused is None or fused.settings != self._fused_settings() or not (arrays := fused.gradients(values, grads)):
            return None, [], []
        steps = []
        for name, has_momentum in fused.leaders:
            steps.append(numbers := self._own_step(name, step, done, self._limit(name), False))
            if bool(numbers.momentum) is not has_momentum:
                return None, [], []
        return fused, arrays, steps

    # Checks

    def _require_ready(self, *dicts: object) -> None:
        if self._averaging:
            raise StateError(self._about("the weights cannot be updated inside `with averaged(...)`."))
        for given in dicts:
            if not isinstance(given, Mapping):
                raise ArgumentTypeError(self._about(f"expected a dict by parameter name, got {type(given).__name__}."))

    def _check_names(self, updated: Iterable[Hashable]) -> None:
        for patterns in self._unchecked_patterns:
            patterns.warn_if_unmatched(dict.fromkeys([*updated, *self._registered]))
        self._unchecked_patterns = ()

    def _optional(self, name: str, value: float | None, high: float = math.inf) -> float | None:
        return None if value is None else _checks.real(self._about(name), value, 0, high)

    def _no_rate(self) -> StateError:
        first = next(iter(inspect.signature(type(self)).parameters), "lr")
        trap = "" if first == "lr" else f", whose first argument is {first}"
        return StateError(
            self._about(f"there is no learning rate. Pass lr= to the constructor{trap}, or use apply_with_lr.")
        )

    def _about(self, text: str) -> str:
        return f"{type(self).__name__}: {text}"


def _key(name: object, value: Tensor) -> Hashable:
    """What a parameter's state is kept under."""
    if name is None:
        return storage_of(target("apply: value", value))
    if not isinstance(name, str | int):
        raise ArgumentTypeError(f"apply: name must be a string, got {name!r}.")
    return name
