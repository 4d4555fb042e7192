"""What the rest of the core may use of this package, beyond its public functions."""

from singa.formats._files import PathLike as PathLike
from singa.formats._files import atomic_write as atomic_write
from singa.formats._files import file_path as file_path
from singa.formats._files import named as named
from singa.formats._files import open_to_read as open_to_read
from singa.formats._files import path_text as path_text
from singa.formats._files import read_bytes as read_bytes
from singa.formats._files import storable_text as storable_text
from singa.formats._lock import sole_writer as sole_writer
from singa.formats._parameter_tar import read_archive as read_archive
from singa.formats._parameter_tar import read_tensor as read_tensor
from singa.formats._parameter_tar import tensor_bytes as tensor_bytes
from singa.formats._parameter_tar import write_archive as write_archive
from singa.formats._pickle import read_pickle as read_pickle
from singa.formats._pickle import write_pickle as write_pickle
from singa.formats._protobuf import message_classes as message_classes
from singa.formats._protobuf import parse_message as parse_message
from singa.formats._pytorch import PYTORCH_ENDINGS as PYTORCH_ENDINGS
from singa.formats._pytorch import is_pytorch_file as is_pytorch_file
from singa.formats._pytorch import pytorch_file_error as pytorch_file_error
from singa.formats._pytorch import without_wrapper_prefixes as without_wrapper_prefixes
from singa.formats._safetensors import CHECKSUM as CHECKSUM
from singa.formats._safetensors import checksum as checksum
from singa.formats._snapshot import check_entry as check_entry
from singa.formats._snapshot import find_snapshot as find_snapshot
from singa.formats._snapshot import read_snapshot as read_snapshot
from singa.formats._snapshot import write_snapshot as write_snapshot
from singa.formats._spreadsheet import escape_formula as escape_formula
from singa.formats._tensorboard import opening_event as opening_event
from singa.formats._tensorboard import scalars_event as scalars_event

__all__: list[str] = []
