"""Recording a step as lists of C calls, which csrc/runtime/replay.c runs.

The arguments of a stretch's calls are copied into one block of bytes, the *image*. Each pointer in it becomes a
*patch*: a slot number and an offset. So a replay can supply other memory for the slots: its own inputs, fresh
outputs, and blocks for the temporary arrays.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import _cffi_backend
import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from singa import engine
from singa.engine import Device, RowSparse
from singacpp._native import compiled, ffi
from singacpp._playback import Playbacks, Stretch, copy_with_strides
from singacpp._regions import Region, Regions, pack

_ALIGNMENT = 16
_BYTE = np.dtype(np.uint8)
_pointer_to = functools.cache(_cffi_backend.new_pointer_type)  # ffi.typeof would not know a plugin's types


class _VaryingFloat(float):
    """A float input. Inputs are recognised by identity, and a plain float object could also be some constant."""


class _Input(NamedTuple):
    strides: tuple[int, ...] | None
    """None if the input is not an array."""
    pointer: Callable[[Any], Any]


class _View(NamedTuple):
    """The position and the layout of an output within a region."""

    region: Region
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int
    strides: tuple[int, ...]


class _StretchDraft:
    """A stretch while it is being recorded."""

    def __init__(self, first_input: int) -> None:
        self.first_input = first_input
        self.image = bytearray()
        self.commands: list[tuple[int, int]] = []
        self.patches: list[tuple[int, Region | int | None, int, int]] = []
        """The fields of C's ``patch``. The slot is still a region, the number of a non-array input, or None for the
        image.
        """
        self.outputs: list[Any] = []


class Recorder(engine.Recorder):
    """Records the calls of singacpp's kernels, and those that a plugin makes through `singacpp.call`."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._regions, self._allocated = Regions(), list[Region]()
        self._input_values: list[Any] = []
        self._inputs: list[_Input | None] = []
        self._input_numbers: dict[int, int] = {}  # by the id() of each input that is not an array
        self._stretches = [_StretchDraft(0)]
        self._command_count = 0
        self._plans: list[Any] = []

    def take(self, item: Any) -> Any:
        if not isinstance(item, np.ndarray):
            if not isinstance(item, float | tuple):  # equal ints, and None, cannot be told apart by identity
                self.refusal = f"an input is {item!r}"
            item = _VaryingFloat(item) if isinstance(item, float) else item
            self._input_numbers[id(item)] = len(self._input_values)
            self._inputs.append(None)  # filled in when a kernel passes it to C, which reveals its type
        else:
            if any(size > 1 and stride <= 0 for size, stride in zip(item.shape, item.strides, strict=True)):
                self.refusal = "an input is broadcast or reversed"
            elif item.size:
                if self._regions.find(*byte_bounds(item)):  # overlapping inputs may be unrelated in a later step
                    item = copy_with_strides(item, item.strides)
                self._regions.add(Region(item, len(self._input_values)))
            self._inputs.append(_Input(item.strides, ffi.from_buffer if item.flags.c_contiguous else _first_element))
        self._input_values.append(item)
        return item

    def allocated(self, array: Any) -> None:
        if isinstance(array, np.ndarray) and array.size:
            self._allocated.append(region := Region(array))
            self._regions.add(region)

    def note(self, function: Any, fields: Sequence[Any]) -> None:
        """Add a call of `function`, a C pointer, on a struct with these fields."""
        if self.refusal is None:
            struct = ffi.typeof(function).args[0].item
            self._stretches[-1].commands.append((_address(function), self._append(struct, [fields])))
            self._command_count += 1

    def give(self, outputs: Sequence[Any]) -> None:
        self._stretches[-1].outputs = [self._view(output) for output in outputs]
        self._stretches.append(_StretchDraft(len(self._input_values)))
        if None in self._inputs:
            self.refusal = (
                self.refusal or f"a kernel computes with {self._input_values[self._inputs.index(None)]} in Python"
            )

    def finish(self) -> Callable[[], Callable[[Sequence[Any]], Sequence[Any]]]:
        outputs = [region for region in self._allocated if region.is_output]
        places = pack([region for region in self._allocated if region.uses and not region.is_output])
        blocks = sorted(dict.fromkeys(block for block, _ in places.values()), key=lambda block: -block.size)
        slots = {memory: slot for slot, memory in enumerate([None, *blocks, *outputs])}  # the inputs come after these

        def locate(target: Region | int | None, offset: int) -> tuple[int, int]:
            if not isinstance(target, Region):
                return 0 if target is None else len(slots) + target, offset
            if target.input_number is not None:
                return len(slots) + target.input_number, offset
            memory, start = places.get(target, (target, 0))
            return slots[memory], start + offset

        def array_builder(view: Any) -> Callable[[list[Any]], Any]:
            return _view_builder(locate(view.region, 0)[0] - 1, view)  # slot 0, the image, has no array

        def output_builder(view: Any) -> Callable[[list[Any]], Any]:
            if type(view) is not RowSparse:
                return array_builder(view)
            rows, values = map(array_builder, view)
            return lambda arrays: RowSparse(rows(arrays), values(arrays))

        stretches = []
        for stretch, following in zip(self._stretches, self._stretches[1:], strict=False):
            patches = [(place, *locate(target, offset), size) for place, target, offset, size in stretch.patches]
            commands = len(stretch.commands), ffi.new("command[]", stretch.commands)
            image = len(stretch.image), ffi.new("char[]", bytes(stretch.image))
            run = functools.partial(compiled.run_commands, *commands, len(patches), ffi.new("patch[]", patches), *image)
            inputs = [each for each in self._inputs[stretch.first_input : following.first_input] if each]
            strides, pointers = [each.strides for each in inputs], [each.pointer for each in inputs]
            stretches.append(Stretch(strides, pointers, run, list(map(output_builder, stretch.outputs))))
        allocations = [((block.size,), _BYTE) for block in blocks] + [(each.shape, each.dtype) for each in outputs]
        return Playbacks(allocations, stretches, self._plans).start

    # Writing the image

    def _append(self, ctype: Any, items: Sequence[Any]) -> int:
        """Append an array of `ctype` to the image, and return its offset."""
        image, size = self._stretches[-1].image, ffi.sizeof(ctype)
        start = len(image)
        image += bytes(size * len(items) + -size * len(items) % _ALIGNMENT)
        for index, item in enumerate(items):
            self._write(start + index * size, ctype, item)
        return start

    def _write(self, place: int, ctype: Any, value: Any) -> None:
        """Write `value` into the image as a `ctype`, with a patch for each pointer and each varying input in it."""
        stretch = self._stretches[-1]
        if (number := self._input_numbers.get(id(value))) is not None:
            known = self._inputs[number]
            if known is not None and known.pointer.args[0].item is not ctype:  # type: ignore[attr-defined]
                self.refusal = f"{value} goes to C as two types"
            self._inputs[number] = _Input(None, functools.partial(ffi.new, _pointer_to(ctype)))
            stretch.patches.append((place, number, 0, ffi.sizeof(ctype)))
        elif ctype.kind == "pointer":
            self._write_pointer(place, ctype.item, value)
        elif ctype.kind == "struct":
            for index, (name, field) in enumerate(ctype.fields):
                if isinstance(value, ffi.CData):
                    self._write(place + field.offset, field.type, getattr(value, name))
                elif (key := name if isinstance(value, dict) else index) in _given_fields(value):
                    self._write(place + field.offset, field.type, value[key])
        elif ctype.kind == "array":
            for index, item in enumerate(value):
                self._write(place + index * ffi.sizeof(ctype.item), ctype.item, item)
        else:
            stretch.image[place : place + ffi.sizeof(ctype)] = ffi.buffer(ffi.new(_pointer_to(ctype), value))[:]

    def _write_pointer(self, place: int, item: Any, value: Any) -> None:
        """Write a pointer to `item`: a patch into a region, a constant plan's address, or a copy inside the image."""
        stretch = self._stretches[-1]
        if isinstance(value, ffi.CData):
            if not (address := _address(value)):
                return
            if region := self._regions.find(address, address + 1):
                region.uses.append(self._command_count)
                stretch.patches.append((place, region, address - region.start, 0))
                return
            if not _has_pointers(item):
                if item.kind != "struct" and item.cname != "int64_t":  # structs and sizes are constant plans
                    self.refusal = f"a kernel gives C a {item.cname} array that is not from Device.empty"
                self._plans.append(value)
                stretch.image[place : place + 8] = ffi.buffer(ffi.new("uintptr_t *", address))[:]
                return
            value = list(value) if ffi.typeof(value).kind == "array" else [value[0]]
        stretch.patches.append((place, None, self._append(item, value), 0))

    def _view(self, output: Any) -> Any:
        if type(output) is RowSparse:
            return RowSparse(*map(self._view, output))
        region = self._regions.find(*byte_bounds(output)) if isinstance(output, np.ndarray) and output.size else None
        if region is None:
            self.refusal = self.refusal or "a kernel's result is not from Device.empty"
            return None
        region.is_output = True
        return _View(region, output.shape, output.dtype, output.ctypes.data - region.start, output.strides)


