"""Timing an engine's kernel against what would run in its place."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from singa.engine import Array, Device, Engine, Kernel, dispatch, precision, registry, specs
from singa.engine.kernel import gradients_of, output_and_saved
from singa.engine.specs import Spec
from singa.errors import EngineError
from singa.testing._formula import Formula
from singa.testing._memory import PlacedArray
from singa.testing._oracle import draw_arguments, is_floating, map_floating, members
from singa.testing._source import InputSource
from singa.testing._table import entry_named, entry_of
from singa.testing._table.typical import TYPICAL
from singa.testing._variants import assemble, runs_of

_ROUNDS = 7
_SECONDS_PER_ROUND = 0.01


class Timing(NamedTuple):
    """The median seconds for one call of the engine's kernel, and of the kernel that it is compared with."""

    own: float
    other: float
    ratio: float
    """The median of ``other / own`` over the rounds, so above 1 if the engine is faster."""
    other_name: str


def typical_specs(kind: str) -> list[Spec]:
    """Specs of realistic sizes: for inference, and also for training if the kind has a backward pass."""
    first, *rest = kinds = kind.split("+")
    entry = entry_named(first)
    if entry is None or not all(map(entry_named, kinds)):
        return []
    examples: Sequence[Any] = [*entry.tiny, *entry.large]
    heads = TYPICAL.get(first) or sorted(examples, key=lambda spec: math.prod(spec.shape))[-1:]
    return [
        assemble([precision.with_precision(member) for member in run], training)
        for run in runs_of(heads, rest, alternatives=0)
        for training in ((False, True) if entry.gradient else (False,))
    ]


def compare(spec: Spec, engine: Engine, device: Device, against: Engine | None) -> Timing:
    """Time `engine`'s kernel and its baseline. They alternate, so that a change in load affects both alike."""
    baseline, name = _baseline(spec, engine, device, against)
    timers = [_timer(dispatch.kernel_class(engine, spec.kind)(spec, device)), _timer(baseline)]
    # Time two calls, since the first may compile.
    repeats = [math.ceil(_SECONDS_PER_ROUND / min(timer(1), timer(1))) for timer in timers]
    rounds = [[timer(count) for timer, count in zip(timers, repeats, strict=True)] for _ in range(_ROUNDS)]
    own, other = map(statistics.median, zip(*rounds, strict=True))
    return Timing(own, other, statistics.median(theirs / ours for ours, theirs in rounds), name)


def split_runs(kind: str, engine: Engine) -> list[str]:
    """The fused kernels of `engine`'s fallback that cannot run, since its own kernel takes one of their members."""
    others = [other for other in dispatch.fallback_chain(engine, kind) if other is not engine and kind in other.kernels]
    if not others or others[0].device_kind != engine.device_kind:
        return []
    lost = [run for run in others[0].kernels if kind in run.split("+") and run not in engine.kernels]
    return [f"{others[0].name}_{run}" for run in lost]


def _baseline(spec: Spec, engine: Engine, device: Device, against: Engine | None) -> tuple[Kernel[Any], str]:
    """The kernel to compare with, and its name.

    It is what would run `spec` under `against`, or by default, under `engine` if that had no kernels of its own.
    """
    kind = members(spec)[0].kind
    chain = [other for other in dispatch.fallback_chain(against or engine, kind) if against or other is not engine]
    kinds = dict.fromkeys(other.device_kind for other in chain)
    for device_kind in kinds:
        other_device = device if device_kind == device.kind else registry.open_device(device_kind)
        parts = _parts(spec, [other for other in chain if other.device_kind == device_kind], other_device)
        if parts:
            names = ", ".join(dict.fromkeys(name for _, name in parts))
            if len(parts) == 1:
                return parts[0][0], names
            return _OneByOne(spec, other_device, [kernel for kernel, _ in parts]), f"{names}, in {len(parts)} kernels"
    raise EngineError(f"No other engine can run {spec}. Name one to compare with.")


