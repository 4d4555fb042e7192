"""The example scripts reach the quality that they are meant to show."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "figure", "low", "high"),
    [
        ("image_classifier.py --epochs 1", "test accuracy", 0.75, 1),
        ("char_lstm.py --steps 60 --hidden 64 --length 20", "bits per character", 0, 4),
        ("translate_dates.py --steps 300", "exactly right", 0.8, 1.01),
        ("sparse_embedding.py --rows 50000 --samples 30000", "test accuracy", 0.75, 1),
    ],
)
def test_examples(command, figure, low, high):
    script, *arguments = command.split()
    result = subprocess.run(
        [sys.executable, EXAMPLES / script, *arguments], capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    assert low < float(re.search(f"{figure}: (.*)", result.stdout)[1]) < high
