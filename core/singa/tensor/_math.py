"""Tensor arithmetic as functions. Each runs on the device of its first tensor."""

import math
from typing import Any

import numpy as np

from singa import _checks
from singa.engine import dispatch, precision, specs
from singa.engine.device import HOST
from singa.errors import ArgumentError, ShapeError
from singa.tensor import compute
from singa.tensor._tensor import Operand, Tensor, TensorLike, as_tensor, host_values, wrap
from singa.tensor._transfer import from_numpy, target


def _unary(op: str, t: TensorLike) -> Tensor:
    return as_tensor(f"{op}: t", t)._unary(op)


def _binary(op: str, lhs: TensorLike, rhs: Operand, out: Tensor | None = None) -> Tensor:
    return _written_to(op, as_tensor(f"{op}: the left operand", lhs)._binary(op, rhs), out)


def _written_to(what: str, result: Tensor, out: Tensor | None) -> Tensor:
    return result if out is None else target(f"{what}: the output", out)._update(result)


def abs(t: TensorLike) -> Tensor:
    """``|t|``, element by element."""
    return _unary("abs", t)


def exp(t: TensorLike) -> Tensor:
    """``e^t``, element by element."""
    return _unary("exp", t)


def log(t: TensorLike) -> Tensor:
    """The natural logarithm: -inf for 0, and NaN below that."""
    return _unary("log", t)


def sigmoid(t: TensorLike) -> Tensor:
    """``1 / (1 + e^-t)``, element by element."""
    return _unary("sigmoid", t)


def sign(t: TensorLike) -> Tensor:
    """-1, 0 or 1 for each element."""
    return _unary("sign", t)


def sqrt(t: TensorLike) -> Tensor:
    """The square root: NaN below 0."""
    return _unary("sqrt", t)


def square(t: TensorLike) -> Tensor:
    """``t · t``, element by element."""
    return _unary("square", t)


def tanh(t: TensorLike) -> Tensor:
    """The hyperbolic tangent of each element."""
    return _unary("tanh", t)


def relu(t: TensorLike) -> Tensor:
    """``max(t, 0)``, element by element."""
    return as_tensor("relu: t", t)._unary("clamp", 0.0, math.inf)


def pow(t: TensorLike, x: Operand, out: Tensor | None = None) -> Tensor:
    """`t` to the power `x`, written to `out` if that is given."""
    return _binary("pow", t, x, out)


def lt(t: TensorLike, x: Operand) -> Tensor:
    """1 where ``t < x``, and 0 elsewhere."""
    return _binary("lt", t, x)


def le(t: TensorLike, x: Operand) -> Tensor:
    """1 where ``t <= x``, and 0 elsewhere."""
    return _binary("le", t, x)


def gt(t: TensorLike, x: Operand) -> Tensor:
    """1 where ``t > x``, and 0 elsewhere."""
    return _binary("gt", t, x)


def ge(t: TensorLike, x: Operand) -> Tensor:
    """1 where ``t >= x``, and 0 elsewhere."""
    return _binary("ge", t, x)


def add(lhs: TensorLike, rhs: Operand, ret: Tensor | None = None) -> Tensor:
    """``lhs + rhs``, written to `ret` if that is given."""
    return _binary("add", lhs, rhs, ret)


def sub(lhs: TensorLike, rhs: Operand, ret: Tensor | None = None) -> Tensor:
    """``lhs - rhs``, written to `ret` if that is given."""
    return _binary("sub", lhs, rhs, ret)


def eltwise_mult(lhs: TensorLike, rhs: Operand, ret: Tensor | None = None) -> Tensor:
    """``lhs * rhs``, written to `ret` if that is given."""
    return _binary("mul", lhs, rhs, ret)


def div(lhs: TensorLike, rhs: Operand, ret: Tensor | None = None) -> Tensor:
    """``lhs / rhs``, written to `ret` if that is given."""
    return _binary("div", lhs, rhs, ret)


def axpy(alpha: float, x: TensorLike, y: Tensor) -> Tensor:
    """``y += alpha · x``; returns `y`."""
    return target("axpy: y", y)._update(y._binary("axpby", x, 1.0, _checks.real("axpy: alpha", alpha)))


def add_row(alpha: float, v: TensorLike, beta: float, M: Tensor) -> Tensor:
    """Each row m of `M` becomes ``alpha·v + beta·m``; returns `M`."""
    return _add_scaled_vector("row", alpha, v, beta, M)


def add_column(alpha: float, v: TensorLike, beta: float, M: Tensor) -> Tensor:
    """Each column m of `M` becomes ``alpha·v + beta·m``; returns `M`."""
    return _add_scaled_vector("column", alpha, v, beta, M)


def _add_scaled_vector(along: str, alpha: float, v: TensorLike, beta: float, M: Tensor) -> Tensor:
    weights = _checks.real(f"add_{along}: beta", beta), _checks.real(f"add_{along}: alpha", alpha)
    return target(f"add_{along}: M", M)._update(M._broadcast("axpby", v, along, *weights))


def sum(t: TensorLike, axis: int | None = None) -> Any:
    """The sum of all elements, as a float. With an `axis`, a matrix's sums along it, as a vector."""
    tensor = as_tensor("sum: t", t)
    along = None if axis is None else _checks.integer("sum: axis", axis, -2, 1) % 2
    if along is None or tensor.ndim() == 1:
        return tensor._total("sum")
    tensor._matrix_shape("sum along an axis")
    return wrap(compute.reduce("sum", tensor._floats(), tensor.device, along), tensor.device)


