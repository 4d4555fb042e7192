"""SINGA's pickle checkpoint: a dict from names to NumPy arrays.

Reading imports nothing that the file names, not even NumPy's own reconstructors, which trust their arguments. It runs
on the pure-Python unpickler, whose instructions can be replaced one by one. The C one takes as much memory as a
length or a memo index in the file asks for.
"""

import io
import math
import pickle
import re
import struct
import sys
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from singa.errors import ArgumentError, FormatError
from singa.formats._files import atomic_write, read_bytes
from singa.formats._snapshot import VERSION_KEY
from singa.singa_wrap import SINGA_VERSION

_LONGEST_KEY = 4096
# The errors that the unpickler raises on a damaged file.
_DAMAGE = pickle.UnpicklingError, struct.error, AttributeError, LookupError, OverflowError, TypeError, ValueError
# Instructions that make instances and sets, or that reach outside the file.
_REFUSED = "INST OBJ NEWOBJ NEWOBJ_EX EXT1 EXT2 EXT4 PERSID BINPERSID EMPTY_SET FROZENSET ADDITEMS NEXT_BUFFER"


def write_pickle(path: str, arrays: Mapping[str, NDArray[Any]]) -> None:
    if VERSION_KEY in arrays:
        raise ArgumentError(f"A pickle checkpoint cannot hold a parameter called {VERSION_KEY!r}.")
    with atomic_write(path) as file:
        pickle.dump({VERSION_KEY: SINGA_VERSION, **arrays}, file, protocol=4)


def read_pickle(path: str) -> dict[str, NDArray[Any]]:
    """The arrays in the file's dict, by name. They may be read-only. Entries that are not arrays are left out."""
    content = read_bytes(path)
    try:
        found = _Unpickler(content).load()
        if not isinstance(found, dict):
            raise pickle.UnpicklingError("it holds no dict")
        return {_text(name): value.values for name, value in found.items() if isinstance(value, _Array)}
    except EOFError:
        raise FormatError(f"{path} is cut short, or is not a pickle.") from None
    except _DAMAGE as error:
        cause = error if isinstance(error, pickle.UnpicklingError) else "it is damaged, or is not a pickle"
        raise FormatError(f"Cannot read {path} as a pickle checkpoint: {cause}.") from None


def _text(value: Any) -> str:
    """A name as a string. Python 2 wrote its strings as bytes."""
    if not isinstance(value, str | bytes):
        raise pickle.UnpicklingError(f"expected a name, got {type(value).__name__}")
    return value if isinstance(value, str) else value.decode()


class _Array:
    """A placeholder for an array. A later BUILD instruction sets its values."""

    values: NDArray[Any]


class _DType:
    """A placeholder for a dtype. A later BUILD instruction sets its byte order."""

    def __init__(self, code: Any, *flags: Any) -> None:
        if not re.fullmatch("b1|[iu][1248]|f[248]", _text(code[:8])):
            raise pickle.UnpicklingError(f"it holds an array of {_text(code[:8])!r}, not of real numbers")
        self.dtype = np.dtype(_text(code))


