"""Finding pretrained weights, on disk or on the Hugging Face hub."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from singa import _checks, _optional, formats
from singa.config.internal import decode
from singa.datasets import Tokenizer
from singa.datasets.internal import TOKENIZER_FILES
from singa.errors import ArgumentError, FormatError, MissingFileError
from singa.formats.internal import PYTORCH_ENDINGS, PathLike, path_text, read_bytes

WEIGHTS = "model.safetensors"
_CONFIG, _INDEX = "config.json", f"{WEIGHTS}.index.json"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_ENDINGS = ".safetensors", ".bin", *PYTORCH_ENDINGS


def is_hub_name(weights: PathLike) -> bool:
    """Whether it is a string of the form ``owner/name`` that names nothing on disk."""
    has_form = isinstance(weights, str) and _HUB_NAME.fullmatch(weights) and not weights.endswith(_FILE_ENDINGS)
    return bool(has_form) and not os.path.exists(weights)


@contextlib.contextmanager
def client(name: str, wanted: str) -> Iterator[Any]:
    """The `huggingface_hub` module. Any error within the block becomes a `MissingFileError` for the file `wanted`."""
    hub = _optional.require("huggingface_hub", package="huggingface_hub", purpose=f"Downloading {name}")
    try:
        yield hub
    except Exception as error:  # the client's errors, and those of its HTTP library, share no base
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise MissingFileError(f"There is no file {name}, and the hub gave no {wanted} for it: {cause}") from error


class SavedModel:
    """A model as the transformers package saves it. The weights, which are large, are fetched only if asked for."""

    def __init__(self, weights: PathLike, revision: str | None) -> None:
        self.name, self._is_on_hub = path_text("weights", weights), is_hub_name(weights)
        self._revision = None if revision is None else _checks.text("revision", revision)
        if not self._is_on_hub and not os.path.isdir(self.name):
            raise MissingFileError(
                f"There is no folder {self.name}. weights is a folder with {_CONFIG} and {WEIGHTS}, or a name on the "
                "hub with its owner, such as distilbert/distilgpt2."
            )
        if not self._is_on_hub and revision is not None:
            raise ArgumentError(f"revision is for a name on the hub, and {self.name} is a folder.")
        self._folder = self._fetched(_CONFIG, *TOKENIZER_FILES)
        self.config = self._json(_CONFIG)

    def tokenizer(self) -> Tokenizer | None:
        found = [name for name in TOKENIZER_FILES if (self._folder / name).is_file()]
        needed = ["tokenizer.json"] if "tokenizer.json" in found else found
        has_vocabulary = any(name != "tokenizer_config.json" for name in needed)
        return Tokenizer({name: self._text(name) for name in needed}) if has_vocabulary else None

    def arrays(self) -> dict[str, NDArray[Any]]:
        folder = self._fetched(WEIGHTS, _INDEX, "model-*-of-*.safetensors")
        if (folder / WEIGHTS).is_file():
            return formats.read_safetensors(folder / WEIGHTS)[0]
        if not (folder / _INDEX).is_file():
            raise MissingFileError(
                f"{self.name} has no {WEIGHTS}. If it has weights in another format, load them with the transformers "
                "package, and write a folder with save_pretrained."
            )
        file_of_array = dict(self._json(_INDEX).get("weight_map", {}))
        shards = sorted({os.path.basename(str(name)) for name in file_of_array.values()})
        return {name: array for shard in shards for name, array in formats.read_safetensors(folder / shard)[0].items()}

    def _fetched(self, *patterns: str) -> Path:
        if not self._is_on_hub:
            return Path(self.name)
        with client(self.name, patterns[0]) as hub:
            return Path(hub.snapshot_download(self.name, revision=self._revision, allow_patterns=list(patterns)))

    def _text(self, name: str) -> str:
        return decode(read_bytes(self._folder / name), self._folder / name)

    def _json(self, name: str) -> dict[str, Any]:
        text = self._text(name)
        try:
            content = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise FormatError(f"{self._folder / name} is not JSON: {error}.") from None
        if not isinstance(content, dict):
            raise FormatError(f"{self._folder / name} must hold a JSON object, got {content!r:.80}.")
        return content