def _parts(spec: Spec, engines: Sequence[Engine], device: Device) -> list[tuple[Kernel[Any], str]]:
    """Kernels that together run `spec`, each with its engine's name. Empty if a member has none."""
    parts: list[tuple[Kernel[Any], str]] = []
    remaining = members(spec)
    while remaining:
        # The first engine that accepts any prefix of the remaining members runs the longest one that it can.
        ends = range(len(remaining), 1, -1)
        fused = [specs.Fused(remaining[:end], dtype=spec.dtype, training=spec.training) for end in ends]
        prefixes = [*fused, remaining[0]]
        offers = ((head, other) for other in engines for head in prefixes if not dispatch.refusal(head, other))
        head, other = next(offers, (remaining[0], None))
        if other:
            parts.append((dispatch.kernel_class(other, head.kind)(head, device), other.name))
        elif isinstance(head, specs.Composite):
            parts.append((Formula(head, device, engines[0].name), f"the formula on {engines[0].name}"))
        else:
            return []
        remaining = remaining[len(members(head)) :]
    return parts


class _OneByOne(Kernel[Spec]):
    """A fused run as several kernels."""

    def __init__(self, spec: Spec, device: Device, kernels: Sequence[Kernel[Any]]) -> None:
        super().__init__(spec, device)
        self._kernels = kernels

    def forward(self, x: Array, *others: Any) -> tuple[Any, Any]:
        tape = []
        for kernel in self._kernels:
            count, shape = kernel.spec.arity - 1, x.shape
            first = x.reshape(kernel.spec.shape) if isinstance(kernel.spec, specs.LayerNorm) else x
            x, saved = kernel.forward(first, *others[:count])
            tape.append((kernel, saved, shape, (True, *map(_is_differentiable, others[:count]))))
            others = others[count:]
        return x, tape

    def backward(self, tape: Any, dy: Any, wanted: tuple[bool, ...]) -> tuple[Any, ...]:
        for kernel, saved, shape, needed in reversed(tape):
            dy = kernel.backward(saved, dy, needed)[0].reshape(shape)
        return (dy,)


def _is_differentiable(argument: Any) -> bool:
    return hasattr(argument, "dtype") and argument.dtype.kind == "f"


def _timer(kernel: Kernel[Any]) -> Callable[[int], float]:
    """A function that runs the kernel's passes some number of times, and returns the seconds for one."""
    spec, device, first = kernel.spec, kernel.device, members(kernel.spec)[0]
    # Leave out optional arguments, since few real calls have a mask or lengths. A layer norm usually has its scale.
    source = InputSource(np.random.default_rng(0), spec.dtype, "normal" if first.kind == "layernorm" else "bare")
    problem = draw_arguments(spec, source)
    # In a net, host engines pass images from layer to layer as channels-last.
    layout = "channels-last" if len(getattr(first, "shape", ())) == 4 else "row-major"
    placed = {
        name: PlacedArray(value, device, "row-major" if at else layout, parameter=name in problem.parameters)
        for at, (name, value) in enumerate(problem.arguments.items())
        if is_floating(value)
    }
    arguments = [placed[name].array if name in placed else value for name, value in problem.arguments.items()]
    wanted = tuple(_is_differentiable(value) and at not in spec.writes for at, value in enumerate(arguments))
    y, saved = output_and_saved(kernel, kernel.forward(*arguments))
    if isinstance(spec, specs.Updates):
        arguments[0] = saved  # as `kept`
    if spec.training and (draw_gradient := entry_of(members(spec)[-1]).gradient):
        if isinstance(spec, specs.Fused) and spec.gives_sum and type(y) is tuple:
            dy = source.normal(y[0].shape), None
        else:
            dy = draw_gradient(source, problem.arguments, y)
        dy = map_floating(lambda array: PlacedArray(array, device, layout).array, dy)

    def timer(count: int) -> float:
        device.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            saved = kernel.forward(*arguments)[1]
            if spec.training:
                gradients_of(kernel, kernel.backward(saved, dy, wanted))
                for name in problem.parameters:  # in training, each update makes the kernel pack its weights again
                    placed[name].drop_derived()
        device.synchronize()
        return (time.perf_counter() - start) / count

    return timer