def _view_builder(slot: int, view: _View) -> Callable[[list[Any]], NDArray[Any]]:
    """Return a function that builds an output from the arrays of a replay."""
    region, shape, dtype, offset, strides = view
    if region.input_number is not None:
        size = region.end - region.start
        return lambda arrays: np.ndarray(shape, dtype, _bytes_of(arrays[slot], size), offset, strides)
    is_row_major = as_strided(np.empty(0, dtype), shape, strides).flags.c_contiguous
    if is_row_major and (shape, dtype) == (region.shape, region.dtype):
        return operator.itemgetter(slot)
    return lambda arrays: np.ndarray(shape, dtype, arrays[slot], offset, strides)


def _bytes_of(array: NDArray[Any], size: int) -> NDArray[Any]:
    """Return the memory from the first element of `array` to its last."""
    return array if array.flags.c_contiguous else as_strided(array, (size // array.itemsize,), (array.itemsize,))


def _first_element(array: NDArray[Any]) -> Any:
    return ffi.from_buffer(array[(slice(1),) * array.ndim].data)


def _address(pointer: Any) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def _given_fields(fields: Any) -> Any:
    return fields if isinstance(fields, dict) else range(len(fields))


@functools.cache
def _has_pointers(ctype: Any) -> bool:
    if ctype.kind == "struct":
        return any(_has_pointers(field.type) for _, field in ctype.fields)
    return _has_pointers(ctype.item) if ctype.kind == "array" else bool(ctype.kind == "pointer")
