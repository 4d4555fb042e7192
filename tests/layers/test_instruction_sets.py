import subprocess
import sys
from pathlib import Path

import pytest

from singacpp import _isa, instruction_set
from support.native.builds import environment_for


@pytest.mark.slow
@pytest.mark.parametrize("isa", [isa for isa in _isa.supported() if isa != instruction_set()])
def test_layers_match_pytorch_on_the_other_instruction_sets(isa):
    pytest.importorskip("torch")
    files = [
        Path(__file__).with_name(name) for name in ("test_against_pytorch.py", "test_recurrent.py", "test_losses.py")
    ]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "singacpp", *files]
    result = subprocess.run(command, env=environment_for(isa), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:]
