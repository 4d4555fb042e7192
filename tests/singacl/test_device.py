"""Choosing a device, its memory and its queue, and what happens where there is none."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from singa import device, errors, tensor
from support import opencl
from support.gpukit import gpukit, programs

opencl.require_device()
cl = pytest.importorskip("pyopencl")
hardware = pytest.importorskip("singacl._hardware")

SELECT = """
from singa import errors, layer

assert {"singacl_convolution", "singacl_dropout", "singacl_concat"} <= set(layer.get_layer_list())
assert "singacl._device" not in sys.modules
layer.engine = "singacl"
try:
    layer.Dense("dense", 2, input_sample_shape=(3,))
except errors.EngineError as error:
    print(error)
"""


def python(script, **variables):
    command = [sys.executable, "-c", f"import sys\n{script}"]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


OLD_POCL = "OpenCL 3.0 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-generic"  # as the PoCL from pip reports a Zen 5


def fake(kind, name="card", unified=False, **fields):
    usual = {"max_compute_units": 7, "compiler_available": True, "max_work_group_size": 256, "version": "OpenCL 1.2"}
    platform = SimpleNamespace(version="OpenCL 1.2")
    return SimpleNamespace(type=kind, name=name, host_unified_memory=unified, platform=platform, **usual | fields)


def test_device_functions():
    found = device.create_opencl_device()
    assert found is device.create_opencl_device(device_id=found.id())
    assert device.get_num_opencl_platforms() == len(cl.get_platforms())
    count = device.get_num_opencl_devices()
    assert count == sum(len(platform.get_devices()) for platform in cl.get_platforms())
    assert hardware.devices()[found.id()].name.strip() in found.describe()
    with pytest.raises(errors.EngineError, match=f"no opencl device {count}"):
        device.create_opencl_device(device_id=count)


def test_the_default_is_a_discrete_gpu_then_any_gpu(monkeypatch):
    monkeypatch.delenv("PYOPENCL_CTX", raising=False)
    kinds = cl.device_type
    found = [fake(kinds.CPU, unified=True), fake(kinds.GPU, unified=True), fake(kinds.GPU), fake(kinds.GPU)]
    for count, expected in (4, 2), (2, 1), (1, 0):
        monkeypatch.setattr(hardware, "devices", found[:count].copy)
        assert hardware.default_id() == expected


def test_a_driver_that_cannot_build_yields_only_to_a_device_of_its_own_class(monkeypatch):
    monkeypatch.delenv("PYOPENCL_CTX", raising=False)
    kinds = cl.device_type
    found = [fake(kinds.CPU, version=OLD_POCL), fake(kinds.CPU), fake(kinds.GPU, compiler_available=False)]
    for count, expected in (1, 0), (2, 1), (3, 2):
        monkeypatch.setattr(hardware, "devices", found[:count].copy)
        assert hardware.default_id() == expected


def test_tuning_follows_the_class_of_device(monkeypatch):
    monkeypatch.delenv("SINGA_OPENCL_TUNING", raising=False)
    cpu, gpu = fake(cl.device_type.CPU | cl.device_type.DEFAULT), fake(cl.device_type.GPU)
    assert [(t.name, t.units) for t in map(hardware.tuning_for, (cpu, gpu))] == [("cpu", 7), ("gpu", 7)]
    monkeypatch.setenv("SINGA_OPENCL_TUNING", "gpu")
    assert hardware.tuning_for(cpu).name == "gpu"
    monkeypatch.setenv("SINGA_OPENCL_TUNING", "fast")
    with pytest.raises(errors.EngineError, match="gpu, gpu128, gpu64, cpu, got 'fast'"):
        hardware.tuning_for(cpu)


@pytest.mark.parametrize(("limit", "name"), [(1024, "gpu"), (192, "gpu128"), (64, "gpu64"), (32, "cpu")])
def test_a_gpu_gets_the_largest_work_groups_that_it_runs(monkeypatch, limit, name):
    monkeypatch.delenv("SINGA_OPENCL_TUNING", raising=False)
    assert hardware.tuning_for(fake(cl.device_type.GPU, max_work_group_size=limit)).name == name


def test_a_kernel_with_a_lower_limit_than_its_device_names_the_tuning_to_use(monkeypatch):
    monkeypatch.setattr(cl.Kernel, "get_work_group_info", lambda *_: 128)
    program = gpukit._program.tuned_program("pointwise", gpukit.GPU)
    with pytest.raises(errors.EngineError, match=r"kernel fill in work-groups of 128 .* SINGA_OPENCL_TUNING=gpu128"):
        opencl.open_device("gpu").build(program)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"compiler_available": False}, "no OpenCL C compiler"), ({"max_work_group_size": 64}, "of 64")],
)
def test_an_unfit_device_is_refused_when_opened(fields, cause):
    with pytest.raises(errors.EngineError, match=cause):
        hardware.check_usable(fake(cl.device_type.GPU, **fields), gpukit.GPU)


def test_pyopencl_ctx_chooses_among_several_devices():
    script = """
