import numpy as np
import pytest

from singa import device, tensor


@pytest.fixture
def place(engine):
    """Runs the test on each engine, and makes tensors on that engine's device."""
    home = device.create_opencl_device() if engine == "singacl" else device.get_default_device()
    return lambda values: tensor.Tensor(device=home, data=np.asarray(values))
