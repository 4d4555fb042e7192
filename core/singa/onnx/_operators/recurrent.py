"""LSTM, GRU and RNN: by the recurrent kernel, or step by step for the variants that it lacks."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from singa import graph, ops
from singa.errors import ShapeError
from singa.graph import Array
from singa.onnx._cells import GATE_ORDER
from singa.ops.internal import call_like, checked_lengths

_ACTIVATIONS = {"Relu": ops.relu, "Sigmoid": ops.sigmoid, "Tanh": ops.tanh}
_DEFAULT_ACTIVATIONS = {"lstm": ["Sigmoid", "Tanh", "Tanh"], "gru": ["Sigmoid", "Tanh"], "tanh": ["Tanh"]}


def _recurrent(cell: str) -> Callable[..., list[Array]]:
    def operator(
        x: Array,
        w: Array,
        r: Array,
        b: Array | None = None,
        lengths: Array | None = None,
        h: Array | None = None,
        c: Array | None = None,
        peepholes: Array | None = None,
        *,
        outputs: int,
        activations: list[Literal["Relu", "Sigmoid", "Tanh"]] = [],  # noqa: B006 - it is only read
        clip: float = 0.0,
        direction: Literal["forward", "reverse", "bidirectional"] = "forward",
        hidden_size: int = 0,
        input_forget: Literal[0] = 0,
        layout: Literal[0, 1] = 0,
        linear_before_reset: int = 0,
    ) -> list[Array]:
        x = x if layout else x.transpose(1, 0, 2)
        h, c = (state.transpose(1, 0, 2) if layout and state is not None else state for state in (h, c))
        (batch, _, inputs), directions, hidden = x.shape, 1 + (direction == "bidirectional"), r.shape[-1]
        rows, state_shape = len(GATE_ORDER[cell]) * hidden, (directions, batch, hidden)
        b = ops.zeros((directions, 2 * rows), dtype=x.dtype, device=x.device) if b is None else b
        shapes = (directions, rows, inputs), (directions, rows, hidden), (directions, 2 * rows), (batch,), state_shape
        pairs = zip((w, r, b, lengths, h, c), (*shapes, state_shape), strict=True)
        if not (x.size and hidden) or any(each is not None and each.shape != shape for each, shape in pairs):
            raise ShapeError(f"its weights {w.shape} and {r.shape}, or its states, do not fit an input {x.shape}.")
        defaults = _DEFAULT_ACTIVATIONS[cell] * directions
        names = (activations or defaults)[: len(defaults)]
        mode = "relu" if cell == "tanh" and set(names) == {"Relu"} else cell
        is_usual = mode == "relu" or (names == defaults and (cell != "gru" or linear_before_reset))
        if is_usual and direction != "reverse" and not clip and peepholes is None:
            y, *states = _by_kernel(mode, x, w, r, b, lengths, h, c)
        else:
            limits = [clip, clip, 0] * directions if cell == "lstm" else [clip] * len(names)  # c is not clipped
            functions = [_clipped(_ACTIVATIONS[name], limit) for name, limit in zip(names, limits, strict=True)]
            h, c = (ops.zeros(state_shape, dtype=x.dtype, device=x.device) if s is None else s for s in (h, c))
            passes = []
            for d in range(directions):
                own_functions = functions[d * len(_DEFAULT_ACTIVATIONS[cell]) :]
                extra = linear_before_reset if cell == "gru" else None if peepholes is None else peepholes[d]
                step = _CELLS[cell](r[d].T, b[d, rows:], own_functions, extra)
                backwards = d == 1 or direction == "reverse"
                passes.append(_by_steps(step, x @ w[d].T + b[d, :rows], lengths, h[d], c[d], backwards))
            ys, last_h, last_c = zip(*passes, strict=True)
            y, states = ops.stack(ys, axis=2), [ops.stack(last_h), ops.stack(last_c)]
        if layout:
            return [y, *[state.transpose(1, 0, 2) for state in states]]
        return [y.transpose(1, 2, 0, 3), *states]

    return operator


def _by_kernel(
    mode: str, x: Array, w: Array, r: Array, b: Array, lengths: Array | None, h: Array | None, c: Array | None
) -> list[Array]:
    """Run the recurrent kernel. Returns the output ``(batch, steps, directions, hidden)`` and the last states."""
    (batch, steps, inputs), (directions, _, hidden), order = x.shape, r.shape, np.argsort(GATE_ORDER[mode])

    def in_our_order(weights: Array, count: int) -> Array:
        return ops.take(weights.reshape(count, len(order), -1), order, axis=1).reshape(directions, -1)

    matrices = ops.concat([in_our_order(w, directions), in_our_order(r, directions)], axis=1)
    flat = ops.concat([matrices, in_our_order(b, 2 * directions)], axis=None)
    counts = None
    if lengths is not None:  # the kernel takes no empty sequence
        what = "sequence_lens, less 1,"
        counts = graph.host(checked_lengths, [lengths - 1], (batch,), np.int32, what=what, steps=steps - 1) + 1
    state_shape, fields = (directions, batch, hidden), (batch, steps, inputs, hidden, mode, directions == 2)
    more_shapes = state_shape, state_shape if mode == "lstm" else None
    call = call_like(x, "Recurrent", fields, (batch, steps, directions * hidden), more_shapes=more_shapes)
    y, *states = graph.kernel(call, x, flat, h, c, counts)
    return [y.reshape(batch, steps, directions, hidden), *states]


def _by_steps(step: Any, projected: Array, lengths: Array | None, h: Array, c: Array, backwards: bool) -> list[Array]:
    """Run one direction step by step on the `projected` inputs. Returns the output, and the last `h` and `c`."""
    ys = {}
    for at, a in list(enumerate(ops.unstack(projected, axis=1)))[:: -1 if backwards else 1]:
        is_real = True if lengths is None else (lengths > at)[:, None]
        new_h, new_c = step(a, h, c)
        h, c, ys[at] = ops.where(is_real, new_h, h), ops.where(is_real, new_c, c), ops.where(is_real, new_h, 0.0)
    return [ops.stack([ys[at] for at in sorted(ys)], axis=1), h, c]


def _clipped(function: Callable[[Array], Array], limit: float) -> Callable[[Array], Array]:
    return lambda x: function(ops.clip(x, -limit, limit) if limit else x)


def _gates(x: Array, count: int) -> tuple[Array, ...]:
    return ops.unstack(x.reshape(*x.shape[:-1], count, -1), axis=-2)


def _lstm(r: Array, bias: Array, functions: Any, peepholes: Array | None) -> Any:
    (gate, candidate, readout, *_), (pi, po, pf) = functions, (0, 0, 0) if peepholes is None else _gates(peepholes, 3)

    def step(a: Array, h: Array, c: Array) -> tuple[Array, Array]:
        i, o, f, g = _gates(a + h @ r + bias, 4)
        c = gate(f + pf * c) * c + gate(i + pi * c) * candidate(g)
        return gate(o + po * c) * readout(c), c

    return step


def _gru(r: Array, bias: Array, functions: Any, linear_before_reset: int) -> Any:
    gate, candidate, *_ = functions

    def step(a: Array, h: Array, c: Array) -> tuple[Array, Array]:
        (az, ar, an), (bz, br, bn) = _gates(a, 3), _gates(h @ r + bias, 3)
        update, reset = gate(az + bz), gate(ar + br)
        recalled = reset * bn if linear_before_reset else _gates((reset * h) @ r + bias, 3)[2]
        return (1 - update) * candidate(an + recalled) + update * h, c

    return step


# Each takes one direction's recurrent weights, and returns the function (projected input, h, c) -> (h, c).
_CELLS: dict[str, Any] = {
    "lstm": _lstm,
    "gru": _gru,
    "tanh": lambda r, bias, functions, _: lambda a, h, c: (functions[0](a + h @ r + bias), c),
}
TABLE: dict[str, Callable[..., Any]] = {"LSTM": _recurrent("lstm"), "GRU": _recurrent("gru"), "RNN": _recurrent("tanh")}
