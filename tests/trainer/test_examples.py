"""The examples that have no backward pass in them, at small sizes."""

import runpy
import sys
from pathlib import Path

import pytest

import singa
from support.training import assert_same_bits

EXAMPLES = Path(__file__).parents[2] / "examples"

pytestmark = pytest.mark.slow


@pytest.fixture
def run(monkeypatch, capsys):
    def figures(name, *arguments):
        singa.seed(0)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        lines = [line.split(": ") for line in capsys.readouterr().out.splitlines() if ": " in line]
        return {title: float(value) for title, value in lines}

    return figures


def test_the_vae_beats_the_mean_image(run):
    assert run("vae.py", "--epochs", 2)["test cost"] < 320  # the mean image costs about 385 nats


def test_the_gan_finds_the_circle_and_resumes_to_the_same_bits(run, tmp_path):
    run("gan.py", "--steps", 200, "--checkpoint", tmp_path / "resumed")
    for name in "resumed", "unbroken":
        figures = run("gan.py", "--steps", 600, "--checkpoint", tmp_path / name)
        assert figures["distance from the circle"] < 0.25 and figures["offset of the centre"] < 1
    resumed, unbroken = (singa.checkpoint.load(tmp_path / name).weights for name in ("resumed", "unbroken"))
    assert_same_bits(resumed, unbroken)


def test_the_physics_informed_net_finds_the_solution(run):
    assert run("physics_informed.py", "--steps", 1000)["largest error"] < 0.02


def test_the_unet_tells_discs_from_squares_at_another_size(run):
    figures = run("unet.py", "--steps", 300, "--width", 8)
    assert figures["accuracy"] > 0.97 and figures["accuracy within shapes"] > 0.85  # brightness alone gives about 0.6
