"""Reading and writing arrays in files. This package knows nothing of layers or nets."""

from singa.formats._files import atomic_write
from singa.formats._safetensors import read_safetensors, read_safetensors_metadata, write_safetensors

__all__ = ["atomic_write", "read_safetensors", "read_safetensors_metadata", "write_safetensors"]
