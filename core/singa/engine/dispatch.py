"""From a spec to the kernel that runs it: the choice of engine, and the fallback chain."""

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from singa._blame import prefixed, warn
from singa.engine import registry, selection
from singa.engine.bridge import HostBridge
from singa.engine.device import HOST, Array, Device
from singa.engine.kernel import Kernel, output_of
from singa.engine.plugin import Engine
from singa.engine.recorder import current_recorder
from singa.engine.specs import PRECISIONS, Spec
from singa.errors import EngineError, FallbackError, FallbackWarning

__all__: list[str] = []


@dataclass(frozen=True)
class Resolved:
    """A kernel, the engine that supplied it, and the reasons why earlier engines in the fallback chain did not."""

    kernel: Kernel[Any]
    engine: Engine
    refusals: tuple[str, ...] = ()

    @property
    def fallback_reasons(self) -> tuple[str, ...]:
        """The refusals of earlier engines, followed by the parts of the work that the kernel leaves to another."""
        return self.refusals + self.kernel.fallbacks()

    @property
    def notes(self) -> tuple[str, ...]:
        """The notes for ``summary()``: the kernel's precision if it rounds, followed by `fallback_reasons`."""
        rounds = self.kernel.precision in PRECISIONS[1:]
        return (self.kernel.precision, *self.fallback_reasons) if rounds else self.fallback_reasons

    @property
    def identifier(self) -> str:
        return f"{self.engine.name}_{self.kernel.spec.kind}"


def is_strict() -> bool:
    return os.environ.get("SINGA_STRICT", "0") not in ("", "0")


_warned: set[str] = set()


def warn_of_fallback(message: str) -> None:
    """Give a `FallbackWarning`, once for each message. Under ``SINGA_STRICT=1``, raise a `FallbackError` instead."""
    if is_strict():
        raise FallbackError(f"{message} SINGA_STRICT forbids that.")
    if message not in _warned:
        _warned.add(message)
        warn(message, FallbackWarning)


@functools.cache
def best_engine(device_kind: str) -> Engine:
    """The usable engine of highest priority for a kind of device."""
    engines = registry.installed()
    skipped: list[str] = []
    for engine in engines.serving(device_kind):
        status = engines.status(engine)
        if status.usable:
            if skipped:
                warn_of_fallback(f"Using {engine.name}, because {'; '.join(skipped)}")
            return engine
        skipped.append(f"{engine.name} is unusable: {status.detail}")
    raise EngineError(f"No engine can run on {device_kind} devices. {'; '.join(skipped)}")


@functools.cache
def engine_for(name: str, device_kind: str) -> Engine:
    """The engine called `name` if it serves that kind of device, else the best one that does."""
    engine = registry.installed().engines.get(name.lower())
    if engine is None or engine.device_kind != device_kind:
        return best_engine(device_kind)
    return registry.installed().usable(name)


def current_engine(device: Device) -> Engine:
    """The engine for an operation that belongs to no layer, and runs where its data is."""
    return engine_for(selection.current(), device.kind)


def run(spec: Spec, device: Device, *args: Any) -> Array:
    """Run an operation that has no backward pass, where its data is."""
    resolved = resolve(spec, current_engine(device), device)
    if (recorder := current_recorder()) and resolved.kernel.recorder is not type(recorder):
        recorder.refusal = f"{resolved.identifier} cannot be recorded"
    return output_of(resolved.kernel, resolved.kernel.forward(*args))


def resolve(spec: Spec, engine: Engine, device: Device) -> Resolved:
    """The first kernel in `engine`'s fallback chain that accepts `spec`. The kernel takes arrays of `device`."""
    resolved = look_up(spec, engine, device)
    if resolved.refusals:
        reasons = "; ".join(resolved.refusals)
        if resolved.engine.device_kind != device.kind:
            warn_of_fallback(f"{spec.kind} leaves {device} and runs on the host ({reasons}).")
        elif resolved.engine.name == registry.REFERENCE and spec.dtype == "float32" and is_strict():
            warn_of_fallback(f"{spec.kind} falls back to the NumPy reference engine ({reasons}).")
    return resolved


