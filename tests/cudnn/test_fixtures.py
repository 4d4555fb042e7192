"""The cuDNN double against recordings. Copy one that .ci/gpu made into tests/cudnn/fixtures to have it replayed."""

import os
from pathlib import Path

import numpy as np
import pytest

from singa.engine import registry
from support import cuda

cuda.require_cudnn()

from support.cuda import fake_rnn, recording  # noqa: E402

FOLDER = Path(os.environ.get("SINGA_TEST_FIXTURES", Path(__file__).with_name("fixtures")))


@pytest.fixture
def machine():
    with cuda.doubles(cudnn=True) as machine:
        yield machine


@pytest.fixture
def own_recording(machine, tmp_path):
    machine.cudnn.rnn_layout = fake_rnn.plain_layout
    recording.record(registry.open_device("cuda"), tmp_path / "double.npz")
    return tmp_path / "double.npz"


def test_recordings_replay(machine, own_recording):
    """The double's own recording tests only the machinery. It takes one from a GPU to say anything of cuDNN."""
    for file in own_recording, *FOLDER.glob("*.npz"):
        recording.replay(machine, file)


@pytest.mark.parametrize("key", ["lrn/result1", "batchnorm/result2", "rnn-gru-2/result3"])
def test_a_recording_that_differs_is_noticed(machine, own_recording, key):
    with np.load(own_recording) as archive:
        arrays = dict(archive)
    np.savez(own_recording, **arrays | {key: arrays[key] * 1.01})
    with pytest.raises(AssertionError, match=key):
        recording.replay(machine, own_recording)
