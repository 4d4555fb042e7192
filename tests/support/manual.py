"""The code blocks of the manual, and a folder with the files that they take a reader to have."""

import os
import re
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pytest

from singa import cli, formats, zoo
from singa.zoo import _pretrained

ROOT = Path(__file__).parents[2]

_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
_FOR_A_CHECKOUT = re.compile(
    r"(\w+=\S* )*(make |\.ci/|pytest |pip (?!install -e \./acme)|python (engines|benchmarks)/|mpiexec .*-hosts |srun )"
)
# These keep a command short, and keep it from changing the environment that the tests run in.
_REWRITES = {
    r"^pip install -e": "python -m pip install --no-index --no-build-isolation --no-deps --target site",
    r"^(singa check singa\w+)": r"\1 --tiny --kind relu",
    r"^(singa demo.*)": r"\1 --set max_steps=2",
}
_HUB_NAME = "timm/resnet18.a1_in1k"
_RUN_FILE = """
model: mlp
data: {npz: {file: digits.npz}, validation_split: 0.1}
optimization: {optimizer: {type: sgd}, learning_rate: {type: constant, constant: {learning_rate: 0.1}}}
"""


def blocks(page):
    return [(language, textwrap.dedent(text)) for language, text in _BLOCK.findall(page.read_text("utf-8"))]


def code(page, language):
    return [text for own, text in blocks(page) if own == language]


def for_a_checkout(page):
    return list(filter(_FOR_A_CHECKOUT.match, _commands(page)))


def runnable(page):
    commands = [command for command in _commands(page) if not _FOR_A_CHECKOUT.match(command)]
    for pattern, replacement in _REWRITES.items():
        commands = [re.sub(pattern, replacement, command) for command in commands]
    return commands


def environment(folder):
    paths = filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths), "HF_HUB_OFFLINE": "1"}


def furnish(folder, page, text):
    """Make what `text` mentions, and skip the test if it needs a package that is absent."""
    for word, module in {"mpiexec": "mpi4py", "onnx": "onnxruntime", "singacl": "singacl"}.items():
        if word in re.sub(r"#.*", "", text):
            pytest.importorskip(module)
    rng = np.random.default_rng(0)
    digits = rng.integers(256, size=(40, 1, 28, 28), dtype=np.uint8)
    np.savez(folder / "digits.npz", x=digits, y=np.arange(40) % 10)
    np.save(folder / "more.npy", digits[:2])
    for name in "digits.yaml", "run.yaml":
        (folder / name).write_text("".join(code(page, "yaml")) or _RUN_FILE, "utf-8")
    (folder / "train.py").write_text("\n".join(code(ROOT / "README.md", "python")), "utf-8")
    shutil.copytree(ROOT / "examples", folder / "examples")
    if "houses.csv" in text:
        pytest.importorskip("pandas")
        rows = (
            f"{50 + n * 7 % 40},{1000 * n + 0.5},a {('dark', 'bright')[n % 2]} one,{('flat', 'house')[n % 2]}\n"
            for n in range(40)
        )
        (folder / "houses.csv").write_text("area,price,review,kind\n" + "".join(rows), "utf-8")
    if "book.txt" in "".join(code(page, "yaml")):
        (folder / "book.txt").write_text("It was a dark night, and it rained. " * 60, "utf-8")
    if re.search(r"\.png|\.jpg", text):
        _add_images(folder, rng)
    if _HUB_NAME in text or "fine_tune" in text:
        _add_pretrained_weights(folder / _HUB_NAME)
        (folder / "examples" / "timm").symlink_to(folder / "timm")
    if "runs/digits" in text and "singa train" not in text:
        assert cli.main(["train", str(folder / "digits.yaml"), "--set", f"folder={folder / 'runs/digits'}"]) == 0


def _commands(page):
    lines = "".join(code(page, "sh")).replace("\\\n", "").splitlines()
    return [command for line in lines if (command := re.sub(r"(^|\s)#.*", "", line).strip())]


def _add_images(folder, rng):
    pillow = pytest.importorskip("PIL.Image")
    for name in (
        "seven.png",
        "new_photo.jpg",
        *(f"photos/{kind}/{n}.jpg" for kind in ("cats", "dogs") for n in range(3)),
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pillow.fromarray(rng.integers(256, size=(28, 28), dtype=np.uint8)).save(folder / name)


def _add_pretrained_weights(folder):
    """A folder of a hub's name stands in for the download."""
    folder.mkdir(parents=True)
    entries = [entry for part in zoo.resnet18().layers for entry in _pretrained._entries(part)]
    arrays = {name: np.reshape(np.asarray(value), shape) for name, shape, value in entries}
    formats.write_safetensors(folder / "model.safetensors", arrays)
