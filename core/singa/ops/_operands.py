"""Converting what users pass into arrays of one dtype on one device.

`what` is the name of the calling function, for error messages.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from singa import _checks, graph
from singa.engine import dispatch, registry, selection
from singa.engine.device import HOST, Device
from singa.errors import ArgumentError, ArgumentTypeError, ShapeError, SingaError
from singa.graph import BOOL, Array, DType
from singa.ops._dtypes import checked_dtype, float32, int64, promoted
from singa.tensor import Tensor, convert

_NUMBERS = bool, int, float


def default_device() -> Device:
    """The device of ``layer.engine``."""
    name = selection.current().lower()
    engines = registry.installed()
    return engines.device(
        (dispatch.best_engine(HOST.kind) if name == selection.AUTO else engines.usable(name)).device_kind
    )


def chosen_device(what: str, device: Any, operands: Sequence[Any] = ()) -> Device:
    """`device`, or if that is None, the device of an operation on `operands`."""
    return common_device(operands) if device is None else convert.device(f"{what}: device", device)


@graph.traced
def asarray(obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None) -> Array:
    """An array from a number, nested lists, a Tensor, or any library's array.

    An Array or a Tensor keeps its dtype and device. Other floats become float32, on the device of ``layer.engine``.

    >>> asarray([[1.0, 2.0]]).dtype, asarray(range(3)).dtype
    (dtype('float32'), dtype('int64'))
    """
    wanted = None if dtype is None else checked_dtype("asarray", dtype)
    x = _from_python("asarray", obj, wanted) if not graph.is_array(obj) else unconverted("asarray", obj, numbers=False)
    y = converted(x, common_dtype([x]) if wanted is None else wanted, chosen_device("asarray", device, [x]))
    if copy is False and not (isinstance(x, Array) and (x.dtype, x.device) == (y.dtype, y.device)):
        raise ArgumentError(f"asarray cannot take {_checks.kind_of(obj)} as {y.dtype} on {y.device} without a copy.")
    return y


@graph.traced
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    """`x` with another dtype. `copy` makes no difference, since arrays never change."""
    x = unconverted("astype", x, numbers=False)
    return converted(x, checked_dtype("astype", dtype), chosen_device("astype", device, [x]))


@graph.traced
def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype of arithmetic on these arrays, dtypes and numbers."""
    if not arrays_and_dtypes:
        raise ArgumentError("result_type needs at least one array or dtype.")
    return common_dtype(
        [
            checked_dtype("result_type", x) if isinstance(x, np.dtype | type | str) else unconverted("result_type", x)
            for x in arrays_and_dtypes
        ]
    )


def operand(what: str, x: Any) -> Array:
    """`x` as an Array, like `asarray`."""
    return x if type(x) is Array else arrays(what, [x])[0]


def floats(what: str, x: Any) -> Array:
    """As `operand`, but integers and booleans become float32."""
    return x if type(x) is Array and x.dtype is float32 else arrays(what, [x], floating=True)[0]


def arrays(what: str, given: Sequence[Any], *, floating: bool = False) -> list[Array]:
    """`given` as arrays of one dtype on one device."""
    operands, dtype, device = promote(what, given, floating=floating)
    return [x if isinstance(x, Array) else number(what, x, dtype, device) for x in operands]


def number(what: str, x: float, dtype: DType, device: Device = HOST) -> Array:
    """A Python number as an array of shape ()."""
    return converted(_from_python(what, x, dtype), dtype, device)


def promote(what: str, given: Sequence[Any], *, floating: bool = False) -> tuple[Sequence[Any], DType, Device]:
    """As `arrays`, but returns ``(operands, dtype, device)``.

    Python numbers stay numbers, since kernels take them by value.
    """
    device = None
    for x in given:
        if type(x) is Array and x.dtype is float32 and (device is None or x.device is device):
            device = x.device
        elif type(x) not in _NUMBERS:
            break
    else:
        if device is not None:  # the usual case, with nothing to convert
            return given, float32, device
    operands = [unconverted(what, x) for x in given]
    dtype = common_dtype([*operands, 0.0] if floating else operands)
    device = common_device(operands) if dtype.kind in "fb" else HOST
    return [x if type(x) in _NUMBERS else converted(x, dtype, device) for x in operands], dtype, device


def unconverted(what: str, x: Any, *, numbers: bool = True) -> Any:
    """An Array for an Array or a Tensor. Anything else becomes a NumPy array or, with `numbers`, a Python number.

    Those have no dtype and device yet: `converted` gives them the ones of the operation.
    """
    if isinstance(x, Array):
        return Array(graph.value_of(x)) if isinstance(x, graph.ParameterArray) else x
    if isinstance(x, Tensor):
        return graph.from_tensor(x)
    if numbers and isinstance(x, int | float | np.integer | np.floating | np.bool_):
        return np.asarray(x).item() if isinstance(x, np.generic) else x if type(x) in _NUMBERS else x + 0
    return convert.any_rank(f"{what}: an operand", x) if graph.is_array(x) else _from_python(what, x)


def common_dtype(operands: Sequence[Any]) -> DType:
    """The dtype of an operation on `operands`, which are dtypes or results of `unconverted`.

    Python numbers and NumPy's float arrays take the dtype of any Array of their kind.
    """
    dtypes = []
    for x in operands:
        if type(x) is float or (isinstance(x, np.ndarray) and x.dtype.kind == "f"):
            dtypes.append(float32)
        elif type(x) not in _NUMBERS:
            dtypes.append(x if isinstance(x, np.dtype) else x.dtype)
    dtype = promoted(dtypes)
    return int64 if dtype == BOOL and int in map(type, operands) else dtype


def common_device(operands: Sequence[Any]) -> Device:
    """The first of the operands' devices that is not the host. Integers are ignored, since they are always there."""
    devices = [x.device for x in operands if isinstance(x, Array) and x.dtype.kind in "fb"]
    return next((device for device in devices if device is not HOST), HOST) if devices else default_device()


def converted(x: Any, dtype: DType, device: Device) -> Array:
    """An Array or a NumPy array as `dtype`, on `device` unless that is an integer type."""
    if dtype.kind in "iu":
        device = HOST
    if isinstance(x, np.ndarray):
        with np.errstate(over="ignore", invalid="ignore"):
            y = graph.constant(x.astype(BOOL).astype(float32) if dtype == BOOL else x.astype(dtype), device)
    elif dtype != BOOL:
        y = graph.move(x, device, dtype)
    elif x.dtype.kind == "f":
        y = graph.move(graph.elementwise("not_equal", [x, 0.0], x.shape, x.dtype, x.device), device, float32)
    else:
        y = graph.move(graph.move(x, HOST, BOOL) if x.dtype.kind in "iu" else x, device, float32)
    return graph.with_dtype(y, BOOL) if dtype == BOOL else y


def _from_python(what: str, obj: Any, dtype: DType | None = None) -> Any:
    """A number or nested lists as a NumPy array. An integer must fit `dtype`."""
    try:
        values = np.asarray(obj)
        if dtype is not None and values.dtype.kind in "iu":
            values = np.asarray(obj, dtype)
    except SingaError:
        raise
    except OverflowError as error:
        raise ArgumentError(f"{what}: {error}.") from None
    except ValueError:
        raise ShapeError(f"{what}: the items of a list must all have one shape.") from None
    if values.dtype.kind not in "fiub":
        raise ArgumentTypeError(f"{what} takes arrays and real numbers of up to 64 bits, got {obj!r:.80}.")
    return values
