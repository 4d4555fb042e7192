import pytest

from singa import layer
from support import opencl


@pytest.fixture(params=["singa", "singacpp", "singacl"])
def engine(request, monkeypatch):
    """Runs the test on each engine, with falling back forbidden."""
    if request.param == "singacl":
        opencl.require_device()
    monkeypatch.setenv("SINGA_STRICT", "1")
    with layer.using(request.param):
        yield request.param
