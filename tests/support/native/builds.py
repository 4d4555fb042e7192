"""The builds for other instruction sets, which an editable install lacks."""

import fcntl
import functools
import os
import subprocess
import sys
from pathlib import Path

from singacpp import _isa

ENGINE = Path(__file__).resolve().parents[3] / "engines" / "singacpp"


@functools.cache
def environment_for(isa):
    """Bring the build for `isa` up to date, and return the environment in which Python runs it."""
    if isa != _isa.supported()[0]:
        with (ENGINE / "build_native.py").open() as script:
            fcntl.flock(script, fcntl.LOCK_EX)  # another run of the tests may want the same build
            subprocess.run([sys.executable, script.name, isa], check=True)
    return os.environ | {"SINGA_CPU_ISA": isa, "SINGA_EMULATE_BFLOAT16": "1"}
