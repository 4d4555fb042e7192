"""What singacuda asks of CuPy, seen from the double; and the double against the real CuPy."""

import ctypes
import inspect
import os
import re
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import singa
from singa import layer, loss, net, ops
from singa.engine import registry, specs
from singa.errors import DeviceMemoryError, EngineError
from support import cuda
from support.cuda import emulator, fake_cupy


@pytest.fixture
def machine():
    with cuda.doubles() as machine:
        yield machine


def multiply(device):
    ones = device.from_host(np.ones((2, 2), np.float32))
    product = cuda.kernel("singacuda", specs.Matmul(2, 2, 2), device).forward(ones, ones)[0]
    return cuda.kernel("singacuda", specs.Activation((2, 2), "relu"), device).forward(product)[0]


def fail_with(error):
    def fail(*arguments, **keywords):
        raise error

    return fail


def test_only_a_download_waits(machine):
    device = registry.open_device("cuda")
    result = multiply(device)
    assert "wait" not in machine.calls
    assert device.to_host(result).tolist() == [[2, 2], [2, 2]]
    assert machine.calls[-1] == "wait"


def test_a_large_upload_waits_only_once_much_memory_is_pinned(machine, monkeypatch):
    monkeypatch.setattr("singacuda._transfers._PIECE", 400)
    monkeypatch.setattr("singacuda._transfers._MOST_UNDER_WAY", 6400)
    device = registry.open_device("cuda")
    arrays = [device.from_host(np.arange(1600, dtype=np.float32))]
    assert machine.calls == []
    arrays.append(device.from_host(np.ones(1, np.float32)))
    assert machine.calls == ["wait"]
    assert device.to_host(arrays[0]).tolist() == list(range(1600))


def test_a_thread_uploads_after_the_main_one_has_ended(machine):
    device, values = registry.open_device("cuda"), np.arange(1 << 20, dtype=np.float32)
    device._transfers._helpers.shutdown()  # as the end of the main thread does
    np.testing.assert_array_equal(device.to_host(device.from_host(values)), values)


def test_channels_last_images_are_transposed_on_the_gpu(machine):
    images = np.arange(120, dtype=np.float32).reshape(2, 4, 5, 3).transpose(0, 3, 1, 2)
    with layer.using("singacuda"):
        y = layer.Activation("relu", input_sample_shape=(3, 4, 5)).forward(False, images)
    assert machine.calls.count("transpose") == 1
    np.testing.assert_array_equal(y, images)


def test_work_follows_the_current_stream_and_its_own_gpu(machine):
    gpus = [registry.open_device("cuda", id) for id in (0, 1)]
    with machine.cupy.cuda.Stream():  # on the second GPU only
        results = [multiply(gpu) for gpu in gpus * 2]
        machine.cupy.cuda.runtime.setDevice(1)
        assert [result.device.to_host(result).sum() for result in results] == [8] * 4


def test_a_kernel_planned_on_one_stream_runs_on_another(machine):
    device, spec = registry.open_device("cuda"), specs.Pooling((1, 1, 2, 2), "max", (2, 2), (2, 2))
    with machine.cupy.cuda.Stream():
        kernel = cuda.kernel("singacuda", spec, device)
    x = device.from_host(np.float32([[[[1, 4], [3, 2]]]]))
    assert device.to_host(kernel.forward(x)[0]).item() == 4


def test_finished_threads_pass_their_handles_on(machine):
    device, made = registry.open_device("cuda"), []

    def create():
        made.append(object())
        return made[-1]

    for _ in range(3):
        thread = threading.Thread(target=device.handle, args=[create])
        thread.start(), thread.join()
        del thread
    assert len(made) == 1


