"""One stack of a recurrent layer.

Each cell function takes ``(a, b, h, c)``, named as in `specs.Recurrent`, and returns ``(h', c', back)``.
``back(dh', dc')`` returns the gradients of the four arguments. Its gradient of `h` is only the direct one: the caller
adds the part that flows through ``b = R·h + bR``.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from singa.engine import specs
from singa.engine._reference.common import Arrays, Reference, Result, Wanted, sigmoid, total
from singa.engine.device import Array

_Cell: TypeAlias = tuple[Array, Array, Callable[[Array, Array], Arrays]]


def _tanh(a: Array, b: Array, h: Array, c: Array) -> _Cell:
    new = np.tanh(a + b)
    return new, c, lambda dh, dc: (da := dh * (1 - new * new), da, 0, dc)


def _relu(a: Array, b: Array, h: Array, c: Array) -> _Cell:
    new = np.maximum(a + b, 0)
    return new, c, lambda dh, dc: (da := np.where(new <= 0, 0, dh), da, 0, dc)


def _lstm(a: Array, b: Array, h: Array, c: Array) -> _Cell:
    i, f, g, o = np.hsplit(a + b, 4)
    i, f, g, o = sigmoid(i), sigmoid(f), np.tanh(g), sigmoid(o)
    new_c = f * c + i * g
    squashed = np.tanh(new_c)

    def back(dh: Array, dc: Array) -> Arrays:
        dc = dc + dh * o * (1 - squashed * squashed)
        da = np.hstack([dc * g * i * (1 - i), dc * c * f * (1 - f), dc * i * (1 - g * g), dh * squashed * o * (1 - o)])
        return da, da, 0, dc * f

    return o * squashed, new_c, back


def _gru(a: Array, b: Array, h: Array, c: Array) -> _Cell:
    (a_r, a_z, a_n), (b_r, b_z, b_n) = np.hsplit(a, 3), np.hsplit(b, 3)
    r, z = sigmoid(a_r + b_r), sigmoid(a_z + b_z)
    n = np.tanh(a_n + r * b_n)

    def back(dh: Array, dc: Array) -> Arrays:
        dn = dh * (1 - z) * (1 - n * n)
        dr, dz = dn * b_n * r * (1 - r), dh * (h - n) * z * (1 - z)
        return np.hstack([dr, dz, dn]), np.hstack([dr, dz, dn * r]), dh * z, dc

    return (1 - z) * n + z * h, c, back


_CELLS = {"tanh": _tanh, "relu": _relu, "lstm": _lstm, "gru": _gru}


class Recurrent(Reference[specs.Recurrent]):
    def forward(self, x: Array, weights: Array, hx: Array, cx: Array, lengths: Array) -> Result:
        spec = self.spec
        ends = np.full(spec.batch, spec.steps) if lengths is None else lengths
        live = (np.arange(spec.steps) < ends[:, None])[:, :, None]
        x, weights = np.where(live, x, 0), np.ascontiguousarray(weights)
        y = np.empty((spec.batch, spec.steps, spec.directions, spec.hidden), spec.dtype)
        hy, cy, tapes = self._state(hx), self._state(cx), []
        for d, (w, r, w_bias, r_bias) in enumerate(self._split(weights)):
            a = (np.tile(x, spec.gates) if spec.skip else np.tensordot(x, w, (2, 1))) + w_bias
            h, c, tape = hy[d].copy(), cy[d].copy(), []
            for t in range(spec.steps)[:: -1 if d else 1]:
                new_h, new_c, back = _CELLS[spec.mode](a[:, t], h @ r.T + r_bias, h, c)
                if spec.training:
                    tape.append((t, h, back))
                h, c = np.where(live[:, t], new_h, h), np.where(live[:, t], new_c, c)
                y[:, t, d] = np.where(live[:, t], h, 0)
            hy[d], cy[d] = h, c
            tapes.append(tape)
        outputs = y.reshape(spec.batch, spec.steps, -1), hy, cy if spec.mode == "lstm" else None
        return outputs, (x, weights, live, tapes)

    def backward(self, saved: tuple[Any, ...], gradients: Arrays, wanted: Wanted) -> Arrays:
        (x, weights, live, tapes), (dy, dhy, dcy), spec = saved, gradients, self.spec
        dx, dweights, dh, dc = np.zeros_like(x), np.zeros_like(weights), self._state(dhy), self._state(dcy)
        for d, ((w, r, _, _), (dw, dr, dw_bias, dr_bias)) in enumerate(
            zip(self._split(weights), self._split(dweights), strict=True)
        ):
            da, db = np.empty((2, spec.batch, spec.steps, len(r)), spec.dtype)
            previous = np.empty((spec.batch, spec.steps, spec.hidden), spec.dtype)
            for t, h, back in reversed(tapes[d]):
                alive = live[:, t]
                incoming = dh[d] if dy is None else dh[d] + dy[:, t, d * spec.hidden : (d + 1) * spec.hidden]
                *step, direct, dc_before = back(incoming, dc[d])
                da[:, t], db[:, t], previous[:, t] = (np.where(alive, values, 0) for values in (*step, h))
                dh[d], dc[d] = np.where(alive, direct + db[:, t] @ r, dh[d]), np.where(alive, dc_before, dc[d])
            if spec.skip:
                dx += sum(np.dsplit(da, spec.gates))
            else:
                dx += np.tensordot(da, w, 1)
                dw[...] = np.tensordot(da, x, ((0, 1), (0, 1)))
            dr[...] = np.tensordot(db, previous, ((0, 1), (0, 1)))
            dw_bias[...], dr_bias[...] = total(da, (0, 1)), total(db, (0, 1))
        return dx, dweights, dh, dc if spec.mode == "lstm" else None

    def _state(self, given: Array) -> Array:
        spec = self.spec
        return np.zeros((spec.directions, spec.batch, spec.hidden), spec.dtype) if given is None else given.copy()

    def _split(self, flat: Array) -> list[Arrays]:
        """Views of W, R, bW and bR for each direction."""
        spec, rows = self.spec, self.spec.gates * self.spec.hidden
        matrices = flat[: spec.matrix_count].reshape(spec.directions, -1)
        biases = flat[spec.matrix_count :].reshape(spec.directions, 2, rows)
        return [
            (*(part.reshape(rows, -1) for part in np.split(pair, [rows * spec.inputs])), *bias)
            for pair, bias in zip(matrices, biases, strict=True)
        ]
