"""The CUDA device as a user meets it. These run on the double, and under .ci/gpu on a real GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from singa import device as devices
from singa import tensor
from singa.engine import specs
from singa.errors import DeviceMemoryError, EngineError
from support import cuda

Matrix = pytest.importorskip("singa_gpukit").Matrix


@pytest.fixture(scope="module")
def device():
    with cuda.gpu(cudnn=False) as device:
        yield device


@pytest.fixture(autouse=True)
def engine(monkeypatch):
    monkeypatch.setattr("singa.engine.selection.current", lambda: "singacuda")


def on(device, values):
    result = tensor.from_numpy(np.asarray(values, np.float32))
    result.to_device(device)
    return result


def test_device_functions(device):
    count = devices.get_num_gpus()
    assert devices.get_gpu_ids() == list(range(count))
    assert devices.create_cuda_gpu() is device
    assert [gpu.id() for gpu in devices.create_cuda_gpus(count)] == list(range(count))
    assert "compute capability" in devices.device_query(0)
    free, total = devices.get_gpu_mem_size(0)
    assert 0 < free <= total
    with pytest.raises(EngineError, match=f"no cuda device {count}: this machine has {count}"):
        devices.create_cuda_gpu_on(count)


@pytest.mark.parametrize("size", [1, 1000, 2**20 + 1, 2**23 + 3])
def test_the_source_may_change_right_after_an_upload(device, size):
    source, arrays = np.empty(size, np.float32), []
    for value in range(4):
        source[:] = value
        arrays.append(device.from_host(source))
    assert [set(device.to_host(array)) for array in arrays] == [{0}, {1}, {2}, {3}]


@pytest.mark.parametrize("sizes", [[5], [2**22 + 2**19 + 1], [1, 5000, 3, 2**12]], ids=str)
@pytest.mark.parametrize("dtype", ["int32", "float64"])
def test_values_come_back_in_order_from_a_download_that_does_not_wait(device, sizes, dtype):
    values, target = np.arange(sum(sizes), dtype=dtype), np.empty(sum(sizes), dtype)
    arrays = [device.from_host(part) for part in np.split(values, np.cumsum(sizes[:-1], dtype=int))]
    download = device.start_download(arrays, target)
    device.assign(arrays[0], np.full(sizes[0], -1))
    download.wait()
    assert download.done()
    np.testing.assert_array_equal(target, values)


@pytest.mark.parametrize("size", [5, 2**22 + 3])
def test_an_early_upload_serves_only_while_its_result_is_alive(device, size):
    source, arrays = np.empty(size, np.float32), []
    for value in range(3):
        source[:] = value
        with ThreadPoolExecutor(1) as pool:
            early = pool.submit(device.upload_ahead, source).result()
        arrays += device.from_host(source), device.from_host(source[:2]), device.from_host(source)
        del early
    source[:] = 7
    arrays.append(device.from_host(source))
    assert [set(device.to_host(array)) for array in arrays] == [{0}] * 3 + [{1}] * 3 + [{2}] * 3 + [{7}]


def test_an_upload_outlives_its_thread(device):
    with ThreadPoolExecutor(1) as pool:
        array = pool.submit(device.from_host, np.arange(5, dtype=np.float32)).result()
    assert device.to_host(array).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("share", [1, 2, 2**40], ids=["all", "twice", "absurd"])
def test_the_device_works_after_running_out_of_memory(device, share):
    x = on(device, [1, 2, 3])
    with pytest.raises(DeviceMemoryError, match=r"cuda:0 has no room for .* MiB are free. Use a smaller batch"):
        device.allocate(device.memory()[1] * share)
    assert tensor.to_numpy(x + x).tolist() == [2, 4, 6]


def test_dlpack_shares_memory(device):
    x = on(device, [[1, 2, 3], [4, 5, 6]])
    shared = device._cupy.from_dlpack(x)
    assert (shared.shape, shared.dtype) == ((2, 3), np.float32)
    shared[1] = 7
    assert tensor.to_numpy(x * 2).tolist() == [[2, 4, 6], [14, 14, 14]]


def test_threads_use_every_gpu_at_once(device):
    gpus = devices.create_cuda_gpus(devices.get_num_gpus())

    def work(number):
        matrices = [on(gpu, np.full((8, 8), number)) for gpu in gpus]
        return {float(tensor.to_numpy(tensor.mult(m, m) + number)[0, 0]) for _ in range(10) for m in matrices}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [{8 * number**2 + number} for number in range(8)]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.tuples(*[st.integers(1, 9)] * 3), st.tuples(*[st.booleans()] * 3), st.integers(0, 3), st.integers(0, 3))
def test_products_of_matrices_within_arrays(device, sizes, flags, offset, gap):
    (m, n, k), (transpose_a, transpose_b, accumulate), rng = sizes, flags, np.random.default_rng(0)

    def place(rows, columns, transposed):
        lines, length = (columns, rows) if transposed else (rows, columns)
        flat = rng.integers(-4, 5, offset + lines * (length + gap)).astype(np.float32)
        window = flat[offset:].reshape(lines, -1)[:, :length]
        return (
            Matrix(device.from_host(flat), length + gap, offset, transposed),
            window.T if transposed else window,
            flat,
        )

    (a, left, _), (b, right, _), (c, result, whole) = (
        place(m, k, transpose_a),
        place(k, n, transpose_b),
        place(m, n, False),
    )
    device.matmul(m, n, k, a, b, c, accumulate=accumulate)
    result[...] = left @ right + accumulate * result
    np.testing.assert_array_equal(device.to_host(c.array), whole)


def test_products_do_not_use_tf32(device):
    a = np.full((512, 512), 1 + 2**-13)  # TF32 would round this to 1
    product = cuda.kernel("singacuda", specs.Matmul(512, 512, 512), device)
    np.testing.assert_array_equal(device.to_host(product.forward(*cuda.upload(device, a, np.eye(512)))[0]), a)


@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
def test_products_that_may_round_keep_float32s_range_and_sums(device, precision):
    product = cuda.kernel("singacuda", specs.Matmul(64, 64, 4097, precision=precision), device)
    y = product.forward(*cuda.upload(device, np.full((64, 4097), 2.0**100), np.full((4097, 64), 2.0**-100)))[0]
    np.testing.assert_array_equal(device.to_host(y), 4097)


def test_denormals_are_flushed_to_zero(device):
    assert tensor.to_numpy(on(device, [1e-30, 1]) * 2**-40).tolist() == [0, 2**-40]


def test_a_number_beyond_float32_is_infinite(device):
    assert tensor.to_numpy(on(device, [1, -1]) * 1e39).tolist() == [np.inf, -np.inf]


@pytest.mark.slow
def test_a_grid_of_more_than_65535_blocks(device):
    x = tensor.Tensor((65536 * device.tuning.span + 1,), device)
    x.set_value(3)
    assert (tensor.to_numpy(x) == 3).all()
