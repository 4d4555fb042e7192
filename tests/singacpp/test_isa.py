"""Choosing an instruction set, and the products on each one."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from singa.errors import EngineError
from singacpp import _isa
from support.native.builds import environment_for


def python(*arguments, isa):
    environment = os.environ | {"SINGA_CPU_ISA": isa}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(("flags", "best"), [("avx512 avx2", "avx512"), ("avx2", "avx2"), ("", "baseline")])
def test_the_best_instruction_set_is_the_default(flags, best, monkeypatch):
    monkeypatch.setattr(_isa, "supported", lambda: [*flags.split(), "baseline"])
    assert _isa.choose("") == best
    assert _isa.choose(" Baseline ") == "baseline"


@pytest.mark.slow
@pytest.mark.parametrize("isa", _isa.supported())
def test_the_module_has_the_vectors_of_its_name(isa):
    environment_for(isa)
    assert _isa.load(isa).lib.vector_lanes() == {"avx512": 16, "avx2": 8, "neon": 4, "baseline": 4}[isa]


def test_a_module_that_is_not_built_says_how_to_build_it():
    foreign = next(isa for isa in _isa.ISAS if isa not in _isa.supported() and not find_spec(f"singacpp._{isa}"))
    with pytest.raises(EngineError, match=f"not built.*build_native.py {foreign}"):
        _isa.load(foreign)


def test_an_unknown_or_unsupported_instruction_set_is_refused():
    with pytest.raises(EngineError, match=r"'sse9'.*no such instruction set.*baseline"):
        _isa.choose("sse9")
    foreign = next(isa for isa in _isa.ISAS if isa not in _isa.supported())
    with pytest.raises(EngineError, match="does not support it"):
        _isa.choose(foreign)


def test_the_engine_is_listed_with_the_cause():
    assert "SINGA_CPU_ISA is 'sse9'" in " ".join(python("-m", "singa", "engines", isa="sse9").stdout.split())


def test_registering_loads_nothing_compiled():
    code = "import sys, singacpp.plugin; print([name for name in sys.modules if 'cffi' in name])"
    assert python("-c", code, isa="").stdout.strip() == "[]"


@pytest.mark.slow
@pytest.mark.parametrize("isa", _isa.supported()[1:])
def test_products_on_the_other_instruction_sets(isa):
    environment_for(isa)
    files = [
        str(Path(__file__).with_name(name)) for name in ("test_gemm.py", "test_bfloat16.py", "test_convolution.py")
    ]
    result = python("-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not slow", *files, isa=isa)
    assert result.returncode == 0, result.stdout
