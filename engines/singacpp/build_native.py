"""Compile csrc/ into one extension module per instruction set: singacpp._avx2, singacpp._baseline, ...

setup.py calls this when the package is built. Run it yourself to rebuild an editable install in place:

    python engines/singacpp/build_native.py [ISA ...]

A wheel has a module for every instruction set. An editable install has the best one for this processor, and any other
that has been named on this command line. Only changed files are compiled again. CC, CFLAGS, LDFLAGS and ARCHFLAGS are
honoured, and SINGA_WERROR=1 turns warnings into errors.
"""

import argparse
import contextlib
import hashlib
import importlib.util
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cffi

ROOT = Path(__file__).resolve().parent
SOURCES, PACKAGE, OBJECTS = ROOT / "csrc", ROOT / "singacpp", ROOT / "build" / "objects"

ISA_FLAGS = {
    "avx512": ["-DISA_AVX512", "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mfma"],
    "avx2": ["-DISA_AVX2", "-mavx2", "-mfma"],
    "neon": ["-DISA_NEON"],
    "baseline": [],
}
# Contraction is off, so that every compiler fuses a multiply and an add only where the source says so.
COMMON_FLAGS = ["-std=gnu11", "-O2", "-fPIC", "-pthread", "-fno-math-errno", "-ffp-contract=off"]
KERNEL_FLAGS = ["-O3", "-fvisibility=hidden", "-Wall", "-Wextra", "-Wshadow", "-Wvla", "-Wmissing-prototypes"]


def _words(variable: str) -> list[str]:
    return shlex.split(os.environ.get(variable, ""))


def compiler() -> list[str]:
    """Return the command that runs the C compiler."""
    command = _words("CC") or ["cc"]
    if shutil.which(command[0]) is None:
        raise SystemExit(
            f"singacpp needs a C compiler, and {command[0]!r} was not found. Install gcc or clang, or set CC."
        )
    return command + _words("ARCHFLAGS")


def target_isas() -> list[str]:
    """Return the instruction sets of the architecture that the compiler builds for."""
    machine = subprocess.run([*compiler(), "-dumpmachine"], check=True, capture_output=True, text=True).stdout
    if machine.startswith(("x86_64", "amd64")):
        return ["avx512", "avx2", "baseline"]
    return ["neon", "baseline"] if machine.startswith(("aarch64", "arm64")) else ["baseline"]


def _run(command: list[str]) -> None:
    if subprocess.run(command, check=False).returncode:
        raise SystemExit(f"singacpp: this command failed: {shlex.join(command)}")


def _is_current(target: Path) -> bool:
    """Whether an object file is newer than every file that the compiler read to make it."""
    try:
        prerequisites = shlex.split(target.with_suffix(".d").read_text().replace("\\\n", " "))[1:]
        return all(Path(path).stat().st_mtime_ns < target.stat().st_mtime_ns for path in prerequisites)
    except (OSError, ValueError):
        return False


def _compile(source: Path, flags: list[str], folder: Path) -> Path:
    command = [*compiler(), *COMMON_FLAGS, *flags, f"-I{SOURCES}", *_words("CFLAGS"), "-MMD", "-c", str(source)]
    target = folder / f"{source.stem}-{hashlib.sha256(shlex.join(command).encode()).hexdigest()[:12]}.o"
    if not _is_current(target):
        folder.mkdir(parents=True, exist_ok=True)
        _run([*command, "-o", str(target)])
    return target


def compile_kernels(isa: str, folder: Path) -> list[Path]:
    """Compile every C file for ``isa`` and return the object files, which need nothing of Python."""
    flags = KERNEL_FLAGS + ISA_FLAGS[isa] + (["-Werror"] if os.environ.get("SINGA_WERROR") == "1" else [])
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(lambda source: _compile(source, flags, folder), sorted(SOURCES.rglob("*.c"))))


