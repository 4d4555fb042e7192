"""The kit passes right engines, and catches each planted fault."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

from singa.engine import Kernel, derived, host_memory, specs
from singa.engine.bridge import HostBridge
from singa.engine.device import HOST
from singa.errors import ArgumentError, ArgumentTypeError, EngineError
from singa.testing import conformance
from support.engines import PlainReLU, ScratchDevice, device_engine, engine, reference


def outcomes(name, **selection):
    return {case.check(name).status for case in conformance.cases(engine=name, **selection)}


@pytest.mark.parametrize("kind", sorted({case.kind for case in conformance.cases(engine="singa")}))
def test_the_reference_passes_without_a_warning(kind, recwarn):
    assert outcomes("singa", kinds=[kind]) == {"passed"}
    assert not recwarn


class Chain(Kernel):
    """A fused run in the spec's own precision, so that its rounding differs from the oracle's."""

    def forward(self, x, *others):
        tape = []
        for member in self.spec.members:
            kernel, count = reference(member.kind)(member, self.device), member.arity - 1
            x, saved = kernel.forward(x, *others[:count])
            others = others[count:]
            tape.append((kernel, saved))
        return x, tape

    def backward(self, tape, dy, wanted):
        others = []
        for kernel, saved in reversed(tape):
            dy, *own = kernel.backward(saved, dy, (True,) * kernel.spec.arity)
            others[:0] = own + [None] * (kernel.spec.arity - 1 - len(own))
        return dy, *others


@pytest.mark.parametrize("kind", ["convolution+batchnorm+merge+relu", "dense+prelu+dropout", "tanh+lrn+pooling"])
def test_cases_for_a_fused_kind_come_from_its_name(kind):
    assert kind not in {case.kind for case in conformance.cases(engine="singa")}
    with engine(kernels={kind: Chain}):
        assert kind in {case.kind for case in conformance.cases()}
        assert outcomes("acme", tiny=True) == {"passed"}


def test_fused_gradients_keep_away_from_kinks():
    class Rounding(Chain):
        def forward(self, x, *others):
            return super().forward(x + np.float32(1e-5), *others)

    shape = (16, 8, 64, 64)  # so many values that this shift switches some relus
    members = specs.Merge(shape, training=True), specs.Activation(shape, "relu", training=True)
    with engine(kernels={"merge+relu": Rounding}):
        for seed in range(2):
            case = conformance.Case(specs.Fused(members, training=True), layout="read-only", seed=seed)
            assert case.check("acme").status == "passed"


def on_device(host_kernel):
    return type(
        "Bridged", (HostBridge,), {"__init__": lambda s, spec, d: HostBridge.__init__(s, host_kernel(spec, HOST), d)}
    )


@pytest.mark.parametrize("kind", ["batchnorm", "embedding", "rnn", "update", "softmaxcrossentropy", "copy"])
def test_the_kit_and_the_bridge_work_on_another_device(kind):
    with device_engine(kernels={kind: on_device(reference(kind))}):
        assert outcomes("acme", tiny=True) == {"passed"}
        assert {case.layout for case in conformance.cases(engine="acme")} == {"row-major"}


# Planted faults. Each wraps the reference's `forward` or `backward`, which it gets as `right`.

FAULTS = {}


def fault(kind, symptom, method="forward"):
    def plant(wrong):
        def replacement(self, *arguments):
            return wrong(self, getattr(super(faulty, self), method), *arguments)

        base = Chain if "+" in kind else reference(kind)
        faulty = type(wrong.__name__, (base,), {method: replacement})
        FAULTS[wrong.__name__] = kind, faulty, symptom

    return plant


@fault("dense", "output: the relative L2 error")
def slightly_off(self, right, *arguments):
    y, saved = right(*arguments)
    return y * 1.00005, saved


@fault("matmul", "relative L2 error")
def half_precision_inputs(self, right, a, b):
    return right(a.astype(np.float16).astype(a.dtype), b)


@fault("convolution", r"output: 1 of \d{5} elements")
def one_element_of_a_large_output(self, right, *arguments):
    y, saved = right(*arguments)
    y[-1, -1, -1, -1] += 0.002 * (y.size > 30_000)
    return y, saved


@fault("convolution", "the gradient of bias", "backward")
def mean_bias_gradient(self, right, *arguments):
    dx, dw, db = right(*arguments)
    return dx, dw, None if db is None else db / self.spec.shape[0]


@fault("dense", "the gradient of weight must be a ndarray", "backward")
def weight_gradient_only_with_dx(self, right, saved, dy, wanted):
    return right(saved, dy, (wanted[0],) * 3)


@fault("convolution", "-nan: output")
def nan_reaches_other_samples(self, right, x, *others):
    y, saved = right(x, *others)
    return y + 0 * x.sum(), saved


@fault("relu", "should be nan")
def swallows_nan(self, right, x):
    return right(np.where(np.isnan(x), 0, x))


@fault("relu", "the gradient of x", "backward")
def masks_by_multiplying(self, right, y, dy, wanted):
    return (dy * right(y, np.ones_like(dy), wanted)[0],)


@fault("pooling", "-ties: the gradient of x")
def last_maximum_wins(self, right, x):
    return right(x + np.linspace(0, 1e-6, x.size, dtype=x.dtype).reshape(x.shape))


@fault("softmax", "-shifted: output")
def overflows(self, right, x):
    y = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    return y, y


@fault("batchnorm", "-shifted: the new var")
def variance_from_squares(self, right, x, gamma, beta, mean, var):
    result, axes = right(x, gamma, beta, mean, var), (0, *range(2, x.ndim))
    if self.spec.batch_statistics:
        var += (1 - self.spec.momentum) * ((x * x).mean(axes) - x.mean(axes) ** 2 - x.var(axes))
    return result


@fault("batchnorm", "the new mean")
def forgets_the_running_mean(self, right, x, gamma, beta, mean, var):
    return right(x, gamma, beta, mean.copy(), var)


@fault("reduce", "relative L2 error")
def sums_in_single_precision(self, right, x):
    if self.spec.op != "square_sum" or self.spec.axis is not None:
        return right(x)
    return np.cumsum(x * x)[-1:], None


@fault("sigmoid", "was it written")
def leaves_the_tail_unwritten(self, right, x):
    whole, saved = right(x)
    y = self.device.empty(x.shape, x.dtype)
    y.flat[: x.size // 8 * 8] = whole.flat[: x.size // 8 * 8]
    return y, saved


@fault("tanh", "changed its input x")
def scribbles_on_x(self, right, x):
    result = right(x)
    x.flat[-1] = 0
    return result


@fault("tanh", "changed its input dy", "backward")
def works_in_dy(self, right, y, dy, wanted):
    dy *= 1 - y * y
    return (dy,)


@fault("update", "wrote outside w")
def overruns(self, right, w, *others):
    if w.base is not None:
        w.base[-64] = 0
    return right(w, *others)


@fault("tanh", "-channels-last: output")
def ignores_strides(self, right, x):
    return right(x.ravel("K").reshape(x.shape))


@fault("tanh", "-reversed: output")
def ignores_the_sign_of_strides(self, right, x):
    return right(np.flip(x) if x.strides[0] < 0 else x)


@fault("tanh", "-broadcast: ZeroDivisionError")
def divides_by_a_stride(self, right, x):
    return right(x) if x.nbytes / x.strides[0] else None


@fault("tanh", "in a second backward that followed another call")
def keeps_state_in_the_kernel(self, right, x):
    y = right(x)[0]
    vars(self).setdefault("last", np.empty_like(y))[...] = y
    return y, self.last


@fault("tanh", "overwritten by a later call")
def reuses_its_output(self, right, x):
    y, saved = right(x)
    vars(self).setdefault("y", np.empty_like(y))[...] = y
    return self.y, saved


@fault("dropout", "in a second backward", "backward")
def uses_up_what_it_saved(self, right, mask, dy, wanted):
    mask *= dy
    return (mask.copy(),)


@fault("merge", "other bits when the call is repeated")
def changes_the_order_of_a_sum(self, right, *inputs):
    turn = next(vars(self).setdefault("turns", itertools.count())) % len(inputs)
    return right(*inputs[turn:], *inputs[:turn])


@fault("dense", "after bias was written")
def cache_ignores_the_bias(self, right, x, weight, bias):
    return right(x, weight, derived([weight], "bias", lambda: None if bias is None else bias.copy()))


@fault("dense", "after weight was written")
def caches_by_identity(self, right, x, weight, bias):
    return right(x, vars(self).setdefault(id(weight), weight.copy()), bias)


@fault("lrn", "must be float32 of shape")
def wrong_dtype(self, right, x):
    y, saved = right(x)
    return y.astype(np.float64), saved


@fault("softmax", r"and is float32 of shape \(21,\)")
def wrong_shape(self, right, x):
    y, saved = right(x)
    return y.ravel(), saved


@fault("transpose", "must be row-major|shares memory")
def returns_a_view(self, right, x):
    return x.transpose(self.spec.axes), None


@fault("l2norm", r"must return \(output, saved\)")
def returns_only_the_output(self, right, x):
    return right(x)[0]


@fault("dropout", "output")
def ignores_the_offset(self, right, x, draw):
    return right(x, draw._replace(offset=0))


@fault("rnn", "output 0")
def ignores_lengths(self, right, x, weights, hx, cx, lengths):
    return right(np.nan_to_num(x), weights, hx, cx, None)


@fault("softmaxcrossentropy", "output")
def keeps_by_multiplying(self, right, x, target, keep, weights):
    losses, dx = right(x, target, None, weights)
    return losses if keep is None else losses * (keep > 0), dx


@fault("update", "the new w")
def ignores_ages(self, right, *arguments):
    return right(*arguments[:-1], None if arguments[-1] is None else np.ones_like(arguments[-1]))


@fault("accuracy", "-(ties|special): output")
def first_maximum_wins(self, right, x, labels):
    return (x.argmax(1) == labels).astype(x.dtype), None


@fault("convolution+merge+relu", r"the gradient of x2 \(member 2\)", "backward")
def skip_gradient_misses_the_relu(self, right, tape, dy, wanted):
    return *right(tape, dy, wanted)[:3], dy


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(name):
    kind, kernel, symptom = FAULTS[name]
    with engine(kernels={kind: kernel}), pytest.raises(conformance.ConformanceError, match=symptom):
        outcomes("acme")


def test_memory_that_a_device_kernel_never_wrote_is_caught():
    class Lazy(Kernel):
        def forward(self, ids, values):  # relies on fresh memory being zero, as a bytearray is
            y = self.device.to_host(self.device.empty((self.spec.rows, self.spec.width)))
            np.add.at(y, ids, self.device.to_host(values))
            return self.device.from_host(y), None

    empty = host_memory.empty
    with device_engine(kernels={"scatter": Lazy}):
        device = ScratchDevice()
        with pytest.raises(conformance.ConformanceError, match="was it written"):
            conformance.Case(specs.Scatter(3, 4, 5)).check("acme", device=device)
    conformance.Case(specs.Scatter(3, 4, 5)).check("singa")
    assert device.allocate(4) == bytes(4)
    assert host_memory.empty is empty


def test_a_declined_case_does_not_count_as_passed():
    with engine(kernels={"relu": PlainReLU}):
        leaky = conformance.Case(specs.Activation((3,), "relu", 0.1)).check("acme")
        assert (leaky.status, leaky.reason) == ("declined", "acme declined: it leaks")
        assert conformance.Case(specs.Activation((3,), "relu")).check("ACME").status == "passed"
        assert conformance.Case(specs.Softmax((2, 2))).check("acme").reason == "acme has no softmax kernel"


def test_cases_can_be_selected_and_have_distinct_names():
    everything, tiny = conformance.cases(kinds=["dense", "relu"]), conformance.cases(kinds=["dense", "relu"], tiny=True)
    assert {case.kind for case in tiny} == {"dense", "relu"}
    assert set(tiny) < set(everything)
    assert len(set(map(str, everything))) == len(everything)
    assert {case.layout for case in everything} == set(conformance.LAYOUTS)


def test_bad_requests_are_refused():
    spec = specs.Softmax((2, 2))
    with pytest.raises(ArgumentError, match="Did you mean 'convolution'"):
        conformance.cases(kinds=["convolutoin+relu"])
    with pytest.raises(ArgumentError, match="layout must be one of"):
        conformance.Case(spec, layout="diagonal")
    with pytest.raises(ArgumentTypeError, match="needs one of"):
        conformance.Case("softmax")
    with pytest.raises(EngineError, match="Unknown engine"):
        conformance.Case(spec).check("nothing")
    with pytest.raises(ArgumentError, match="runs on host devices"):
        conformance.Case(spec).check("singa", device=ScratchDevice())


def test_the_kit_needs_no_pytest():
    program = (
        "import sys; sys.modules['pytest'] = None; from singa.testing import *; conformance.cases()[0].check('singa')"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
