"""Arrays as users and other libraries meet them: names, dtypes, devices, operators, lengths and errors."""

import inspect
import operator
import pickle

import numpy as np
import pytest

from singa import device, errors, layer, ops, tensor
from support.arrays import assert_same, check, values

X = np.arange(24.0).reshape(2, 3, 4)


def test_the_names_and_signatures_of_the_standard():
    strict = pytest.importorskip("array_api_strict")
    left_out = {"complex64", "complex128", "conj", "imag", "real", "fft", "linalg"}
    after_2024 = {"broadcast_shapes", "isin"}
    for name in set(strict.__all__) - left_out - after_2024:
        if "strict" in name.lower() or name.startswith("unique_") or name in ("Device", "__version__"):
            continue
        ours, theirs = getattr(ops, name), getattr(strict, name)
        if inspect.isfunction(theirs) and name != "expand_dims":  # its axis lost the default after 2024
            assert parameters(ours) == parameters(theirs), name


def parameters(function):
    def default(value):
        return value if value is inspect.Parameter.empty or isinstance(value, int | float | str) else None

    found = inspect.signature(function).parameters.values()
    return [(p.kind, None if p.kind is p.POSITIONAL_ONLY else p.name, default(p.default)) for p in found]


def test_inspection():
    info = ops.ones(1).__array_namespace__(api_version=ops.__array_api_version__).__array_namespace_info__()
    assert info.default_dtypes()["real floating"] == ops.zeros(1).dtype
    assert info.default_dtypes()["indexing"] == ops.argmax(X).dtype
    assert info.dtypes(kind="real floating") == {"float32": ops.float32, "float64": ops.float64}
    assert ops.zeros(1).device in info.devices()
    assert ops.ones((1,) * info.capabilities()["max dimensions"]).sum().item() == 1
    assert (ops.finfo(ops.empty(1)).bits, ops.iinfo(ops.uint8).max) == (32, 255)
    assert ops.isdtype(ops.int8, ("bool", "integral")) and not ops.isdtype(ops.bool, "numeric")
    assert ops.can_cast(ops.int64, ops.float32) and not ops.can_cast(ops.float64, ops.float32)


def test_einops(host_engine):
    einops = pytest.importorskip("einops")
    from einops import array_api

    def f(xp, x):
        api = array_api if xp is ops else einops
        y = api.reduce(api.rearrange(x, "b c (h w) -> b h (w c)", h=2), "b h (k 2) -> b h k", "max")
        packed, shapes = api.pack([api.repeat(y, "b h k -> b (h 2) k"), api.reduce(x, "b c n -> b", "mean")], "b *")
        return api.unpack(packed, shapes, "b *")[0] + api.rearrange([x[:, 0], x[:, 1]], "n b w -> b w n")[..., :1]

    rng = np.random.default_rng(0)
    check(rng, f, values(rng, (2, 3, 4)))


def typed(name):
    return ops.ones(2, dtype=name)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (typed("float32"), np.ones(2), "float32"),
        (typed("float64"), np.ones(2, np.float32), "float64"),
        (typed("float32"), typed("float64"), "float64"),
        (typed("float32"), tensor.from_numpy(np.ones(2, np.float32)), "float32"),
        (typed("float32"), tensor.Tensor((2,), dtype=tensor.float64), "float64"),
        (typed("float32"), typed("int64"), "float32"),
        (typed("float32"), np.float64(2), "float32"),
        (typed("float64"), typed("bool"), "float64"),
        (typed("int8"), typed("uint8"), "int16"),
        (typed("int8"), 3, "int8"),
        (typed("int8"), 0.5, "float32"),
        (typed("int8"), [0.5, 1], "float32"),
        (typed("bool"), 3, "int64"),
        (typed("bool"), True, "bool"),
        (np.ones(2), np.ones(2, np.float16), "float32"),
        (np.ones(2, ">i4"), 1, "int32"),
        (2, 3, "int64"),
        (2, 3.0, "float32"),
    ],
)
def test_promotion(a, b, expected):
    y = ops.multiply(a, b)
    assert y.dtype == np.asarray(y).dtype == ops.multiply(b, a).dtype == ops.result_type(a, b) == expected


