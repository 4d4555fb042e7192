"""Running batches through a graph that is fixed to one sample, which is what exporters write by default."""

from collections.abc import Callable, Mapping

import numpy as np

from singa import graph, ops
from singa.errors import ArgumentError
from singa.graph import Array
from singa.onnx._input import Input

Run = Callable[[Mapping[str, Array]], list[Array]]


def is_for_one_sample(inputs: Mapping[str, Input]) -> bool:
    return bool(inputs) and all(len(x.shape) > 1 and x.shape[0] == 1 for x in inputs.values())


def one_by_one(run: Run, inputs: Mapping[str, Array]) -> list[Array]:
    """Run the graph on each sample, and join the results into batches."""
    rows = zip(*[ops.unstack(x[:, None]) for x in inputs.values()], strict=True)
    results = [run(dict(zip(inputs, row, strict=True))) for row in rows]
    if any(y.shape[:1] != (1,) for y in results[0]):
        raise ArgumentError("The graph is for one sample, and its outputs have no batch axis. Give it one at a time.")
    return [ops.concat(parts) for parts in zip(*results, strict=True)]


def keeps_samples_apart(run: Run, like: Mapping[str, Array]) -> bool | None:
    """Whether a batch of random samples gives the same as its samples one by one. If so, whole batches are safe.

    Returns None if the trial cannot tell, because all samples give one result. They do so while a checkpoint's weights
    are yet to be loaded.
    """
    random = np.random.default_rng(0)
    draws = {name: random.standard_normal((3, *x.shape[1:])) for name, x in like.items()}

    @graph.traced
    def both_ways() -> list[list[Array]]:
        batch = {
            n: ops.asarray(draws[n] if x.dtype.kind == "f" else draws[n] > 0, dtype=x.dtype) for n, x in like.items()
        }
        return [run(batch), one_by_one(run, batch)]

    try:
        with graph.using(None):
            pairs = [(np.asarray(a, float), np.asarray(b, float)) for a, b in zip(*both_ways(), strict=True)]
    except ArgumentError:
        return False
    if not any(np.ptp(b, axis=0).any() for _, b in pairs):
        return None
    return all(a.shape == b.shape and np.abs(a - b).max() < 1e-3 * np.ptp(b, axis=0).max() for a, b in pairs)
