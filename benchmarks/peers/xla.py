"""JAX: the whole step as one jitted function on channels-last data, with its state donated."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from formulas import Formula
from jax import lax

from peers import LEARNING_RATE, MOMENTUM, Job, Runner


def _initial(job: Job, node: dict[str, Any]) -> Any:
    if node["kind"] == "rnn":
        return job.recurrent_weights(node)
    weights = job.weights(node)
    if node["kind"] == "convolution":
        weights[0] = weights[0].reshape(len(weights[0]), -1, *node["kernel"]).transpose(2, 3, 1, 0)
    return weights[:2]


def _scan(mode: str, weights: Any, x: Any, reverse: bool) -> Any:
    w, r, w_bias, r_bias = weights

    def cell(state: Any, a: Any) -> Any:
        h, c = state
        b = h @ r.T + r_bias
        if mode == "lstm":
            i, f, g, o = jnp.split(a + b, 4, axis=1)
            c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
        else:
            (ar, az, an), (br, bz, bn) = jnp.split(a, 3, axis=1), jnp.split(b, 3, axis=1)
            z = jax.nn.sigmoid(az + bz)
            h = (1 - z) * jnp.tanh(an + jax.nn.sigmoid(ar + br) * bn) + z * h
        return (h, c), h

    zeros = jnp.zeros((x.shape[1], r.shape[1]))
    (last, _), ys = lax.scan(cell, (zeros, zeros), x @ w.T + w_bias, reverse=reverse)
    return ys, last


def _recurrent(node: dict[str, Any], weights: Any, x: Any) -> Any:
    x, count = x.swapaxes(0, 1), node["directions"]
    for stack in range(node["stacks"]):
        ys, last = zip(*(_scan(node["mode"], weights[stack * count + d], x, d == 1) for d in range(count)), strict=True)
        x = jnp.concatenate(ys, -1)
    return jnp.concatenate(last, -1)


def _forward(nodes: Any, weights: Any, running: Any, x: Any, key: Any) -> Any:
    """Return the scores and the new running statistics. Without a `key`, the net is in evaluation mode."""
    values, running = {"x": x}, dict(running)
    for node in nodes:
        kind, name, own = node["kind"], node["name"], weights[node["name"]]
        x = values[node["sources"][0]]
        pad = [(p, p) for p in node.get("pad", ())]
        if kind == "convolution":
            layout = "NHWC", "HWIO", "NHWC"
            x = lax.conv_general_dilated(x, own[0], node["stride"], pad, None, None, layout, node["groups"])
            x = x + own[1] if len(own) == 2 else x
        elif kind == "dense":
            x = x @ own[0] + own[1]
        elif kind == "batchnorm":
            mean, var = running[name] if key is None else (x.mean((0, 1, 2)), x.var((0, 1, 2)))
            running[name] = [0.9 * old + 0.1 * new for old, new in zip(running[name], (mean, var), strict=True)]
            x = (x - mean) * (lax.rsqrt(var + 1e-5) * own[0]) + own[1]
        elif kind == "pooling" and node["whole"]:
            x = x.mean((1, 2), keepdims=True)
        elif kind == "pooling":
            x = lax.reduce_window(
                x, -jnp.inf, lax.max, (1, *node["kernel"], 1), (1, *node["stride"], 1), [(0, 0), *pad, (0, 0)]
            )
        elif kind == "dropout" and key is not None:
            x = x * jax.random.bernoulli(key, 1 - node["rate"], x.shape) / (1 - node["rate"])
        elif kind == "flatten":
            x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
        elif kind == "relu":
            x = jax.nn.relu(x)
        elif kind == "merge":
            x = x + values[node["sources"][1]]
        elif kind == "rnn":
            x = _recurrent(node, own, x)
        values[name] = x
    return x, running


def _formula_forward(formula: Formula, weights: Any, running: Any, x: Any, key: Any) -> Any:
    return formula.scores(jnp, weights, x), running


def prepare(job: Job, variant: str) -> Runner:
    weights = jax.tree.map(jnp.array, {node["name"]: _initial(job, node) for node in job.nodes})
    running = {n["name"]: [jnp.array(a) for a in job.weights(n)[2:]] for n in job.nodes if n["kind"] == "batchnorm"}
    x, y = jnp.array(job.x.transpose(0, 2, 3, 1) if job.x.ndim == 4 else job.x), jnp.array(job.y)
    forward: Any = functools.partial(_forward, job.nodes)
    if job.formula:
        weights = jax.tree.map(jnp.array, job.formula.initial_weights())
        forward = functools.partial(_formula_forward, job.formula)
    scores = np.asarray(jax.jit(forward)(weights, running, x[:2], None)[0])

    def cost_of(weights: Any, running: Any, x: Any, y: Any, key: Any) -> Any:
        logits, running = forward(weights, running, x, key)
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1).mean(), running

    @functools.partial(jax.jit, donate_argnums=0)
    def advance(state: Any, x: Any, y: Any) -> Any:
        weights, velocity, running, key = state
        key, mask_key = jax.random.split(key)
        (cost, running), gradients = jax.value_and_grad(cost_of, has_aux=True)(weights, running, x, y, mask_key)
        velocity = jax.tree.map(lambda v, g: MOMENTUM * v + g, velocity, gradients)
        return (jax.tree.map(lambda w, v: w - LEARNING_RATE * v, weights, velocity), velocity, running, key), cost

    state = weights, jax.tree.map(jnp.zeros_like, weights), running, jax.random.key(0)

    def train() -> object:
        nonlocal state
        state, cost = advance(state, x, y)
        return float(cost)

    return Runner(scores, train)
