"""The pool of host memory."""

import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from singa.engine import host_memory
from singa.engine.device import HOST
from singa.errors import DeviceMemoryError

POOLED = (100, 100)


@pytest.fixture(autouse=True)
def new_pool(monkeypatch):
    monkeypatch.setattr(host_memory, "_arenas", [])


def test_a_block_is_reused_only_when_its_last_view_is_gone():
    array = HOST.empty(POOLED)
    address, view = array.ctypes.data, array.T[3:].reshape(-1, 100)[::2]
    assert address % 64 == 0
    del array
    other = HOST.empty(POOLED)
    assert other.ctypes.data != address
    del view
    assert HOST.empty(POOLED).ctypes.data == address


@pytest.mark.parametrize("share", [memoryview, np.from_dlpack, lambda array: np.broadcast_to(array, (2, *POOLED))])
def test_memory_that_was_shared_stays_out_of_the_pool(share):
    array = HOST.empty(POOLED)
    array.fill(7)
    shared = share(array)
    del array
    HOST.empty(POOLED).fill(0)
    assert (np.asarray(shared) == 7).all()


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 30_000), st.sampled_from(["f4", "f8", "u1"])), max_size=30))
def test_live_arrays_never_overlap(requests):
    live = {}
    for number, (slot, size, dtype) in enumerate(requests):
        live[slot] = number, HOST.empty((size,), dtype)
        live[slot][1].fill(number)
        assert all((array == value).all() for value, array in live.values())


def test_threads_never_get_the_same_block():
    def work(number):
        array = HOST.empty(POOLED)
        array.fill(number)
        return (array == number).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(2000)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_writes_its_own_copy():
    array = HOST.empty(POOLED)
    array.fill(1)
    if (child := os.fork()) == 0:
        array.fill(2)
        os._exit(0)
    os.waitpid(child, 0)
    assert (array == 1).all()


def test_holes_merge_and_serve_other_sizes():
    arrays = [HOST.empty((size,), "u1") for size in (1 << 20, 2 << 20, 3 << 20, 1 << 20)]
    first = arrays[0].ctypes.data
    for index in 0, 2, 1:
        arrays[index] = None
    large, small = HOST.empty((5 << 20,), "u1"), HOST.empty(POOLED)
    assert large.ctypes.data == first < small.ctypes.data < arrays[3].ctypes.data


def test_mappings_that_have_become_too_short_are_dropped(monkeypatch):
    monkeypatch.setattr(host_memory, "_ARENA_BYTES", 1 << 21)
    memory = weakref.ref(HOST.empty(POOLED).base)
    assert memory() is not None
    HOST.empty((1 << 20,))
    assert memory() is None


def test_an_allocation_may_interrupt_another(monkeypatch):
    merge, inner = host_memory._Arena._merge, []
    monkeypatch.setattr(host_memory._Arena, "_merge", lambda *place: (inner.append(HOST.empty(POOLED)), merge(*place)))
    HOST.empty(POOLED)
    assert not np.shares_memory(HOST.empty(POOLED), inner[0])


def test_shrinking_spares_live_arrays():
    arrays = [HOST.empty((size,), "u1") for size in np.random.default_rng(0).integers(20_000, 6_000_000, 20)]
    for array in arrays:
        array.fill(1)
    del arrays[::3]
    host_memory.shrink()
    del arrays[::3]
    assert all(array.all() for array in arrays)


VARYING_BATCHES = """
import gc, mmap, resource
import numpy as np
from singa import zoo

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE

def train(sizes):
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for size in sizes:
        model.train(x[:size], y[:size])
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults

rng = np.random.default_rng(0)
x, y = rng.random((128, 1, 28, 28), np.float32), rng.integers(10, size=128)
zoo.convnet().train(x[:2], y[:2])  # loads the code
gc.collect()
start, model = resident(), zoo.convnet()
train([128] * 3)
faults, fixed = train([128] * 5), resident() - start
train(rng.integers(1, 129, 25))
varied = resident() - start
del model
gc.collect()
print(faults, varied / fixed, (resident() - start) / fixed)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_bounded_by_the_largest_batch_and_freed_with_the_net():
    pytest.importorskip("singacpp")
    output = subprocess.check_output([sys.executable, "-c", VARYING_BATCHES], text=True)
    faults, varied, left = map(float, output.split())
    assert faults < 50
    assert varied < 1.3
    assert left < 0.2


@pytest.mark.parametrize("shape", [(2**30, 2**28), (2**31, 2**31, 2**31)])
def test_running_out_of_memory_is_an_error_that_leaves_the_pool_usable(shape):
    with pytest.raises(DeviceMemoryError, match="no room"):
        HOST.empty(shape)
    assert HOST.empty(POOLED).shape == POOLED
