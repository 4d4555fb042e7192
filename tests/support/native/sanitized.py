"""singacpp under AddressSanitizer and UBSan. To run anything with it:

    python tests/support/native/sanitized.py FOLDER COMMAND...

SINGA_CPU_ISA chooses the instruction set.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from singacpp import _isa

ENGINE = Path(__file__).resolve().parents[3] / "engines" / "singacpp"
_FLAGS = "-fsanitize=address,undefined -fno-sanitize-recover=all"
# The pool's blocks are larger than their arrays and have no red zones, so every array goes to malloc instead.
_UNPOOLED = """
from singa.engine import host_memory

host_memory._SMALLEST_POOLED = float("inf")
"""


def runtime():
    """The path of gcc's AddressSanitizer library, or None."""
    if shutil.which("gcc") is None:
        return None
    found = subprocess.run(["gcc", "-print-file-name=libasan.so"], check=True, capture_output=True, text=True)
    return path if (path := Path(found.stdout.strip())).is_absolute() else None


def build(folder, isa):
    """Build a copy of the package in `folder`, and return the environment in which Python finds and runs it."""
    package = folder / "singacpp"
    shutil.copytree(ENGINE / "singacpp", package, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.so", "__pyc*"))
    with (package / "__init__.py").open("a") as file:
        file.write(_UNPOOLED)
    subprocess.run(
        [sys.executable, ENGINE / "build_native.py", isa, "--output", package, "--objects", folder / "objects"],
        env=os.environ | {"CC": "gcc", "CFLAGS": f"{_FLAGS} -O1 -g1", "LDFLAGS": _FLAGS, "SINGA_WERROR": "0"},
        check=True,
    )
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")])),
        "SINGA_CPU_ISA": isa,
        "LD_PRELOAD": str(runtime()),
        # The interpreter frees little at exit, and allocates too often to have each stack recorded.
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0:quarantine_size_mb=32",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }


if __name__ == "__main__":
    chosen = _isa.choose(os.environ.get("SINGA_CPU_ISA", ""))
    sys.exit(subprocess.run(sys.argv[2:], env=build(Path(sys.argv[1]).resolve(), chosen), check=False).returncode)
