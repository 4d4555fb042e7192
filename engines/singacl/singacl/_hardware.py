"""The machine's OpenCL devices: finding them, and choosing a device and its tuning."""

import dataclasses
import functools
import os
import re
import shutil

from singa import distributed
from singa.errors import EngineError
from singa_gpukit import CPU, GPU, GPU_64, GPU_128, Tuning
from singacl import _fork

try:
    import pyopencl as cl
except ImportError as error:
    raise EngineError(f"PyOpenCL cannot be imported ({error}). Run: pip install pyopencl") from error

__all__ = ["cl"]

_NO_DEVICE = (
    "no OpenCL device was found ({}). Install your GPU's OpenCL driver, "
    "or to run on the CPU: pip install 'pyopencl[pocl]'"
)
_TUNINGS = {tuning.name: tuning for tuning in (GPU, GPU_128, GPU_64, CPU)}  # the largest work-groups first


@functools.cache
def platforms() -> list[cl.Platform]:
    _fork.watch()
    try:
        return list(cl.get_platforms())
    except cl.Error as error:
        raise EngineError(_NO_DEVICE.format(error)) from error


@functools.cache
def devices() -> list[cl.Device]:
    """The devices of all platforms, in the drivers' order. A device's id is its index in this list."""
    found: list[cl.Device] = []
    cause = "the installed drivers offer none"
    for platform in platforms():
        try:
            found += platform.get_devices()
        except cl.Error as error:  # a driver whose hardware is gone must not hide the others
            cause = f"{platform.name}: {error}"
    if not found:
        raise EngineError(_NO_DEVICE.format(cause))
    return found


def default_id() -> int:
    """The device that ``PYOPENCL_CTX`` names, or else the first GPU, discrete if there is one, or else the first.

    The MPI ranks of one host take turns among equally good devices.
    """
    found = devices()
    if choice := os.environ.get("PYOPENCL_CTX"):
        try:
            return found.index(cl.choose_devices(interactive=False, answers=choice.split(":"))[0])
        except (RuntimeError, cl.Error) as error:
            raise EngineError(
                f"PYOPENCL_CTX={choice!r} names no device ({error}). Unset it, or use one of: {_choices()}"
            ) from error
    grades = [_grade(device) for device in found]
    best = [id for id, grade in enumerate(grades) if grade == min(grades)]
    return best[distributed.local_rank() % len(best)]


def _grade(device: cl.Device) -> tuple[bool, ...]:
    """Lower is better. A GPU that cannot build kernels still beats a CPU, so that the user gets to see its error."""
    return not _is_gpu(device), bool(device.host_unified_memory), _obstacle_to_building(device) is not None


def _choices() -> str:
    choices = []
    for number, platform in enumerate(platforms()):
        own = (device for device in devices() if device.platform == platform)
        choices += [f"'{number}:{index}' ({device.name.strip()})" for index, device in enumerate(own)]
    return ", ".join(choices)


def _is_gpu(device: cl.Device) -> bool:
    return bool(device.type & cl.device_type.GPU)


def is_cpu(device: cl.Device) -> bool:
    return bool(device.type & cl.device_type.CPU) and not _is_gpu(device)


def _largest_tuning(group: int) -> str:
    return next(name for name, tuning in _TUNINGS.items() if tuning.group <= group)


def tuning_for(device: cl.Device) -> Tuning:
    """The tuning that suits the device's class and work-groups, unless ``SINGA_OPENCL_TUNING`` names another."""
    name = os.environ.get("SINGA_OPENCL_TUNING") or _largest_tuning(1 if is_cpu(device) else device.max_work_group_size)
    if name not in _TUNINGS:
        raise EngineError(f"SINGA_OPENCL_TUNING must be one of {', '.join(_TUNINGS)}, got {name!r}.")
    return dataclasses.replace(_TUNINGS[name], units=device.max_compute_units)


def check_kernel(kernel: cl.Kernel, device: cl.Device, tuning: Tuning) -> None:
    """A kernel that needs many registers may have a lower limit than its device, which shows only once it is built."""
    limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
    _check_group(f"{device.name.strip()} runs the kernel {kernel.function_name} in", limit, tuning)


def _check_group(subject: str, limit: int, tuning: Tuning) -> None:
    if limit < tuning.group:
        raise EngineError(
            f"{subject} work-groups of {limit} at most, and the tuning {tuning.name!r} needs {tuning.group}. "
            f"Set SINGA_OPENCL_TUNING={_largest_tuning(limit)}."
        )


def check_usable(device: cl.Device, tuning: Tuning) -> None:
    """Refuse a device that would fail only at its first launch."""
    if obstacle := _obstacle_to_building(device):
        raise EngineError(obstacle)
    _check_group(f"{device.name.strip()} runs", device.max_work_group_size, tuning)


def _obstacle_to_building(device: cl.Device) -> str | None:
    """Why the device's driver cannot build kernels, with the cure. None if it can."""
    if not device.compiler_available:
        return f"the driver of {device.name.strip()} has no OpenCL C compiler. Choose another device with PYOPENCL_CTX."
    # PoCL's version ends with its target. That is "generic" if LLVM does not know the processor, and fails on x86.
    if re.search(r"PoCL.*x86_64.*-generic$", device.version):
        return (
            "this PoCL is older than the processor, and cannot compile for it. Install your system's or conda-forge's "
            "PoCL; on Debian: apt install pocl-opencl-icd"
        )
    if "PoCL 3." in device.platform.version and is_cpu(device) and not shutil.which("ld"):
        return "PoCL needs the linker `ld` to build kernels, and none is on PATH. Install binutils."
    return None
