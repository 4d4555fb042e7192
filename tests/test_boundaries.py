"""A package uses another only through names without an underscore, such as those of its `internal.py`."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = {f"singa.{path.stem}": path for path in (ROOT / "core/singa").glob("[a-z]*") if path.suffix in ("", ".py")}
PACKAGES |= {path.parent.name: path.parent for path in ROOT.glob("engines/*/*/py.typed")}
OF_NAMED_TUPLES = {"_asdict", "_fields", "_make", "_replace"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def trespasses(package, sources):
    """Private names that `sources` use but do not define. A subclass may use those that it inherits."""
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    own = OF_NAMED_TUPLES | {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    own |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    attributes = [node for node in nodes if isinstance(node, ast.Attribute) and is_private(node.attr)]
    own |= {node.attr for node in attributes if ast.unparse(node.value) in ("self", "cls", "super()")}
    found = [ast.unparse(node) for node in attributes if node.attr not in own]
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("singa"):
            for path in (f"{node.module}.{alias.name}" for alias in node.names):
                # The core's own helpers, such as singa._checks, serve all of the core.
                shared = package.startswith("singa.") and path.startswith("singa._")
                if any(map(is_private, path.split("."))) and not (shared or path.startswith(f"{package}.")):
                    found.append(path)
    return found


@pytest.mark.parametrize("package", sorted(PACKAGES))
def test_no_package_reaches_into_another(package):
    path = PACKAGES[package]
    files = path.rglob("*.py") if path.is_dir() else [path]
    assert trespasses(package, [file.read_text("utf-8") for file in files]) == []


def test_both_kinds_of_trespass_are_seen():
    source = "from singa.tensor._handle import Handle\nfrom singa.net._net import Trained\nHandle()._storage"
    assert trespasses("singa.net", [source]) == ["Handle()._storage", "singa.tensor._handle.Handle"]