class _Unpickler(pickle._Unpickler):
    stack: list[Any]
    read: Callable[[int], bytes]
    pop_mark: Callable[[], list[Any]]

    def __init__(self, content: bytes) -> None:
        super().__init__(io.BytesIO(content), encoding="bytes")
        self._bytes_left = len(content)

    def find_class(self, module: str, name: str) -> Any:
        admitted = {
            "numpy.ndarray": None,  # only ever an argument of _reconstruct
            "numpy.dtype": _DType,
            "numpy.core.multiarray._reconstruct": lambda *placeholders: _Array(),
            "numpy.core.multiarray.scalar": lambda dtype, data: self._values(data, dtype, ()).item(),
            "numpy.core.numeric._frombuffer": self._from_buffer,
            "collections.OrderedDict": self._ordered_dict,
            # How Python 3 writes bytes for Python 2.
            "_codecs.encode": lambda text, encoding: text,
            "__builtin__.bytes": lambda: b"",
        }
        full_name = f"{module[:100]}.{name[:100]}"
        if (key := full_name.replace("numpy._core.", "numpy.core.")) not in admitted:
            raise pickle.UnpicklingError(f"it asks for {full_name!r}, but only plain containers and arrays are read")
        return admitted[key]

    def _count_bytes(self, size: int) -> None:
        """Refuse to build more data than the file has bytes. A pickle can refer to one long value many times over."""
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise pickle.UnpicklingError("it describes more data than it holds")

    def _values(self, data: Any, dtype: Any, shape: Any, order: Any = "C") -> NDArray[Any]:
        self._count_bytes(len(data))
        flat = np.frombuffer(data.encode("latin-1") if isinstance(data, str) else data, dtype.dtype)
        is_valid = len(shape) <= 32 and all(type(size) is int and 0 <= size < 2**63 for size in shape)
        if not is_valid or math.prod(shape) != flat.size or not isinstance(order, str):
            raise pickle.UnpicklingError(f"an array of {flat.size} values has a shape that does not fit")
        return flat.reshape(shape, order="F" if order == "F" else "C")

    def _from_buffer(self, data: Any, dtype: Any, shape: Any, order: Any, axes: Any = None) -> _Array:
        array = _Array()
        values = self._values(data, dtype, shape, order)
        array.values = values if axes is None else values.transpose(axes)
        return array

    def _ordered_dict(self, pairs: Any = ()) -> dict[Any, Any]:
        self._count_bytes(len(pairs))
        return _with_items({}, [item for key, value in pairs for item in (key, value)])

    # Replacements for the unpickler's instructions

    def _build(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if isinstance(target, _DType):
            target.dtype = target.dtype.newbyteorder(">" if _text(state[1][:1]) == ">" else "<")
        elif isinstance(target, _Array):
            shape, dtype, column_major, data = state[-4:]
            target.values = self._values(data, dtype, shape, "F" if column_major else "C")
        else:
            raise pickle.UnpicklingError("it sets the state of something that is no array")

    def _reduce(self) -> None:
        arguments = self.stack.pop()
        if not isinstance(arguments, tuple) or len(arguments) > 5:
            raise pickle.UnpicklingError("it makes a call that builds no array")
        self.stack[-1] = self.stack[-1](*arguments)

    def _dict(self) -> None:
        items = self.pop_mark()
        self.stack.append(_with_items({}, items))

    def _set_item(self) -> None:
        value, key = self.stack.pop(), self.stack.pop()
        _with_items(self.stack[-1], [key, value])

    def _set_items(self) -> None:
        items = self.pop_mark()
        _with_items(self.stack[-1], items)

    def _byte_array(self) -> None:
        self.stack.append(self.read(int.from_bytes(self.read(8), "little")))

    def _refuse(self) -> None:
        raise pickle.UnpicklingError("it builds an object, but only plain containers and arrays are read")

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = {
        **pickle._Unpickler.dispatch,
        **dict.fromkeys([getattr(pickle, name)[0] for name in _REFUSED.split()], _refuse),
        pickle.BUILD[0]: _build,
        pickle.REDUCE[0]: _reduce,
        pickle.DICT[0]: _dict,
        pickle.SETITEM[0]: _set_item,
        pickle.SETITEMS[0]: _set_items,
        pickle.BYTEARRAY8[0]: _byte_array,
    }


def _with_items(target: Any, items: list[Any]) -> dict[Any, Any]:
    """Add `items`, which alternate between key and value, to the dict `target`, and return it."""
    if not isinstance(target, dict) or not all(map(_is_key, items[::2])):
        raise pickle.UnpicklingError("it has a key that is no string or integer, or is too long")
    target.update(zip(items[::2], items[1::2], strict=True))
    return target


def _is_key(key: Any) -> bool:
    """Whether `key` is quick to hash and compare. Hashing a deeply nested tuple can even overflow the C stack."""
    if isinstance(key, int):
        return abs(key) < sys.hash_info.modulus
    return isinstance(key, str | bytes) and len(key) <= _LONGEST_KEY