import os
from singa import device
from singacl import _hardware

second = [found for found in _hardware.devices() if "Portable" in found.platform.name][1]
os.environ["PYOPENCL_CTX"] = f"{_hardware.platforms().index(second.platform)}:1"
assert device.create_opencl_device().id() == _hardware.devices().index(second) > 0
"""
    python(script, POCL_DEVICES="pthread basic")


def test_a_wrong_pyopencl_ctx_lists_the_choices():
    message = python(SELECT, PYOPENCL_CTX="abacus")
    assert "PYOPENCL_CTX='abacus' names no device" in message
    assert "'0:0' (" in message


def test_without_pyopencl():
    message = python("sys.modules['pyopencl'] = None" + SELECT)
    assert message.startswith("Engine 'singacl' is unusable")
    assert "PyOpenCL cannot be imported" in message
    assert "pip install pyopencl" in message


def test_without_a_driver(tmp_path):
    # The loader in PyOpenCL's wheel also looks under PYOPENCL_HOME, which the import sets.
    hide = f"import os, pyopencl; os.environ['PYOPENCL_HOME'] = os.environ['OCL_ICD_VENDORS'] = {str(tmp_path)!r}"
    message = python(hide + SELECT)
    assert message.startswith("Engine 'singacl' is unusable: no OpenCL device was found")
    assert "pip install 'pyopencl[pocl]'" in message


def test_pocl_without_a_linker(monkeypatch, tmp_path):
    pocl = fake(cl.device_type.CPU)
    pocl.platform.version = "OpenCL 3.0 PoCL 3.0-rc2"
    hardware.check_usable(pocl, gpukit.CPU)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(errors.EngineError, match="Install binutils"):
        hardware.check_usable(pocl, gpukit.CPU)


def test_a_pocl_that_is_older_than_the_processor():
    for usable in OLD_POCL.replace("generic", "znver3"), OLD_POCL.replace("x86_64", "aarch64"):
        hardware.check_usable(fake(cl.device_type.CPU, version=usable), gpukit.CPU)
    with pytest.raises(errors.EngineError, match=r"older than the processor.*apt install pocl-opencl-icd"):
        hardware.check_usable(fake(cl.device_type.CPU, version=OLD_POCL), gpukit.CPU)


def test_a_forked_child_gets_an_error_and_does_not_hang():
    script = """
import os, signal, warnings
from singa import device, errors, tensor

warnings.simplefilter("ignore", DeprecationWarning)
t = tensor.Tensor((3,), device.create_opencl_device())
t.set_value(1.0)
if os.fork() == 0:
    signal.alarm(20)
    try:
        tensor.to_numpy(t + t)
    except errors.EngineError as error:
        print(error)
    sys.exit()
