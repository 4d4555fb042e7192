"""The `singa` command's entry point and errors, and its subcommands for engines."""

import os
import subprocess
import sys

import pytest

import singa
from singa import cli, layer
from singa.cli import _engines
from singa.errors import FormatError
from support.engines import PlainReLU, device_engine, engine, reference


def rows(capsys):
    return [line.split() for line in capsys.readouterr().out.splitlines()]


def test_the_version_is_printed_without_importing_numpy():
    program = "import runpy, sys; sys.modules['numpy'] = None; runpy.run_module('singa', run_name='__main__')"
    result = subprocess.run([sys.executable, "-c", program, "--version"], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout, result.stderr) == (0, f"singa {singa.__version__}\n", "")


def test_no_command_prints_the_help(capsys):
    assert cli.main([]) == 0
    assert "new-engine" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (FormatError("a.idx is\ncut off."), 1, "error: a.idx is cut off.\n"),
        (PermissionError(13, "Permission denied", "out"), 1, "error: out: Permission denied\n"),
        (MemoryError(), 1, "error: MemoryError\n"),
        (KeyboardInterrupt(), 130, "interrupted\n"),
    ],
)
def test_an_error_is_one_line(monkeypatch, capsys, error, status, message):
    def run(arguments):
        raise error

    monkeypatch.setattr(_engines, "run", run)
    assert cli.main(["engines"]) == status
    assert capsys.readouterr() == ("", message)


@pytest.mark.parametrize("argument", ["layers", "--help"])
def test_a_closed_pipe_is_silent(argument):
    reader, writer = os.pipe()
    os.close(reader)
    environment = {**os.environ, "PYTHONUNBUFFERED": ""}
    command = [sys.executable, "-m", "singa", argument]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, env=environment, check=False)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_layers_prints_the_identifiers(capsys):
    assert cli.main(["layers"]) == 0
    printed = capsys.readouterr().out.split()
    assert printed == layer.get_layer_list()
    assert "singa_convolution" in printed


def test_check_counts_each_operation_and_fails_if_one_does(capsys):
    with engine(
        kernels={"relu": PlainReLU, "tanh": reference("sigmoid"), "swish": PlainReLU}, layers={"swish": layer.Layer}
    ):
        assert cli.main(["check", "acme", "--tiny", "--kind", "relu", "-v"]) == 0
        table = rows(capsys)
        assert table[1] == ["operation", "passed", "declined", "failed"]
        assert [int(count) > 0 for count in table[2][1:]] == [True, True, False]
        assert table[-1] == ["relu:", "acme", "declined:", "it", "leaks"]

        assert cli.main(["check", "acme", "--tiny"]) == 1
        output = capsys.readouterr().out
        counts = {row[0]: row[1:] for row in map(str.split, output.splitlines()[2:6])}
        assert int(counts["tanh"][2]) > 0
        assert counts["total"][1:] == [counts["relu"][1], counts["tanh"][2]]
        assert "acme fails tanh(2x3x5x4)-training: output: the relative L2 error" in output
        assert "swish was not checked" in output


def test_check_says_so_when_there_is_nothing_to_check(capsys):
    with device_engine():
        assert cli.main(["check", "acme"]) == 0
    assert "acme has no kernels of its own" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nothing"], "Unknown engine 'nothing'"),
        (["singa", "--kind", "rleu"], "Did you mean 'relu'?"),
        (["singa", "--kind", "dense+relu"], "no kernel of its own for dense+relu"),
    ],
)
def test_check_refuses_what_it_cannot_check(capsys, arguments, message):
    assert cli.main(["check", *arguments]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *((name, "cannot name an engine") for name in ["", "Acme", "my_engine", "9lives", "../up", "acme\n", "auto"]),
        *((name, "already an engine") for name in ["singa", "cudnn"]),
        *((name, "would hide or replace") for name in ["json", "winreg", "numpy", "pyyaml"]),
        ("class", "Python keyword"),
        ("mine", "exists already"),
    ],
)
def test_new_engine_refuses_a_bad_name_and_writes_nothing(tmp_path, monkeypatch, capsys, name, cause):
    (tmp_path / "work" / "mine").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work")
    assert cli.main(["new-engine", name]) == 1
    assert cause in capsys.readouterr().err
    assert [path.name for path in tmp_path.rglob("*")] == ["work", "mine"]


def test_a_misspelt_kind_fails_only_a_check_that_covers_it():
    with engine(kernels={"relu": reference("relu"), "conv": reference("convolution")}):
        statuses = [cli.main(["check", "acme", "--tiny", *kinds]) for kinds in ([], ["--kind", "relu"])]
    assert statuses == [1, 0]