def test_a_numpy_operand_loses_no_precision_beside_float64():
    x = ops.zeros(1, dtype=ops.float64)
    assert (x + np.array([0.1])).item() == (x + [0.1]).item() == ops.where(x == 0, 0.1, x).item() == 0.1  # noqa: RUF005
    assert ops.concat([x, [0.1]]).tolist() == ops.pad(x, (0, 1), constant_values=0.1).tolist() == [0, 0.1]


def test_integers_are_exact():
    x = ops.asarray([2**60 + 1])
    assert (x + 1).item() == 2**60 + 2 and not (x == 2**60).item()
    assert ops.where(x > 0, x, 0).item() == ops.clip(x, 0).item() == 2**60 + 1
    assert (typed("uint8") < 300).tolist() == (typed("uint8") > -1).tolist() == [True, True]


def test_an_array_never_changes():
    source, held = np.ones(2, np.float32), tensor.from_numpy(np.ones(2, np.float32))
    ids = np.zeros(2, np.int64)
    arrays = [ops.asarray(source), ops.reshape(source, (2,)), ops.asarray(held), ops.asarray(ids) + 1]
    source[:], ids[:] = 5, 5
    held.set_value(5.0)
    y = arrays[0]
    y += 1
    assert [x.tolist() for x in arrays] == [[1, 1]] * 4
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(y)[0] = 1
    with pytest.raises(TypeError, match=r"never changes.*ops\.where"):
        y[0] = 1


@pytest.mark.parametrize("engine", ["singacl"], indirect=True)
def test_where_arrays_live(engine):
    host, x = device.get_default_device(), ops.ones(3)
    on_host, ids = x.to_device(host), ops.arange(3)
    assert x.device is not host
    here = [on_host + x, x * ids, ids / 2, ids > 1, x > 0, x[ids], ops.exp(np.ones(3)), ops.random.normal(3)]
    here += [ops.compile(ops.positive)(np.ones(3, np.float32)), pickle.loads(pickle.dumps(x > 0))]
    assert {y.device for y in here} == {x.device}
    there = [on_host + np.ones(3), on_host * ids, ops.zeros_like(on_host), ops.argmax(x), ids.to_device(x.device)]
    there += [ops.grad(lambda w: ops.sum(w * x))(on_host), ops.tril(on_host[None])]
    assert {y.device for y in there} == {host}
    with layer.using("singa"):
        assert (x + 1).device is x.device


@pytest.mark.parametrize(
    "name", str.split("add sub mul truediv floordiv mod pow matmul lt le gt ge eq ne and_ or_ xor lshift rshift")
)
def test_operators_with_numpy_on_either_side(name):
    a, b, apply = np.array([[5, 2], [3, 4]]), np.array([2, 3]), getattr(operator, name)
    for found in apply(ops.asarray(a), b), apply(a, ops.asarray(b)):
        assert_same(found, apply(a, b))
    if name != "matmul":
        assert_same(apply(np.int64(7), ops.asarray(b)), apply(7, b))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.T,
        lambda x: x.mT,
        lambda x: x.transpose(1, 0, 2),
        lambda x: x.transpose((2, 0, 1)),
        lambda x: x.reshape(-1),
        lambda x: x.reshape(4, -1),
        lambda x: x.reshape((6, 4)).astype("int32"),
        lambda x: x.sum(1),
        lambda x: x.mean(axis=(0, 2), keepdims=True),
        lambda x: x.max() - x.min(0),
        lambda x: x.argmax(-1),
        lambda x: sum(row for row in x),
        lambda x: ~(abs(-x) > +x[0]),
    ],
)
def test_methods(f):
    assert_same(f(ops.asarray(X)), f(X))


def test_numpy_functions_give_numpy_arrays():
    x = ops.asarray(X)
    for f in np.exp, np.transpose, np.concatenate, lambda x: np.sum(x, 0), lambda x: np.stack([x, x]):
        assert type(f(x)) is np.ndarray
        np.testing.assert_allclose(f(x), f(X), 1e-6)


