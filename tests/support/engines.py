"""Engines and devices for tests of the plugin machinery."""

import runpy
from pathlib import Path

from singa.engine import Engine, dispatch, registry
from singa.engine._reference.layers import ReLU
from singa.testing import registered

EXAMPLES = Path(__file__).parents[2] / "examples" / "plugins"
ByteDevice = runpy.run_path(str(EXAMPLES / "bytedevice" / "bytedevice.py"))["ByteDevice"]


def reference(kind):
    """The reference engine's kernel class."""
    return dispatch.kernel_class(registry.installed().find("singa"), kind)


def engine(name="acme", kernels=None, **options):
    """Register an engine for the length of a block."""
    return registered(Engine(name, 1, kernels or {}, **options))


class PlainReLU(ReLU):
    """A kernel that declines some specs of its kind."""

    @classmethod
    def declines(cls, spec):
        return "it leaks" if spec.negative_slope else None


class ScratchDevice(ByteDevice):
    kind = "scratch"


def device_engine(name="acme", kernels=None, device=ScratchDevice, **options):
    """Register an engine with a device of its own for the length of a block."""
    return engine(name, kernels, device_kind="scratch", device=device, **options)
