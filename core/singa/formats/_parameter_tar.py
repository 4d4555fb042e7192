"""Paddle's archive of parameters: a tar with two members per parameter, its values and a ParameterConfig message."""

import gzip
import io
import math
import struct
import tarfile
import zlib
from collections.abc import Iterable
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray

from singa.errors import ArgumentError, FormatError
from singa.formats import _protobuf

_HEADER = struct.Struct("<IIQ")  # the version, the bytes in an element, the number of elements
_VERSION, _ELEMENT = 0, np.dtype("<f4")
_CONFIG_ENDING = ".protobuf"
_CHUNK = 1 << 20
_MOST_AXES = 32


def tensor_bytes(values: NDArray[Any]) -> bytes:
    """A tensor as Paddle stores it: a header, and the values as float32."""
    return _HEADER.pack(_VERSION, _ELEMENT.itemsize, values.size) + values.astype(_ELEMENT, copy=False).tobytes()


def read_tensor(file: IO[bytes], name: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """One tensor of a known shape. Nothing after it is read."""
    version, width, count = _HEADER.unpack(_read(file, _HEADER.size, name))
    if (version, width) != (_VERSION, _ELEMENT.itemsize):
        raise FormatError(f"{name}: expected version 0 with 4-byte elements, got version {version} with {width}.")
    if count != math.prod(shape):
        raise FormatError(f"{name}: the file has {count} values, which do not fill the shape {shape}.")
    return np.frombuffer(_read(file, count * width, name), _ELEMENT).reshape(shape)


def write_archive(file: IO[bytes], parameters: Iterable[tuple[str, NDArray[Any]]]) -> None:
    parameters = list(parameters)
    for name, _ in parameters:
        if name.endswith((_CONFIG_ENDING, "/")) or not name.isprintable():
            raise ArgumentError(f"A parameter called {name!r} cannot be a member of a tar.")
    with tarfile.open(fileobj=file, mode="w|", encoding="utf-8") as archive:
        for name, values in parameters:
            config = _config_class()(name=name.encode(), size=values.size, dims=values.shape)
            for member_name, content in (
                (name, tensor_bytes(values)),
                (name + _CONFIG_ENDING, config.SerializeToString()),
            ):
                member = tarfile.TarInfo(member_name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


def read_archive(file: IO[bytes]) -> dict[str, NDArray[np.float32]]:
    """The parameters by name, in the archive's order. Nothing is extracted to the disk."""
    members = _members(file)
    parameters: dict[str, NDArray[np.float32]] = {}
    for member in [name for name in members if name.endswith(_CONFIG_ENDING)]:
        name, shape = _name_and_shape(member, members.pop(member))
        if name in parameters:
            raise FormatError(f"The archive has two parameters called {name!r}.")
        if name not in members:
            raise FormatError(f"The archive describes {name!r}, but lacks its values.")
        parameters[name] = read_tensor(io.BytesIO(members.pop(name)), name, shape)
    if members:
        name = next(iter(members))
        raise FormatError(f"The archive has {name!r} but no {name + _CONFIG_ENDING!r}. It may have been cut short.")
    return parameters


class _StrictMember(tarfile.TarInfo):
    """Raises on a damaged header. `tarfile` takes one for the end of the archive, and would silently lose the rest."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except (tarfile.InvalidHeaderError, tarfile.TruncatedHeaderError) as error:  # type: ignore[attr-defined]
            raise tarfile.ReadError(str(error)) from None


def _members(file: IO[bytes]) -> dict[str, bytearray]:
    members: dict[str, bytearray] = {}
    try:
        with tarfile.open(fileobj=file, mode="r|", tarinfo=_StrictMember, encoding="utf-8") as archive:
            for member in archive:
                if member.isdir():
                    continue
                content = archive.extractfile(member) if member.isreg() and not member.issparse() else None
                if content is None or member.size < 0:
                    raise FormatError(f"The archive's member {member.name!r} is not a plain file.")
                if member.name in members:
                    raise FormatError(f"The archive has two members called {member.name!r}.")
                members[member.name] = _read(content, member.size, member.name)
    except FormatError:
        raise
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, IndexError, RecursionError) as error:
        raise FormatError(
            f"The file is not a whole tar of parameters: {error}. If it is compressed, open it with gzip.open."
        ) from None
    return members


def _name_and_shape(member: str, content: bytearray) -> tuple[str, tuple[int, ...]]:
    config = _protobuf.parse_message(_config_class(), bytes(content), f"The archive's member {member!r}")
    shape = tuple(config.dims) or (1, config.size)
    if not config.name or not config.size or len(shape) > _MOST_AXES or math.prod(shape) != config.size:
        raise FormatError(f"The archive's member {member!r} needs a name, and dims that make up its size.")
    return config.name.decode(errors="replace"), shape


def _read(file: IO[bytes], size: int, name: str) -> bytearray:
    """Read piece by piece, so that a false size takes no more memory than the file really holds."""
    content = bytearray()
    while len(content) < size:
        piece = file.read(min(size - len(content), _CHUNK))
        if not piece:
            raise FormatError(f"{name}: the file ends {size - len(content)} bytes early.")
        content += piece
    return content


def _config_class() -> Any:
    return _protobuf.message_classes("paddle")["ParameterConfig"]
