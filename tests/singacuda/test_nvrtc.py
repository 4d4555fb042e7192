"""NVIDIA's compiler takes every kernel, and agrees with us on its parameters. This needs no GPU."""

import re

import numpy as np
import pytest

from singa.engine import specs
from support.gpukit import gpukit, map_of, map_program, programs

CUPY_OPTIONS = "--std=c++17", "-ftz=true", "--device-as-default-execution-space"
PTX_TYPES = {None: "64", np.int32: "u32", np.uint32: "u32", np.float32: "f32"}


def compile_for(source, architecture, options=()):
    """Return the PTX and the compiler's log."""
    nvrtc = pytest.importorskip("cupy").cuda.nvrtc
    program = nvrtc.createProgram(source, "kernels.cu", (), ())
    try:
        unused_names = "--diag-suppress=177"
        nvrtc.compileProgram(program, [f"-arch={architecture}", *CUPY_OPTIONS, *options, unused_names])
        assert nvrtc.getCUBIN(program).startswith(b"\x7fELF")
        return nvrtc.getPTX(program).decode(), nvrtc.getProgramLog(program)
    except nvrtc.NVRTCError:
        raise AssertionError(nvrtc.getProgramLog(program)) from None
    finally:
        nvrtc.destroyProgram(program)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("program", list(programs(gpukit.GPU, addresses=True)), ids=str)
def test_program_compiles_with_the_declared_parameters(program, architecture):
    ptx, report = compile_for(program.source("cuda"), architecture, program.cuda_options)
    compiled = {
        name: [kind if kind.endswith("32") else kind[1:] for kind in re.findall(r"\.param \.(\w+)", parameters)]
        for name, parameters in re.findall(r"\.entry (\w+)\(([^)]*)\)", ptx)
    }
    assert compiled == {name: [PTX_TYPES[p.scalar] for p in found] for name, found in program.signatures.items()}
    assert "warning" not in report
    assert ".f64" not in ptx, "double precision is slow on most GPUs: does a literal lack its f?"


def test_generated_source_is_not_contracted():
    steps = specs.Instruction("multiply", (0, 0)), specs.Instruction("add", (1, 0))
    program = map_program(specs.Map((9,), ((9,),), 0, steps, (2,)), gpukit.GPU)
    assert "fma." in compile_for(program.source("cuda"), "sm_80")[0]
    ptx, _ = compile_for(program.source("cuda"), "sm_80", program.cuda_options)
    assert "fma." not in ptx and "mul.rn" in ptx  # the assembler may still fuse a mul that names no rounding


def test_the_trigonometric_functions_compile():
    program = map_program(map_of(["sin", "cos", "tan"]), gpukit.GPU)
    assert "warning" not in compile_for(program.source("cuda"), "sm_80", program.cuda_options)[1]


def test_broken_source_is_refused():
    with pytest.raises(AssertionError, match="undefined"):
        compile_for('extern "C" __global__ void broken(float *y) { *y = FLT_MAX; }', "sm_80")
