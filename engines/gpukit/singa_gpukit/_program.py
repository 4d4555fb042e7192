"""From the files in ``_sources`` to the text that a driver compiles."""

import functools
import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from singa.errors import ArgumentError
from singa_gpukit._tuning import Tile, Tuning

SOURCES = Path(__file__).with_name("_sources")
RULES = ("decay", "sgd", "adagrad", "rmsprop", "adam", "lamb")  # in the order of update.h's enum
ATTENTION_SLICES = (32, 64, 128)
_SCALARS: dict[str, type[np.generic]] = {"int": np.int32, "uint": np.uint32, "float": np.float32}

# The compiler may not fuse a product into a sum in these programs. A run of element-wise functions must give the bits
# of its separate steps, and an update of many parameters those of one update for each.
_UNCONTRACTED = ("map", "update", "updates", "updates_by_argument")

_MEMBER_ARRAYS = ("g", "w", "s0", "s1", "s2")
_SHARED_ARGUMENTS = (
    "GLOBAL const Member *members",
    "GLOBAL const int *owners",
    "GLOBAL const float *scale",
    "GLOBAL const Step *steps",
)


class Parameter(NamedTuple):
    """One parameter of a kernel function. `scalar` is its NumPy type, or None for a pointer to device memory."""

    name: str
    scalar: type[np.generic] | None


@dataclass(frozen=True)
class Program:
    """A source file and the macros that it is built with."""

    name: str
    defines: tuple[tuple[str, int], ...]

    generated: str = ""
    """Source that follows the file's: a generated kernel, or a plugin's own."""

    @property
    def cuda_options(self) -> tuple[str, ...]:
        """The options for NVRTC. OpenCL needs none, because `source` has a pragma with the same effect."""
        return ("--fmad=false",) if self.name in _UNCONTRACTED else ()

    def source(self, language: Literal["opencl", "cuda"]) -> str:
        """The whole text, in OpenCL C 1.2 or in CUDA C++. It needs no header."""
        macros = "".join(f"#define {name} {value:d}\n" for name, value in self.defines)
        if self.name in _UNCONTRACTED and language == "opencl":
            macros += "#pragma OPENCL FP_CONTRACT OFF\n"
        return macros + _read(f"{language}.h") + _read("common.h") + _read(f"{self.name}.cl") + self.generated

    @property
    def signatures(self) -> Mapping[str, tuple[Parameter, ...]]:
        """The parameters of each kernel function, as the source declares them."""
        return _signatures(_read(f"{self.name}.cl") + self.generated)

    def __str__(self) -> str:
        return "-".join([self.name, *(f"{value:d}" for _, value in self.defines)])


def pack_for(tuning: Tuning, *sizes: int) -> int:
    """How many floats a work-item moves at a time: 4 on a GPU if all `sizes` are multiples of 4, and otherwise 1."""
    return 4 if tuning.group > 1 and not any(size % 4 for size in sizes) else 1


def tuned_program(name: str, tuning: Tuning, pack: int = 1, **defines: int) -> Program:
    return Program(name, (("GROUP", tuning.group), ("SPAN", tuning.span), ("PACK", pack), *defines.items()))


def generated_program(name: str, tuning: Tuning, pack: int, source: str) -> Program:
    return Program(name, tuned_program(name, tuning, pack).defines, source)


def plugin_program(tuning: Tuning, source: str, defines: Mapping[str, int]) -> Program:
    if not isinstance(source, str) or not _signatures(source := textwrap.dedent(source)):
        raise ArgumentError("compile: the source must be text with a line that starts with `KERNEL void name(`.")
    for name, value in defines.items():
        if name in ("GROUP", "SPAN") or not isinstance(value, int | np.integer):
            raise ArgumentError(f"compile: a macro is an integer, and not GROUP or SPAN; got {name}={value!r}.")
    return Program("plugin", tuple((dict(tuned_program("plugin", tuning).defines) | dict(defines)).items()), source)


def product_program(tuning: Tuning, tile: Tile, a_along_depth: bool, b_along_depth: bool, windows: bool) -> Program:
    return tuned_program(
        "product",
        tuning,
        VECTOR=tuning.vector,
        TILE_ROWS=tile.rows,
        TILE_COLUMNS=tile.columns,
        TILE_DEPTH=tile.depth,
        PATCH_ROWS=tile.patch_rows,
        PATCH_COLUMNS=tile.patch_columns,
        A_ALONG_DEPTH=a_along_depth,
        B_ALONG_DEPTH=b_along_depth,
        WINDOWS=windows,
    )


def attention_program(tuning: Tuning, width: int) -> Program:
    """The program with the narrowest slice that holds a head. A head wider than every slice is done in several."""
    size = next((size for size in ATTENTION_SLICES if size >= width), ATTENTION_SLICES[-1])
    return tuned_program("attention", tuning, VECTOR=tuning.vector, TILE=64 if tuning.group >= 256 else 32, SLICE=size)


def update_program(tuning: Tuning, rule: str, sparse: bool) -> Program:
    return tuned_program("update", tuning, pack_for(tuning), RULE=RULES.index(rule), SPARSE=sparse)


def updates_program(tuning: Tuning, rule: str) -> Program:
    return tuned_program("updates", tuning, pack_for(tuning), RULE=RULES.index(rule))


def members_per_launch(argument_bytes: int) -> int:
    """How many parameters `updates_by_argument_program` can take, given the limit on a kernel's arguments."""
    return (argument_bytes // 8 - len(_SHARED_ARGUMENTS)) // len(_MEMBER_ARRAYS)


def updates_by_argument_program(tuning: Tuning, rule: str, members: int) -> Program:
    """The kernel takes the arrays of `members` parameters, and each work-group selects those of its own parameter."""
    arrays = [f"GLOBAL Pack *{name}_{n}" for n in range(members) for name in _MEMBER_ARRAYS]
    cases = [" ".join(f"{name} = {name}_{n};" for name in _MEMBER_ARRAYS) for n in range(members)]
    lines = [
        f"KERNEL void updates({', '.join([*_SHARED_ARGUMENTS, *arrays])}) {{",
        "    const int owner = owners[GROUP_ID];",
        *(f"    GLOBAL Pack *{name} = 0;" for name in _MEMBER_ARRAYS),
        *(f"    if (owner == {n}) {{ {case} }}" for n, case in enumerate(cases)),
        f"    update_member(members[owner], steps, scale, {', '.join(_MEMBER_ARRAYS)});",
        "}\n",
    ]
    return Program("updates_by_argument", updates_program(tuning, rule).defines, "\n".join(lines))


@functools.cache
def _read(file: str) -> str:
    """The text of a source file, with its includes expanded."""
    text = (SOURCES / file).read_text(encoding="utf-8")
    return re.sub(r'^#include "(.+)"$', lambda match: _read(match[1]), text, flags=re.MULTILINE)


def _signatures(source: str) -> dict[str, tuple[Parameter, ...]]:
    declarations = re.findall(r"^KERNEL void (\w+)\(([^)]*)\)", source, flags=re.MULTILINE)
    return {function: tuple(map(_parameter, parameters.split(","))) for function, parameters in declarations}


def _parameter(declaration: str) -> Parameter:
    *qualifiers, name = re.findall(r"\w+", declaration) or [""]
    if "*" not in declaration and (not qualifiers or qualifiers[-1] not in _SCALARS or "unsigned" in qualifiers):
        raise ArgumentError(f"A kernel's parameter is a pointer, int, uint or float; got {declaration.strip()!r}.")
    return Parameter(name, None if "*" in declaration else _SCALARS[qualifiers[-1]])