assert os.wait()[1] == 0
print(tensor.sum(t + t))
"""
    complaint, total = python(script).splitlines()
    assert "'spawn'" in complaint
    assert float(total) == 6


def assert_works(found):
    values = np.arange(5, dtype=np.float32)
    np.testing.assert_array_equal(found.to_host(found.from_host(values)), values)


def test_an_array_beyond_the_device_is_refused():
    found = device.create_opencl_device()
    with pytest.raises(errors.DeviceMemoryError, match=r"opencl:\d+ cannot allocate .* are in use"):
        tensor.Tensor((2**20, 2**20), found).set_value(0.0)
    assert_works(found)


def test_filling_the_device_is_an_error_until_memory_is_dropped(monkeypatch):
    found = opencl.open_device("cpu", units=3)
    monkeypatch.setattr(found._pool, "total", 32 << 20)
    held = []
    with pytest.raises(MemoryError, match="more than is free"):
        for _ in range(9):
            held.append(found.empty((2**20,)))
    assert found.memory() == (0, 32 << 20)
    held.clear()
    assert found.memory()[0] == 32 << 20
    assert found.empty((7 << 20,)).nbytes == 28 << 20
    assert_works(found)


def test_idle_buffers_are_freed_before_a_new_one_is_used(monkeypatch):
    found = opencl.open_device("cpu", units=6)
    monkeypatch.setattr(found._pool, "total", 32 << 20)
    found.empty((5 << 20,))
    found.empty((4 << 20,))
    assert found._pool._pool.managed_bytes <= 32 << 20


def test_idle_buffers_are_freed_after_a_deferred_allocation_fails(monkeypatch):
    def no_room(*arguments, **options):
        raise cl.MemoryError("MEM_OBJECT_ALLOCATION_FAILURE")

    found = opencl.open_device("cpu", units=7)
    too_much = found.empty((4 << 20,))
    with monkeypatch.context() as patch, pytest.raises(errors.DeviceMemoryError, match="smaller batch"):
        patch.setattr(cl, "enqueue_copy", no_room)
        found.to_host(too_much)
    del too_much
    found.empty((2 << 20,))
    assert found._pool._pool.managed_bytes < 16 << 20


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space through /proc")
def test_the_drivers_own_failure_to_allocate_leaves_the_device_usable():
    script = """
import resource
from singa import device, errors, tensor
from singacl import _hardware

pocl = min((each for each in _hardware.devices() if "Portable" in each.platform.name), key=_hardware._grade)
found = device.create_opencl_device(device_id=_hardware.devices().index(pocl))
t = tensor.Tensor((3,), found)
t.set_value(1.0)
assert tensor.sum(t + t) == 6
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + (100 << 20), resource.getrlimit(resource.RLIMIT_AS)[1]))
try:
    found.empty((500 << 18,))
except errors.DeviceMemoryError as error:
    print(error)
assert tensor.sum(t + t) == 6
"""
    assert "cannot allocate 500.0 MiB" in python(script)


def test_the_pool_reuses_buffers_and_does_not_hoard_them():
    found = opencl.open_device("cpu", units=5)
    address = found.empty((1000,)).buffer.int_ptr
    assert found.empty((1000,)).buffer.int_ptr == address
    for mebibytes in range(1, 40):
        found.empty((mebibytes << 18,))
    assert found._pool._pool.managed_bytes < 200 << 20


@pytest.mark.parametrize("size", [10, 2**21])
def test_the_source_of_an_upload_may_change_at_once(size):
    found, values = opencl.open_device("cpu"), np.zeros(size, np.float32)
    busy = gpukit.Matrix(found.from_host(np.ones((500, 500), np.float32)), 500)
    found.matmul(500, 500, 500, busy, busy, gpukit.Matrix(found.empty((500, 500)), 500))
    arrays = []
    for number in range(3):
        values[:] = number
        arrays.append(found.from_host(values))
    assert [set(np.unique(found.to_host(array))) for array in arrays] == [{0}, {1}, {2}]


def test_launches_and_small_uploads_do_not_wait_for_the_queue():
    found, values = opencl.open_device("cpu"), np.ones((2, 2), np.float32)
    gate = cl.UserEvent(found._context)
    cl.enqueue_barrier(found._queue, wait_for=[gate])
    try:
        a, c = gpukit.Matrix(found.from_host(values), 2), gpukit.Matrix(found.empty((2, 2)), 2)
        found.matmul(2, 2, 2, a, a, c)
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    np.testing.assert_array_equal(found.to_host(c.array), 2 * values)


def test_a_failed_build_gives_the_compilers_log(monkeypatch):
    monkeypatch.setattr(gpukit.Program, "source", lambda *_: "__kernel void f() { nonsense; }")
    with pytest.raises(errors.EngineError, match=r"(?s)building the \w+ kernels.*nonsense"):
        device.create_opencl_device().build(next(programs(gpukit.CPU)))


def test_a_kernel_that_the_driver_refuses_after_the_build_is_an_engine_error(monkeypatch):
    def refuse(*arguments):
        raise cl.LogicError("INVALID_KERNEL")

    monkeypatch.setattr(cl, "Kernel", refuse)
    with pytest.raises(errors.EngineError, match=r"building the \w+ kernels.*INVALID_KERNEL"):
        device.create_opencl_device().build(next(programs(gpukit.CPU)))
