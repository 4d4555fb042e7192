"""Random calls of each function of `singa.ops`, and an oracle for them made of NumPy and PyTorch."""

import types
import zlib

import numpy as np
import pytest

from singa import ops
from support.arrays import broadcastable, shape, values

torch = pytest.importorskip("torch")


def _through_torch(function):
    return lambda x, **options: function(torch.from_numpy(np.array(x)), **options).numpy()


F = torch.nn.functional
ORACLE = types.SimpleNamespace(
    **{name: getattr(np, name) for name in ops.__all__ if hasattr(np, name)}
    | {name: _through_torch(getattr(F, name)) for name in ("relu", "relu6", "elu", "gelu", "silu", "softplus")}
    | {name: _through_torch(getattr(torch, name)) for name in ("erf", "sigmoid", "softmax", "log_softmax", "logsumexp")}
    | {"hard_swish": _through_torch(F.hardswish)}
)

DOMAINS = {
    **dict.fromkeys(("sqrt", "log", "log2", "log10", "log1p", "reciprocal"), (0.2, 4)),
    **dict.fromkeys(("asin", "acos", "atanh", "tan"), (-0.9, 0.9)),
    **dict.fromkeys(("relu6", "hard_swish", "softplus"), (-8, 8)),
    "acosh": (1.2, 4),
    "pow": (0.3, 2),
    **dict.fromkeys(("divide", "floor_divide", "remainder"), (0.3, 3)),
}
UNARY = str.split("""
    abs acos acosh asin asinh atan atanh ceil cos cosh exp expm1 floor isfinite isinf isnan log log1p log2 log10
    logical_not negative positive reciprocal round sign signbit sin sinh sqrt square tan tanh trunc erf sigmoid relu
    relu6 elu gelu silu softplus hard_swish zeros_like ones_like
""")
BINARY = str.split("""
    add subtract multiply divide floor_divide remainder pow maximum minimum atan2 hypot copysign nextafter logaddexp
    equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor
""")
BITWISE = str.split("bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift")
REDUCTIONS = str.split("sum prod mean max min var std any all count_nonzero")
CASES = {}
"""For each name, a function that takes a random generator and returns the arguments of `support.arrays.check`."""


def case(*names):
    """Register ``draw(rng, function name)`` under each of `names`, whose first word is the function's name."""

    def register(draw):
        CASES.update({name: lambda rng, name=name: draw(rng, name.partition(" ")[0]) for name in names})

    return register


def call(name, *args, **options):
    return lambda xp, *arrays: getattr(xp, name)(*arrays, *args, **options)


def array(rng, least=0, most=4):
    return values(rng, shape(rng, least, most))


def one_axis(rng, x):
    return int(rng.integers(-x.ndim, x.ndim))


def some_axes(rng, x):
    axes = tuple(int(axis - x.ndim * rng.integers(2)) for axis in rng.permutation(x.ndim)[: rng.integers(x.ndim + 1)])
    return [None, axes, axes, axes[0] if axes else None][rng.integers(4)]


def flag(rng):
    return bool(rng.integers(2))


def pair(rng):
    target = shape(rng)
    return broadcastable(rng, target), broadcastable(rng, target)


@case(*UNARY)
def _(rng, name):
    return call(name), values(rng, shape(rng), *DOMAINS.get(name, (-2, 2)))


@case(*BINARY)
def _(rng, name):
    return call(name), *(values(rng, sizes, *DOMAINS.get(name, (-2, 2))) for sizes in pair(rng))


@case(*(f"{name} with a number" for name in BINARY))
def _(rng, name):
    x, number = values(rng, shape(rng), *DOMAINS.get(name, (-2, 2))), [0.75, 1, 2, 3][rng.integers(4)]
    return (call(name, number) if flag(rng) else lambda xp, x: getattr(xp, name)(number, x)), x


@case(*BITWISE)
def _(rng, name):
    return call(name), *(rng.integers(0, 9, sizes) for sizes in pair(rng))


@case("bitwise_invert")
def _(rng, name):
    return call(name), rng.integers(0, 2, shape(rng)).astype(bool if flag(rng) else np.int16)


