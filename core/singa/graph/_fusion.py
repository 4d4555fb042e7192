"""Finding the runs of consecutive kernel calls that an engine has one kernel for, such as ``batchnorm+merge+relu``."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

from singa.engine import dispatch, registry, specs
from singa.engine.device import HOST, Device
from singa.engine.kinds import LONGEST_RUN
from singa.engine.plugin import Engine
from singa.graph._elementwise import as_kernel_call
from singa.graph._kernels import KernelCall
from singa.graph._value import OBJECT, Fusion, Op, Value

_MANY_SCORES = 2**18  # with fewer, the memory that fusing a Dense layer with its loss saves does not matter


class _Offer(NamedTuple):
    """An engine's kernel for a run."""

    call: KernelCall
    length: int
    rank: int
    """The engine's position in the members' fallback chains: 0 if it is the first choice of them all."""


def fuse_kernels(ops: Sequence[Op]) -> list[Op]:
    """`ops` with each run that an engine has a kernel for replaced by one operation. Longer runs are tried first.

    The runs of the chosen engine take priority over those of its fallbacks, even over longer or earlier ones that
    overlap them. Tapes hold the same `Op` objects, so a run is merged in place: its last member becomes the fused
    operation, and the other members lose their inputs and outputs.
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
    waiting, rank = list(calls), 0
    while waiting:
        heads, waiting = waiting, []
        for op in heads:
            if op not in calls or len(longest := _longest_run(op, calls, sole_reader, first_reader)) < 2:
                continue
            members = tuple([calls[member] for member in longest])
            offer, missed = _best_offer(members, tuple([member.tape_count > 0 for member in longest]))
            if missed:
                for member in longest[: missed.identifier.count("+") + 1]:
                    if member.site is not None and member.site.fusion is None:
                        member.site.fusion = missed
            if offer and offer.rank > rank:
                waiting.append(op)
            elif offer:
                _merge(run := longest[: offer.length], offer.call)
                for member in run:
                    del calls[member]
        rank += 1
    return [op for op in ops if op.outputs or op.primitive.has_effect]


def _longest_run(
    op: Op,
    calls: dict[Op, KernelCall],
    sole_reader: dict[Value | None, Op | None],
    first_reader: dict[Value | None, Op],
) -> list[Op]:
    """The calls from `op` on, for as long as each call's output is read only by the next call.

    A sum before a layer norm may have later readers too, since that fused kernel returns both results.
    """
    run = [op]
    while len(run) < LONGEST_RUN:
        y, *others = op.outputs
        if calls[op].name == "merge" and (norm := first_reader.get(y)) in calls and calls[norm].name == "layernorm":
            return [*run, norm] if y not in norm.inputs[1:] and norm.tape_count >= op.tape_count else run
        reader = sole_reader.get(y)
        if y.hold() or reader not in calls or calls[op].more_shapes or any(x in sole_reader for x in others):
            break
        if reader.inputs[0] is not y and calls[reader].name != "merge":  # a sum may take its terms in any order
            break
        run.append(op := reader)
    return run


def _merge(run: list[Op], call: KernelCall) -> None:
    """Turn the last operation of `run` into `call`, and empty the others."""
    last, inputs, written = run[-1], list(run[0].inputs), list[Value]()
    for earlier, op in zip([None, *run], run, strict=False):
        if earlier is not None:
            inputs += [x for x in op.inputs if x is not earlier.outputs[0]]
        written += [y for y in op.outputs[1:] if y is not op.saved]
        if op.site is not None:
            op.site.fusion = Fusion(call.resolved.identifier)
    results, last.site = [op.outputs[0] for op in run[::-1][: len(call.shapes)]], run[0].site
    for op in run:
        op.inputs = op.outputs = ()
    last.saved = Value((), OBJECT, HOST) if call.spec.training else None
    last.primitive, last.inputs, last.outputs = call, inputs, [*results, *written, *filter(None, [last.saved])]


@functools.lru_cache(maxsize=4096)
def _best_offer(calls: tuple[KernelCall, ...], taped: tuple[bool, ...]) -> tuple[_Offer | None, Fusion | None]:
    """The best kernel for a prefix of `calls`, and the longest prefix that only a mix of engines keeps unfused."""
    offers, missed = [], None
    for length in range(len(calls), 1, -1):
        run = _fused_spec(calls[:length], taped[length - 1])
        if run is None or not any(run.kind in engine.kernels for engine in registry.installed().engines.values()):
            continue
        chains = [dispatch.engines_asked(spec, call.engine) for spec, call in zip(run.members, calls, strict=False)]
        if offer := _offer(run, calls[:length], chains):
            offers.append(offer)
            if offer.rank == 0:
                break
        elif not offers:
            missed = missed or _missed_fusion(run, calls[0].device, [chain[-1] for chain in chains])
    return min(offers, key=lambda offer: offer.rank, default=None), missed


def _offer(run: specs.Fused, calls: Sequence[KernelCall], chains: Sequence[Sequence[Engine]]) -> _Offer | None:
    """The kernel of the first engine that is in every member's chain. So fusing never overrides a member's engine."""
    first, last = calls[0], calls[-1]
    for engine in chains[0]:
        if all(engine in chain for chain in chains) and (resolved := dispatch.fuse(run, engine, first.device)):
            more_shapes = (last.shape,) * run.gives_sum
            call = KernelCall(
                run, engine, first.device, last.shape, first.view, more_shapes, takes_scale=last.takes_scale
            )
            call.resolved = resolved
            return _Offer(call, len(calls), max(chain.index(engine) for chain in chains))
    return None


def _missed_fusion(run: specs.Fused, device: Device, member_engines: Sequence[Engine]) -> Fusion | None:
    """A kernel that one member's engine has for the whole run, with a member that runs on another engine."""
    for engine in member_engines:
        if engine.device_kind == device.kind and not dispatch.refusal(run, engine):
            for member, other in zip(run.members, member_engines, strict=True):
                if other is not engine:
                    return Fusion(f"{engine.name}_{run.kind}", f"{other.name}_{member.kind}")
    return None


