"""`grad`, `custom_gradient` and `compile`, and the kernels of layers under a second derivative."""

import numpy as np
import pytest

from singa import errors, graph, ops, tensor
from singa.engine import dispatch, random, specs
from support.arrays import assert_same, values

X = np.array([0.5, -1.0, 2.0], np.float32)


def test_the_gradient_has_the_form_of_the_first_argument(host_engine):
    def f(tree, scale, *, shift):
        return scale * ops.sum(tree["w"] ** 2) * tree["more"][0] + shift

    value, gradient = ops.value_and_grad(f)({"w": X, "more": (2.0, X)}, 3, shift=1)
    assert_same(value, 6 * X @ X + 1)
    assert_same(gradient["w"], 12 * X)
    assert_same(gradient["more"][0], 3 * X @ X)
    assert_same(gradient["more"][1], 0 * X)


def test_has_aux():
    gradient, aux = ops.grad(lambda x: (ops.sum(x * x), {"best": ops.argmax(x), "note": "kept"}), has_aux=True)(X)
    assert (gradient.tolist(), int(aux["best"]), aux["note"]) == ([1, -2, 4], 2, "kept")


def test_with_respect_to_a_dict_of_tensors(engine):
    w = tensor.from_numpy(X)
    assert_same(ops.grad(lambda x: ops.sum(x * w * w), {"w": w})(ops.asarray(X))["w"], 2 * X * X)


def test_python_control_flow_follows_the_values():
    def f(x):
        while float(x) < 10:
            x = x * x
        return x

    assert [float(ops.grad(f)(x)) for x in (2.0, 4.0, 11.0)] == [32, 8, 1]


def test_nested_gradients_keep_their_variables_apart():
    assert float(ops.grad(lambda x: x * ops.grad(lambda y: x + y)(x))(3.0)) == 1
    assert float(ops.grad(ops.grad(ops.grad(ops.sin)))(0.0)) == -1


@pytest.mark.parametrize("scale", [0, 1e-30, 1, 1e30])
def test_the_gradient_of_an_angle_is_finite_at_any_distance_from_the_origin(scale, engine):
    found = ops.grad(lambda point: ops.atan2(point[0], point[1]))(np.float32([3 * scale, 4 * scale]))
    np.testing.assert_allclose(found, [0.16 / scale, -0.12 / scale] if scale else [0, 0], rtol=1e-5)


def test_stop_gradient():
    assert_same(ops.grad(lambda x: ops.sum(x * np.asarray(ops.stop_gradient(x))))(X), X)


@pytest.mark.parametrize(
    "lose",
    [
        np.asarray,
        np.exp,
        np.sum,
        np.mean,
        np.transpose,
        np.from_dlpack,
        lambda x: np.concatenate([x, X]),
        lambda x: np.dot(X, x),
        lambda x: np.array([x[0], x[1]]),
        lambda x: ops.asarray([x[0], x[1]]),
        lambda x: x.tolist(),
        lambda x: tensor.exp(x),
        lambda x: tensor.from_numpy(X) + x,
    ],
)
def test_a_gradient_is_never_lost_in_silence(lose):
    with pytest.raises(errors.StateError, match="stop_gradient"):
        ops.grad(lambda x: ops.sum(lose(2 * x)))(X)


def test_a_differentiated_array_can_be_looked_at():
    def f(x):
        assert "0.5" in repr(x) and float(x[2]) == 2 and np.shape(x) == (3,)
        assert np.asarray(x > 0).tolist() == [True, False, True]
        return ops.sum(X * x)

    assert_same(ops.grad(f)(X), X)


@pytest.mark.parametrize(
    ("f", "x", "message"),
    [
        (lambda x: x, X, r"one floating-point number.*\(3,\)"),
        (lambda x: float(x[0]), X, "no gradient flows"),
        (lambda x: (x.sum(), x), X, "has_aux"),
        (ops.sum, np.arange(3), "Only floating-point"),
    ],
)
def test_what_has_no_gradient(f, x, message):
    with pytest.raises(errors.SingaError, match=message):
        ops.grad(f)(x)


@pytest.mark.parametrize("name", ["grad", "value_and_grad", "custom_gradient", "compile"])
def test_a_transformation_takes_only_a_function(name):
    with pytest.raises(errors.ArgumentTypeError, match=f"^{name} takes a function"):
        getattr(ops, name)(3)


def test_custom_gradient_in_numpy(engine):
    @ops.custom_gradient
    def scaled_cube(x, scale):
        a, b = np.asarray(x), np.asarray(scale)
        return b * a**3, lambda dy: (3 * b * a**2 * np.asarray(dy), None)

    gradients = ops.grad(lambda xs: ops.sum(scaled_cube(*xs) * X))([X, 2.0])
    assert_same(gradients[0], 6 * X**3)
    assert float(gradients[1]) == 0


def test_custom_gradient_with_several_results_and_twice():
    @ops.custom_gradient
    def both(x):
        return (ops.sin(x), ops.cos(x)), lambda ds, dc: ds * ops.cos(x) - dc * ops.sin(x)

    slope = ops.grad(lambda x: both(x)[0] ** 2)
    assert_same(ops.compile(slope)(np.float32(0.3)), np.sin(0.6))
    assert_same(ops.grad(slope)(0.3), 2 * np.cos(0.6))


