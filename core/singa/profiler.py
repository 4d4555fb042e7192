"""Where a step's time goes. `singa.profile` returns a `Profile`."""

from __future__ import annotations

import json
import math
import os
import threading
import time
from typing import Any, NamedTuple, Self

from singa import graph
from singa.engine import specs
from singa.errors import StateError
from singa.formats.internal import atomic_write, file_path

__all__ = ["Profile", "Row"]

_MOST_EVENTS = 200_000


class Row(NamedTuple):
    """All calls of one kernel for one layer and pass."""

    layer: str
    """The layer's path, or '' for work outside any layer, such as the loss."""
    phase: str
    """'forward', 'backward' or 'update'."""
    identifier: str
    calls: int
    seconds: float
    flops: float
    """The floating-point operations of its products, as if convolutions were direct and nothing were skipped."""


class Profile:
    """Times each kernel that this thread runs within the block. Print it for a table.

    Within the block, recordings are not played, and a GPU is waited for after each kernel. The results are the same,
    bit for bit.

    >>> import numpy as np, singa
    >>> from singa import layer
    >>> with layer.using("singa"), singa.profile() as p:
    ...     y = layer.Dense("fc", 3)(np.ones((2, 5), np.float32))
    >>> [(row.layer, row.phase, row.identifier, row.flops) for row in p.rows()]
    [('fc', 'forward', 'singa_dense', 60.0)]
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        """The time spent in the block."""
        self._rows: dict[tuple[str, str, str], Row] = {}
        self._events: list[tuple[tuple[str, str, str], float, float]] = []
        self._token: Any = None

    def __enter__(self) -> Self:
        if graph.timer.get() is not None:
            raise StateError("A profile is running already.")
        self._token = graph.timer.set(self._timed)
        self._start, self._thread = time.perf_counter(), threading.get_ident()
        return self

    def __exit__(self, *error: object) -> None:
        graph.timer.reset(self._token)
        self.seconds += time.perf_counter() - self._start

    def rows(self) -> list[Row]:
        """A `Row` for each layer, pass and kernel, in the order of their first calls."""
        return list(self._rows.values())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the first 200,000 calls as a JSON trace, which Perfetto and Chrome's tracing page open."""
        zero = self._events[0][1] if self._events else 0.0
        events = [
            {"name": f"{layer} {identifier}".strip(), "cat": phase, "ph": "X", "pid": os.getpid(), "tid": self._thread}
            | {"ts": (start - zero) * 1e6, "dur": seconds * 1e6, "args": {"layer": layer, "pass": phase}}
            for (layer, phase, identifier), start, seconds in self._events
        ]
        with atomic_write(file_path("save: path", path)) as file:
            file.write(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode())

    def __str__(self) -> str:
        timed = sum(row.seconds for row in self._rows.values())
        total = max(self.seconds, timed) or 1.0
        table = [("layer", "pass", "identifier", "calls", "ms", "share", "GFLOP/s")]
        for layer, phase, identifier, calls, seconds, flops in self.rows():
            rate = f"{flops / seconds / 1e9:.1f}" if flops and seconds else ""
            table.append(
                (layer or "-", phase, identifier, str(calls), f"{seconds * 1e3:.2f}", f"{seconds / total:.1%}", rate)
            )
        rest = max(self.seconds - timed, 0.0)
        table.append(("(between kernels)", "", "", "", f"{rest * 1e3:.2f}", f"{rest / total:.1%}", ""))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n".join("  ".join(map("{:{}{}}".format, row, "<<<>>>>", widths)).rstrip() for row in table)

    def _timed(self, run: Any, origin: graph.Origin) -> Any:
        primitive, site = origin.primitive, origin.site
        if primitive.aliases and origin.device.kind == "host" and primitive.name != "reshape":
            return run  # it only makes a view
        identifier = primitive.resolved.identifier if primitive.resolved else primitive.name.lstrip("_")
        key = site.path if site else "", site.phase if site else "forward", identifier

        def timed(*inputs: Any) -> Any:
            origin.device.synchronize()
            start = time.perf_counter()
            outputs = run(*inputs)
            origin.device.synchronize()
            seconds, row = time.perf_counter() - start, self._rows.get(key) or Row(*key, 0, 0.0, 0.0)
            self._rows[key] = Row(*key, row.calls + 1, row.seconds + seconds, row.flops + _flops_of(primitive))
            if len(self._events) < _MOST_EVENTS:
                self._events.append((key, start, seconds))
            return outputs

        return timed


def _flops_of(primitive: graph.Primitive) -> float:
    """A backward pass repeats the forward's products once for each factor whose gradient is wanted."""
    if primitive.resolved is None:
        return 0.0
    spec, wanted = primitive.resolved.kernel.spec, getattr(primitive, "wanted", None)
    passes = 1 if wanted is None else sum(wanted[:2])
    return 2.0 * passes * sum(map(_multiplications, spec.members if isinstance(spec, specs.Fused) else [spec]))


def _multiplications(spec: specs.Spec) -> int:
    if isinstance(spec, specs.Dense):
        return spec.rows * spec.inputs * spec.outputs
    if isinstance(spec, specs.Matmul | specs.BatchedMatmul):
        return math.prod(getattr(spec, "batch", ())) * spec.m * spec.n * spec.k
    if isinstance(spec, specs.Convolution):
        return math.prod(spec.output_shape) * spec.weight_shape[1]
    if isinstance(spec, specs.ConvTranspose):
        return _multiplications(spec.adjoint)
    if isinstance(spec, specs.Recurrent):
        depth = spec.hidden + (0 if spec.skip else spec.inputs)
        return spec.batch * spec.steps * spec.directions * spec.gates * spec.hidden * depth
    if isinstance(spec, specs.Attention):
        return 2 * spec.batch * spec.heads * spec.queries * spec.keys * spec.width
    return 0
