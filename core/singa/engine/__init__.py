"""The engine contract: everything that a plugin needs.

A plugin registers an `Engine`, which is a table of `Kernel` classes, each built from one of the `specs`. It may also
provide a `Device`. docs/engines.md walks through writing one.

Import from this package, and not from its modules, which are internal. There are two exceptions: `specs`, and
`host_memory.empty`, which is `HostDevice.empty` for code that has no device at hand.
"""

from singa.engine import specs
from singa.engine.device import Array, Device, DeviceArray, Download, HostDevice
from singa.engine.kernel import Kernel, RowSparse
from singa.engine.plugin import CONTRACT, Engine, hookimpl
from singa.engine.random import Draw
from singa.engine.recorder import Recorder, current_recorder
from singa.engine.storage import derived

__all__ = [
    "CONTRACT",
    "Array",
    "Device",
    "DeviceArray",
    "Download",
    "Draw",
    "Engine",
    "HostDevice",
    "Kernel",
    "Recorder",
    "RowSparse",
    "current_recorder",
    "derived",
    "hookimpl",
    "specs",
]
