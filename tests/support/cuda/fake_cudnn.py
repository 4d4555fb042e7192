"""cuDNN for the machine of `fake_cupy`.

The real library makes and checks the descriptors, and gives output shapes. Calls that need a GPU are C callbacks of the
declared types, which read the descriptors back and compute with the reference engine. So this is our reading of cuDNN:
tests/cudnn/test_assumptions.py holds that reading against a GPU.
"""

import math
import traceback

import numpy as np

from singa_cudnn import _library
from singa_cudnn._library import ffi
from support.cuda.descriptors import Call, Refusal, convolution_spec, lrn_spec, pooling_spec, read, reference, shape
from support.cuda.fake_rnn import RecurrentCalls

_BAD_PARAM, _NOT_SUPPORTED, _ARCH_MISMATCH = 2000, 3000, 3007
_DEFAULT_MATH, _TENSOR_OP_MATH, _FMA_MATH = 0, 1, 3

# For each pass, in the order of the heuristics: (algorithm, deterministic, bytes of workspace).
ALGORITHMS = {
    "Forward": [(7, True, 1 << 15), (5, True, 1 << 21), (1, True, 1 << 10), (0, True, 0)],
    "BackwardData": [(0, False, 0), (3, True, 1 << 21), (1, True, 0)],
    "BackwardFilter": [(3, False, 1 << 10), (0, False, 0), (2, True, 1 << 21), (1, True, 1 << 10)],
}


