"""Named arrays and text metadata in the safetensors format.

The `safetensors` library lays out and checks the arrays. Only the metadata is handled here, because the library
cannot do it: `save` writes it in a random order, so equal contents would give different files; `deserialize` does
not return it; and `safe_open` refuses a file whose arrays are cut short, has no bfloat16 for NumPy, and as a second
read could see a newer file than `deserialize` did.
"""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from singa.errors import ArgumentError, ArgumentTypeError, FormatError
from singa.formats import _pytorch
from singa.formats._files import PathLike, atomic_write, named, open_to_read, read_bytes, storable_text

CHECKSUM = "singa.crc32"
"""The name of an optional metadata entry with the file's `checksum`, which `read_safetensors` verifies."""

_METADATA = "__metadata__"
_LENGTH_BYTES = 8
_LARGEST_HEADER = 100_000_000  # the format's own limit
_DTYPES = {
    "BOOL": "?",
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)},
}


def write_safetensors(
    path: PathLike, arrays: Mapping[str, ArrayLike], metadata: Mapping[str, str] | None = None
) -> None:
    """Write `arrays`, which may have any strides, and `metadata` atomically.

    >>> write_safetensors("w.safetensors", {"w": [1.0, 2.0]}, {"unit": "kg"})
    >>> read_safetensors("w.safetensors")
    ({'w': array([1., 2.])}, {'unit': 'kg'})
    """
    from safetensors.numpy import save

    texts = {} if metadata is None else named(f"{path}: metadata", metadata)
    texts = {key: storable_text(f"{path}: {key}", text) for key, text in texts.items()}
    contiguous = {name: _contiguous(path, name, array) for name, array in named(f"{path}: arrays", arrays).items()}
    content = memoryview(save(contiguous))
    data_start = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
    entries = ({_METADATA: texts} if texts else {}) | json.loads(bytes(content[_LENGTH_BYTES:data_start]))
    header = json.dumps(entries, ensure_ascii=False, separators=(",", ":")).encode()
    header += b" " * (-len(header) % _LENGTH_BYTES)
    if len(header) > _LARGEST_HEADER:
        raise ArgumentError(f"{path}: names and metadata take {len(header)} bytes, of {_LARGEST_HEADER} at most.")
    with atomic_write(path) as file:
        file.writelines([len(header).to_bytes(_LENGTH_BYTES, "little"), header, content[data_start:]])


def _contiguous(path: PathLike, name: str, values: ArrayLike) -> NDArray[Any]:
    if name == _METADATA:
        raise ArgumentError(f"{path}: safetensors keeps the name {_METADATA!r} for itself.")
    try:
        array = np.asarray(values, order="C")
    except ValueError:
        raise ArgumentError(f"{path}: {name} is not an array, since its rows differ in length.") from None
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise ArgumentTypeError(f"{path}: {name} holds {array.dtype}, which safetensors cannot store.")
    return array


def read_safetensors(path: PathLike) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    """Return ``(arrays, metadata)``. The arrays are sorted by name and writable; bfloat16 becomes float32."""
    import safetensors

    content = read_bytes(path)
    if _pytorch.is_pytorch_file(path):
        raise _pytorch.pytorch_file_error(path)
    length = _header_length(path, content[:_LENGTH_BYTES], len(content))
    try:
        entries = dict(safetensors.deserialize(content))  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise _damaged(path, error) from None
    metadata = _metadata(path, content[_LENGTH_BYTES : _LENGTH_BYTES + length])
    arrays = {name: _array(path, name, entries[name]) for name in sorted(entries)}
    if CHECKSUM in metadata and metadata[CHECKSUM] != checksum(arrays, metadata):
        raise FormatError(f"{path} is damaged: its contents do not match their checksum.")
    return arrays, metadata


def checksum(arrays: Mapping[str, NDArray[Any]], metadata: Mapping[str, str]) -> str:
    """The CRC-32 of the arrays, with their names, types and shapes, and of the rest of the metadata."""
    crc = zlib.crc32(json.dumps(sorted(entry for entry in metadata.items() if entry[0] != CHECKSUM)).encode())
    for name in sorted(arrays):
        array = np.asarray(arrays[name], arrays[name].dtype.newbyteorder("<"), order="C")
        crc = zlib.crc32(array.data, zlib.crc32(f"{name} {array.dtype.name} {array.shape}".encode(), crc))
    return f"{crc:08x}"


def read_safetensors_metadata(path: PathLike) -> dict[str, str]:
    """Return only the metadata. The arrays are neither read nor checked."""
    with open_to_read(path) as file:
        size = file.seek(0, 2)
        file.seek(0)
        return _metadata(path, file.read(_header_length(path, file.read(_LENGTH_BYTES), size)))


def _header_length(path: PathLike, start: bytes, file_size: int) -> int:
    length = int.from_bytes(start, "little")
    if length > min(file_size - _LENGTH_BYTES, _LARGEST_HEADER):
        raise _damaged(path, f"its {file_size} bytes cannot hold a header of {length}")
    return length


def _metadata(path: PathLike, header: bytes) -> dict[str, str]:
    try:
        metadata = json.loads(header.decode()).get(_METADATA) or {}
    except (ValueError, AttributeError, RecursionError):
        raise _damaged(path, "its header is not a JSON object") from None
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        raise _damaged(path, "its metadata is not text")
    return metadata


def _array(path: PathLike, name: str, entry: Mapping[str, Any]) -> NDArray[Any]:
    flat: NDArray[Any]
    if entry["dtype"] == "BF16":  # the upper half of a float32
        flat = (np.frombuffer(entry["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
    elif entry["dtype"] in _DTYPES:
        flat = np.frombuffer(entry["data"], _DTYPES[entry["dtype"]])
    else:
        raise FormatError(f"{path}: {name} holds {entry['dtype']}, which NumPy has no type for.")
    try:
        return flat.reshape(entry["shape"])
    except ValueError as error:
        raise _damaged(path, f"{name}: {error}") from None


def _damaged(path: PathLike, cause: object) -> FormatError:
    return FormatError(f"{path} is not a whole safetensors file: {cause}.")