def sequences(data):
    return ops.asarray(tensor.from_numpy(data, lengths=[3, 1]))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: 2 * ops.gelu(x) + X,
        lambda x: ops.where(x > 0, x, 0),
        lambda x: x @ np.ones((4, 2)),
        lambda x: x @ x.mT,
        lambda x: x.mean(-1),
        lambda x: x.argmax(2) + 1 > 1,
        lambda x: ops.std(x, axis=2),
        lambda x: ops.softmax(x, axis=1),
        lambda x: ops.log_softmax(x),
        lambda x: ops.sort(x),
        lambda x: x[..., 0],
        lambda x: x[:, :, [1, 0]],
        lambda x: x.reshape(2, 3, 2, 2),
        lambda x: ops.concat([x, X], axis=-1),
        lambda x: ops.zeros_like(x),
        lambda x: ops.ones((30, 5))[x[..., 0].astype(int)],
    ],
)
def test_lengths_stay_while_batch_and_steps_do(f):
    assert f(sequences(X.astype(np.float32))).lengths.tolist() == [3, 1]


@pytest.mark.parametrize(
    "f",
    [lambda x: x.sum(1), lambda x: x[:, -1], lambda x: x[::-1], lambda x: x[[1, 0]], lambda x: x.T, lambda x: x[None]],
)
def test_lengths_are_dropped_when_batch_or_steps_change(f):
    assert f(sequences(X.astype(np.float32))).lengths is None


@pytest.mark.parametrize(
    "key", [np.s_[:, 1:], np.s_[:, :-1], np.s_[:, 1:-1, 0], np.s_[:, 2:, [1, 0]], np.s_[..., 1:, :]]
)
def test_trimming_the_steps_trims_each_sequence(key):
    items = [np.random.default_rng(0).random((count, 2), np.float32) for count in (5, 3, 4)]
    y = ops.asarray(tensor.from_sequences(items))[key]
    for row, length, item in zip(np.asarray(y), y.lengths.tolist(), items, strict=True):
        np.testing.assert_array_equal(row[:length], item[None][key][0])


@pytest.mark.parametrize("key", [np.s_[:, :2], np.s_[:, -2:], np.s_[:, ::2], np.s_[1:, 1:], np.s_[None, :, 1:]])
def test_other_slices_of_the_steps_have_no_lengths(key):
    assert sequences(X.astype(np.float32))[key].lengths is None


def test_trimming_must_leave_each_sequence_a_step():
    with pytest.raises(errors.ShapeError, match="takes 1 off each sequence's steps, and sequence 1 has 1"):
        sequences(X.astype(np.float32))[:, 1:]
    assert ops.take(sequences(X.astype(np.float32)), [1, 2], axis=1).lengths is None


