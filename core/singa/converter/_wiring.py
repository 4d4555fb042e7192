"""Which of a definition's layers make up the net, and which feeds which."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from singa.converter import _schema
from singa.converter._text import Unknown
from singa.errors import FormatError

_SINKS = "Accuracy", "Silence", "HDF5Output"
_WEIGHTED = "Bias", "Convolution", "InnerProduct", "PReLU", "Scale"


class Blob(NamedTuple):
    """One top of a step. A layer that works in place makes a new blob of the old name."""

    step: "CaffeLayer"
    position: int


@dataclass(eq=False, repr=False)
class CaffeLayer:
    """One of Caffe's layers."""

    proto: Any
    unknown_field: str | None = None
    bottoms: list[Blob] = field(default_factory=list)
    readers: list["CaffeLayer"] = field(default_factory=list)
    """The steps of the net that take any of its tops."""
    learns: bool = False
    """Whether its tops depend on any weights."""

    @property
    def name(self) -> str:
        return str(self.proto.name or next(iter(self.proto.top), "") or self.type or "layer")

    @property
    def type(self) -> str:
        return str(self.proto.type)

    @property
    def is_input(self) -> bool:
        reads_data = self.type == "Python" or self.type.endswith("Data")
        return self.type == "Input" or (reads_data and not self.proto.bottom)

    @property
    def is_loss(self) -> bool:
        return self.type.endswith("Loss")


class CaffeNet(NamedTuple):
    steps: list[CaffeLayer]
    """Those that lead to the outputs, each after its sources."""
    needed: set[Blob]
    loss: CaffeLayer | None
    accuracy: CaffeLayer | None
    scores: Blob | None
    """What those two measure."""


def wire(path: str, net: Any, unknown: Unknown, phase: int | None, stages: Collection[str]) -> CaffeNet:
    """With no `phase` it is the test phase, unless only the train phase has any input."""
    if net.layer and net.layers:
        raise FormatError(f"{path} mixes `layer` with old-style `layers`.")
    block = "layer" if net.layer else "layers"
    steps = [CaffeLayer(proto, unknown.get((block, index))) for index, proto in enumerate(_schema.layers_of(net))]
    if not steps:
        raise FormatError(f"{path} defines no layers. Is it a solver?")
    steps = [*_declared_inputs(path, net), *steps]
    phases = [net.state.TEST, net.state.TRAIN] if phase is None else [phase]
    states = [_State(code, net.state.level, {*stages, *net.state.stage}) for code in phases]
    fed = (state for state in states if any(step.is_input and state.includes(step.proto) for step in steps))
    state = next(fed, states[0])
    steps = [step for step in steps if state.includes(step.proto)]
    _connect(path, steps)
    return _prune(path, steps)


class _State(NamedTuple):
    phase: int
    level: int
    stages: set[str]

    def includes(self, proto: Any) -> bool:
        return any(map(self._meets, proto.include)) if proto.include else not any(map(self._meets, proto.exclude))

    def _meets(self, rule: Any) -> bool:
        return (
            (not rule.HasField("phase") or rule.phase == self.phase)
            and (not rule.HasField("min_level") or rule.min_level <= self.level)
            and (not rule.HasField("max_level") or rule.max_level >= self.level)
            and self.stages.issuperset(rule.stage)
            and self.stages.isdisjoint(rule.not_stage)
        )


def _declared_inputs(path: str, net: Any) -> Iterator[CaffeLayer]:
    """The top level's `input`, as an Input layer."""
    if net.input_dim and len(net.input_dim) != 4 * len(net.input):
        raise FormatError(f"{path} needs four input_dim for each input, got {len(net.input_dim)} for {len(net.input)}.")
    if net.input:
        proto = _schema.classes()["LayerParameter"](name="input", type="Input", top=net.input)
        proto.input_param.shape.extend(net.input_shape)
        for start in range(0, len(net.input_dim), 4):
            proto.input_param.shape.add(dim=net.input_dim[start : start + 4])
        yield CaffeLayer(proto)


def _connect(path: str, steps: Sequence[CaffeLayer]) -> None:
    latest: dict[str, Blob] = {}
    for step in steps:
        if step.unknown_field == "layer":
            raise FormatError(f"{path} is in Caffe's format of 2013. Caffe's upgrade_net_proto_text converts it.")
        for name in step.proto.bottom:
            if name not in latest:
                raise FormatError(
                    f"{path}: {step.name} reads {name!r}, which no earlier layer makes in this phase and these stages."
                )
            step.bottoms.append(latest[name])
        if not step.bottoms and (step.is_loss or step.type in ("Accuracy", "Split")):
            raise FormatError(f"{path}: {step.name} has no bottom.")
        step.learns = step.type in _WEIGHTED or any(blob.step.learns for blob in step.bottoms)
        for position, name in enumerate(step.proto.top):
            latest[name] = step.bottoms[0] if step.type == "Split" else Blob(step, position)


def _prune(path: str, steps: Sequence[CaffeLayer]) -> CaffeNet:
    """A net has one loss, on its last layer. So with a loss or an accuracy, only what leads to that is kept."""
    losses = [step for step in steps if step.is_loss]
    loss = max(reversed(losses), key=lambda step: next(iter(step.proto.loss_weight), 1), default=None)
    if others := [step.name for step in losses if step is not loss]:
        warnings.warn(f"{path}: a net has one loss, so these are left out: {', '.join(others)}.", stacklevel=4)
    accuracies = [step for step in steps if step.type == "Accuracy"]
    measure = loss or next(reversed(accuracies), None)
    scores = _scores(measure) if measure else None
    needed = {scores} if scores else _outputs(steps)
    kept, makers = [], {blob.step for blob in needed}
    for step in reversed(steps):
        if step in makers:
            kept.append(step)
            needed.update(step.bottoms)
            for blob in step.bottoms:
                makers.add(blob.step)
                blob.step.readers.append(step)
    if not kept:
        raise FormatError(f"{path} has no layer with an output in this phase and these stages.")
    best = (step for step in accuracies if step.proto.accuracy_param.top_k == 1 and _ranks_like(step, scores))
    return CaffeNet(kept[::-1], needed, loss, next(best, None), scores)


def _scores(measure: CaffeLayer) -> Blob:
    """A EuclideanLoss is symmetric, so its target may stand first."""
    candidates = measure.bottoms if measure.type == "EuclideanLoss" else []
    return next((blob for blob in candidates if blob.step.learns), measure.bottoms[0])


def _outputs(steps: Sequence[CaffeLayer]) -> set[Blob]:
    """The tops that nothing reads. An unread input, such as a label, is none."""
    read = {blob for step in steps if step.type != "Split" for blob in step.bottoms}
    computing = [step for step in steps if not step.is_input and step.type not in (*_SINKS, "Split")]
    return {Blob(step, position) for step in computing for position in range(len(step.proto.top))} - read


def _ranks_like(accuracy: CaffeLayer, scores: Blob | None) -> bool:
    source = accuracy.bottoms[0]
    return source == scores or (source.step.type == "Softmax" and source.step.bottoms == [scores])