def _fused_spec(calls: Sequence[KernelCall], training: bool) -> specs.Fused | None:
    """The spec of one kernel for `calls`, if their devices, dtypes and shapes allow one."""
    first, last, members = calls[0], calls[-1], list[specs.Spec]()
    for call in calls:
        if call.device is not first.device or call.dtype != first.dtype or call.more_shapes:
            return None
        spec = dataclasses.replace(call.spec, training=training)
        if call.takes_scale:
            if call is not last or not _makes_many_scores(members, spec):
                return None
        elif members and members[-1].kind == "merge" and spec.kind == "layernorm":
            pass  # this fused kernel reshapes the sum to a matrix itself
        elif members and first.view is not None:  # the first kernel takes a reshaped input, so the rest must too
            if not call.is_pointwise or len(first.view) != 2:
                return None
            spec = dataclasses.replace(spec, shape=(first.view[0], first.shape[-1]))  # type: ignore[call-arg]
        elif members and call.view is not None:
            return None
        members.append(spec)
    return specs.Fused(tuple(members), dtype=first.spec.dtype, training=training)


def _makes_many_scores(members: Sequence[specs.Spec], loss: specs.Spec) -> bool:
    """Whether `members` is one Dense layer whose scores for `loss` are many, and more than its inputs."""
    dense = members[0] if len(members) == 1 else None
    if not isinstance(dense, specs.Dense) or not isinstance(loss, specs.SoftmaxCrossEntropy):
        return False
    return dense.inputs < dense.outputs == loss.columns and dense.rows * dense.outputs >= _MANY_SCORES


registry.cache_clearers.append(_best_offer.cache_clear)
