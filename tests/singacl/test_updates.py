"""One launch updates many parameters, with the bits of one launch for each."""

import collections

import numpy as np
import pytest

from singa.engine import plugin, specs
from singa.errors import EngineError
from support import opencl
from support.gpukit import gpukit

opencl.require_device()

STEPS = (
    specs.Step(0.1, 0.9, 0.9, 0.99, 1e-7, 0.3, 0.2, clip=1.5, l2=0.01),
    specs.Step(0.03, 0.5, 0.8, 0.9, 1e-3, weight_decay=0.1, shrink_l1=0.01, shrink_l2=0.02),
)
OPTIONS = {"sgd": "momentum", "adagrad": None, "rmsprop": "centered", "adam": "amsgrad"}


def updates_of(count, rule="sgd"):
    """Parameters of ragged sizes, some of several work-groups. Every other one has one more state array."""
    sizes, option = (1, 7, 1024, 8195, 30), OPTIONS[rule]
    members = [specs.Update(1, sizes[i % 5], rule, **({option: i % 2 == 0} if option else {})) for i in range(count)]
    return specs.Updates(tuple(members), tuple(i % 3 % 2 for i in range(count)))


def run(spec, device, monkeypatch, *, refuse=False):
    """The launches of each function, and the bytes of the updated arrays."""
    launches, function, rng = collections.Counter(), device._function, np.random.default_rng(0)

    def counted(program, name):
        if refuse and name == "updates":
            raise EngineError("too many buffers")
        return lambda *arguments: (launches.update([name]), function(program, name)(*arguments))

    def drawn(member):
        return device.from_host(rng.random((1, member.width), np.float32))

    gradients = [drawn(member) for member in spec.members]
    stored = [drawn(member) if i <= member.states else None for member in spec.members for i in range(4)]
    with monkeypatch.context() as patch:
        patch.setattr(device, "_function", counted)
        kernel = plugin.load(gpukit.KERNELS["updates"])(spec, device)
    kernel.forward(None, STEPS, device.from_host(np.float32([0.7])), *gradients, *stored)
    return launches, [device.to_host(array).tobytes() for array in stored if array is not None]


@pytest.mark.parametrize(
    ("tuning", "rule"),
    [
        ("cpu", "sgd"),
        *(pytest.param("cpu", rule, marks=pytest.mark.slow) for rule in ("adagrad", "rmsprop", "adam")),
        pytest.param("gpu", "adam", marks=pytest.mark.slow),
    ],
)
def test_161_parameters_take_7_launches_with_the_bits_of_161(monkeypatch, tuning, rule):
    spec, device = updates_of(161, rule), opencl.open_device(tuning)
    launches, together = run(spec, device, monkeypatch)
    assert launches == {"updates": 7}
    launches, one_by_one = run(spec, device, monkeypatch, refuse=True)
    assert launches == {"update": 161}
    assert together == one_by_one


@pytest.mark.slow
def test_an_embedded_device_takes_5_parameters_in_a_launch(monkeypatch):
    spec, device = updates_of(11), opencl.open_device("cpu")
    _, expected = run(spec, device, monkeypatch)
    monkeypatch.setattr(device, "_argument_bytes", 256)
    assert run(spec, device, monkeypatch) == ({"updates": 3}, expected)


def test_a_few_parameters_take_a_launch_each(monkeypatch):
    assert run(updates_of(7), opencl.open_device("cpu"), monkeypatch)[0] == {"update": 7}
