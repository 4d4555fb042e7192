"""The number of threads, and the pool under concurrency, forks and lack of memory."""

import doctest
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import singacpp
from singa.engine import specs
from singa.engine.device import HOST
from singa.errors import ArgumentError, ArgumentTypeError, EngineError
from singacpp import _cores, _threads
from singacpp._convolution import Convolution
from singacpp._dense import Dense

SPECS = [
    specs.Dense(64, 700, 300, training=True),
    specs.Convolution((8, 32, 20, 20), 32, (3, 3), pad=(1, 1), training=True),
    specs.Convolution((8, 16, 20, 20), 24, (3, 3), (2, 2), training=True),
    specs.Convolution((8, 32, 20, 20), 32, (3, 3), groups=32, training=True),
]


def all_passes(spec, scale=1.0):
    """Return the bytes of the output and of every gradient."""
    dense = isinstance(spec, specs.Dense)
    shapes = (spec.rows, spec.inputs) if dense else spec.shape, spec.weight_shape
    x, weight = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes)
    kernel = (Dense if dense else Convolution)(spec, HOST)
    y, saved = kernel.forward(x, weight * np.float32(scale), None)
    return b"".join(array.tobytes() for array in (y, *kernel.backward(saved, y, (True, True, False))[:2]))


def run(code, **environment):
    variables = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    command = [sys.executable, "-c", textwrap.dedent(code)]
    result = subprocess.run(command, env=variables | environment, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


@pytest.mark.parametrize(
    ("environment", "count"),
    [
        ({"SINGA_NUM_THREADS": "5", "OMP_NUM_THREADS": "3"}, 5),
        ({"SINGA_NUM_THREADS": "", "OMP_NUM_THREADS": "3,2"}, 3),
        ({"OMP_NUM_THREADS": "many"}, 6),
        ({}, 6),
    ],
)
def test_variables_come_before_cores_and_quotas(environment, count, monkeypatch):
    monkeypatch.setattr(_cores, "_usable_cores", lambda: 8)
    monkeypatch.setattr(_cores, "quotas", lambda root: [12, 6])
    assert _cores.default_count(environment) == count


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5"])
def test_a_bad_variable_is_refused(text):
    with pytest.raises(EngineError, match="SINGA_NUM_THREADS must be"):
        _cores.default_count({"SINGA_NUM_THREADS": text})


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, [3]),
        ("0::/", {"cpu.max": "20000 100000"}, [1]),
        ("0::/pod/box", {"pod/cpu.max": "400000 100000", "pod/box/cpu.max": "max 100000"}, [4]),
        (
            "3:cpu,cpuacct:/host/path",
            {"cpu,cpuacct/cpu.cfs_quota_us": "200", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            [2],
        ),
        ("3:cpu:/\n2:cpuset:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
        ("nonsense", {}, []),
    ],
)
def test_container_quotas(groups, files, expected, tmp_path):
    for name, text in ({"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{n}": t for n, t in files.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(_cores.quotas(tmp_path)) == expected


@pytest.mark.parametrize(
    ("count", "error"),
    [(0, ArgumentError), (10**30, ArgumentError), (2.0, ArgumentTypeError), (True, ArgumentTypeError)],
)
def test_a_bad_count_changes_nothing(count, error):
    singacpp.set_num_threads(np.int64(3))
    with pytest.raises(error, match="set_num_threads: count must be"):
        singacpp.set_num_threads(count)
    assert singacpp.get_num_threads() == 3


def test_the_docstring_example():
    failed, attempted = doctest.testmod(_threads)
    assert attempted
    assert not failed


@pytest.mark.parametrize("threads", [2, 7])
@pytest.mark.parametrize("spec", SPECS, ids=["dense", "winograd", "direct", "depthwise"])
def test_concurrent_callers_get_the_same_bits(spec, threads):
    singacpp.set_num_threads(threads)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(all_passes, [spec] * 24)) == {all_passes(spec)}


@pytest.mark.parametrize("spec", SPECS, ids=["dense", "winograd", "direct", "depthwise"])
def test_denormals_are_flushed_on_every_thread_but_not_for_the_caller(spec):
    singacpp.set_num_threads(3)
    assert not np.frombuffer(all_passes(spec, scale=1e-40), np.float32).any()
    assert np.float32(1e-38) * np.float32(0.01) > 0


PRODUCT = """
        import os, resource, threading
        import numpy as np
        from singa.engine import specs
        from singa.engine.device import HOST
        from singacpp._dense import Matmul

        ones = np.ones((300, 300), np.float32)
        works = lambda: bool((Matmul(specs.Matmul(300, 300, 300), HOST).forward(ones, ones)[0] == 300).all())
        thread_count = lambda: len(os.listdir("/proc/self/task"))
"""

if sys.platform == "linux":

    def test_the_count_follows_the_affinity_at_first_use():
        code = """
            import os, singacpp
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            print(singacpp.get_num_threads())
        """
        assert run(code) == ["1"]

    def test_a_child_forked_in_the_middle_of_a_kernel_has_its_own_workers():
        code = """
        threading.Thread(target=lambda: all(iter(works, None)), daemon=True).start()
        for _ in range(20):
            if os.fork() == 0:
                os._exit(thread_count() if works() else 0)
            print(os.waitstatus_to_exitcode(os.wait()[1]))
        """
        assert run(PRODUCT + code, SINGA_NUM_THREADS="3") == ["3"] * 20

    def test_lack_of_memory_is_an_error_for_scratch_but_not_for_workers():
        code = """
        def allow(megabytes):
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), resource.RLIM_INFINITY))

        allow(1)
        try:
            works()
        except MemoryError as error:
            print("temporary" in str(error))
        allow(6)
        print(works())
        """
        assert run(PRODUCT + code, SINGA_NUM_THREADS="8") == ["True", "True"]
