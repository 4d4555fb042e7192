"""What a plugin registers."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import pluggy

from singa.engine.device import Device
from singa.engine.kernel import Kernel

__all__: list[str] = []

CONTRACT = 1
"""The version of the engine contract. A plugin states the number that it was written for, as a literal."""

hookspec = pluggy.HookspecMarker("singa")
hookimpl = pluggy.HookimplMarker("singa")
"""Marks a plugin's ``register_engines(register)`` function."""


@dataclass(frozen=True, eq=False)
class Engine:
    """A named table of kernels for one kind of device.

    Wherever a class or function is expected, a ``"module:name"`` string defers its import until first use. A plugin
    passes its engines to `register` in its hook:

    >>> @hookimpl
    ... def register_engines(register):
    ...     register(Engine("acme", contract=1, kernels={"relu": "acme.kernels:ReLU"}))
    """

    name: str
    """Lower-case letters and digits: the prefix of the engine's identifiers."""

    contract: int
    """The `CONTRACT` that the engine was written for."""

    kernels: Mapping[str, type[Kernel[Any]] | str] = field(default_factory=dict)
    """Kernel classes by `Spec.kind`. A fused run joins its members' kinds with ``+``, as in ``"batchnorm+relu"``."""

    _: KW_ONLY

    device_kind: str = "host"
    """``"host"``, ``"cuda"``, ``"opencl"``, or the kind of a new `device`."""

    device: type[Device] | str | None = None
    """The `Device` subclass, if this engine provides a new kind of device."""

    priority: int = 0
    """``'auto'`` picks the engine of highest priority.

    The shipped engines have 10 or more, so a plugin with the default runs only when it is named.
    """

    fallback: str | None = None
    """The engine that gets the specs which this one lacks or declines. By default, the best one for the same device."""

    probe: Callable[[], str] | str | None = None
    """Called once, before first use. Returns a note such as the instruction set, or raises if the engine cannot run."""

    layers: Mapping[str, type | str] = field(default_factory=dict)
    """New kinds of layer: their `singa.layer.Layer` subclasses by kind, for `singa.layer.create` and checkpoints."""

    specs: Mapping[str, type | str] = field(default_factory=dict)
    """New kinds of operation: their `specs.Composite` subclasses by kind, for the conformance kit."""


@hookspec
def register_engines(register: Callable[[Engine], None]) -> None:
    """Call `register` with each of the plugin's engines. Import no driver and open no device here."""


def load(reference: Any) -> Any:
    """The object that a ``"module:name"`` string names. Anything else is returned as it is."""
    return pkgutil.resolve_name(reference) if isinstance(reference, str) else reference
