"""`train` and `predict` fuse and replay a whole net. They must give what its layers give one by one, by hand."""

import copy
import dataclasses
import pickle
import warnings
import weakref

import numpy as np
import pytest

from singa import attr, errors, layer, loss, net, tensor
from singa.engine import Kernel, specs
from singa.net import internal
from support import engines
from support.graphs import InPlaceScale, last_output, train_by_hand
from support.oracle import assert_close, normal

X, Y = normal(4, 6), np.array([0, 2, 1, 2])


def chain(*layers, cost=None):
    model = net.FeedForwardNet(cost or loss.SoftmaxCrossEntropy())
    for item in layer.Dummy("in", (6,)), *layers:
        model.add(item)
    return model


def assert_same_by_hand(model, x=X, y=Y, twin=None):
    """A training step, what it leaves in the net, and an evaluation."""
    twin = twin or copy.deepcopy(model)
    gradients, (cost, _) = model.train(x, y)
    wanted_gradients, wanted_cost = train_by_hand(twin, x, y)
    assert cost == pytest.approx(wanted_cost, rel=1e-5)
    for got, want in zip(gradients + model.param_values(), wanted_gradients + twin.param_values(), strict=True):
        assert (got.dtype, got.device) == (want.dtype, want.device)
        assert_close(got, want)
    names = [item.name for item in twin.layers]  # asking for every output prevents all fusion
    assert_close(last_output(model, False, x), last_output(twin, False, x, names))


def tied(name, **options):
    return layer.Dense(name, 6, param_attr=attr.ParamAttr("tied", **options))


def shared_weights():
    return chain(tied("a"), layer.Activation("relu"), tied("b"), InPlaceScale("user"), tied("c"), tied("d"))


def shared_static_weights():
    return chain(tied("a", is_static=True), tied("b"), layer.Dense("c", 6), tied("d"))


def frozen_middle():
    model = chain(layer.Dense("a", 5), layer.BatchNormalization("norm"), layer.Dense("b", 4), layer.Dense("c", 3))
    model.layers[2].freeze(), model.layers[3].freeze()
    return model


def frozen_start_with_dropout():
    model = chain(layer.Dense("a", 5), layer.Dropout("drop"), layer.Dense("b", 3), layer.Dropout("off", 0))
    model.layers[1].freeze()
    return model


def split_with_a_spare_output():
    model = chain(layer.Dense("a", 6), split := layer.Split("split", 4), left := layer.Activation("left", "tanh"))
    model.add(layer.Merge("sum"), [split, left, split])
    model.add(layer.Activation("relu"))
    return model


def one_source_twice():
    model = chain(first := layer.BatchNormalization("norm"))
    model.add(layer.Merge("double"), [first, first])
    model.add(layer.Merge("more"), [model.layers[0], model.add(layer.Activation("relu")), first])
    return model


def reshapes():
    image = layer.Reshape("image", (2, 3, 2)), layer.Conv2D("conv", 4), layer.Activation("relu")
    return chain(layer.Dense("a", 12), *image, layer.Flatten("flat"), layer.Flatten("again"), layer.Dense("b", 3))


def two_dtypes():
    model = chain(layer.Dense("a", 5), layer.Activation("relu"), layer.Dense("b", 5), layer.Dense("c", 5))
    model.add(layer.Merge("sum"), model.layers[2:])
    model.layers[2].as_type(tensor.float64), model.layers[3].as_type(tensor.float64)
    return model


def users_layer_after_a_saved_output():
    return chain(layer.Dense("a", 5), layer.Activation("tanh", "tanh"), InPlaceScale("user"), layer.Dense("b", 3))


NETS = [
    shared_weights,
    shared_static_weights,
    frozen_middle,
    frozen_start_with_dropout,
    split_with_a_spare_output,
    one_source_twice,
    reshapes,
    two_dtypes,
    users_layer_after_a_saved_output,
]


@pytest.mark.parametrize("build", NETS)
def test_a_whole_pass_agrees_with_the_layers_by_hand(build, host_engine):
    model = build()
    for x, y in (X, Y), (X[:3], Y[:3]), (X, Y):
        assert_same_by_hand(model, x, y)


def test_a_parameter_that_no_kernel_takes_does_not_shift_the_gradients():
    marked = layer.Dummy("marked", (5,))
    marked.add_parameter("mark", (5,))
    model = chain(layer.Dense("a", 5), marked, layer.Dense("b", 3))
    shapes = [gradient.shape for gradient in model.train(X, Y)[0]]
    assert shapes == [(6, 5), (5,), (), (5, 3), (3,)]


