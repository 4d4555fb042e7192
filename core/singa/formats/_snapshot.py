"""SINGA's snapshot: ``<prefix>.bin``, a run of (name, TensorProto) records, and ``<prefix>.desc``, a list of them."""

import math
import os
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa.errors import ArgumentError, FormatError, MissingFileError, UnsupportedError
from singa.formats import _protobuf
from singa.formats._files import atomic_write, read_bytes
from singa.proto import core_pb2
from singa.singa_wrap import SINGA_VERSION

VERSION_KEY = "SINGA_VERSION"

_MARK = b"sg\x01\x00"  # opens each record
_LENGTH = struct.Struct("<Q")
_LARGEST_TENSOR = 2**31 - 1024  # in bytes, since a protobuf message ends at 2 GiB
_MOST_AXES = 32
_CODES = {"float32": core_pb2.kFloat32, "float64": core_pb2.kDouble, "int32": core_pb2.kInt}
_FLOAT_FIELDS = {core_pb2.kFloat32: ("float_data", "<f4"), core_pb2.kDouble: ("double_data", "<f8")}


def _tensor_proto() -> Any:
    return _protobuf.message_classes("singa")["TensorProto"]


def check_entry(name: str, array: NDArray[Any]) -> None:
    """Raise unless a snapshot can hold the array under that name."""
    if not name or name == VERSION_KEY or name.encode(errors="replace").decode() != name:
        raise ArgumentError(f"A snapshot cannot hold a tensor called {name!r}.")
    if array.nbytes > _LARGEST_TENSOR:
        raise UnsupportedError(f"{name} takes over 2 GiB, the most for a tensor in a snapshot. Use .safetensors.")


def write_snapshot(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Write arrays of float32, float64 or int32. The files are replaced only when both are written."""
    lines = [str(SINGA_VERSION)]
    for name, array in arrays.items():
        check_entry(name, array)
        shown, shape = name if name.isprintable() else repr(name), " ".join(map(str, array.shape))
        lines.append(
            f"parameter name: {shown}\tdata type: {_CODES[array.dtype.name]}\tdim: {array.ndim}\tshape: {shape}"
        )
    with atomic_write(f"{prefix}.desc") as description:
        description.write("".join(f"{line}\n" for line in lines).encode())
        description.flush()
        with atomic_write(f"{prefix}.bin") as file:
            for name, array in arrays.items():
                file.write(_MARK)
                for part in name.encode(), _encode(array):
                    file.write(_LENGTH.pack(len(part)))
                    file.write(part)


def find_snapshot(prefix: str) -> str:
    """The file that holds the records. SINGA 1.0 called it ``<prefix>.model``."""
    for path in f"{prefix}.bin", f"{prefix}.model":
        if os.path.exists(path):
            return path
    raise MissingFileError(f"There is no snapshot {prefix}.bin.")


def read_snapshot(path: str) -> dict[str, NDArray[Any]]:
    """The arrays of a ``.bin`` file, by name. They may be read-only."""
    rest = memoryview(read_bytes(path))
    arrays: dict[str, NDArray[Any]] = {}
    while rest:
        if rest[: len(_MARK)] != _MARK:
            raise FormatError(f"{path} is not a SINGA snapshot, or is damaged after {len(arrays)} tensors.")
        key, rest = _split_field(path, rest[len(_MARK) :])
        value, rest = _split_field(path, rest)
        try:
            name = str(key, "utf-8")
        except UnicodeDecodeError:
            raise FormatError(f"{path} is damaged: the name {bytes(key[:80])!r} is not UTF-8.") from None
        if name in arrays:
            raise FormatError(f"{path} holds two tensors called {name!r}.")
        if name != VERSION_KEY:
            arrays[name] = _decode(f"{path}: {name[:200]!r}", value)
    return arrays


def _split_field(path: str, content: memoryview) -> tuple[memoryview, memoryview]:
    """Split `content` into the length-prefixed field at its start and the rest."""
    end = _LENGTH.size + int.from_bytes(content[: _LENGTH.size], "little")
    if end > len(content):
        raise FormatError(f"{path} is cut short: a record needs {end} more bytes, and {len(content)} are left.")
    return content[_LENGTH.size : end], content[end:]


def _encode(array: NDArray[Any]) -> bytes:
    code = _CODES[array.dtype.name]
    message = _tensor_proto()(shape=array.shape, data_type=code, layout=[0])
    if code == core_pb2.kInt:
        message.int_data.extend(array.ravel().tolist())
    elif array.size:
        field, dtype = _FLOAT_FIELDS[code]
        getattr(message, field).append(array.astype(dtype, copy=False).tobytes())
    encoded: bytes = message.SerializeToString()
    return encoded


def _decode(what: str, content: memoryview) -> NDArray[Any]:
    message = _protobuf.parse_message(_tensor_proto(), content, what)
    if message.data_type == core_pb2.kInt:
        flat = np.fromiter(message.int_data, np.int32)
    elif message.data_type in _FLOAT_FIELDS:
        field, dtype = _FLOAT_FIELDS[message.data_type]
        data = b"".join(getattr(message, field))
        if len(data) % np.dtype(dtype).itemsize:
            raise FormatError(f"{what} ends in the middle of a number.")
        flat = np.frombuffer(data, dtype)
    else:
        raise FormatError(f"{what} has data type {message.data_type}, which is not float32, float64 or int32.")
    if len(message.shape) > _MOST_AXES:
        raise FormatError(f"{what} has {len(message.shape)} axes; the most is {_MOST_AXES}.")
    shape = tuple(message.shape) or (0,)
    if math.prod(shape) != flat.size or math.prod(filter(None, shape)) > _LARGEST_TENSOR:
        raise FormatError(f"{what} has shape {shape} and {flat.size} values.")
    return _with_layout(what, flat, shape, list(message.layout))


def _with_layout(what: str, flat: NDArray[Any], shape: tuple[int, ...], layout: list[int]) -> NDArray[Any]:
    """`flat` in that shape. `layout` is SINGA 1.1's flag for a transposed matrix, or SINGA 1.2's strides."""
    if len(shape) == 2 and layout == [1]:
        return flat.reshape(shape[::-1]).T
    if len(shape) == 1 or len(layout) != len(shape) or not flat.size:
        return flat.reshape(shape)
    order = sorted(range(len(shape)), key=lambda axis: -layout[axis])
    array = flat.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
    steps = zip(shape, array.strides, layout, strict=True)
    if any(size > 1 and step != stated * flat.itemsize for size, step, stated in steps):
        raise FormatError(f"{what} has strides {layout}, which do not fit its shape {shape}.")
    return array
