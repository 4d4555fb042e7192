"""singacpp's NEON build under qemu-user, with no need for an ARM Python.

    python tests/support/native/emulated.py FOLDER singa check singacpp --tiny
    python tests/support/native/emulated.py FOLDER pytest tests/singacpp/test_gemm.py

The package's Python runs here as usual, and each call into C goes to a small cross-compiled server, together with a
copy of the memory that its pointers lead to. Both processors lay out structs alike.
"""

import os
import re
import runpy
import struct
import subprocess
import sys
import types
import weakref
from pathlib import Path

import cffi
import numpy as np
from numpy.lib.array_utils import byte_bounds

ENGINE = Path(__file__).resolve().parents[3] / "engines" / "singacpp"
COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
_CACHE_LINE = 64


class _FFI(cffi.FFI):
    """An FFI that remembers the bounds of all memory that it has made a pointer to."""

    def __init__(self):
        super().__init__()
        self._pieces = {}

    def new(self, *arguments):
        pointer = super().new(*arguments)
        start = self.address(pointer)
        self._remember(pointer, (start, start + len(self.buffer(pointer))))
        return pointer

    def from_buffer(self, *arguments):
        whole = arguments[-1]
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        pointer = super().from_buffer(*arguments)
        self._remember(pointer, byte_bounds(whole))
        return pointer

    def _remember(self, pointer, bounds):
        key = id(pointer)
        self._pieces[key] = bounds, weakref.ref(pointer, lambda _: self._pieces.pop(key))

    def address(self, pointer):
        return int(self.cast("uintptr_t", pointer))

    def piece_around(self, address):
        (piece,) = {(start, end) for (start, end), _ in list(self._pieces.values()) if start <= address < end}
        return piece

    def memory(self, start, end):
        return self.buffer(self.cast("char *", start), end - start)


class _Library:
    """Stands in for the extension module's ``lib``."""

    def __init__(self, folder):
        self.ffi = _FFI()
        headers = sorted((ENGINE / "csrc" / "api").glob("*.h"), key=lambda path: (path.name != "runtime.h", path.name))
        self.ffi.cdef("".join(re.sub(r"^#.*$", "", path.read_text(), flags=re.MULTILINE) for path in headers))
        self._constants = self.ffi.dlopen(None)
        declared = self.ffi._parser._declarations.items()
        self._functions = {key.split()[1]: model for key, (model, _) in declared if key.startswith("function ")}
        records, dispatch = self._write_calls()
        self.ffi.cdef(records)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "calls.h").write_text("".join(f'#include "{path}"\n' for path in headers) + records + dispatch)
        self._server = subprocess.Popen([EMULATOR, _build(folder)], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        (self._base,) = struct.unpack("Q", self._server.stdout.read(8))

    def _write_calls(self):
        """Return C for a struct of each function's arguments and result, and C for a switch that makes the calls."""
        records, cases = [], []
        for number, (name, function) in enumerate(self._functions.items()):
            returns = function.result.get_c_name() != "void"
            fields = [f"{model.get_c_name(f'a{i}')};" for i, model in enumerate(function.args)]
            result = function.result.get_c_name("result") if returns else "int result"
            records.append(f"typedef struct {{ {' '.join(fields)} {result}; }} {name}_call;\n")
            call = f"{name}({', '.join(f'c->a{i}' for i in range(len(fields)))})"
            cases.append(f"case {number}: {{ {name}_call *c = image; {'c->result = ' * returns}{call}; break; }}\n")
        return "".join(records), f"static void call(int number, void *image) {{ switch (number) {{{''.join(cases)}}} }}"

    def __getattr__(self, name):
        if name in self._functions:
            return lambda *arguments: self._call(name, arguments)
        return getattr(self._constants, name)

    def _call(self, name, arguments):
        ffi = self.ffi
        fields = ffi.typeof(f"{name}_call").fields[:-1]
        arguments = [
            ffi.new(ffi.getctype(field.type.item, "[]"), value)
            if field.type.kind == "pointer" and isinstance(value, tuple | list | bytes)
            else value
            for (_, field), value in zip(fields, arguments, strict=True)
        ]
        record = ffi.new(f"{name}_call *", arguments)
        start = ffi.address(record)
        places = dict(self._pointers(start, ffi.typeof(record).item))
        image, offsets = bytearray(), {}
        for piece in dict.fromkeys(map(ffi.piece_around, [start, *places.values()])):
            image += bytes((piece[0] - len(image)) % _CACHE_LINE if image else 0)
            offsets[piece] = len(image)
            image += ffi.memory(*piece)

        def in_image(address):
            piece = ffi.piece_around(address)
            return offsets[piece] + address - piece[0]

        for place, target in places.items():
            struct.pack_into("Q", image, in_image(place), self._base + in_image(target))
        self._server.stdin.write(struct.pack("QQ", list(self._functions).index(name), len(image)) + image)
        self._server.stdin.flush()
        if self._server.stdout.readinto(image) != len(image):
            sys.exit(f"The emulated kernels died in {name}.")
        for place, target in places.items():
            struct.pack_into("Q", image, in_image(place), target)
        for (low, high), offset in offsets.items():
            ffi.memory(low, high)[:] = image[offset : offset + high - low]
        return record.result

    def _pointers(self, address, ctype):
        """Yield the place and the value of every pointer that can be reached from an object."""
        if ctype.kind == "struct":
            for _, field in ctype.fields:
                yield from self._pointers(address + field.offset, field.type)
        elif ctype.kind == "pointer" and (target := self.ffi.cast("uintptr_t *", address)[0]):
            yield address, target
            if _has_pointers(ctype.item):
                size = self.ffi.sizeof(ctype.item)
                for item in range(target, self.ffi.piece_around(target)[1] - size + 1, size):
                    yield from self._pointers(item, ctype.item)


def _has_pointers(ctype):
    return ctype.kind == "pointer" or (ctype.kind == "struct" and any(_has_pointers(f.type) for _, f in ctype.fields))


def _build(folder):
    sys.path.insert(0, str(ENGINE))
    import build_native

    os.environ.update(CC=COMPILER, SINGA_WERROR="1")
    sources = [Path(__file__).with_name("server.c"), *build_native.compile_kernels("neon", folder)]
    server = folder / "server"
    includes = [f"-I{folder}", f"-I{ENGINE / 'csrc'}"]
    subprocess.run([COMPILER, "-static", "-pthread", *includes, *sources, "-lm", "-o", server], check=True)
    return server


def install(folder):
    """Make singacpp, which must not have been used yet, run its kernels on the emulator."""
    from singacpp import _isa

    library = _Library(folder)
    _isa.supported = lambda: ["neon"]
    _isa.load = lambda isa: types.SimpleNamespace(ffi=library.ffi, lib=library)
    os.environ.update(SINGA_CPU_ISA="neon", SINGA_REPLAY="0")  # a recording holds this process's addresses


if __name__ == "__main__":
    install(Path(sys.argv[1]).resolve())
    del sys.argv[:2]
    runpy.run_module(sys.argv[0], run_name="__main__")
