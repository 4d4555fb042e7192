"""The manual's code blocks run, its links lead somewhere, and the docstrings' examples hold."""

import doctest
import importlib
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from support import manual

ROOT = Path(__file__).parent.parent
CORE = ROOT / "core"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("engines/*/*.md"), *ROOT.glob("examples/*.md")])


def page_name(page):
    return str(page.relative_to(ROOT))


def pages_with(content):
    return pytest.mark.parametrize("page", [page for page in PAGES if content(page)], ids=page_name)


def run(command, folder):
    result = subprocess.run(
        command, cwd=folder, env=manual.environment(folder), capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, f"{shlex.join(map(str, command))}\n{result.stdout[-1000:]}{result.stderr[-3000:]}"


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_each_block_is_code_that_is_tested_here_or_is_no_code(page):
    assert {language for language, _ in manual.blocks(page)} <= {"python", "sh", "yaml", "mermaid", "text"}
    if manual.code(page, "yaml"):
        assert any("singa train" in command for command in manual.runnable(page)), "no command reads its run file"


@pytest.mark.slow
@pages_with(lambda page: manual.code(page, "python"))
def test_python_blocks_run(page, tmp_path):
    script = "\n".join(manual.code(page, "python"))
    manual.furnish(tmp_path, page, script)
    (tmp_path / "page.py").write_text(script, "utf-8")
    run([sys.executable, "page.py"], tmp_path)


@pytest.mark.slow
@pages_with(manual.runnable)
def test_commands_run(page, tmp_path):
    commands = manual.runnable(page)
    manual.furnish(tmp_path, page, "\n".join(commands))
    for command in commands:
        run(["sh", "-c", command], tmp_path)


@pages_with(manual.for_a_checkout)
def test_commands_for_a_checkout_name_what_it_has(page):
    """These install, build, or need other machines. `.ci/run` runs those that it can."""
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
    for command in manual.for_a_checkout(page):
        words = shlex.split(command)
        assert words[0] != "make" or words[1] in targets, command
        for path, extras in re.findall(
            r"(?<![\w/])((?:\./)?(?:engines|benchmarks|tests|\.ci)/[\w/.-]+)(?:\[(.*?)])?", command
        ):
            assert (ROOT / path).exists(), command
            if extras:
                project = tomllib.loads((ROOT / path / "pyproject.toml").read_text("utf-8"))["project"]
                assert set(extras.split(",")) <= project["optional-dependencies"].keys(), command


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


EXAMPLES_NEED = {
    "singa.datasets._image": "PIL",
    "singa.datasets._tables.table": "pandas",
    "singa.datasets._tokenizer": "tokenizers",
    "singa.onnx._reading.model": "onnx",
    "singa.onnx._writing.export": "onnx",
}


@pytest.mark.parametrize(
    "path", sorted(path for path in CORE.rglob("*.py") if ">>> " in path.read_text("utf-8")), ids=page_name
)
def test_docstring_examples(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = ".".join(path.relative_to(CORE).with_suffix("").parts).removesuffix(".__init__")
    if name in EXAMPLES_NEED:
        pytest.importorskip(EXAMPLES_NEED[name])
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert (failed, attempted > 0) == (0, True)
