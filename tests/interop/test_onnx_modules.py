"""Modules export from their trace, and their free axes stay free."""

import dataclasses

import numpy as np
import pytest

import singa.onnx
from singa import graph, layer, ops, tensor
from singa.engine import dispatch, specs
from singa.engine.device import HOST
from singa.errors import ArgumentError, ArgumentTypeError, ShapeError, StateError, UnsupportedError
from singa.onnx import Input
from support.onnx_runtime import assert_same, floats, session_of

SEQUENCES = {"x": ("batch", "steps", 4)}


class Formula(layer.Module):
    def __init__(self, function, *children):
        super().__init__("formula")
        self.function, self.children = function, list(children)

    def call(self, *inputs):
        return self.function(*self.children, *inputs)


def check(module, inputs=SEQUENCES, shapes=((1, 1, 4), (2, 9, 4), (6, 2, 4))):
    session = session_of(module, inputs=inputs)
    for shape in shapes:
        x = floats(*shape)
        assert_same(session, {"x": x}, graph.arrays_in(module(x)))
    return session


def integers(x):
    return ops.astype(x * 5, ops.int64)


def nonzero(x):
    return ops.where(x == 0, 3, x)


def steps(x):
    return ops.arange(x.shape[1])


FORMULAS = {
    "reshapes": lambda x: (x.reshape(-1, 2), x.reshape(x.shape[1], 2, x.shape[0], 2), x.reshape(-1), x.mT),
    "slices": lambda x: (x[:, -1], x[::-1, ::2, 1:3], x[:, 1:], x[..., None, :-1], ops.flip(x)),
    "joins": lambda x: (ops.concat([x, x[:, :1]], axis=1), ops.stack([x, -x]), *ops.unstack(x, axis=-1)),
    "borders": lambda x: (ops.pad(x, 1, constant_values=2), ops.pad(x, ((0, 0), (0, 0), (2, 1)), "reflect")),
    "repeats": lambda x: (ops.tile(x, (2, 1, 3)), ops.roll(x, 1, axis=-1), ops.repeat(x, 2, axis=-1)),
    "statistics": lambda x: (x.mean(), x.sum(1), x.max((0, 1)), x.min(-1), ops.var(x, axis=1), ops.prod(x, axis=-1)),
    "counts": lambda x: (ops.count_nonzero(x > 0, axis=1), ops.any(x > 1, axis=-1), ops.all(x > -2)),
    "softmaxes": lambda x: (ops.softmax(x, axis=1), ops.log_softmax(x), ops.logsumexp(x, axis=0)),
    "activations": lambda x: [f(x) for f in (ops.gelu, ops.silu, ops.softplus, ops.elu, ops.relu6, ops.hard_swish)],
    "products": lambda x: (x @ x.mT, x @ np.ones((4, 3)), ops.vecdot(x, x), integers(x) @ integers(x).mT),
    "searches": lambda x: (x.argmax(1), ops.argmin(x), ops.sort(x, axis=1), ops.argsort(integers(x), descending=True)),
    "bins": lambda x: [ops.searchsorted([-1, 0, 2], integers(x), side=side) for side in ("left", "right")],
    "picks": lambda x: (x[ops.arange(x.shape[0]), x[..., 0].argmax(1)], x[:, [0, -1], [-1, 2]], integers(x)[:, [-1]]),
    "positions": lambda x: x + ops.sin(steps(x)[:, None] * ops.exp(-ops.arange(4.0))),
    "ramps": lambda x: x + np.arange(x.shape[1], 0, -1)[:, None] + np.zeros(x.shape),
    "triangles": lambda x: (ops.tril(x @ x.mT), ops.triu(x @ x.mT, k=1), steps(x)[:, None] >= steps(x)),
    "fills": lambda x: (ops.zeros_like(x), ops.full(x.shape[:2], 7), ops.ones(x.shape[1] * 2 + 1, dtype=ops.bool)),
    "masks": lambda x: (ops.where((x > 0) & ~(x > 1), x, 2), ops.clip(x, -1, 1), ops.isnan(ops.log(x)), (x > 0) * x),
    "a gradient": lambda x: ops.grad(lambda x: ops.sum(ops.softmax(x[:, ::-2, [0, 0, 3]]) ** 2 * x[:, ::-2, 1:]))(x),
    "integers": lambda x: [
        f(integers(x), nonzero(integers(ops.flip(x))))
        for f in (ops.add, ops.subtract, ops.multiply, ops.floor_divide, ops.remainder, ops.maximum, ops.less)
    ],
    "integer reductions": lambda x: (integers(x).sum(1), integers(x).max(), abs(-integers(x)) ** 2, ~integers(x)),
    "bits": lambda x: [
        f(ops.astype(integers(x), dtype), 3)
        for f in (ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor, ops.bitwise_left_shift, ops.bitwise_right_shift)
        for dtype in (ops.int32, ops.int64)
    ],
}