@functools.lru_cache(maxsize=4096)
def look_up(spec: Spec, engine: Engine, device: Device) -> Resolved:
    """`resolve` without its warnings and strict-mode errors, for showing where an operation would run."""
    refusals: dict[str, None] = {}  # an ordered set, since the chain may repeat an engine
    for candidate in fallback_chain(engine, spec.kind):
        if reason := refusal(spec, candidate):
            refusals[reason] = None
            continue
        build = kernel_class(candidate, spec.kind)
        if candidate.device_kind == device.kind:
            return Resolved(build(spec, device), candidate, tuple(refusals))
        return Resolved(HostBridge(build(spec, HOST), device), candidate, tuple(refusals))
    raise EngineError(f"No engine can run {spec}: {'; '.join(refusals)}.")


@functools.lru_cache(maxsize=4096)
def engines_asked(spec: Spec, engine: Engine) -> tuple[Engine, ...]:
    """`engine`'s fallback chain, up to the first engine that accepts `spec`. If none does, the whole chain."""
    asked: dict[Engine, None] = {}
    for candidate in fallback_chain(engine, spec.kind):
        asked[candidate] = None
        if not refusal(spec, candidate):
            break
    return tuple(asked)


def has_kernel(spec: Spec, engine: Engine, device: Device) -> bool:
    """Whether `engine` or one of its fallbacks runs `spec` without leaving `device`."""
    last = engines_asked(spec, engine)[-1]
    return last.device_kind == device.kind and not refusal(spec, last)


@functools.lru_cache(maxsize=4096)
def fuse(spec: Spec, engine: Engine, device: Device) -> Resolved | None:
    """`engine`'s own kernel for a fused run, or None. There is no fallback: the members then run one by one."""
    if engine.device_kind != device.kind or refusal(spec, engine):
        return None
    return Resolved(kernel_class(engine, spec.kind)(spec, device), engine)


def refusal(spec: Spec, engine: Engine) -> str | None:
    """Why `engine` itself does not run `spec`, or None if it does."""
    if spec.kind not in engine.kernels:
        return f"{engine.name} has no {spec.kind} kernel"
    reason = kernel_class(engine, spec.kind).declines(spec)
    return f"{engine.name} declined: {reason}" if reason else None


def kernel_class(engine: Engine, kind: str) -> type[Kernel[Any]]:
    found: type[Kernel[Any]] = registry.load_class(engine, f"{kind} kernel", engine.kernels[kind], Kernel)
    return found


def fallback_chain(engine: Engine, kind: str) -> Iterator[Engine]:
    """The engines in the order in which they are asked for a kernel of `kind`.

    An engine may appear twice. The chain is lazy, so no engine is opened before it is reached.
    """
    engines = registry.installed()
    yield from _named_fallbacks(engine)
    if not any(member.device for member in _named_fallbacks(engine)):
        yield from _best_first(engine.device_kind)
    yield from _best_first(HOST.kind)
    if kind not in engines.find(registry.REFERENCE).kernels:  # a plugin's own kind of layer
        for other in engines.serving(engine.device_kind) + engines.serving(HOST.kind):
            if kind in other.kernels and engines.status(other).usable:
                yield other


def _best_first(device_kind: str) -> Iterator[Engine]:
    """The usable engines for a kind of device, best first.

    A plugin that ranks below the reference is left out, unless it provides the device: it runs only when it is named.
    """
    engines = registry.installed()
    lowest = engines.find(registry.REFERENCE).priority
    yield from _named_fallbacks(best_engine(device_kind))
    for engine in engines.serving(device_kind):
        if (engine.device or engine.priority >= lowest) and engines.status(engine).usable:
            yield engine


def _named_fallbacks(engine: Engine) -> Iterator[Engine]:
    """`engine`, then the engine that it names as its `fallback`, and so on. Engines for other devices are skipped."""
    kinds, seen = (engine.device_kind, HOST.kind), {engine.name}
    yield engine
    while engine.fallback is not None and engine.fallback not in seen:
        seen.add(engine.fallback)
        with prefixed(f"Engine {engine.name!r} needs its fallback. "):
            engine = registry.installed().usable(engine.fallback)
        if engine.device_kind in kinds:
            yield engine


registry.cache_clearers += [_warned.clear]
registry.cache_clearers += [cached.cache_clear for cached in (best_engine, engine_for, look_up, engines_asked, fuse)]
