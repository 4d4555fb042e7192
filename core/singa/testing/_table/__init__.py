"""The table of cases: one `Entry` for each kind of operation. Importing a module adds its entries to `TABLE`."""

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
