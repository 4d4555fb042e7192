"""Tells cffi how to build softmax.c into the module ckernel._softmax."""

from pathlib import Path

from cffi import FFI

ffi = FFI()
ffi.cdef(Path("softmax.h").read_text())
ffi.set_source("ckernel._softmax", '#include "softmax.h"', sources=["softmax.c"], include_dirs=["."], libraries=["m"])
