"""What makes a step fast on a GPU, and can be seen without one: few launches, wide loads, and work that is skipped."""

import collections
import dataclasses

import numpy as np
import pytest

from singa import layer, optimizer, tensor, zoo
from singa.engine import Draw, plugin, random, specs
from singa.testing import conformance
from support import cuda
from support.gpukit import gpukit, in_packs


class Counting(gpukit.GpuDevice):
    """A large GPU that has no memory and runs nothing. It notes each launch as (function, floats in a pack)."""

    kind = "counting"
    upload = download = synchronize = allocate = lambda *arguments: None

    def __init__(self):
        super().__init__(0, dataclasses.replace(gpukit.GPU, units=132))
        self.launches = []

    def build(self, program):
        pack = dict(program.defines)["PACK"]
        return {name: lambda *_, name=name: self.launches.append((name, pack)) for name in program.signatures}


def batch_norm_launches(shape):
    device, spec = Counting(), specs.BatchNorm(shape, True, training=True)
    kernel = plugin.load(gpukit.KERNELS[spec.kind])(spec, device)
    y, saved = kernel.forward(device.empty(shape), *[device.empty(shape[1:2])] * 4)
    kernel.backward(saved, y, (True, True, True, False, False))
    return device.launches


@pytest.mark.parametrize(
    ("channels", "side"),
    [(64, 112), *((64 * 2**n * k, 56 // 2**n) for n in range(4) for k in (1, 4)), (128, 56), (256, 28), (512, 14)],
)
def test_each_batch_norm_of_resnet50_at_batch_128_is_four_launches(channels, side):
    assert [pack for _, pack in batch_norm_launches((128, channels, side, side))] == [1 if side == 7 else 4] * 4


def test_very_many_parts_are_combined_only_once():
    assert {"combine_parts", "sum_pair"} < dict(batch_norm_launches((64, 3, 1024, 1024))).keys()


@pytest.mark.slow
def test_a_resnet50_step_has_under_300_launches_of_ours(monkeypatch):
    monkeypatch.setattr("support.cuda.emulator.Function.__call__", lambda *launch: None)  # counted, but not run
    with cuda.doubles(cudnn=True, capacity=2**31) as machine, layer.using("cudnn"):
        model, sgd = zoo.resnet50(input_shape=(3, 32, 32)), optimizer.SGD(lr=0.001, momentum=0.9)
        x, y = np.random.default_rng(0).random((2, 3, 32, 32), np.float32), np.arange(2)
        for _ in range(2):
            machine.calls.clear()
            gradients, _ = model.train(x, y)
            sgd.update(model.named_parameters(), dict(zip(model.param_names(), gradients, strict=True)))
    ours = collections.Counter(name for name in machine.calls if name not in ("wait", "memcpy", "gemm"))
    ours -= collections.Counter({name: count for name, count in ours.items() if name.startswith("cudnn")})
    assert ours.total() < 300, ours
    assert (ours["updates"], ours["update"]) == (1, 0)
    assert ours["copy"] <= 2 * 4  # of the statistics that cuDNN's own batch norm writes, in the four shortcuts


@pytest.fixture
def device():
    with cuda.gpu() as device:
        yield device


@pytest.mark.parametrize("spec", list(in_packs()), ids=lambda spec: spec.kind)
def test_sizes_of_whole_packs_take_vector_loads(device, monkeypatch, spec):
    gpukit._kernels.base.function.cache_clear()
    packs, build = set(), device._function
    monkeypatch.setattr(device, "_function", lambda p, name: (packs.add(dict(p.defines)["PACK"]), build(p, name))[1])
    assert conformance.Case(spec, values="bare").check("singacuda", device=device).status == "passed"
    assert 4 in packs
    assert conformance.Case(spec).check("singacuda", device=device).status == "passed"


@pytest.mark.parametrize(
    "make",
    [
        lambda: optimizer.SGD(lr=0.1, momentum=0.9, nesterov=True),
        lambda: optimizer.AdamW(lr=0.1, weight_decay=0.1, exclude_from_weight_decay=["w1"], global_clipnorm=1.0),
    ],
)
def test_one_launch_for_all_updates_gives_the_bits_of_one_for_each(device, monkeypatch, make):
    def trained():
        rng, opt = np.random.default_rng(0), make()

        def drawn():
            arrays = {f"w{size}": tensor.from_numpy(rng.standard_normal(size, "f")) for size in (1, 7, 1024, 2051)}
            for array in arrays.values():
                array.to_device(device)
            return arrays

        values = drawn()
        for _ in range(4):
            opt.update(values, drawn())
        return [tensor.to_numpy(value).tobytes() for value in values.values()]

    with layer.using("singacuda"):
        together = trained()
        monkeypatch.setattr("singa.optimizer._fused.FusedUpdate.gradients", lambda *arguments: None)
        assert trained() == together


def attend(device, spec, q, k, v, mask=None, draw=None):
    kernel = cuda.kernel("singacuda", spec, device)
    y, saved = kernel.forward(*cuda.upload(device, q, k, v, mask), None, None, draw)
    return device.to_host(y), device.to_host(kernel.backward(saved, y, (True,) * 3)[0])


@pytest.mark.parametrize("causal", [False, True])
def test_attention_never_reads_a_hidden_tile(device, causal):
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 1, 128, 4))
    v[..., 64:, :] = np.nan  # a weight of 0 would let this through
    mask = None if causal else np.repeat([0, -np.inf], 64).reshape(1, 1, 1, 128)
    spec = specs.Attention(1, 1, 1, 128, 128, 4, 0.5, causal, None if causal else mask.shape, training=True)
    assert np.isfinite(np.array(attend(device, spec, q, k, v, mask))[..., :64, :]).all()


@pytest.mark.parametrize("offset", [2**32 - 45, 2**34 - 45])
def test_attention_carries_into_the_high_words_of_its_counter(device, offset):
    spec, draw = specs.Attention(1, 1, 1, 3, 31, 31, 1.0, rate=0.5, training=True), Draw(2**63 + 5, 7, 9, offset)
    y, _ = attend(device, spec, np.zeros(spec.query_shape), *[np.eye(31)[None, None]] * 2, draw=draw)
    np.testing.assert_array_equal(y.ravel() > 0, random.words(draw, 93) >= spec.threshold)
