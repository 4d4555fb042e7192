"""Finding the straight runs of kernel calls that an engine does as one, such as ``batchnorm+merge+relu``."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

from singa.engine import dispatch, registry, specs
from singa.engine.device import HOST
from singa.graph._elementwise import as_kernel_call
from singa.graph._kernels import KernelCall
from singa.graph._value import OBJECT, Op, Value

_LONGEST_RUN = 6
_MANY_SCORES = 2**18  # with fewer, holding scores beside their gradient costs nothing


def fuse_kernels(ops: Sequence[Op]) -> list[Op]:
    """`ops` with the longest run from each one on as one operation. That takes the place of the run's last member.

    The members are changed in place, since tapes hold them too: the others are left with no inputs and no outputs.
    """
    calls = {op: call for op in ops if (call := as_kernel_call(op))}
    if len(calls) < 2:
        return list(ops)
    sole_reader: dict[Value | None, Op | None] = {}
    first_reader: dict[Value | None, Op] = {}
    for op in ops:
        for x in op.inputs:
            sole_reader[x] = None if x in sole_reader else op
            first_reader.setdefault(x, op)
    for op in ops:
        if op in calls:
            chain = _chain(op, calls, sole_reader, first_reader)
            members = tuple([calls[member] for member in chain])
            if len(chain) > 1 and (found := _longest(members, tuple([member.tapes > 0 for member in chain]))):
                run = chain[: found[1]]
                _merge(run, found[0])
                for member in run:
                    del calls[member]
    return [op for op in ops if op.outputs or op.primitive.has_effect]


def _chain(
    op: Op,
    calls: dict[Op, KernelCall],
    sole_reader: dict[Value | None, Op | None],
    first_reader: dict[Value | None, Op],
) -> list[Op]:
    """The calls from `op` on, for as long as the next one is all that reads each one's outputs.

    A sum may have later readers than a layer norm, since such a run gives both results.
    """
    chain = [op]
    while len(chain) < _LONGEST_RUN:
        y, *others = op.outputs
        if calls[op].name == "merge" and (norm := first_reader.get(y)) in calls and calls[norm].name == "layernorm":
            return [*chain, norm] if y not in norm.inputs[1:] and norm.tapes >= op.tapes else chain
        reader = sole_reader.get(y)
        if y.handles or reader not in calls or calls[op].more_shapes or any(x in sole_reader for x in others):
            break
        if reader.inputs[0] is not y and calls[reader].name != "merge":  # a sum may take its terms in any order
            break
        chain.append(op := reader)
    return chain


def _merge(run: list[Op], call: KernelCall) -> None:
    last, inputs, written = run[-1], list(run[0].inputs), list[Value]()
    for earlier, op in zip([None, *run], run, strict=False):
        if earlier is not None:
            inputs += [x for x in op.inputs if x is not earlier.outputs[0]]
        written += [y for y in op.outputs[1:] if y is not op.saved]
        if op.site is not None:
            op.site.fused_as = call.resolved.identifier
    results, last.site = [op.outputs[0] for op in run[::-1][: len(call.shapes)]], run[0].site
    for op in run:
        op.inputs = op.outputs = ()
    last.saved = Value((), OBJECT, HOST) if call.spec.training else None
    last.primitive, last.inputs, last.outputs = call, inputs, [*results, *written, *filter(None, [last.saved])]


@functools.lru_cache(maxsize=4096)
def _longest(calls: tuple[KernelCall, ...], taped: tuple[bool, ...]) -> tuple[KernelCall, int] | None:
    """The kernel for the most of `calls`, from the first on, and how many it takes."""
    for length in range(len(calls), 1, -1):
        if fused := _fused(calls[:length], taped[length - 1]):
            return fused, length
    return None


def _fused(calls: Sequence[KernelCall], training: bool) -> KernelCall | None:
    """The run's kernel in the engine that its members ask for, or else in the one that would run each of them."""
    first, last, members = calls[0], calls[-1], list[specs.Spec]()
    for call in calls:
        if call.device is not first.device or call.dtype != first.dtype or call.more_shapes:
            return None
        spec = dataclasses.replace(call.spec, training=training)
        if call.takes_scale:
            if call is not last or not _makes_many_scores(members, spec):
                return None
        elif members and members[-1].kind == "merge" and spec.kind == "layernorm":
            pass  # such a run sees the sum as a matrix by itself
        elif members and first.view is not None:  # the first kernel sees another shape, so its followers must too
            if not call.is_pointwise or len(first.view) != 2:
                return None
            spec = dataclasses.replace(spec, shape=(first.view[0], first.shape[-1]))  # type: ignore[call-arg]
        elif members and call.view is not None:
            return None
        members.append(spec)
    run = specs.Fused(tuple(members), dtype=first.spec.dtype, training=training)
    asked = {call.engine for call in calls}
    resolved = dispatch.fuse(run, first.engine, first.device) if len(asked) == 1 else None
    if resolved is None and any(run.kind in engine.kernels for engine in registry.installed().engines.values()):
        pairs = zip(members, calls, strict=True)
        running = {dispatch.look_up(spec, call.engine, call.device).engine for spec, call in pairs}
        resolved = dispatch.fuse(run, running.pop(), first.device) if len(running) == 1 else None
    if resolved is None:
        return None
    more_shapes = (last.shape,) * run.gives_sum
    fused = KernelCall(
        run, resolved.engine, first.device, last.shape, first.view, more_shapes, takes_scale=last.takes_scale
    )
    fused.resolved = resolved
    return fused


def _makes_many_scores(members: Sequence[specs.Spec], loss: specs.Spec) -> bool:
    """Whether `members` are just a dense layer whose scores for `loss` take more room than its input, and much room."""
    dense = members[0] if len(members) == 1 else None
    if not isinstance(dense, specs.Dense) or not isinstance(loss, specs.SoftmaxCrossEntropy):
        return False
    return dense.inputs < dense.outputs == loss.columns and dense.rows * dense.outputs >= _MANY_SCORES


registry.forget_on_change.append(_longest.cache_clear)
