"""The table of cases: one `entry` for each kind of operation."""

from singa.testing._table import arrays, images, layers, losses, recurrent, tensors, transformer, update, windows
from singa.testing._table.composite import entry_named, entry_of
from singa.testing._table.entry import TABLE, Arguments, Entry

__all__ = [
    "TABLE",
    "Arguments",
    "Entry",
    "arrays",
    "entry_named",
    "entry_of",
    "images",
    "layers",
    "losses",
    "recurrent",
    "tensors",
    "transformer",
    "update",
    "windows",
]