@pytest.mark.parametrize("wrap", [lambda f: f, ops.compile], ids=["eager", "compiled"])
def test_a_language_models_shift_leaves_the_padding_out(wrap):
    words, cells = layer.Embedding("words", 9, 4), layer.GRU("cells", 9)
    cost = wrap(lambda ids: ops.cross_entropy(cells(words(ops.asarray(ids)[:, :-1])), ops.asarray(ids)[:, 1:]))
    for items in [[[1, 2, 3, 4, 5], [6, 7]], [[8, 1, 2], [3, 4, 5, 6, 7]]] * 3:
        each = [float(cost(np.array([item]))) for item in items]
        expected = np.average(each, weights=[len(item) - 1 for item in items])
        assert float(cost(tensor.from_sequences(items))) == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda x: x + ops.ones(2), errors.ShapeError, r"add: the shapes \(2, 3\) and \(2,\)"),
        (lambda x: ops.where(x > 0, x, x.T), errors.ShapeError, r"\(2, 3\) and \(3, 2\)"),
        (lambda x: x @ x, errors.ShapeError, r"\(2, 3\) and \(2, 3\)"),
        (lambda x: x @ 2, errors.ShapeError, r"\(2, 3\) and \(\)"),
        (lambda x: ops.ones((2, 1, 1)) @ ops.ones((3, 1, 1)), errors.ShapeError, r"\(2, 1, 1\) and \(3, 1, 1\)"),
        (lambda x: ops.vecdot(x, x[:, :1]), errors.ShapeError, r"\(2, 3\) and \(2, 1\)"),
        (lambda x: ops.tensordot(x, x, axes=1), errors.ShapeError, r"\(2, 3\).*\(2, 3\)"),
        (lambda x: x.reshape(4, -1), errors.ShapeError, r"\(2, 3\) cannot take the shape \(4, -1\)"),
        (lambda x: x.reshape(-2, -3), errors.ShapeError, "cannot take"),
        (lambda x: x.reshape(1.5, 4), errors.ArgumentTypeError, "integers"),
        (lambda x: ops.concat([x, x.T]), errors.ShapeError, r"\(2, 3\) and \(3, 2\)"),
        (lambda x: ops.stack([x, x[0]]), errors.ShapeError, r"\(2, 3\) and \(3,\)"),
        (lambda x: ops.stack([]), errors.ArgumentError, "at least one"),
        (lambda x: ops.concat(x), errors.ArgumentTypeError, "list or a tuple"),
        (lambda x: ops.broadcast_to(x, (1, 3)), errors.ShapeError, r"\(2, 3\).*\(1, 3\)"),
        (lambda x: ops.squeeze(x, 0), errors.ShapeError, "size 1"),
        (lambda x: x.transpose(0), errors.ShapeError, "each axis"),
        (lambda x: x[0].mT, errors.ShapeError, r"\(3,\)"),
        (lambda x: x.sum(2), errors.IndexingError, r"axis 2 .*\(2, 3\)"),
        (lambda x: x.sum((0, -2)), errors.ArgumentError, "twice"),
        (lambda x: x[:0].max(), errors.ShapeError, "no elements"),
        (lambda x: x[:0].argmax(0), errors.ShapeError, "no elements"),
        (lambda x: ops.cumulative_sum(x), errors.ArgumentError, "needs an axis"),
        (lambda x: ops.take(x[:0], [0], axis=0), errors.IndexingError, "out of range"),
        (lambda x: ops.take_along_axis(x, [[0]] * 3), errors.ShapeError, r"\(2, 3\) and \(3, 1\)"),
        (lambda x: ops.repeat(x, -1), errors.ArgumentError, "negative"),
        (lambda x: ops.pad(x, [(1, 1)] * 3), errors.ShapeError, "each axis"),
        (lambda x: ops.pad(x, -1), errors.ArgumentError, "negative"),
        (lambda x: ops.pad(x, 1, "zeros"), errors.ArgumentError, "'constant'"),
        (lambda x: ops.pad(x, 1, constant_values=(1, 2)), errors.ShapeError, "constant_values"),
        (lambda x: ops.zeros((2**40, 2**40)), errors.ShapeError, "too large"),
        (lambda x: ops.full(2, ops.nan, dtype=ops.int32), errors.ArgumentError, "finite"),
        (lambda x: ops.arange(3) ** -1, errors.ArgumentError, "-1.0"),
        (lambda x: x & x, errors.ArgumentTypeError, "no floats"),
        (lambda x: -(x > 0), errors.ArgumentTypeError, "no booleans"),
        (lambda x: x.astype("int8") + 300, errors.ArgumentError, "300"),
        (lambda x: x.astype("uint64") + x.astype("int8"), errors.ArgumentTypeError, "uint64"),
        (lambda x: x.astype("float16"), errors.ArgumentTypeError, "dtype must be"),
        (lambda x: x + "1", errors.ArgumentTypeError, "real numbers"),
        (lambda x: x + None, errors.ArgumentTypeError, "None"),
        (lambda x: x * 1j, errors.ArgumentTypeError, "real numbers"),
        (lambda x: x + [[1], [1, 2]], errors.ShapeError, "one shape"),  # noqa: RUF005
        (lambda x: x.to_device("gpu"), errors.ArgumentTypeError, "must be a device"),
        (lambda x: ops.asarray(X, copy=False), errors.ArgumentError, "without a copy"),
        (lambda x: ops.zeros((2, -1)), errors.ShapeError, "negative"),
        (lambda x: ops.arange(0, 1, 0), errors.ArgumentError, "step"),
        (lambda x: list(x.sum()), errors.ArgumentTypeError, "no length"),
        (lambda x: bool(x > 0), errors.ArgumentError, r"\(2, 3\)"),
    ],
)
def test_a_mistake_is_raised_by_its_own_line(f, error, message):
    def cost(x):
        with pytest.raises(error, match=message):
            f(x)
        return ops.sum(x)

    cost(ops.ones((2, 3)))
    assert ops.grad(cost)(ops.ones((2, 3))).tolist() == [[1] * 3] * 2
