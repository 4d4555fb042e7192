"""TensorBoard's event files: Event messages, each in a record with its length and two checksums."""

import functools
import struct
import time
from collections.abc import Mapping
from typing import Any

from singa.formats import _protobuf

_SESSION_START = 1
_CASTAGNOLI = 0x82F63B78
_WORD = 0xFFFFFFFF


def opening_event(first_step: int) -> bytes:
    """The first records of a file. They tell TensorBoard to drop earlier files' events from `first_step` on."""
    return _record(file_version="brain.Event:2") + _record(step=first_step, session_log={"status": _SESSION_START})


def scalars_event(step: int, values: Mapping[str, float]) -> bytes:
    """The record for the scalars of one step."""
    return _record(step=step, summary={"value": [{"tag": tag, "simple_value": value} for tag, value in values.items()]})


def _record(**fields: Any) -> bytes:
    content: bytes = _event_class()(wall_time=time.time(), **fields).SerializeToString()
    length = struct.pack("<Q", len(content))
    return length + _checksum(length) + content + _checksum(content)


def _checksum(content: bytes) -> bytes:
    """CRC-32C, rotated and offset as the record format demands."""
    table, crc = _crc_table(), _WORD
    for byte in content:
        crc = table[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    crc ^= _WORD
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & _WORD)


@functools.cache
def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [entry >> 1 ^ (_CASTAGNOLI if entry & 1 else 0) for entry in table]
    return table


def _event_class() -> Any:
    return _protobuf.message_classes("tensorboard")["Event"]