@pytest.mark.parametrize("name", FORMULAS)
def test_array_code(name):
    check(Formula(FORMULAS[name]))


@pytest.mark.parametrize("name", [*specs.Map.UNARY, *specs.Map.BINARY])
def test_each_elementwise_function(name):
    numbers = np.float32([-0.0, 0, 1e-6, -0.02, 0.4, -0.5, 1, -1, 1.5, 2.5, -7.3])
    grids = np.meshgrid(numbers, numbers[2:]) if name in specs.Map.BINARY else [numbers]
    module, feeds = Formula(getattr(ops, name)), dict(zip("ab", grids, strict=False))
    (found,) = session_of(module, inputs={key: x.shape for key, x in feeds.items()}).run(None, feeds)
    np.testing.assert_allclose(found, module(*grids), rtol=0 if name == "nextafter" else 2e-5, atol=0, strict=True)


def test_a_module_takes_the_shapes_of_its_first_call():
    def classify(table, rnn, head, ids, extra):
        return {"scores": head(ops.concat([rnn(table(ids)), extra], axis=-1))}

    children = layer.Embedding("table", 9, 4), layer.GRU("rnn", 3, return_sequences=False), layer.Dense("head", 2)
    module = Formula(classify, *children)
    module(np.ones((2, 6), int), floats(2, 5))
    session = session_of(module, lengths=True)
    assert [(x.name, x.shape, x.type) for x in (*session.get_inputs(), *session.get_outputs())] == [
        ("input_0", ["batch", "input_0/steps"], "tensor(int64)"),
        ("input_1", ["batch", 5], "tensor(float)"),
        ("input_0/lengths", ["batch"], "tensor(int64)"),
        ("scores", ["batch", 2], "tensor(float)"),
    ]
    ids, counts, extra = np.arange(12).reshape(3, 4) % 9, np.int64([4, 1, 2]), floats(3, 5)
    expected = module(tensor.from_numpy(ids, lengths=counts), extra).values()
    assert_same(session, {"input_0": ids, "input_1": extra, "input_0/lengths": counts}, expected)
    assert {x.name for x in singa.onnx.to_model(module).graph.initializer} >= {"formula/head/weight"}


def test_the_time_axis_of_ids_stays_fixed_if_the_module_needs_that():
    table, head = layer.Embedding("table", 9, 4), layer.Dense("head", 2)
    module = Formula(lambda table, head, ids: head(table(ids).reshape(len(ids), -1)), table, head)
    module(np.ones((2, 6), int))
    assert session_of(module).get_inputs()[0].shape == ["batch", 6]


def test_a_table_of_positions_and_tied_weights():
    class Model(layer.Module):
        def __init__(self):
            super().__init__("model")
            self.table, self.positions = self.add_parameter("table", (9, 4)), self.add_parameter("positions", (12, 4))

        def call(self, ids, real):
            return ops.where(real[..., None], self.table[ids] + self.positions[: ids.shape[1]], 0) @ self.table.T

    model, ids = Model(), np.arange(24, dtype="int32").reshape(2, 12) % 9
    inputs = {"ids": Input(("batch", "steps"), "int32"), "real": Input(("batch", "steps"), bool)}
    assert_same(session_of(model, inputs=inputs), {"ids": ids, "real": ids > 2}, [model(ids, ids > 2)])
    weights = [x.name for x in singa.onnx.to_model(model, inputs=inputs).graph.initializer if len(x.dims) > 1]
    assert sorted(weights) == ["model/positions", "model/table"]


def test_images_of_any_size():
    def pooled(conv, pool, x):
        y = pool(conv(x))
        return y.mean((2, 3)), y.reshape(*y.shape[:2], -1), y.reshape(-1, y.shape[2], y.shape[3])

    module = Formula(pooled, layer.Conv2D("conv", 3, 3, 2), layer.MaxPooling2D("pool", 2, 2))
    check(module, {"x": ("batch", 2, "height", "width")}, [(1, 2, 4, 9), (3, 2, 18, 6)])


def test_random_arrays_stay_random():
    session = session_of(Formula(lambda x: x + ops.random.normal(x.shape, mean=3, std=2)), inputs=SEQUENCES)
    (y,) = session.run(None, {"x": np.zeros((50, 40, 4), "f4")})
    assert (y.mean(), y.std()) == pytest.approx((3, 2), abs=0.15)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("padded", [False, True])
