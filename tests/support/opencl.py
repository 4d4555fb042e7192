"""OpenCL devices under either tuning."""

import dataclasses
import functools

import pytest

from singa.engine import registry
from singa.testing import conformance
from support.gpukit import gpukit

TUNINGS = {"cpu": gpukit.CPU, "gpu": gpukit.GPU}


def require_device():
    """Skip the calling module where singacl cannot run."""
    pytest.importorskip("singacl")
    engines = registry.installed()
    status = engines.status(engines.find("singacl"))
    if not status.usable:
        pytest.skip(status.detail, allow_module_level=True)


@functools.cache
def open_device(tuning, **changes):
    """The default device, with a queue of its own and the named tuning. `changes` replace fields of that tuning."""
    device_class = registry.installed().device_class("opencl")
    return device_class(device_class.default_id(), dataclasses.replace(TUNINGS[tuning], **changes))


def builds_in_time(spec):
    """Under the GPU tuning PoCL compiles a wide attention for minutes. Oclgrind and the CUDA double run those."""
    return spec.kind != "attention" or spec.width <= 32


def check(spec, device, **options):
    """Hold singacl's kernel for `spec` to the reference."""
    assert conformance.Case(spec, **options).check("singacl", device=device).status == "passed"
