"""The layers of nets whose output is an image, and conv nets on images of any size."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import singa
from singa import checkpoint, layer, loss, metric, net, ops, tensor
from singa.errors import ArgumentError, ShapeError
from support.oracle import assert_close, assert_matches, leaf, normal

torch = pytest.importorskip("torch")
F = torch.nn.functional

batches, formats = st.integers(1, 4), st.sampled_from(["NCHW", "NHWC"])
some = settings(max_examples=20)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def check(make, x, function, data_format):
    """`make(**options)` gives a layer that must match `function`, which takes the channels first."""
    if data_format == "NHWC":
        x, first = np.moveaxis(x, 1, -1), function

        def function(x, *rest):
            return first(x.movedim(-1, 1), *rest).movedim(1, -1)

    assert_matches(make(data_format=data_format, input_sample_shape=x.shape[1:]), x, function)


@some
@given(
    batches, pairs(1, 9), st.integers(1, 3), pairs(1, 7), pairs(1, 4), pairs(1, 3), pairs(0, 2), pairs(1, 2),
    pairs(0, 2), st.booleans(), formats,
)  # fmt: skip
def test_conv_transpose(engine, n, channels, groups, size, kernel, stride, pad, dilation, extra, bias, data_format):
    assume(all((n - 1) * s + d * (k - 1) >= 2 * p for n, k, s, p, d in np.c_[size, kernel, stride, pad, dilation]))
    inputs, extra = channels[0] * groups, (extra[0] % stride[0], extra[1] % stride[1])
    options = {"pad": pad, "output_padding": extra, "groups": groups, "dilation": dilation, "use_bias": bias}
    check(
        lambda **more: layer.ConvTranspose2D("t", channels[1] * groups, kernel, stride, **options, **more),
        normal(n, inputs, *size),
        lambda x, w, b=None: F.conv_transpose2d(
            x, w.reshape(inputs, -1, *kernel), b, stride, pad, extra, groups, dilation
        ),
        data_format,
    )


@some
@given(batches, st.integers(1, 4), st.integers(1, 20), st.lists(st.integers(1, 9), max_size=2), formats)
def test_group_norm(engine, n, groups, width, size, data_format):
    assume(width * np.prod(size) > 2)  # fewer values give a gradient that is all cancellation
    check(
        lambda **more: layer.GroupNorm("g", groups, epsilon=1e-3, **more),
        normal(n, groups * width, *size) + 3,
        lambda x, gamma, beta: F.group_norm(x.contiguous(), groups, gamma, beta, 1e-3),
        data_format,
    )


@pytest.mark.parametrize(("mode", "corners"), [("nearest", None), ("bilinear", False), ("bilinear", True)])
@some
@given(
    batches,
    st.integers(1, 20),
    pairs(1, 9),
    st.tuples(pairs(1, 3), st.none()) | st.tuples(st.none(), pairs(1, 13)),
    formats,
)
def test_upsample(engine, mode, corners, n, channels, shape, target, data_format):
    scale, size = target
    check(
        lambda **more: layer.Upsample("u", scale, mode, size=size, align_corners=bool(corners), **more),
        normal(n, channels, *shape),
        lambda x: F.interpolate(x, size, scale, mode, corners),
        data_format,
    )


@some
@given(batches, st.integers(1, 20), pairs(1, 15), pairs(1, 6), formats)
def test_adaptive_pooling(engine, n, channels, shape, size, data_format):
    x = normal(n, channels, *shape)
    check(
        lambda **more: layer.AdaptiveAvgPooling2D("a", size, **more),
        x,
        lambda x: F.adaptive_avg_pool2d(x, size),
        data_format,
    )
    assert_close(ops.resize(x, size, "area"), F.interpolate(leaf(x), size, mode="area"))


def test_product(engine):
    xs, dy, product = [normal(2, 3, 4, seed=seed) for seed in range(3)], normal(2, 3, 4), layer.Product("p")
    assert_close(product.forward(True, xs), xs[0] * xs[1] * xs[2])
    for at, dx in enumerate(product.backward(True, dy)[0]):
        assert_close(dx, dy * xs[at - 1] * xs[at - 2])
    steps = tensor.from_numpy(xs[0], lengths=[3, 1])
    assert product(steps, steps).lengths.tolist() == [3, 1]


def test_gradients_of_gradients(engine):
    norm, x = layer.GroupNorm("norm", 2), normal(2, 4, 3, 2)
    slope = ops.grad(lambda x: ops.sum(ops.tanh(norm(ops.resize(x, (4, 5), "bilinear")))))
    theirs = leaf(x)
    y = F.group_norm(F.interpolate(theirs, (4, 5), mode="bilinear"), 2).tanh().sum()
    torch.autograd.grad(y, theirs, create_graph=True)[0].square().sum().backward()
    assert_close(ops.grad(lambda x: ops.sum(slope(x) ** 2))(x), theirs.grad, 1e-4)


# Losses

# Whole nets


def segmenter(size):
    singa.seed(1)
    model = net.FeedForwardNet(loss.SoftmaxCrossEntropy(per_pixel=True), metric.Accuracy())
    model.add(layer.Dummy("image", (3, *size)))
    model.add(layer.Conv2D("conv", 6, 3))
    model.add(layer.GroupNorm("norm", 2))
    skip = model.add(layer.Activation("relu"))
    pooled = model.add(layer.MaxPooling2D("pool", 2, 2))
    learned = model.add(layer.ConvTranspose2D("learned", 6, 3, pad=1, output_padding=1))
    smooth = model.add(layer.Upsample("smooth", 2, "bilinear"), pooled)
    blocky = model.add(layer.Upsample("blocky"), pooled)
    model.add(layer.Concat("join", 1), [skip, model.add(layer.Product("product"), [learned, smooth, blocky])])
    model.add(layer.BatchNormalization("batch"))
    model.add(layer.PReLU("leak"))
    model.add(layer.Conv2D("scores", 4, 1))
    return model


def classifier(size):
    singa.seed(1)
    model = net.FeedForwardNet(loss.Huber(0.5))
    model.add(layer.Conv2D("conv", 5, 3, input_sample_shape=(3, *size)))
    model.add(layer.AdaptiveAvgPooling2D("pool", (5, 4)))
    model.add(layer.Upsample("blocky", size=(6, 14)))
    model.add(layer.Upsample("smooth", mode="bilinear", size=3, align_corners=True))
    model.add(layer.Flatten("flat"))
    model.add(layer.Dense("fc", 2))
    return model


@pytest.mark.parametrize("build", [segmenter, classifier])
def test_a_net_takes_images_of_any_size(engine, build):
    model = build((8, 8))
    for size in [(8, 8), (6, 10), (12, 4)] * (1 if engine == "singacl" else 4):  # later rounds are replays
        x = normal(2, 3, *size)
        y = normal(2, 2) if build is classifier else np.random.default_rng(0).integers(4, size=(2, *size))
        (gradients, figures), (wanted, expected) = model.train(x, y), build(size).train(x, y)
        assert figures == expected
        for gradient, want in zip(gradients, wanted, strict=True):
            np.testing.assert_array_equal(gradient, want)
    assert_close(model.predict(x[0]), np.asarray(model.predict(x))[0])


def test_a_net_refuses_the_sizes_that_its_layers_cannot_take():
    flat = net.FeedForwardNet()
    flat.add(layer.Conv2D("conv", 2, input_sample_shape=(3, 4, 6)))
    with pytest.raises(ShapeError, match=r"late: expected an input of shape \(N, 2, 5, 5\)"):
        flat.add(layer.Conv2D("late", 2, input_sample_shape=(2, 5, 5)))
    flat.add(layer.Flatten("flat"))
    with pytest.raises(ShapeError, match=r"flat: expected an input of shape \(N, 2, 4, 6\), got \(1, 2, 6, 4\)"):
        flat.forward(False, normal(1, 3, 6, 4))
    with pytest.raises(ShapeError, match="Its channels come last"):
        flat.forward(False, normal(1, 4, 6, 3))
    with pytest.raises(ShapeError, match="join: its inputs may differ only along axis 1"):
        segmenter((8, 8)).forward(False, normal(1, 3, 7, 8))


@pytest.mark.parametrize("build", [segmenter, classifier])
def test_a_checkpoint_rebuilds_the_net(tmp_path, build):
    model, x = build((8, 8)), normal(2, 3, 6, 10)
    checkpoint.save(tmp_path / "net", model)
    rebuilt = checkpoint.load(tmp_path / "net").build_net()
    np.testing.assert_array_equal(rebuilt.predict(x), model.predict(x))
    assert vars(rebuilt.loss) == vars(model.loss)


class Decoder(layer.Module):
    def __init__(self):
        super().__init__("decoder")
        self.down, self.norm = layer.Conv2D("down", 4, 3, 2), layer.GroupNorm("norm", 2)
        self.up = layer.ConvTranspose2D("up", 6, (3, 2), (1, 2), dilation=(2, 1), groups=2, use_bias=False)

    def call(self, x):
        y = self.up(self.norm(self.down(x)))
        return ops.concat([ops.resize(y, x.shape[2:], mode) for mode in ("nearest", "bilinear", "area")], axis=1)


@pytest.mark.parametrize("build", [segmenter, classifier, lambda size: Decoder()])
def test_onnx_runtime_agrees_at_any_size_and_the_file_loads_again(build):
    onnx_runtime = pytest.importorskip("support.onnx_runtime")
    model, inputs = build((8, 8)), {"input": singa.onnx.Input(("batch", 3, "height", "width"))}
    model(normal(1, 3, 8, 8))
    session, loaded = (
        onnx_runtime.session_of(model, inputs=inputs),
        singa.onnx.load(singa.onnx.to_model(model, inputs=inputs)),
    )
    for x in normal(2, 3, 8, 8), normal(1, 3, 14, 22):
        onnx_runtime.assert_same(session, {"input": x}, [model(x)])
        assert_close(loaded(x), model(x))


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (lambda: layer.GroupNorm("g", 4, input_sample_shape=(6, 2, 2)), ShapeError, "6 channels do not divide into 4"),
        (
            lambda: layer.GroupNorm("g", 2, input_sample_shape=(6, 2))(normal(1, 4, 2)),
            ShapeError,
            "g: expected an input",
        ),
        (lambda: layer.ConvTranspose2D("t", 4, output_padding=2), ArgumentError, "must be below the stride"),
        (lambda: layer.ConvTranspose2D("t", 4, pad=2)(normal(1, 1, 2, 9)), ShapeError, "pad 2 leaves nothing"),
        (lambda: layer.ConvTranspose2D("t", 4, groups=2)(normal(1, 3, 2, 2)), ShapeError, "3 input channels"),
        (lambda: layer.Upsample("u", 2, size=4), ArgumentError, "either scale or size"),
        (lambda: layer.Upsample("u", align_corners=True), ArgumentError, "align_corners is for 'bilinear'"),
        (lambda: layer.AdaptiveAvgPooling2D("a", 2)(normal(2, 3, 4)), ShapeError, r"samples of shape \(C, H, W\)"),
        (lambda: layer.Product("p")(normal(2, 3), normal(2, 1)), ShapeError, "must have one shape"),
        (lambda: ops.resize(normal(3, 4, 4), 2), ShapeError, r"takes images \(N, C, H, W\)"),
        (lambda: loss.Huber(0), ArgumentError, "delta"),
        (lambda: loss.MeanAbsoluteError()(normal(2, 3), normal(2)), ShapeError, "y must be of x's shape"),
    ],
)
def test_mistakes_are_named(action, error, words):
    with pytest.raises(error, match=words):
        action()
