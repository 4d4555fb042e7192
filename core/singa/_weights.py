"""Saving a model's parameters to a file and loading them, by name."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import NDArray

from singa import _checks, formats, tensor
from singa._blame import warn
from singa.errors import ArgumentError, ShapeError
from singa.formats import internal
from singa.formats.internal import PathLike, file_path
from singa.tensor import Tensor

_MOST_LISTED = 5


def save(parameters: Mapping[str, Tensor], f: PathLike, use_pickle: bool) -> None:
    path = file_path("save: f", f)
    arrays = {name: tensor.to_numpy(value) for name, value in parameters.items()}
    if path.endswith(".safetensors"):
        formats.write_safetensors(path, arrays)
    elif _checks.boolean("save: use_pickle", use_pickle) or path.endswith(".pickle"):
        internal.write_pickle(path.removesuffix(".pickle") + ".pickle", arrays)
    else:
        internal.write_snapshot(path.removesuffix(".bin"), arrays)


def load(parameters: Mapping[str, Tensor], f: PathLike, use_pickle: bool, strict: bool) -> list[str]:
    """Fill `parameters` from a file, and return the names of those that were skipped."""
    path = file_path("load: f", f)
    _checks.boolean("load: strict", strict)
    stored = internal.without_wrapper_prefixes(_read(path, _checks.boolean("load: use_pickle", use_pickle)), parameters)
    found, missing, misfits = {}, [], {}
    for name, value in parameters.items():
        array = stored.get(name, stored.get(_old_style_name(name)))
        if array is None:
            missing.append(name)
        elif array.size == value.size() and squeezed(array.shape) == squeezed(value.shape):
            found[name] = array
        else:
            misfits[name] = f"{name} is {array.shape} there and {value.shape} in the net"
    causes = "; ".join(filter(None, [f"it lacks {listed(missing)}" if missing else "", listed(misfits.values())]))
    error = ArgumentError if missing else ShapeError
    if parameters and not found:
        held = listed(sorted(stored, key=lambda name: name.startswith("__")))  # list a checkpoint's weights first
        raise error(f"{path} has nothing for this net: {causes}. It holds {held or 'no arrays'}.")
    known = {*parameters, *map(_old_style_name, parameters)}
    if missing and (unused := [name for name in stored if name not in known and not name.startswith("__")]):
        causes += f"; it has {listed(unused)}, which the net has not"
    if causes and strict:
        raise error(f"{path} does not fit the net: {causes}. Pass strict=False to load the rest.")
    if causes:
        warn(f"{path} was loaded in part: {causes}.")
    assign([(parameters[name], array) for name, array in found.items()])
    return [name for name in parameters if name not in found]


def assign(pairs: Iterable[tuple[Tensor, NDArray[Any]]]) -> None:
    """Copy each array into its tensor, which has as many elements. If a copy fails, all tensors are restored."""
    earlier = []
    try:
        for value, array in pairs:
            earlier.append((value, tensor.to_numpy(value)))
            value.copy_from_numpy(array)
    except BaseException:
        for value, array in reversed(earlier):
            value.copy_from_numpy(array)
        raise


def listed(items: Iterable[str]) -> str:
    """The first few items joined by commas, for an error message."""
    names = list(items)
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(name[:200] for name in names[:_MOST_LISTED]) + more


def _read(path: str, use_pickle: bool) -> dict[str, NDArray[Any]]:
    if internal.is_pytorch_file(path) or (not use_pickle and _only_named_like_pytorch(path)):
        raise internal.pytorch_file_error(path)
    if path.endswith(".safetensors"):
        return formats.read_safetensors(path)[0]
    if use_pickle or path.endswith(".pickle"):
        other = path.removesuffix(".pickle") if path.endswith(".pickle") else f"{path}.pickle"
        return internal.read_pickle(other if os.path.isfile(other) and not os.path.isfile(path) else path)
    if path.endswith(".model") and os.path.isfile(path) and not os.path.exists(f"{path}.bin"):
        return internal.read_snapshot(path)
    return internal.read_snapshot(internal.find_snapshot(path.removesuffix(".bin")))


def _only_named_like_pytorch(path: str) -> bool:
    """Whether `path` is a file with one of PyTorch's endings, and is not also the prefix of a snapshot."""
    return path.endswith(internal.PYTORCH_ENDINGS) and os.path.isfile(path) and not os.path.exists(f"{path}.bin")


def _old_style_name(name: str) -> str:
    """The name as SINGA wrote it before version 1101: ``conv1_weight`` for ``conv1/weight``."""
    return "_".join(name.rsplit("/", 1))


def squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
