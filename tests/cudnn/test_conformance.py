"""The conformance kit on the cudnn engine's own host code."""

import pytest

from singa.engine import dispatch, registry, specs
from support import cuda

cuda.require_cudnn()

from singa_cudnn._algorithms import Pass  # noqa: E402


@pytest.fixture(scope="module")
def device():
    with cuda.gpu(cudnn=True) as device:
        yield device


def is_supported(spec):
    """Whether `spec` is within cuDNN's limits, so that the engine must not decline it."""
    match spec:
        case specs.Fused():
            return all(map(is_supported, spec.members))
        case specs.Pooling():
            return spec.mode == "average" and not spec.ceil
        case specs.Activation():
            return not spec.negative_slope
        case specs.BatchNorm():
            return (spec.batch_statistics and 1 < spec.shape[0] < 2**16) or (
                not spec.training and not spec.batch_statistics
            )
        case specs.LRN():
            return spec.size < 16 and spec.beta >= 0.01 and spec.k >= 1e-5
        case specs.Recurrent():
            return not spec.skip
    return True


@pytest.mark.parametrize("case", cuda.conformance_cases("cudnn"))
def test_matches_reference(device, monkeypatch, case):
    ran, run = [], Pass.run
    monkeypatch.setattr(Pass, "run", lambda *arguments: ran.append(run(*arguments)) or ran[-1])
    if case.check(engine="cudnn").status == "declined":
        assert not is_supported(case.spec)
        assert dispatch.refusal(case.spec, registry.installed().find("singacuda")) is None, "it would leave the GPU"
    elif case.kind.startswith("convolution"):
        enough = any if "no_workspace" in str(case) else all
        assert ran and enough(ran), "a pass fell back, so this says nothing of cuDNN"