@pytest.mark.parametrize("build", NETS)
def test_early_gradients_come_once_each_and_are_final(build):
    model, early = build(), []
    wanted = copy.deepcopy(model).train(X, Y)[0]
    internal.train(model, X, Y, on_gradient=lambda slot, gradient: early.append((slot, tensor.to_numpy(gradient))))
    assert sorted(slot for slot, _ in early) == [slot for slot, want in enumerate(wanted) if not want.is_empty()]
    for slot, gradient in early:
        assert_close(gradient, wanted[slot])


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(np.int64),
        lambda x: x > 0,
        lambda x: np.asfortranarray(x.astype(">f8")),
        lambda x: tensor.from_numpy(x.astype(np.int32)),
        lambda x: tensor.from_numpy(x.T.copy()).T(),
    ],
)
def test_two_inputs_of_any_dtype_and_layout(convert):
    model = chain(first := layer.Dense("a", 6))
    model.add(layer.Merge("sum"), [model.add(layer.Dummy("other", (6,)), []), first, model.layers[0]])
    assert_same_by_hand(model, {"other": convert(2 * X[::-1]), "in": convert(3 * X)})
    with pytest.raises(errors.ShapeError, match="sum: its inputs must have one shape"):
        model.predict({"in": X, "other": X[:2]})


@pytest.mark.filterwarnings("ignore::singa.errors.FallbackWarning")
def test_a_net_on_two_devices():
    with engines.device_engine():
        with layer.using("acme"):
            away = layer.Dense("away", 6), layer.Dropout("drop"), layer.Reshape("image", (2, 3))
        model = chain(layer.Dense("a", 6), *away, layer.Flatten("flat"))
        with layer.using("acme"):
            model.add(layer.Merge("sum"), [*model.layers[1:4], model.layers[-1]])
        model.add(layer.Dense("b", 3))
        x = tensor.from_numpy(X)
        x.to_device(away[0].param_values()[0].device)
        assert_same_by_hand(model, x)


def test_leaving_the_device_warns_at_the_first_run_and_is_refused_when_strict(monkeypatch):
    with engines.device_engine():
        with layer.using("acme"):
            model = chain(layer.Dropout("drop"), layer.Dense("a", 3))
        twin = copy.deepcopy(model)
        with warnings.catch_warnings(action="error"):
            assert "acme has no dense kernel" in model.summary()
        with monkeypatch.context() as patch:
            patch.setenv("SINGA_STRICT", "1")
            for _ in range(2):
                with pytest.raises(errors.FallbackError, match="dropout leaves"):
                    model.train(X, Y)
        with pytest.warns(errors.FallbackWarning, match="leaves"):
            assert_same_by_hand(model, twin=twin)


@pytest.mark.parametrize(
    ("index", "setting", "values"),
    [(2, "p", [0, 0.5, 0.25, np.array(0.0), 0.5]), (3, "use_running_stats", [np.True_, np.False_, True, False])],
)
def test_settings_may_change_between_steps(index, setting, values):
    model = chain(layer.Dense("a", 5), layer.Dropout("drop"), layer.BatchNormalization("norm"))
    for value in values:
        setattr(model.layers[index], setting, value)
        assert_same_by_hand(model)


def test_a_rate_that_is_no_number_is_refused():
    model = chain(layer.Dense("a", 5), drop := layer.Dropout("drop"), layer.Dense("b", 3))
    drop.p = None
    with pytest.raises(errors.ArgumentTypeError, match="drop: p"):
        model.train(X, Y)


def test_a_forward_that_is_replaced_after_a_run_is_called():
    model = chain(layer.Dense("a", 5), relu := layer.Activation("relu"), layer.Dense("b", 3))
    model.predict(X)
    relu.forward = lambda flag, x: x * 0
    assert_close(model.predict(X), np.full((4, 3), 1 / 3))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_made_after_a_run_has_weights_and_masks_of_its_own(duplicate):
    model = chain(tied("a"), layer.Dropout("drop"), tied("b"))
    model.train(X, Y), model.predict(X)
    first, second = duplicate(model), duplicate(model)
    model.param_values()[0].set_value(0), model.train(X, Y)
    assert_same_by_hand(first, twin=second)


class InPlaceError(loss.Loss):
    """It works in the memory of both its arguments."""

    def forward(self, flag, x, y):
        x -= y
        y.set_value(0)
        self.difference = x
        return tensor.sum(x * x, 1) / 2

    def backward(self):
        return self.difference


