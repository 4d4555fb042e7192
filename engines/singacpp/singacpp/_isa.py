"""Choosing among the extension modules, of which there is one for each instruction set."""

import importlib
from types import ModuleType

from singa.errors import EngineError

ISAS = ("avx512", "avx2", "neon", "baseline")  # best first


def load(isa: str) -> ModuleType:
    """Import the extension module for ``isa``, which this processor must support."""
    try:
        return importlib.import_module(f"singacpp._{isa}")
    except ModuleNotFoundError as error:
        if error.name != f"singacpp._{isa}":
            raise
        raise EngineError(
            f"singacpp's {isa} module is not built, since an editable install builds only the best for its processor. "
            f"Run `python engines/singacpp/build_native.py {isa}`."
        ) from None


def supported() -> list[str]:
    """Return the instruction sets that this processor can run, best first."""
    probe = importlib.import_module("singacpp._probe").lib
    return [isa for isa in ISAS if probe.cpu_supports(isa.encode())]


def choose(requested: str) -> str:
    """Return the instruction set to use, given the value of ``SINGA_CPU_ISA``."""
    usable = supported()
    isa = requested.strip().lower() or usable[0]
    if isa not in usable:
        cause = "this processor does not support it" if isa in ISAS else "there is no such instruction set"
        raise EngineError(f"SINGA_CPU_ISA is {requested!r}, but {cause}. Unset it, or use one of {', '.join(usable)}.")
    return isa
