"""The message classes of the .proto files in ``schemas``.

``make schemas`` compiles those into descriptors, which every protobuf release loads, unlike generated Python.
"""

import functools
from importlib import resources
from typing import Any

from singa.errors import FormatError


@functools.cache
def message_classes(schema: str) -> dict[str, Any]:
    """The classes of ``schemas/<schema>.proto``, by name.

    They have a descriptor pool of their own, so they do not clash with Caffe's if that is imported too.
    """
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    compiled = (resources.files("singa.formats") / "schemas" / f"{schema}.binpb").read_bytes()
    (file,) = descriptor_pb2.FileDescriptorSet.FromString(compiled).file
    messages = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString()).message_types_by_name
    return {name: message_factory.GetMessageClass(message) for name, message in messages.items()}


def parse_message(message_class: Any, content: bytes | memoryview, what: str) -> Any:
    """The message that `content` encodes. `what` names the file, or the part of one, for the error."""
    from google.protobuf.message import DecodeError

    message = message_class()
    try:
        message.ParseFromString(content)
    except (DecodeError, UnicodeDecodeError):
        raise FormatError(f"{what} is damaged: it is not a binary {message.DESCRIPTOR.name} message.") from None
    return message