def test_the_kernels_of_transformers(causal, padded):
    def run(spec, shape, *inputs):
        return graph.kernel(graph.KernelCall(spec, dispatch.current_engine(HOST), HOST, shape), *inputs)[0]

    def block(x):
        batch, count, _ = x.shape
        rows = x.reshape(-1, 4)
        for rms in False, True:
            rows = run(specs.LayerNorm(rows.shape, 0.1, rms), rows.shape, rows, None, ops.arange(4.0))
            rows = run(specs.GELU(rows.shape, rms), rows.shape, rows)
        q, k = rows.reshape(batch, count, 2, 2).transpose(0, 2, 1, 3), x[:, None, :, :2]
        mask = ops.where(x[:, None, None, :, 0] > -0.5, x[:, None, None, :, 1], -np.inf)
        spec = specs.Attention(batch, 2, 1, count, count, 2, 0.7, causal, mask.shape)
        return run(spec, q.shape, q, k, -k, mask, x.lengths, x.lengths, None)

    module, x, counts = Formula(block), floats(3, 6, 4), np.int64([6, 1, 3])
    feeds = {"x": x, "lengths": counts} if padded else {"x": x}
    expected = module(tensor.from_numpy(x, lengths=feeds.get("lengths")))
    assert_same(session_of(module, inputs=SEQUENCES, lengths=padded), feeds, [expected])


def test_a_new_kind_goes_through_its_decomposition():
    @dataclasses.dataclass(frozen=True)
    class Cubic(specs.Spec):
        shape: tuple

    class Cube(layer.KernelLayer):
        def spec(self, shape, training):
            return Cubic(shape)

    with pytest.raises(UnsupportedError, match="Cannot export cube: cubic has no ONNX form"):
        singa.onnx.to_model(Cube("cube", (4,)))
    graph.decomposition_of("cubic")(lambda call, x: x**3)
    assert_same(session_of(Cube("cube", (4,))), {"input": floats(2, 4)}, [floats(2, 4) ** 3])


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: sum(ops.unstack(x, axis=1)), "operations differ"),
        (lambda x: x * 2 if x.shape[1] > 30 else x * 3, "a number"),
        (lambda x: x[:, :100], "operations differ"),
        (lambda x: x[:, : x.shape[1] // 2], "a number"),
        (lambda x: x / x.shape[0] ** 0.5, "a number"),
        (lambda x: x + np.sin(np.arange(x.shape[1]))[:, None], "an array"),
    ],
)
def test_a_size_is_never_baked_in(function, cause):
    module = Formula(function)
    with pytest.raises(UnsupportedError, match=f"Cannot export formula: .*{cause}.*give the axis a fixed size"):
        singa.onnx.to_model(module, inputs=SEQUENCES)
    assert check(module, {"x": (2, 9, 4)}, [(2, 9, 4)]).get_inputs()[0].shape == [2, 9, 4]


def test_refusals():
    with pytest.raises(UnsupportedError, match="formula: it reads an array's values"):
        singa.onnx.to_model(Formula(lambda x: x if x.sum() > 0 else -x), inputs=SEQUENCES)
    with pytest.raises(UnsupportedError, match="norm: it changes its statistics"):
        norm = layer.BatchNormalization("norm")
        singa.onnx.to_model(Formula(lambda norm, x: norm(x, training=True), norm), inputs={"x": ("batch", 4)})
    with pytest.raises(StateError, match="Call it once, or give `inputs`"):
        singa.onnx.to_model(Formula(abs))
    with pytest.raises(ShapeError, match="cannot be broadcast"):
        singa.onnx.to_model(Formula(lambda x: x + np.ones((5, 4))), inputs=SEQUENCES)
    with pytest.raises(ArgumentError, match="is a layer, with no loss"):
        singa.onnx.to_model(Formula(abs), inputs=SEQUENCES, predict=True)
    for inputs in [(2, 4)], {"x": floats(2, 4)}, {"x": (None, 4)}, {"x": Input((2, 4), "float16")}:
        with pytest.raises(ArgumentTypeError, match=r"inputs|dtype"):
            singa.onnx.to_model(Formula(abs), inputs=inputs)


def test_trimmed_steps_keep_their_lengths():
    module = Formula(lambda table, ids: ops.pool_steps(table(ids[:, 1:]), "mean"), layer.Embedding("table", 9, 4))
    ids, counts = np.arange(12).reshape(3, 4) % 9, np.int64([4, 2, 3])
    expected = module(tensor.from_numpy(ids, lengths=counts))
    assert_same(session_of(module, lengths=True), {"input": ids, "lengths": counts}, [expected])
