"""Finding the installed engines, and opening them and their devices on first use."""

import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pluggy

from singa import _checks
from singa._blame import warn
from singa.engine import _reference, kinds, plugin
from singa.engine.device import HOST, Device
from singa.engine.plugin import CONTRACT, Engine
from singa.errors import EngineError, FallbackWarning

__all__: list[str] = []

REFERENCE = "singa"

# Only for error messages: how to get, from a checkout, the engines that this project ships.
_INSTALL = {
    "singacpp": "pip install ./engines/singacpp",
    "singacl": "pip install ./engines/gpukit ./engines/singacl",
    "singacuda": "pip install ./engines/gpukit './engines/singacuda[cuda13]'",
    "cudnn": "pip install ./engines/gpukit './engines/singacuda[cuda13]' './engines/cudnn[cuda13]'",
}
_SHIPPED_DEVICES = {"opencl": "singacl", "cuda": "singacuda"}

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a lock that another thread holds at a fork would never be freed in the child
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@dataclass(frozen=True)
class Status:
    """Whether an engine can run. `detail` describes its device and its probe's result, or gives the reason why not."""

    name: str
    usable: bool
    detail: str


class Registry:
    """The engines of one process."""

    def __init__(self) -> None:
        self.engines: dict[str, Engine] = {}
        self.broken: list[Status] = []
        self.distributions: dict[str, str] = {}
        """For each engine that came from an entry point, the name under which pip installs it."""
        self._checked_for_faults: set[Engine] = set()
        self._probed: dict[str, Status] = {}
        self._devices: dict[tuple[str, int], Device] = {}

    def discover(self) -> None:
        """Load the reference engine and every entry point. One plugin's failure does not touch the others."""
        from importlib.metadata import entry_points

        self._load_plugin(REFERENCE, lambda: _reference)
        # Shipped engines load first, so that another plugin cannot take their names.
        for entry in sorted(entry_points(group="singa"), key=lambda entry: (entry.name not in _INSTALL, entry.name)):
            self._load_plugin(entry.name, entry.load, getattr(entry.dist, "name", None))

    def _load_plugin(self, name: str, load: Callable[[], object], distribution: str | None = None) -> None:
        manager = pluggy.PluginManager("singa")
        manager.add_hookspecs(plugin)
        offered: list[Engine] = []
        try:
            manager.register(load())
            manager.hook.register_engines(register=offered.append)
            if not offered:
                raise EngineError("it registers no engine; mark its register_engines function with @hookimpl")
            for engine in offered:
                self.add(engine)
                if distribution:
                    self.distributions[engine.name] = distribution
        except (Exception, SystemExit) as error:
            self.broken.append(Status(name, False, f"the plugin failed to load: {_cause(error)}"))

    def add(self, engine: Engine) -> None:
        if not isinstance(engine, Engine):
            raise EngineError(f"only a singa.engine.Engine can be registered, got {engine!r}")
        if engine.contract != CONTRACT:
            raise EngineError(f"it was written for engine contract {engine.contract!r}, and this core has {CONTRACT}")
        if problem := name_problem(engine.name):
            raise EngineError(problem)
        if engine.name in self.engines:
            raise EngineError(f"the name {engine.name!r} is taken by another plugin")
        _checks.integer("its priority", engine.priority, -_checks.LARGEST_SIZE)
        _checks.text("its device_kind", engine.device_kind)
        if not all(isinstance(table, Mapping) for table in (engine.kernels, engine.layers, engine.specs)):
            raise EngineError("its specs, its kernels and its layers must be dicts by kind")
        for kind in [*engine.kernels, *engine.layers, *engine.specs]:
            _checks.text("a kind in its tables", kind)
        self.engines[engine.name] = engine

    def remove(self, engine: Engine) -> None:
        del self.engines[engine.name]
        self._probed.pop(engine.name, None)
        self._checked_for_faults.discard(engine)
        if engine.device is not None and not self.serving(engine.device_kind):
            self._devices = {key: device for key, device in self._devices.items() if key[0] != engine.device_kind}

    def taken_names(self) -> set[str]:
        """The names of the installed plugins, working or not, and of the engines that this project ships."""
        return {*self.engines, *(status.name.lower() for status in self.broken), *_INSTALL}

    def find(self, name: str) -> Engine:
        """The installed engine called `name`, in any case. It may be unusable."""
        key = _checks.text("An engine's name", name).lower()
        if key in self.engines:
            return self.engines[key]
        for status in self.broken:
            if status.name.lower() == key:
                raise EngineError(f"Engine {key!r} is unusable: {status.detail}")
        if key in _INSTALL:
            raise EngineError(f"Engine {key!r} is not installed. In a checkout of the project, run: {_INSTALL[key]}")
        hint = _checks.suggestion(key, [*self.engines, *_INSTALL])
        raise EngineError(f"Unknown engine {name!r}.{hint} Installed: {', '.join(sorted(self.engines))}.")

    def usable(self, name: str) -> Engine:
        """The engine called `name`, ready to run."""
        engine = self.find(name)
        status = self.status(engine)
        if not status.usable:
            raise EngineError(f"Engine {engine.name!r} is unusable: {status.detail}")
        if engine not in self._checked_for_faults:
            self._checked_for_faults.add(engine)
            for fault in self.faults(engine):
                warn(f"Engine {engine.name!r} is faulty. {fault}", FallbackWarning)
        return engine

    def faults(self, engine: Engine) -> list[str]:
        """A sentence for each kernel of `engine` that no operation can reach. Its other kernels still run."""
        plugin_kinds = {kind for other in self.engines.values() for kind in (*other.layers, *other.specs)}
        return list(kinds.unreachable(engine, self.find(REFERENCE).kernels, plugin_kinds))

    def status(self, engine: Engine) -> Status:
        """Whether `engine` can run. The first call opens its default device and runs its probe."""
        with _lock:
            if engine.name not in self._probed:
                try:
                    detail = self.device(engine.device_kind).describe()
                    if engine.probe is not None:
                        detail += f", {plugin.load(engine.probe)()}"
                    self._probed[engine.name] = Status(engine.name, True, detail)
                except (Exception, SystemExit) as error:
                    self._probed[engine.name] = Status(engine.name, False, _cause(error))
            return self._probed[engine.name]

    def statuses(self) -> list[Status]:
        """Every engine and every broken plugin, by name. This opens devices."""
        return sorted([*map(self.status, self.engines.values()), *self.broken], key=lambda status: status.name)

    def serving(self, device_kind: str) -> list[Engine]:
        """The installed engines for a kind of device, best first."""
        engines = (engine for engine in self.engines.values() if engine.device_kind == device_kind)
        return sorted(engines, key=lambda engine: -engine.priority)

    def device_class(self, kind: str) -> type[Device]:
        for engine in self.serving(kind):
            if engine.device is not None:
                found: type[Device] = load_class(engine, "device", engine.device, Device)
                if getattr(found, "kind", None) != kind:
                    raise EngineError(f"Engine {engine.name!r} brings {found.__name__}, whose kind must be {kind!r}.")
                return found
        if kind in _SHIPPED_DEVICES:
            self.find(_SHIPPED_DEVICES[kind])  # raises an error that says how to install the engine
        raise EngineError(f"No installed engine brings a device of kind {kind!r}.")

    def device(self, kind: str, id: int | None = None) -> Device:
        """The device of that kind and id; by default, the one that its class prefers."""
        if kind == HOST.kind:
            return HOST
        with _lock:
            device_class = self.device_class(kind)
            id = device_class.default_id() if id is None else _checks.integer("A device id", id, 0)
            if (kind, id) not in self._devices:
                if id >= (count := device_class.count()):
                    raise EngineError(f"There is no {kind} device {id}: this machine has {count}.")
                self._devices[kind, id] = device_class(id)
            return self._devices[kind, id]