def test_a_loss_that_writes_to_the_output_and_the_input_does_not_change_the_gradients(host_engine):
    model = chain(layer.Dense("a", 6), layer.Activation("tanh", "tanh"), cost=InPlaceError())
    weight, x = np.asarray(model.param_values()[0]), tensor.from_numpy(X.copy())
    y = np.tanh(X @ weight)
    assert_close(model.train(x, x)[0][0], X.T @ ((y - X) * (1 - y * y)) / len(X))


def test_identifier_follows_the_latest_batch():
    class ForPairs(engines.reference("dense")):
        @classmethod
        def declines(cls, spec):
            return None if spec.rows == 2 else "it takes pairs"

    with engines.engine(kernels={"dense": ForPairs}), layer.using("acme"):
        model = chain(dense := layer.Dense("a", 3))
        for batch in 2, 4, 2, 4:
            model.train(X[:batch], Y[:batch])
            assert (dense.identifier == "acme_dense") == (batch == 2)
            assert ("it takes pairs" in model.summary()) == (batch == 4)


def test_activations_are_dropped_as_soon_as_they_have_been_used():
    outputs, alive = [], []

    class Watched(Kernel):
        def forward(self, x):
            alive.append(sum(output() is not None for output in outputs))
            y = np.tanh(x)
            outputs.append(weakref.ref(y))
            return y, (x, y)

        def backward(self, saved, dy, wanted):
            alive.append(sum(output() is not None for output in outputs))
            return (dy * (1 - saved[1] ** 2),)

    with engines.engine(kernels={"tanh": Watched}), layer.using("acme"):
        model = chain(layer.Dense("a", 6), *(layer.Activation(name, "tanh") for name in "pqrs"), layer.Dense("b", 3))
        model.predict(X)
        assert alive == [0, 1, 1, 1]
        alive.clear()
        model.train(X, Y)
        assert alive == [0, 1, 2, 3, 4, 3, 2, 1]


# Plugins' kinds of layer


@dataclasses.dataclass(frozen=True)
class Gain(specs.Spec):
    """forward(x, gain, calls) -> x · gain, and it counts its training calls."""

    shape: tuple
    counts: bool
    stated_arity: int

    @property
    def arity(self):
        return self.stated_arity

    @property
    def writes(self):
        return (2,) if self.counts else ()


class GainKernel(Kernel):
    """Its output has an axis more than the layer says, and it expects the same of `dy`."""

    def forward(self, x, gain, calls):
        if self.spec.counts:
            calls += 1
        return (x * gain)[:, None], (x, gain)

    def backward(self, saved, dy, wanted):
        x, gain = saved
        return dy[:, 0] * gain, (dy[:, 0] * x).sum(0)


class GainLayer(layer.KernelLayer):
    arity = 3

    def spec(self, shape, training):
        return Gain(shape, training, self.arity)

    def create_parameters(self, sample):
        self.add_parameter("gain", sample, {"init": "uniform", "low": 1, "high": 2})
        self.add_parameter("calls", (1,), attr=attr.ParamAttr(is_static=True))


@pytest.mark.parametrize("arity", [1, 2, 3])
def test_a_plugins_kind_runs_as_by_hand_even_if_its_spec_understates_its_arguments(arity):
    with engines.engine(kernels={"gain": GainKernel}):
        gain = GainLayer("gain")
        gain.arity = arity
        assert_same_by_hand(chain(layer.Dense("a", 6), gain, layer.Dense("b", 3)))


def test_a_failed_step_undoes_what_a_plugins_kernel_wrote():
    with engines.engine(kernels={"gain": GainKernel}):
        model = chain(GainLayer("gain"))
        model.train(X, Y)
        with pytest.raises(errors.ArgumentError):
            model.train(X, Y + 9)
        assert_close(model.param_values()[1], [1])


@pytest.mark.parametrize("run", [net.FeedForwardNet.train, train_by_hand])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda found: (), "an input gradient of NoneType"),
        (lambda found: found[:2], "a parameter gradient of NoneType"),
        (lambda found: (None, *found[1:]), "an input gradient of NoneType"),
        (lambda found: (found[0][1:], *found[1:]), r"an input gradient of float32 \(3, 5\)"),
        (lambda found: (found[0], found[1].astype(float), found[2]), "a parameter gradient of float64"),
    ],
)
def test_a_faulty_gradient_is_blamed_on_its_kernel(spoil, message, run):
    class Faulty(engines.reference("dense")):
        def backward(self, saved, dy, wanted):
            return spoil(super().backward(saved, dy, wanted))

    with engines.engine(kernels={"dense": Faulty}), layer.using("acme"):
        model = chain(layer.Dense("a", 5), layer.Dense("b", 3))
        with pytest.raises(errors.EngineError, match=f"acme_dense returned {message}"):
            run(model, X, Y)
