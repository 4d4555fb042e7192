"""The operations behind `singa.tensor`."""

from collections.abc import Callable

import numpy as np

from singa.engine import random, specs
from singa.engine._reference.common import Reference, Result, double, sigmoid, total
from singa.engine.device import Array

_UNARY: dict[str, Callable[[Array], Array]] = {
    "abs": np.abs,
    "sign": np.sign,
    "sqrt": np.sqrt,
    "square": np.square,
    # NumPy's float32 versions of these are a few units in the last place off.
    "exp": lambda a: np.exp(double(a)),
    "log": lambda a: np.log(double(a)),
    "sigmoid": lambda a: sigmoid(double(a)),
    "tanh": lambda a: np.tanh(double(a)),
}
_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "rsub": lambda a, b: b - a,
    "mul": np.multiply,
    "div": np.divide,
    "rdiv": lambda a, b: b / a,
    # NumPy turns a scalar exponent of 0.5 into sqrt, which differs from pow at -inf.
    "pow": lambda a, b: np.power(double(a), np.full(a.shape, b, np.float64)),
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


class Elementwise(Reference[specs.Elementwise]):
    def forward(self, a: Array, b: Array, alpha: float, beta: float) -> Result:
        op, operand = self.spec.op, self.spec.operand
        alpha, beta = np.array([alpha, beta]).astype(self.spec.dtype)
        b = beta if operand == "number" else b[:, None] if operand == "column" else b
        if op == "clamp":
            return np.clip(a, alpha, beta), None
        if op == "axpby":
            return alpha * a + beta * b, None
        return self.rounded(_UNARY[op](a) if operand == "none" else _BINARY[op](a, b)), None


class Reduce(Reference[specs.Reduce]):
    def forward(self, x: Array) -> Result:
        op = self.spec.op
        terms = abs(x) if op == "abs_sum" else double(x) ** 2 if op == "square_sum" else x
        return self.rounded(np.atleast_1d(total(terms, self.spec.axis))), None


class Matmul(Reference[specs.Matmul]):
    def forward(self, a: Array, b: Array) -> Result:
        return (a.T if self.spec.transpose_a else a) @ (b.T if self.spec.transpose_b else b), None


class Transpose(Reference[specs.Transpose]):
    def forward(self, x: Array) -> Result:
        return x.transpose(self.spec.axes).copy(), None


class Copy(Reference[specs.Copy]):
    def forward(self, target: Array, source: Array, target_start: int, source_start: int) -> Result:
        axis, length = self.spec.axis, self.spec.length
        slices = source.swapaxes(0, axis)[source_start : source_start + length]
        target.swapaxes(0, axis)[target_start : target_start + length] = slices
        return None, None


class Scatter(Reference[specs.Scatter]):
    def forward(self, ids: Array, values: Array) -> Result:
        y = np.zeros((self.spec.rows, self.spec.width), self.spec.dtype)
        np.add.at(y, ids, values)
        return y, None


class Random(Reference[specs.Random]):
    def forward(self, draw: random.Draw, a: float, b: float) -> Result:
        size, distribution = self.spec.size, self.spec.distribution
        u = (random.words(draw, size + size % 2) >> 8) / 2**24
        if distribution == "gaussian":
            radius, angle = np.sqrt(-2 * np.log(1 - u[::2])), 2 * np.pi * u[1::2]
            y = a + b * np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).ravel()
        else:
            y = u < a if distribution == "bernoulli" else a + (b - a) * u
        return self.rounded(y[:size]), None
