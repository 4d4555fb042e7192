"""For plugins whose kernels are written in C: a call that is replayed together with singacpp's own.

A kernel sets ``recorder = singacpp.replay.Recorder``, takes all its memory from ``device.empty``, and does all its work
through `call`. docs/engines.md has an example.
"""

from typing import Any

from singa.engine import current_recorder
from singacpp._native import check, ffi
from singacpp._recorder import Recorder

__all__ = ["Recorder", "call"]


def call(function: Any, *fields: Any) -> None:
    """Call a C function ``int f(const S *)`` on a struct with these fields. It returns 0, or 1 if memory ran out.

    `function` is a cffi pointer, such as ``ffi.addressof(lib, "f")``.
    """
    arguments = ffi.new(ffi.typeof(function).args[0], fields)
    if isinstance(recorder := current_recorder(), Recorder):
        recorder.note(function, fields)
    check(function(arguments))