def average(t: TensorLike, axis: int | None = None) -> Any:
    """The mean of all elements, as a float. With an `axis`, a matrix's means along it, as a vector."""
    tensor = as_tensor("average: t", t)
    if not tensor.size():
        raise ShapeError(f"average: a tensor of shape {tensor.shape} has no elements.")
    return sum(tensor, axis) / (tensor.size() if axis is None or tensor.ndim() == 1 else tensor.shape[axis])


def sum_rows(M: TensorLike) -> Tensor:
    """The sum of a matrix's rows, of shape ``(1, columns)``."""
    columns = as_tensor("sum_rows: M", M)._matrix_shape("sum_rows")[1]
    sums: Tensor = sum(M, 0)
    return sums._reshaped((1, columns))


def sum_columns(M: TensorLike) -> Tensor:
    """The sum of a matrix's columns, of shape ``(rows, 1)``."""
    rows = as_tensor("sum_columns: M", M)._matrix_shape("sum_columns")[0]
    sums: Tensor = sum(M, 1)
    return sums._reshaped((rows, 1))


def softmax(t: TensorLike, out: Tensor | None = None) -> Tensor:
    """``exp(t) / sum(exp(t))`` over the last axis, written to `out` if that is given."""
    tensor = as_tensor("softmax: t", t)
    if not tensor.size():
        raise ShapeError(f"softmax: a tensor of shape {tensor.shape} has no elements.")
    matrix = tensor._reshaped((tensor.size() // tensor.shape[-1], tensor.shape[-1]))._floats()
    result = dispatch.run(specs.Softmax(matrix.shape, dtype=compute.NAMES[matrix.dtype]), tensor.device, matrix)
    return _written_to("softmax", tensor._like(result), out)


def mult(A: TensorLike, B: TensorLike, C: Tensor | None = None, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    """The matrix product ``alpha·A·B + beta·C``, written to `C` if that is given. `B` may be a vector.

    >>> np.asarray(mult(np.array([[1.0, 2.0], [3.0, 4.0]]), np.ones(2))).tolist()
    [3.0, 7.0]
    """
    alpha, beta = _checks.real("mult: alpha", alpha), _checks.real("mult: beta", beta)
    left = as_tensor("mult: A", A)
    right = as_tensor("mult: B", B, left._floats().dtype)
    m, k = left._matrix_shape("mult: A")
    if right.ndim() not in (1, 2) or right.shape[0] != k or not left.size() or not right.size():
        raise ShapeError(f"mult: cannot multiply shapes {left.shape} and {right.shape}.")
    shape, n = (m, *right.shape[1:]), right.size() // k
    if C is not None and target("mult: C", C).shape != shape and (C.size() != m * n or min(m, n) > 1):
        raise ShapeError(f"mult: the product has shape {shape}, but C has {C.shape}.")
    a = (left.T() if left.is_transpose() else left)._floats()
    b = (right.T() if right.is_transpose() else right._reshaped((k, n)))._on(left.device, a.dtype)
    spec = specs.Matmul(m, n, k, left.is_transpose(), right.is_transpose(), dtype=compute.NAMES[a.dtype])
    result = wrap(dispatch.run(precision.with_precision(spec), left.device, a, b), left.device)._reshaped(shape)
    if C is not None and beta:
        result = result._binary("axpby", C, alpha, beta)
    elif alpha != 1:
        result = result * alpha
    return _written_to("mult", result, C)


def einsum(ops: str, *operands: TensorLike) -> Tensor:
    """Einstein summation of two tensors, such as ``'ij,jk->ik'``. It runs on the host."""
    if len(operands) != 2 or _checks.text("einsum: ops", ops).count(",") != 1 or "->" not in ops:
        raise ArgumentError(f"einsum takes two operands and an explicit '->', got {ops!r} and {len(operands)}.")
    arrays = [host_values("einsum: an operand", operand) for operand in operands]
    sizes: dict[str, int] = {}
    for letters, array in zip(ops.replace(" ", "").partition("->")[0].split(","), arrays, strict=True):
        axes = zip(letters, array.shape, strict=False)
        if len(letters) != array.ndim or any(sizes.setdefault(letter, size) != size for letter, size in axes):
            raise ShapeError(f"einsum: {ops!r} does not fit shapes {arrays[0].shape} and {arrays[1].shape}.")
    try:
        result = np.atleast_1d(np.einsum(ops, *arrays))
    except ValueError as error:
        raise ArgumentError(f"einsum: {error}") from error
    all_tensors = all(isinstance(operand, Tensor) for operand in operands)
    return wrap(result, HOST) if all_tensors and result.dtype == arrays[0].dtype else from_numpy(result)


def bernoulli(p: float, t: Tensor) -> Tensor:
    """`Tensor.bernoulli`; returns `t`."""
    target("bernoulli: t", t).bernoulli(p)
    return t


def gaussian(mean: float, std: float, t: Tensor) -> Tensor:
    """`Tensor.gaussian`; returns `t`."""
    target("gaussian: t", t).gaussian(mean, std)
    return t


def uniform(low: float, high: float, t: Tensor) -> Tensor:
    """`Tensor.uniform`; returns `t`."""
    target("uniform: t", t).uniform(low, high)
    return t