@pytest.mark.parametrize(("precision", "name"), [("float32", ""), ("tf32", "_FAST_TF32"), ("bfloat16", "_FAST_16BF")])
def test_the_precision_reaches_cublas(machine, precision, name):
    with singa.precision(precision), layer.using("singacuda"):
        model = net.FeedForwardNet(loss.SoftmaxCrossEntropy())
        model.add(layer.GRU("gru", 3, input_sample_shape=(2, 2), return_sequences=False))
        model.add(layer.Dense("out", 2))
        model.train(np.ones((2, 2, 2)), np.arange(2))
        np.asarray(ops.ones((2, 2, 2)) @ ops.ones((2, 2, 2)))
        assert model.summary().count(precision) == 2 * bool(name)
    assert machine.compute_types == {fake_cupy.COMPUTE_TYPES[f"CUBLAS_COMPUTE_32F{name}"]}


def test_a_gpu_without_tf32_keeps_float32(machine):
    device = registry.open_device("cuda")
    device._properties["major"] = 7
    assert cuda.kernel("singacuda", specs.Matmul(2, 2, 2, precision="bfloat16"), device).precision == "float32"


def test_dropped_arrays_make_room():
    with cuda.doubles(capacity=1 << 20):
        device = registry.open_device("cuda")
        held = device.empty((200_000,))
        with pytest.raises(DeviceMemoryError):
            device.empty((200_000,))
        del held
        assert device.empty((200_000,)).size == 200_000


def test_another_allocator_runs_out_the_same_way(machine):
    machine.cupy.cuda.alloc = fail_with(fake_cupy.CUDARuntimeError(2))
    with pytest.raises(DeviceMemoryError):
        registry.open_device("cuda").empty((1,))


@pytest.mark.parametrize(("status", "error"), [(3, DeviceMemoryError), (13, EngineError)])
def test_cublas_failures_are_ours(machine, status, error):
    machine.cupy.cuda.cublas.create = fail_with(fake_cupy.CUBLASError(status))
    with pytest.raises(error, match="cuBLAS"):
        multiply(registry.open_device("cuda"))


@pytest.mark.parametrize(
    ("cause", "error", "message"),
    [
        (fake_cupy.CUDADriverError(2), DeviceMemoryError, "no room"),
        (fake_cupy.CUDADriverError(200), EngineError, "status 200"),
        (fake_cupy.CompileException("bad luck"), EngineError, "cannot compile the pointwise kernels: bad luck"),
    ],
)
def test_kernels_that_fail_to_load_can_be_loaded_later(machine, cause, error, message):
    device, working = registry.open_device("cuda"), machine.cupy.RawModule
    machine.cupy.RawModule = lambda **_: SimpleNamespace(get_function=fail_with(cause))
    with pytest.raises(error, match=message):
        multiply(device)
    machine.cupy.RawModule = working
    assert device.to_host(multiply(device)).sum() == 8


@pytest.mark.parametrize(
    "call", ["alloc", "alloc_pinned_memory", "runtime.memcpyAsync", "driver.launchKernel", "runtime.streamSynchronize"]
)
def test_a_failure_on_the_gpu_is_ours_whichever_call_reports_it(machine, call):
    device, (owner, _, name) = registry.open_device("cuda"), call.rpartition(".")
    cause = (fake_cupy.CUDADriverError if owner == "driver" else fake_cupy.CUDARuntimeError)(700)
    setattr(getattr(machine.cupy.cuda, owner, machine.cupy.cuda), name, fail_with(cause))
    with pytest.raises(EngineError, match=r"cuda:0 failed \(status 700.*CUDA_LAUNCH_BLOCKING"):
        device.to_host(multiply(device))


@pytest.mark.parametrize(
    ("status", "driver", "message"),
    [
        (35, 0, "No NVIDIA driver was found. Install"),
        (35, 12040, "offers CUDA 12, and this CuPy needs 13. Update the driver, or replace CuPy with cupy-cuda12x"),
        (100, 13000, "CUDA_VISIBLE_DEVICES"),
        (3, 13000, "'spawn'"),
        (999, 13000, "status 999.*nvidia-smi"),
    ],
)
def test_a_driver_that_fails_gives_the_cause_and_the_cure(machine, status, driver, message):
    runtime = machine.cupy.cuda.runtime
    runtime.getDeviceCount, runtime.driverGetVersion = fail_with(fake_cupy.CUDARuntimeError(status)), lambda: driver
    with pytest.raises(EngineError, match=message):
        registry.installed().usable("singacuda")


