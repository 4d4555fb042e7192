"""The table of cases: one `entry` for each kind of operation."""

from singa.testing._table import arrays, layers, losses, primitives, recurrent, transformer, update, windows
from singa.testing._table.entry import TABLE, Arguments, Entry

__all__ = [
    "TABLE",
    "Arguments",
    "Entry",
    "arrays",
    "layers",
    "losses",
    "primitives",
    "recurrent",
    "transformer",
    "update",
    "windows",
]