def name_problem(name: str) -> str | None:
    """Why no engine can be called `name`, or None if one can."""
    if name == "auto":
        return "'auto' cannot name an engine; it stands for the best one"
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9]*", name):
        return f"{name!r} cannot name an engine; use lower-case letters and digits, starting with a letter"
    return None


def load_class(engine: Engine, role: str, reference: type | str, base: type) -> Any:
    """Import the class that `engine` gives for a `role`, such as "relu kernel", and check that it subclasses `base`."""
    try:
        found = plugin.load(reference)
    except Exception as error:
        raise EngineError(f"Engine {engine.name!r} cannot load its {role}: {_cause(error)}") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise EngineError(f"Engine {engine.name!r} gives {found!r} as its {role}, which is no {base.__name__} class.")
    return found


def _cause(error: BaseException) -> str:
    return str(error) if isinstance(error, EngineError) else f"{type(error).__name__}: {error}"


_registry: Registry | None = None
cache_clearers: list[Callable[[], None]] = []
"""Functions that clear the caches which depend on the set of engines. They are called whenever that set changes."""


def installed() -> Registry:
    """This process's registry. The first call reads the entry points."""
    global _registry
    with _lock:
        if _registry is None:
            _registry = Registry()  # set first, because a plugin may call installed() while it loads
            try:
                _registry.discover()
            except BaseException:  # such as Ctrl-C: discard the partial registry, so the next call starts again
                _registry = None
                raise
            finally:
                _clear_caches()
        return _registry


def open_device(kind: str, id: int | None = None) -> Device:
    return HOST if kind == HOST.kind else installed().device(kind, id)


@contextmanager
def registered(engine: Engine) -> Iterator[Engine]:
    """Register `engine` for the length of a block, with no package to install.

    >>> from singa import layer
    >>> with registered(Engine("draft", contract=1)), layer.using("draft"):
    ...     layer.engine
    'draft'
    """
    registry = installed()
    registry.add(engine)
    _clear_caches()
    try:
        yield engine
    finally:
        registry.remove(engine)
        _clear_caches()


def _clear_caches() -> None:
    for forget in cache_clearers:
        forget()
