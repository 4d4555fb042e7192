"""Finding plugins, and isolating broken ones."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from singa import cli
from singa.engine import Engine, registry
from singa.errors import EngineError
from support.engines import ScratchDevice, device_engine, engine

HOOK = """
from singa.engine import Engine, hookimpl

@hookimpl
def register_engines(register):
    register({})
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a plugin's source and metadata on the path, and have the registry start again."""
    names = []

    def install(name, source):
        names.append(name)
        (tmp_path / f"{name}.py").write_text(source)
        metadata = tmp_path / f"{name}-1.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(f"[singa]\n{name} = {name}\n")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(registry, "_registry", None)

    yield install
    for name in names:
        sys.modules.pop(name, None)
    registry._clear_caches()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise RuntimeError('no licence key')", "RuntimeError: no licence key"),
        ("import a_missing_driver", "No module named 'a_missing_driver'"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("def register_engines(register): pass", "@hookimpl"),
        (HOOK.format("1 / 0"), "ZeroDivisionError"),
        (HOOK.format("'broken'"), "only a singa.engine.Engine can be registered"),
        (HOOK.format("Engine('broken', contract=2)"), "engine contract 2, and this core has 1"),
        (HOOK.format("Engine('singa', contract=1, priority=99)"), "'singa' is taken"),
        (HOOK.format("Engine('my_engine', contract=1)"), "cannot name an engine"),
        (HOOK.format("Engine('auto', contract=1)"), "cannot name an engine"),
        (HOOK.format("Engine('broken', contract=1, priority='high')"), "priority must be an integer"),
    ],
)
def test_a_broken_plugin_is_listed_with_its_cause_and_harms_no_other(install, capsys, source, cause):
    install("broken", source)
    install("sound", HOOK.format("Engine('sound', contract=1)"))
    engines = registry.installed()
    assert engines.usable("sound").name == "sound"
    assert engines.usable("singa").kernels
    with pytest.raises(EngineError, match=cause):
        engines.usable("broken")
    assert cli.main(["engines"]) == 0
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines()}
    assert "unusable" in lines["broken"]
    assert cause in lines["broken"]
    assert lines["sound"].split()[1:] == ["ready", "host"]


def test_a_shipped_engine_keeps_its_name(install):
    pytest.importorskip("singacpp")
    install("aaa", HOOK.format("Engine('singacpp', contract=1)"))
    assert registry.installed().find("singacpp").kernels


def test_a_plugin_may_use_the_registry_while_it_loads(install):
    install("curious", "from singa import layer\nlayer.get_layer_list()" + HOOK.format("Engine('curious', contract=1)"))
    assert registry.installed().usable("curious")


def test_ctrl_c_during_discovery_loses_no_engine(install, monkeypatch):
    install(
        "slow", "import os\nif os.environ.pop('PRESS', 0): raise KeyboardInterrupt" + HOOK.format("Engine('slow', 1)")
    )
    monkeypatch.setenv("PRESS", "1")
    with pytest.raises(KeyboardInterrupt):
        registry.installed()
    assert registry.installed().usable("slow")


def test_an_unknown_name_gets_a_suggestion_and_a_missing_engine_its_command():
    with pytest.raises(EngineError, match=r"Did you mean 'singacpp'\? Installed: .*singa"):
        registry.installed().find("singacp p")
    with pytest.raises(EngineError, match=r"not installed.*pip install \./engines/singacpp"):
        registry.Registry().find("singacpp")
    with pytest.raises(EngineError, match=r"pip install .*singacl"):
        registry.Registry().device("opencl")


def test_a_probe_runs_once_and_only_when_the_engine_is_needed():
    calls = []
    with engine(probe=lambda: calls.append(1) or "fast") as acme:
        assert registry.installed().find("ACME") is acme
        assert not calls
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(registry.installed().usable, ["acme"] * 8)) == {acme}
        assert registry.installed().status(acme).detail == "host, fast"
    assert calls == [1]
    assert "acme" not in registry.installed().engines


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"probe": lambda: 1 / 0}, "ZeroDivisionError"),
        ({"probe": lambda: sys.exit("no board")}, "no board"),
        ({"device_kind": "scratch"}, "No installed engine brings a device of kind 'scratch'"),
        ({"device_kind": "scratch", "device": "a_missing_driver:Board"}, "cannot load its device"),
        ({"device_kind": "scratch", "device": dict}, "no Device class"),
        ({"device_kind": "board", "device": ScratchDevice}, "whose kind must be 'board'"),
    ],
)
def test_an_engine_that_cannot_start_says_why(options, cause):
    with engine(**options), pytest.raises(EngineError, match=cause):
        registry.installed().usable("acme")


def test_a_device_is_opened_once_and_removed_with_its_engine():
    with device_engine():
        first = registry.open_device("scratch")
        assert registry.open_device("scratch", 0) is first
        with pytest.raises(EngineError, match="no scratch device 1: this machine has 1"):
            registry.open_device("scratch", 1)
    with device_engine():
        assert registry.open_device("scratch") is not first


def test_a_block_cannot_take_a_name_in_use():
    with pytest.raises(EngineError, match="taken"), registry.registered(Engine("singa", 1)):
        pass
    assert registry.installed().find("singa").kernels


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_while_another_thread_opens_an_engine_can_use_the_registry():
    probing = threading.Event()

    def slow_probe():
        probing.set()
        threading.Event().wait(0.2)
        return "ready"

    with engine(probe=slow_probe), ThreadPoolExecutor(1) as pool:
        pool.submit(registry.installed().usable, "acme")
        probing.wait()
        if (child := os.fork()) == 0:
            user = threading.Thread(target=lambda: os._exit(registry.installed().usable("acme").name != "acme"))
            user.start()
            user.join(20)
            os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
