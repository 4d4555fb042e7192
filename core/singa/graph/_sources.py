"""What a trace reads from outside itself: arguments, tensors, random draws and settings."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from singa.engine.device import HOST, Device
from singa.engine.random import Stream
from singa.engine.specs import Shape
from singa.engine.storage import Loan, Storage
from singa.graph import _changes, _functions, _trace
from singa.graph._array import BOOL, Array, read, value_of
from singa.graph._value import OBJECT, Data, DType, Value
from singa.tensor import Tensor, compute, convert
from singa.tensor.internal import FLOAT32, FLOAT64, INT32, data_of, is_as_stored, storage_of

_NEED_NO_CAST = FLOAT32, INT32, np.dtype(np.int64)
_LAYOUT = operator.attrgetter("device", "array.dtype", "is_parameter")
_LAYOUT_AND_ROLE = operator.attrgetter("device", "array.dtype", "spec.is_static", "spec.sparse_update")


class Argument(NamedTuple):
    """An array that was passed in, from any library, as its data and what describes that."""

    data: Data
    device: Device
    is_bool: bool
    lengths: NDArray[np.int32] | None

    def signature(self) -> tuple[Any, ...]:
        """All that a trace can depend on, and the strides, which a recording of the kernels depends on."""
        data = self.data
        return (
            data.shape,
            data.dtype,
            self.device is HOST and data.strides,
            self.device,
            self.is_bool,
            self.lengths is None,
        )

    def as_array(self) -> Array:
        value = Value(self.data.shape, self.data.dtype, self.device, self.data)
        lengths = None if self.lengths is None else _functions.constant(self.lengths)
        return Array(value, BOOL if self.is_bool else None, lengths)


def argument(what: str, x: Any, *, copy: bool) -> Argument:
    """`x` as an `Argument`. Without `copy`, a NumPy array must not change for as long as results depend on it."""
    if type(x) is np.ndarray and x.dtype in _NEED_NO_CAST and not copy and x.flags.aligned:
        return Argument(x, HOST, False, None)
    if isinstance(x, Array):
        return Argument(read(x), x.device, x.dtype == BOOL, None if x.lengths is None else read(x.lengths))
    if isinstance(x, Tensor):
        storage, data = storage_of(x), data_of(x)
        if data.dtype == INT32 and x.device is not HOST:
            return Argument(x.device.to_host(data), HOST, False, x.lengths)
        if storage.spec is not None or (storage.exported and copy):
            data = compute.clone(data, x.device)
        storage.borrowed = storage.borrowed or (storage.spec is None and not storage.exported)
        return Argument(data, x.device, False, x.lengths)
    given = convert.any_rank(what, x)
    dtype, kind = given.dtype, given.dtype.kind
    if kind in "iu":
        dtype = dtype if dtype.isnative else dtype.newbyteorder()
    elif dtype != FLOAT32:
        dtype = FLOAT64 if dtype.itemsize > 4 else FLOAT32
    data = convert.cast(what, given, dtype)
    if copy and data is given:
        data = compute.clone(given, HOST)
    return Argument(data, HOST, kind == "b", None)


def argument_array(what: str, x: Any) -> Array:
    """The result of a user's code as an Array. A Tensor becomes a constant, even if it is a parameter."""
    return x if isinstance(x, Array) else argument(what, x, copy=True).as_array()


def as_array(what: str, x: Any, *, copy: bool = True) -> Array:
    """`x` as an Array, from an Array, a Tensor or another library's array. For `copy`, see `argument`."""
    if isinstance(x, Array):
        return x
    return from_tensor(x) if isinstance(x, Tensor) else argument(what, x, copy=copy).as_array()


def from_tensor(tensor: Tensor) -> Array:
    """The values that `tensor` has now. A replay reads them again at each run."""
    x = Array(leaf(storage_of(tensor)))
    if is_as_stored(tensor):
        return x
    if tensor.is_transpose():
        return _functions.permute(_functions.reshape(x, tensor.shape[::-1]), (1, 0))
    x = _functions.reshape(x, tensor.shape or (0,))
    return x if tensor.lengths is None else Array(value_of(x), None, _functions.constant(tensor.lengths))


def leaf(storage: Storage) -> Value:
    """The value of `storage` in the open trace. It becomes a source of gradients for each tape that wants it."""
    trace = _trace.current()
    if storage in trace.writes:
        return trace.writes[storage]
    value, version = trace.leaves.get(storage, (None, None))
    if value is None or version != storage.version:
        value = _new_leaf(trace, storage)
        trace.leaves[storage] = value, storage.version
    for watch in trace.watches:
        if value not in watch.values and watch.wants(storage) and value.dtype.kind == "f":
            watch.values.add(value)
            watch.leaves.setdefault(storage, []).append(value)
    return value


def _new_leaf(trace: _trace.Trace, storage: Storage) -> Value:
    array, spec = storage.array, storage.spec
    value = Value(array.shape, array.dtype, HOST if array.dtype == INT32 else storage.device)
    if trace.replay_info:
        # These run for each parameter at each step, so they are built from callables that are implemented in C.
        contents = operator.attrgetter("array") if value.device is storage.device else _contents
        trace.replay_info.sources[value] = functools.partial(contents, storage)
        assume(functools.partial(_LAYOUT if spec is None else _LAYOUT_AND_ROLE, storage))
        value.loan = Loan()
    elif storage.exported:  # another library may write to it unseen
        value.data = compute.clone(_contents(storage), value.device)
    elif spec is None:
        value.data, storage.borrowed = _contents(storage), True
    else:
        value.data, value.loan = array, storage.lend()
    value.sparse_gradient = spec is not None and spec.sparse_update
    return value


def _contents(storage: Storage) -> Data:
    return storage.device.to_host(storage.array) if storage.array.dtype == INT32 else storage.array


def write(tensor: Tensor, new: Array) -> None:
    """Give `tensor` these values once the trace has run. Later operations of the trace see them at once."""
    _trace.current().writes[storage_of(tensor)] = value_of(new)


def draw(stream: Stream, sample_size: int) -> Array:
    """The stream's next `Draw`, as a kernel's argument. See `Stream.next_draw`."""
    value, take = Value((), OBJECT, HOST), functools.partial(_changes.next_draw, stream, sample_size)
    if replay_info := _trace.current().replay_info:
        replay_info.sources[value], replay_info.draws = take, True
    else:
        value.data = take()
    return Array(value)


def placeholder(shape: Shape, dtype: DType, device: Device) -> Array:
    """An array without values, for a trace that is only inspected or is run later."""
    return Array(Value(shape, dtype, device))


def assume(setting: Callable[[], object]) -> None:
    """Declare that a replay of this trace is valid only while ``setting()`` returns what it returns now."""
    if replay_info := _trace.current().replay_info:
        replay_info.assumed.append(setting())
        replay_info.settings.append(setting)


def on_replay(action: Callable[[], object]) -> None:
    """Call `action` now, and again whenever this trace is replayed after a different one."""
    action()
    if replay_info := _trace.current().replay_info:
        replay_info.notes.append(action)