def test_a_missing_compiler_is_found_when_the_engine_is_selected(machine):
    machine.cupy.RawModule = fail_with(RuntimeError("Failure finding libnvrtc"))
    with pytest.raises(EngineError, match=r"libnvrtc.*pip install 'cupy-cuda13x\[ctk\]'"):
        registry.installed().usable("singacuda")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_an_error(machine):
    device = registry.open_device("cuda")
    if not (child := os.fork()):
        try:
            device.empty((1,))
        except EngineError as error:
            os._exit(7 if "'spawn'" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert device.empty((1,)).size == 1


def members(fake, real, path="cupy"):
    for name, value in vars(fake).items():
        if isinstance(value, SimpleNamespace):
            yield from members(value, getattr(real, name), f"{path}.{name}")
        else:
            yield f"{path}.{name}", value, getattr(real, name)


def test_the_double_has_the_real_names_constants_and_arities():
    cupy, compared = pytest.importorskip("cupy"), 0
    for path, fake, real in members(fake_cupy.Machine().cupy, cupy):
        if isinstance(fake, int):
            assert fake == real, path
        elif (
            inspect.isroutine(fake)
            and not inspect.isclass(real)
            and (found := re.match(r"\w+\((.*?)\)", real.__doc__ or ""))
        ):
            required = [name for name in found[1].split(", ") if name and not re.search(r"[=*/]", name)]
            inspect.signature(fake).bind(*required)
            compared += 1
    assert compared >= 14
    assert all(map(hasattr, [cupy.cuda.Stream] * 2 + [cupy.cuda.Graph], ["begin_capture", "end_capture", "launch"]))
    assert hasattr(cupy.RawKernel, "kernel") and hasattr(cupy.cuda.Function, "ptr")
    assert hasattr(cupy.cuda.MemoryPointer, "ptr") and hasattr(cupy.cuda.PinnedMemoryPointer, "ptr")


def test_the_double_notices_faults(machine):
    source = """
    extern "C" __global__ void overrun(float *y) { y[threadIdx.x] = 0; }
    extern "C" __global__ void diverge() { if (threadIdx.x) __syncthreads(); }
    """
    with pytest.raises(AssertionError, match="different barriers"):
        emulator.Function(source, "diverge")(1, 4, None)
    buffer = machine.cupy.cuda.alloc(12)
    address = np.array([buffer.ptr], np.uint64)
    table = np.array([address.ctypes.data], np.uint64)
    emulator.Function(source, "overrun")(1, 4, table.ctypes.data)
    del buffer
    assert "outside an allocation of 12 bytes" in machine.faults.pop()
    with pytest.raises(AssertionError, match="not within device memory"):
        machine.array(int(address[0]), (1,))


def test_our_cublas_prototypes_are_the_headers():
    from singacuda import _cublas, _driver

    folders = pytest.importorskip("nvidia").__path__
    header = next(path for folder in folders for path in Path(folder).glob("*/include/cublas_api.h")).read_text()
    assert pytest.importorskip("cupy").cuda.cublas  # which loads CuPy's copy
    library = _driver.open_cublas()
    assert len(set(re.findall(r"/\S*libcublas\.so\S*", Path("/proc/self/maps").read_text()))) == 1

    def c_type(parameter):
        if re.search(r"\*|Handle_t|Stream_t", parameter):
            return ctypes.c_void_p
        return ctypes.c_longlong if "long long" in parameter else ctypes.c_int

    for name, declared in _cublas.PROTOTYPES.items():
        parameters = re.search(rf"CUBLASWINAPI\s+{name}\(([^)]*)\)", re.sub(r"/\*.*?\*/", "", header))[1]
        assert tuple(map(c_type, parameters.split(","))) == declared
        assert hasattr(library, name)