@case("gelu by tanh")
def _(rng, name):
    return call(name, approximate="tanh"), array(rng)


@case("elu with alpha")
def _(rng, name):
    return call(name, alpha=0.3), array(rng)


@case("where")
def _(rng, name):
    target = shape(rng)
    return call(name), rng.random(target) < 0.5, *(values(rng, broadcastable(rng, target)) for _ in range(2))


@case("clip")
def _(rng, name):
    x = array(rng)
    if flag(rng):
        return call(name, *[(-1, 1), (None, 0.5), (-0.5, None)][rng.integers(3)]), x
    return (
        call(name),
        x,
        values(rng, broadcastable(rng, x.shape), -1, 0),
        values(rng, broadcastable(rng, x.shape), 0, 1),
    )


@case(*REDUCTIONS)
def _(rng, name):
    x = array(rng, most=3)
    x = x * (x > 0) if name in ("any", "all", "count_nonzero") else values(rng, x.shape, 0.5, 1.4)
    return call(name, axis=some_axes(rng, x), keepdims=flag(rng)), x


@case("var with a correction", "std with a correction")
def _(rng, name):
    return call(name, axis=-1, correction=1), values(rng, (*shape(rng, most=2), 3))


@case("logsumexp")
def _(rng, name):
    x = array(rng, 1)
    return call(name, axis=some_axes(rng, x) or 0, keepdims=flag(rng)), x


@case("softmax", "log_softmax", "sort", "argsort")
def _(rng, name):
    x = array(rng, 1)
    return call(name, axis=one_axis(rng, x)), x


@case("argmax", "argmin")
def _(rng, name):
    x = array(rng, 1)
    return call(name, axis=one_axis(rng, x) if flag(rng) else None, keepdims=flag(rng)), x


@case("cumulative_sum", "cumulative_prod")
def _(rng, name):
    x = values(rng, (*shape(rng, most=1), rng.integers(1, 10)), -1.3, 1.3)
    return call(name, axis=one_axis(rng, x), include_initial=flag(rng)), x


@case("diff")
def _(rng, name):
    x, n = array(rng, 1, 3), int(rng.integers(1, 4))
    axis = one_axis(rng, x)
    return (lambda xp, x, y: xp.diff(x, axis=axis, n=n, prepend=y, append=x)), x, values(rng, x.shape)


@case("searchsorted")
def _(rng, name):
    return call(name, side="left" if flag(rng) else "right"), np.sort(values(rng, 6).round()), array(rng).round()


@case("nonzero")
def _(rng, name):
    return (lambda xp, x: xp.stack(xp.nonzero(x))), array(rng, 1).round()


@case("matmul")
def _(rng, name):
    (m, k, n), batch = shape(rng, 3, 3), shape(rng, most=2)
    left = (k,) if rng.random() < 0.2 else (*broadcastable(rng, batch), m, k)
    right = (k,) if rng.random() < 0.2 else (*broadcastable(rng, batch), k, n)
    return call(name), values(rng, left), values(rng, right)


@case("matmul of stacks")
def _(rng, name):
    m, k, n = shape(rng, 3, 3)
    return call(name), values(rng, (2, 1, m, k)), values(rng, (3, k, n))


@case("tensordot")
def _(rng, name):
    common = shape(rng, most=2)
    a, b = values(rng, shape(rng, most=2) + common), values(rng, common + shape(rng, most=2))
    if flag(rng):
        return call(name, axes=len(common)), a, b
    return call(name, axes=(list(range(len(common)))[::-1], list(range(len(common))))), a.T, b


@case("vecdot")
def _(rng, name):
    x = array(rng, 2)
    return call(name, axis=-2), x, values(rng, (*broadcastable(rng, x.shape[:-2]), x.shape[-2], 1))


@case("matrix_transpose")
def _(rng, name):
    return call(name), array(rng, 2)


@case("tril", "triu")
def _(rng, name):
    return call(name, k=int(rng.integers(-2, 3))), array(rng, 2)


@case("reshape")
def _(rng, name):
    x = array(rng, 1)
    return call(name, (*rng.permutation(x.shape)[1:].tolist(), -1)), x