class Cudnn(RecurrentCalls):
    """`functions` replaces the library's. `convolutions` lists the (pass, algorithm, math type) of those that ran."""

    def __init__(self, machine):
        super().__init__()
        self.machine, self.streams, self.convolutions = machine, {}, []
        self.failing = {}  # (pass, algorithm): the status that running it gives
        self.ranked_status = 0  # what the rankings say of the algorithms on offer
        self._last_error = ""
        bodies = {name: getattr(self, name) for name in dir(self) if name.startswith("cudnn")}
        for name in ALGORITHMS:
            bodies |= self._convolution_calls(name)
        self.functions = {name: self._callback(name, body) for name, body in bodies.items()}

    def _callback(self, name, body):
        def guarded(*arguments):
            try:
                with np.errstate(all="ignore"):
                    if ffi.typeof(real).args[0].cname == "struct cudnnContext *":
                        handle = int(ffi.cast("uintptr_t", arguments[0]))
                        self.machine.check_handle(handle)
                        arguments = Call(self.machine, handle), *arguments[1:]
                        if not name.startswith(("cudnnGet", "cudnnSet")):
                            assert "Find" not in name or self.machine.thread.captured is None, "timing waits"
                            self.machine.submit(name, self.streams.get(handle, 0), lambda: body(*arguments))
                            return 0
                    body(*arguments)
            except Refusal as refusal:
                return refusal.args[0]
            except Exception:
                self._last_error = f"{name}: {traceback.format_exc(limit=-2)}"
                return _BAD_PARAM
            return None if name == "cudnnGetLastErrorString" else 0

        real = getattr(_library._open(), name)
        return ffi.callback(ffi.typeof(real), guarded)

    def cudnnGetLastErrorString(self, message, size):
        _library._open().cudnnGetLastErrorString(message, size)
        if self._last_error:
            text, self._last_error = self._last_error.encode()[: size - 1] + b"\0", ""
            ffi.memmove(message, text, len(text))

    def cudnnCreate(self, handle):
        handle[0] = ffi.cast("cudnnHandle_t", self.machine.new_handle())

    def cudnnSetStream(self, call, stream):
        self.streams[call.handle] = stream

    def _convolution_calls(self, name):
        table = ALGORITHMS[name]
        sizes = {algorithm: size for algorithm, _, size in table}

        def spec_of(a, b, convolution, result):
            x, w, y = {"Forward": (a, b, result), "BackwardData": (result, a, b), "BackwardFilter": (a, result, b)}[
                name
            ]
            return convolution_spec(x, w, convolution, y)

        def rank(entries, room, count, results):
            # Like cuDNN: other math types than ours are ranked too, so here the slowest algorithm wins with TF32; one
            # with a single form is listed under the default type; `memory` is not to be trusted; failures are listed.
            rows = [(*entries[-1][:2], math_type, 0) for math_type in (_TENSOR_OP_MATH, _DEFAULT_MATH)]
            rows += [(*entry[:2], _FMA_MATH if place else _DEFAULT_MATH, 0) for place, entry in enumerate(entries)]
            rows.append((6, True, _FMA_MATH, _ARCH_MISMATCH))
            count[0] = min(room, len(rows))
            for index, (algorithm, deterministic, math_type, status) in enumerate(rows[:room]):
                results[index] = algorithm, status or self.ranked_status, index, 0, deterministic, math_type

        def predict(call, a, b, convolution, result, *answer):
            spec_of(a, b, convolution, result)
            rank(table, *answer)

        def find(call, a_desc, a, b_desc, b, convolution, desc, result, room, count, results, workspace, size):
            call.tensor(a_desc, a), call.tensor(b_desc, b), call.scribble(workspace, size)
            call.tensor(desc, result)[...] = np.nan
            rank([entry for entry in table if entry[2] <= size], room, count, results)

        def measure(call, a, b, convolution, result, algorithm, size):
            if algorithm not in sizes:
                raise Refusal(_NOT_SUPPORTED)
            size[0] = sizes[algorithm]

        def run(call, alpha, a_desc, a, b_desc, b, convolution, algorithm, workspace, size, beta, desc, result):
            if (name, algorithm) in self.failing:
                raise Refusal(self.failing[name, algorithm])
            assert size >= sizes[algorithm], "the workspace is too small"
            call.scribble(workspace, size)
            self.convolutions.append((name, algorithm, read("ConvolutionMathType", convolution, "i")[0]))
            spec, a, b = spec_of(a_desc, b_desc, convolution, desc), call.values(a_desc, a), call.values(b_desc, b)
            kernel, x, w = reference(spec), np.zeros(spec.shape), np.zeros(spec.weight_shape)
            if name == "Forward":
                values = kernel.forward(a, b.reshape(w.shape), None)[0]
            elif name == "BackwardData":
                values = kernel.backward(kernel.forward(x, a.reshape(w.shape), None)[1], b, (True, False, False))[0]
            else:
                values = kernel.backward(kernel.forward(a, w, None)[1], b, (False, True, False))[1]
            call.blend(alpha, values, beta, desc, result)

        return {
            f"cudnnGetConvolution{name}Algorithm_v7": predict,
            f"cudnnFindConvolution{name}AlgorithmEx": find,
            f"cudnnGetConvolution{name}WorkspaceSize": measure,
            f"cudnnConvolution{name}": run,
        }

    def cudnnPoolingForward(self, call, pooling, alpha, x_desc, x, beta, y_desc, y):
        _forward(call, pooling_spec(pooling, x_desc, y_desc), alpha, x_desc, x, beta, y_desc, y)

    def cudnnPoolingBackward(self, call, pooling, alpha, y_desc, y, dy_desc, dy, x_desc, *rest):
        _backward(call, pooling_spec(pooling, x_desc, y_desc), alpha, y_desc, y, dy_desc, dy, x_desc, *rest)

    def cudnnLRNCrossChannelForward(self, call, lrn, mode, alpha, x_desc, *rest):
        _forward(call, lrn_spec(lrn, x_desc), alpha, x_desc, *rest)

    def cudnnLRNCrossChannelBackward(self, call, lrn, mode, alpha, y_desc, *rest):
        _backward(call, lrn_spec(lrn, y_desc), alpha, y_desc, *rest)

    def cudnnActivationForward(self, call, activation, alpha, x_desc, x, beta, y_desc, y):
        (mode, keeps_nan, _), x = read("ActivationDescriptor", activation, "iid"), call.values(x_desc, x)
        values = [1 / (1 + np.exp(-x)), (np.maximum if keeps_nan else np.fmax)(x, 0), np.tanh(x)][mode]
        call.blend(alpha, values, beta, y_desc, y)

    def cudnnActivationBackward(self, call, activation, alpha, y_desc, y, dy_desc, dy, x_desc, x, beta, dx_desc, dx):
        y, x = call.values(y_desc, y), call.values(x_desc, x)
        slope = [y * (1 - y), x > 0, 1 - y * y][read("ActivationDescriptor", activation, "iid")[0]]
        call.blend(alpha, slope * call.values(dy_desc, dy), beta, dx_desc, dx)

    def cudnnSoftmaxForward(self, call, algorithm, mode, alpha, x_desc, x, beta, y_desc, y):
        assert algorithm == 1, "only the accurate algorithm subtracts the maximum"
        x, axes = call.values(x_desc, x), [(1, 2, 3), 1][mode]
        powers = np.exp(x - x.max(axes, keepdims=True))
        call.blend(alpha, powers / powers.sum(axes, keepdims=True), beta, y_desc, y)

    def cudnnSoftmaxBackward(self, call, algorithm, mode, alpha, y_desc, y, dy_desc, dy, beta, dx_desc, dx):
        y, dy = call.values(y_desc, y), call.values(dy_desc, dy)
        call.blend(alpha, y * (dy - (y * dy).sum([(1, 2, 3), 1][mode], keepdims=True)), beta, dx_desc, dx)

    def cudnnBatchNormalizationForwardInference(self, call, mode, alpha, beta, x_desc, x, y_desc, y, desc, *rest):
        _statistics_axes(mode, x_desc, desc)
        scale, shift, mean, variance = (call.values(desc, address) for address in rest[:4])
        call.blend(
            alpha, scale * (call.values(x_desc, x) - mean) / np.sqrt(variance + rest[4]) + shift, beta, y_desc, y
        )

    def cudnnBatchNormalizationForwardTraining(self, call, mode, alpha, beta, x_desc, x, y_desc, y, desc, *rest):
        scale, shift, factor, running_mean, running_variance, epsilon, saved_mean, saved_inverse = rest
        x, axes = call.values(x_desc, x), _statistics_axes(mode, x_desc, desc)
        mean, variance, count = x.mean(axes, keepdims=True), x.var(axes, keepdims=True), x.size / math.prod(shape(desc))
        for address, value in (running_mean, mean), (running_variance, variance * count / (count - 1)):
            call.tensor(desc, address)[...] = factor * value + (1 - factor) * call.values(desc, address)
        inverse = 1 / np.sqrt(variance + epsilon)
        call.tensor(desc, saved_mean)[...], call.tensor(desc, saved_inverse)[...] = mean, inverse
        call.blend(alpha, call.values(desc, scale) * (x - mean) * inverse + call.values(desc, shift), beta, y_desc, y)

    def cudnnBatchNormalizationBackward(self, call, mode, alpha, beta, parameter_alpha, parameter_beta, *rest):
        x_desc, x, dy_desc, dy, dx_desc, dx, desc, scale, dscale, dshift, _, mean, inverse = rest
        axes, dy, inverse = _statistics_axes(mode, x_desc, desc), call.values(dy_desc, dy), call.values(desc, inverse)
        normal = (call.values(x_desc, x) - call.values(desc, mean)) * inverse
        call.blend(parameter_alpha, (dy * normal).sum(axes), parameter_beta, desc, dscale)
        call.blend(parameter_alpha, dy.sum(axes), parameter_beta, desc, dshift)
        centered = dy - dy.mean(axes, keepdims=True) - normal * (dy * normal).mean(axes, keepdims=True)
        call.blend(alpha, call.values(desc, scale) * inverse * centered, beta, dx_desc, dx)


def _forward(call, spec, alpha, x_desc, x, beta, y_desc, y):
    call.blend(alpha, reference(spec).forward(call.values(x_desc, x))[0], beta, y_desc, y)


def _backward(call, spec, alpha, y_desc, y, dy_desc, dy, x_desc, x, beta, dx_desc, dx):
    kernel = reference(spec)
    expected, saved = kernel.forward(call.values(x_desc, x))
    np.testing.assert_array_equal(call.tensor(y_desc, y), expected.astype(np.float32), "y is not the forward result")
    call.blend(alpha, kernel.backward(saved, call.values(dy_desc, dy), (True,))[0], beta, dx_desc, dx)


def _statistics_axes(mode, x_desc, parameter_desc):
    axes = [(0,), (0, 2, 3)][mode]
    assert shape(parameter_desc) == tuple(1 if axis in axes else size for axis, size in enumerate(shape(x_desc)))
    return axes