def _thunks(api: str) -> tuple[str, str]:
    """Declare and define in C a thunk for each kernel, which takes one struct of arguments. Replay calls these."""
    declarations = definitions = ""
    for name, parameters in re.findall(r"^status (\w+)\(([^)]*)\);", api, flags=re.MULTILINE):
        fields = [parameter.strip() for parameter in parameters.split(",")]
        arguments = ", ".join("a->" + re.split(r"[ *]", field)[-1] for field in fields)
        struct = f"typedef struct {{ {'; '.join(fields)}; }} {name}_arguments;\n"
        declarations += f"{struct}int {name}_thunk(const {name}_arguments *a);\n"
        definitions += f"{struct}static int {name}_thunk(const {name}_arguments *a) {{ return {name}({arguments}); }}\n"
    return declarations, definitions


def _compile_binding(isa: str, folder: Path) -> Path:
    """Have cffi wrap everything that csrc/api declares. runtime.h comes first, since the others use its types."""
    headers = sorted((SOURCES / "api").glob("*.h"), key=lambda path: (path.name != "runtime.h", path.name))
    ffi = cffi.FFI()
    api = "".join(re.sub(r"^#(include|pragma).*$", "", header.read_text(), flags=re.MULTILINE) for header in headers)
    declarations, definitions = _thunks(api)
    ffi.cdef(api + declarations)
    ffi.set_source(f"singacpp._{isa}", "".join(f'#include "api/{header.name}"\n' for header in headers) + definitions)
    return _compile_ffi(ffi, folder / f"binding_{isa}.c")


def _compile_probe(folder: Path) -> Path:
    ffi = cffi.FFI()
    ffi.cdef("bool cpu_supports(const char *isa);")
    ffi.set_source("singacpp._probe", (ROOT / "probe.c").read_text())
    return _compile_ffi(ffi, folder / "binding_probe.c")


def _compile_ffi(ffi: cffi.FFI, source: Path) -> Path:
    source.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.redirect_stdout(io.StringIO()):
        ffi.emit_c_code(str(source))  # leaves an unchanged file alone
    return _compile(source, [f"-I{sysconfig.get_path('include')}"], source.parent)


def build(name: str, module: Path, folder: Path) -> None:
    """Build the extension module for an instruction set, or the ``"probe"``, keeping object files in ``folder``."""
    with ThreadPoolExecutor(1) as pool:
        binding = (
            pool.submit(_compile_probe, folder) if name == "probe" else pool.submit(_compile_binding, name, folder)
        )
        objects = [*([] if name == "probe" else compile_kernels(name, folder)), binding.result()]
    link = ["-bundle", "-undefined", "dynamic_lookup"] if sys.platform == "darwin" else ["-shared"]
    module.parent.mkdir(parents=True, exist_ok=True)
    # A running process may have the old module mapped, so it is replaced and never written over.
    fresh = module.with_name(f".{os.getpid()}{module.name}")
    _run([*compiler(), *link, "-pthread", *map(str, objects), *_words("LDFLAGS"), "-lm", "-o", str(fresh)])
    fresh.replace(module)


def editable_isas() -> list[str]:
    """Return this processor's best instruction set, and those already built in place, which must not go stale."""
    build("probe", path := OBJECTS / "_probe.abi3.so", OBJECTS)
    spec = importlib.util.spec_from_file_location("singacpp._probe", path)
    assert spec is not None
    cpu_supports = importlib.util.module_from_spec(spec).lib.cpu_supports
    best = next(isa for isa in target_isas() if cpu_supports(isa.encode()))
    return [isa for isa in target_isas() if isa == best or (PACKAGE / f"_{isa}.abi3.so").exists()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("isas", nargs="*", metavar="ISA", help=f"any of {', '.join(ISA_FLAGS)}; default: those in use")
    parser.add_argument("--output", type=Path, default=PACKAGE, help="where the modules go")
    parser.add_argument("--objects", type=Path, default=OBJECTS, help="where object files are kept")
    arguments = parser.parse_args()
    for isa in arguments.isas:
        if isa not in target_isas():
            parser.error(f"this compiler builds {', '.join(target_isas())}, not {isa!r}")
    for name in ["probe", *(arguments.isas or editable_isas())]:
        build(name, arguments.output / f"_{name}.abi3.so", arguments.objects)


if __name__ == "__main__":
    main()