@case("expand_dims")
def _(rng, name):
    x = array(rng)
    return call(name, axis=int(rng.integers(-x.ndim - 1, x.ndim + 1))), x


@case("squeeze")
def _(rng, name):
    return call(name, axis=(0, -1) if flag(rng) else 0), values(rng, (1, *shape(rng, most=2), 1))


@case("permute_dims")
def _(rng, name):
    x = values(rng, rng.integers(1, 3, rng.integers(7)))
    return call(name, tuple(rng.permutation(x.ndim).tolist())), x


@case("moveaxis")
def _(rng, name):
    x = array(rng, 2)
    return call(name, *(tuple(rng.permutation(x.ndim)[:2].tolist()) for _ in range(2))), x


@case("broadcast_to")
def _(rng, name):
    target = shape(rng)
    return call(name, target), values(rng, broadcastable(rng, target))


@case("broadcast_arrays")
def _(rng, name):
    return (lambda xp, a, b: xp.stack(xp.broadcast_arrays(a, b))), *(values(rng, sizes) for sizes in pair(rng))


@case("meshgrid")
def _(rng, name):
    indexing = "xy" if flag(rng) else "ij"
    return (lambda xp, *xs: xp.stack(xp.meshgrid(*xs, indexing=indexing))), *(values(rng, n) for n in shape(rng, 1, 3))


@case("concat")
def _(rng, name):
    x = array(rng, 1, 3)
    axis = one_axis(rng, x)
    other = values(rng, x.take([0] * rng.integers(3), axis).shape)
    axis = axis if rng.random() < 0.8 else None
    return (lambda xp, a, b: xp.concat([a, b, a], axis=axis)), x, other


@case("stack")
def _(rng, name):
    x = array(rng, most=3)
    axis = int(rng.integers(-x.ndim - 1, x.ndim + 1))
    return (lambda xp, a, b: xp.stack([a, b], axis=axis)), x, values(rng, x.shape)


@case("unstack")
def _(rng, name):
    x = array(rng, 1)
    axis = one_axis(rng, x)
    return (lambda xp, x: xp.stack(xp.unstack(x, axis=axis)[::-2])), x


@case("flip")
def _(rng, name):
    x = array(rng)
    return call(name, axis=some_axes(rng, x)), x


@case("roll")
def _(rng, name):
    x = array(rng, 1)
    axes = some_axes(rng, x) or None
    shift = tuple(rng.integers(-6, 7, len(axes)).tolist()) if isinstance(axes, tuple) and flag(rng) else 3
    return call(name, shift, axis=axes), x


@case("tile")
def _(rng, name):
    return call(name, shape(rng, most=3)), array(rng, most=2)


@case("repeat")
def _(rng, name):
    x = array(rng, 1, 3)
    axis = one_axis(rng, x)
    return (call(name, 2) if flag(rng) else call(name, rng.integers(0, 3, x.shape[axis]), axis=axis)), x


@case("pad")
def _(rng, name):
    x, mode = array(rng, 1, 3), str(rng.choice(["edge", "reflect", "symmetric", "wrap"]))
    return call(name, rng.integers(0, 4, (x.ndim, 2)).tolist(), mode), x


@case("pad with a constant")
def _(rng, name):
    return call(name, [1, (0, 2)][rng.integers(2)], constant_values=int(rng.integers(2))), array(rng, 1, 3)


@case("take")
def _(rng, name):
    x = array(rng, 1)
    axis = one_axis(rng, x)
    return call(name, axis=axis), x, rng.integers(-x.shape[axis], x.shape[axis], shape(rng, most=2))


@case("take_along_axis")
def _(rng, name):
    x = array(rng, 1)
    axis = one_axis(rng, x)
    sizes = [3 if at == axis % x.ndim else size if flag(rng) else 1 for at, size in enumerate(x.shape)]
    return call(name, axis=axis), x, rng.integers(-x.shape[axis], x.shape[axis], sizes)


@case("full_like")
def _(rng, name):
    return call(name, 3), array(rng)


def generator(name):
    return np.random.default_rng(zlib.crc32(name.encode()))
