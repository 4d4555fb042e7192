"""Recognising PyTorch's files, which singa does not read, and the prefixes that its wrappers add to names."""

import os
import re
from collections.abc import Collection, Mapping
from typing import TypeVar

from singa.errors import FormatError
from singa.formats._files import PathLike

T = TypeVar("T")

PYTORCH_ENDINGS = ".pt", ".pth", ".ckpt"
# A zip archive whose first member is data.pkl; or, in the older format, the pickle of a magic number.
_SIGNATURE = re.compile(rb"PK\x03\x04.{26}[^\0]*data\.pkl|\x80\x02\x8a\x0al\xfc\x9cF", re.DOTALL)
# DataParallel adds the first prefix, and torch.compile the second.
_WRAPPER_PREFIXES = re.compile(r"^(module\.|_orig_mod\.)+")


def is_pytorch_file(path: PathLike) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return bool(_SIGNATURE.match(file.read(512)))


def pytorch_file_error(path: PathLike) -> FormatError:
    """The error for a PyTorch file. It gives the line that converts the file to safetensors."""
    name = os.fspath(path)
    target = f"{os.path.splitext(name)[0]}.safetensors"
    return FormatError(
        f"{name} is a file of PyTorch's, which singa does not read. Convert its state dict to safetensors: "
        f"safetensors.torch.save_file(torch.load({name!r}, map_location='cpu', weights_only=True), {target!r})"
    )


def without_wrapper_prefixes(stored: Mapping[str, T], wanted: Collection[str]) -> dict[str, T]:
    """`stored` with the wrappers' prefixes taken off its names.

    A name keeps its prefix if it is in `wanted` as it stands, or if the bare name is stored too.
    """
    bare = {name: name if name in wanted else _WRAPPER_PREFIXES.sub("", name) for name in stored}
    return {name if bare[name] in stored else bare[name]: value for name, value in stored.items()}