def test_custom_gradient_refuses_a_wrong_shape_and_a_hidden_input():
    with pytest.raises(errors.ShapeError, match=r"\(2,\).*\(3,\)"):
        ops.grad(ops.custom_gradient(lambda x: (x.sum(), lambda dy: ops.ones(2))))(X)
    with pytest.raises(errors.StateError, match="no positional argument"):
        ops.grad(lambda x: ops.custom_gradient(lambda y: (ops.sum(x * y), lambda dy: None))(X))(X)


@pytest.mark.parametrize("f", [ops.gelu, ops.silu, ops.softplus])
def test_an_activation_keeps_only_its_input(f):
    @graph.traced
    def taped():
        with graph.Tape() as tape:
            f(tape.watch(ops.asarray(X)))
        return len(tape.ops)

    assert taped() == 1


def attention_cost(weights, x, labels):
    q, k = x @ weights["q"], ops.gelu(x @ weights["k"])
    scores = ops.mean(ops.softmax(q @ k.mT) @ x, axis=1)
    return -ops.mean(ops.log_softmax(scores)[ops.arange(len(x)), labels])


def test_compile_gives_the_same_bits_and_runs_python_once_for_each_shape(engine):
    rng, calls = np.random.default_rng(0), []
    plain = ops.value_and_grad(attention_cost)
    compiled = ops.compile(lambda *args: (calls.append(args[1].shape), plain(*args))[1])
    for rows in (2, 2) if engine == "singacl" else (2, 2, 3, 2, 3):
        args = {name: values(rng, (4, 4)) for name in "qk"}, values(rng, (rows, 3, 4)), rng.integers(0, 4, rows)
        for found, expected in zip(graph.arrays_in(compiled(*args)), graph.arrays_in(plain(*args)), strict=True):
            assert np.asarray(found).tobytes() == np.asarray(expected).tobytes()
    assert len(calls) == len(set(calls))


def test_compile_reads_tensors_afresh_and_keeps_earlier_results():
    w = tensor.from_numpy(X)
    f = ops.compile(lambda x, scale: x * w * scale)
    first = f(X, 1)
    w.set_value(2.0)
    for found, expected in (f(X, 1), 2 * X), (f(X, 3), 6 * X), (first, X * X):
        assert_same(found, expected)


@pytest.mark.parametrize("read", [float, bool, np.asarray, ops.nonzero, lambda x: x[x > 0]])
def test_reading_under_compile_is_an_error(read):
    with pytest.raises(errors.StateError, match=r"ops\.compile"):
        ops.compile(read)(X[:1])


@pytest.mark.parametrize(
    ("spec", "shapes", "result"),
    [
        (specs.Dense(6, 4, 5), [(2, 3, 4), (4, 5), (5,)], (2, 3, 5)),
        (specs.Dense(2, 12, 5, bias=False, transposed=True), [(2, 3, 4), (5, 12), None], (2, 5)),
        *((specs.Activation((2, 3), mode), [(2, 3)], (2, 3)) for mode in ("relu", "sigmoid", "tanh")),
        (specs.Activation((2, 3), "relu", 0.1), [(2, 3)], (2, 3)),
        (specs.PReLU((2, 3, 4), 3), [(2, 3, 4), (3,)], (2, 3, 4)),
        (specs.PReLU((2, 3), 1), [(2, 3), (1,)], (2, 3)),
        (specs.Softmax((6, 4)), [(2, 3, 4)], (2, 3, 4)),
        (specs.L2Norm((2, 12), 0.1), [(2, 3, 4)], (2, 3, 4)),
        (specs.Dropout((4, 5), 0.5), [(4, 5)], (4, 5)),
        (specs.Embedding(4, 3, 2), [(3, 2)], (2, 2, 2)),
    ],
    ids=lambda value: getattr(value, "kind", ""),
)
def test_a_formula_stands_in_for_a_kernel_under_a_second_derivative(spec, shapes, result, host_engine):
    rng = np.random.default_rng(0)
    inputs = [sizes and ops.asarray(values(rng, sizes)) for sizes in shapes]
    device = inputs[0].device
    view = (spec.rows, spec.inputs) if spec.kind == "dense" else getattr(spec, "shape", None)
    call = graph.KernelCall(spec, dispatch.current_engine(device), device, result, view)

    def cost(inputs):
        if spec.kind == "dropout":
            inputs = [*inputs, graph.draw(random.Stream(1, 2), 0)]
        if spec.kind == "embedding":
            inputs = [ops.asarray([2, 0, 2, 1], dtype="int32"), *inputs]
        return ops.sum(ops.sin(graph.kernel(call, *inputs)[0]))

    def slope(distance):
        gradients = graph.arrays_in(ops.grad(cost)([x if x is None else x * distance for x in inputs]))
        return sum(ops.sum(g * x) for g, x in zip(gradients, graph.arrays_in(inputs), strict=True))

    by_formula, curvature = ops.value_and_grad(slope)(1.0)
    assert_same(by_formula, slope(1.0))
    assert float(curvature) == pytest.approx(float(slope(1.002) - slope(0.998)) / 0.004, rel=0.01, abs=0.01)
