"""Reading Caffe's text files."""

import os
import re
from collections import Counter
from typing import Any

from singa.errors import FormatError
from singa.formats.internal import open_to_read

_LARGEST_FILE = 16 << 20
_DEEPEST_NESTING = 32
_TOKEN = re.compile(r"""#.*|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|[\w.+-]+|\S""")

UnknownFields = dict[tuple[str, int], str]
"""The first unknown field in each top-level block. A key is the block's name and index, such as ``('layer', 3)``."""


def read_text(path: str, message_class: Any) -> tuple[Any, UnknownFields]:
    """Parse a prototxt. Returns the message and the fields that our schema lacks.

    Caffe's many forks have fields of their own, so an unknown field is an error only if its layer is part of the net.
    """
    from google.protobuf import text_format

    with open_to_read(path) as file:
        content = file.read() if os.fstat(file.fileno()).st_size <= _LARGEST_FILE else None
    if content is None or b"\0" in content:
        raise FormatError(f"{path} is not a prototxt: it is binary, or is over {_LARGEST_FILE >> 20} MiB.")
    text = content.decode("utf-8-sig", errors="replace")
    unknown = _unknown_fields(path, text, message_class.DESCRIPTOR)
    try:
        return text_format.Parse(text, message_class(), allow_unknown_field=True), unknown
    except (text_format.Error, ValueError, OverflowError) as error:
        raise FormatError(f"{path} is not a valid prototxt: {error!s:.300}") from None


def _unknown_fields(path: str, text: str, root: Any) -> UnknownFields:
    """Scan the text for unknown fields, which protobuf's parser would skip without saying where they were."""
    unknown: UnknownFields = {}
    counts: Counter[str] = Counter()
    inside: list[tuple[str, Any]] = []  # each open block's name and descriptor, which is None if it is unknown
    name = previous = ""
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token[0] == "#":
            continue
        descriptor = inside[-1][1] if inside else root
        if token in ":{<" and previous.isidentifier():
            name = previous
            if name == "top" and len(inside) == 1 and not descriptor:
                raise FormatError(f"{path} has a layer in a block called {inside[0][0]!r:.80}, which must be `layer`.")
            # Only data layers apply a transform_param, though Caffe accepts one on any layer.
            if inside and descriptor and name not in descriptor.fields_by_name and name != "transform_param":
                top, *within = (block for block, _ in inside)
                unknown.setdefault((top, counts[top] - 1), ".".join([*within, name])[:200])
        if token in "{<":
            counts[name] += not inside
            field = descriptor and descriptor.fields_by_name.get(name)
            inside.append((name, field and field.message_type))
            if len(inside) > _DEEPEST_NESTING:
                raise FormatError(f"{path} nests its blocks more than {_DEEPEST_NESTING} deep.")
        elif token in "}>" and inside:
            name = inside.pop()[0]
        previous = token
    return unknown
