"""A driver's threads do not survive ``fork``, so in a child any call that waits for them would hang."""

import ctypes
import os

from singa.errors import EngineError

is_child = False
_never_freed: list[object] = []


def watch() -> None:
    """Start watching for forks. Call this as the drivers load: a child that is forked earlier can load its own."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_enter_child)


def keep_in_children(owner: object) -> None:
    """Never free `owner` in a child, not even at its exit: freeing a queue waits for the driver."""
    _never_freed.append(owner)


def check() -> None:
    if is_child:
        raise EngineError(
            "OpenCL cannot be used in a process that was forked after it was opened. "
            "Start the process with multiprocessing's 'spawn' method."
        )


def _enter_child() -> None:
    global is_child
    is_child = True
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_never_freed))  # so that it outlives the module at exit
