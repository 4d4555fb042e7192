"""PyTorch's own files, which are not read here, and the names that its wrappers give to weights."""

import os
import re
from collections.abc import Collection, Mapping
from typing import TypeVar

from singa.errors import FormatError
from singa.formats._files import PathLike

T = TypeVar("T")

ENDINGS = ".pt", ".pth", ".ckpt"
# A zip archive that starts with its pickle; or, in the older format, the pickle of a fixed number.
_START = re.compile(rb"PK\x03\x04.{26}[^\0]*data\.pkl|\x80\x02\x8a\x0al\xfc\x9cF", re.DOTALL)
# Those of DataParallel and torch.compile.
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")


def is_pytorch_file(path: PathLike) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return bool(_START.match(file.read(512)))


def not_converted(path: PathLike) -> FormatError:
    name = os.fspath(path)
    target = f"{os.path.splitext(name)[0]}.safetensors"
    return FormatError(
        f"{name} is a file of PyTorch's, which singa does not read. Convert its state dict to safetensors: "
        f"safetensors.torch.save_file(torch.load({name!r}, map_location='cpu', weights_only=True), {target!r})"
    )


def unwrapped(stored: Mapping[str, T], wanted: Collection[str]) -> dict[str, T]:
    """`stored` without the wrappers' prefixes, but for names that are `wanted` as they stand, or would then clash."""
    bare = {name: name if name in wanted else _WRAPPERS.sub("", name) for name in stored}
    return {name if bare[name] in stored else bare[name]: value for name, value in stored.items()}
