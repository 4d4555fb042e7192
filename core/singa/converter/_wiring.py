"""Choosing the layers of a definition that make up the net, and connecting them by their blobs."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from singa._blame import warn
from singa.converter import _schema
from singa.converter._text import UnknownFields
from singa.errors import FormatError

_SINKS = "Accuracy", "Silence", "HDF5Output"
_WEIGHTED = "Bias", "Convolution", "Deconvolution", "InnerProduct", "PReLU", "Scale"


class Blob(NamedTuple):
    """One output, or top, of a layer. A layer that works in place makes a new blob with the old name."""

    producer: "CaffeLayer"
    position: int


@dataclass(eq=False, repr=False)
class CaffeLayer:
    """A layer of the definition, with its connections."""

    proto: Any
    unknown_field: str | None = None
    bottoms: list[Blob] = field(default_factory=list)
    readers: list["CaffeLayer"] = field(default_factory=list)
    """The layers of the net that read any of its tops."""
    depends_on_weights: bool = False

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
    """The part of a definition that is converted."""

    layers: list[CaffeLayer]
    """The layers that lead to the outputs, each after its sources."""
    needed: set[Blob]
    loss: CaffeLayer | None
    accuracy: CaffeLayer | None
    scores: Blob | None
    """The blob that the loss and the accuracy take as the net's output."""


def wire(path: str, net: Any, unknown: UnknownFields, phase: int | None, stages: Collection[str]) -> CaffeNet:
    """Select and connect the layers of `net`. A `phase` of None means test, unless only train has an input."""
    if net.layer and net.layers:
        raise FormatError(f"{path} mixes `layer` with old-style `layers`.")
    block = "layer" if net.layer else "layers"
    layers = [CaffeLayer(proto, unknown.get((block, index))) for index, proto in enumerate(_schema.layers_of(net))]
    if not layers:
        raise FormatError(f"{path} defines no layers. Is it a solver?")
    layers = [*_declared_inputs(path, net), *layers]
    phases = [net.state.TEST, net.state.TRAIN] if phase is None else [phase]
    states = [_NetState(code, net.state.level, {*stages, *net.state.stage}) for code in phases]
    with_input = (state for state in states if any(caffe.is_input and state.includes(caffe.proto) for caffe in layers))
    state = next(with_input, states[0])
    layers = [caffe for caffe in layers if state.includes(caffe.proto)]
    _connect(path, layers)
    return _prune(path, layers)


class _NetState(NamedTuple):
    """The phase, level and stages against which ``include`` and ``exclude`` rules are checked."""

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


def _connect(path: str, layers: Sequence[CaffeLayer]) -> None:
    latest: dict[str, Blob] = {}
    for caffe in layers:
        if caffe.unknown_field == "layer":
            raise FormatError(f"{path} is in Caffe's format of 2013. Caffe's upgrade_net_proto_text converts it.")
        for name in caffe.proto.bottom:
            if name not in latest:
                raise FormatError(
                    f"{path}: {caffe.name} reads {name!r}, which no earlier layer makes in this phase and these stages."
                )
            caffe.bottoms.append(latest[name])
        if not caffe.bottoms and (caffe.is_loss or caffe.type in ("Accuracy", "Split")):
            raise FormatError(f"{path}: {caffe.name} has no bottom.")
        caffe.depends_on_weights = caffe.type in _WEIGHTED or any(
            blob.producer.depends_on_weights for blob in caffe.bottoms
        )
        for position, name in enumerate(caffe.proto.top):
            latest[name] = caffe.bottoms[0] if caffe.type == "Split" else Blob(caffe, position)


def _prune(path: str, layers: Sequence[CaffeLayer]) -> CaffeNet:
    """A net has one loss, on its last layer. So with a loss or an accuracy, only what leads to that is kept."""
    losses = [caffe for caffe in layers if caffe.is_loss]
    loss = max(reversed(losses), key=lambda caffe: next(iter(caffe.proto.loss_weight), 1), default=None)
    if others := [caffe.name for caffe in losses if caffe is not loss]:
        warn(f"{path}: a net has one loss, so these are left out: {', '.join(others)}.")
    accuracies = [caffe for caffe in layers if caffe.type == "Accuracy"]
    measure = loss or next(reversed(accuracies), None)
    scores = _scores(measure) if measure else None
    needed = {scores} if scores else _outputs(layers)
    kept, producers = [], {blob.producer for blob in needed}
    for caffe in reversed(layers):
        if caffe in producers:
            kept.append(caffe)
            needed.update(caffe.bottoms)
            for blob in caffe.bottoms:
                producers.add(blob.producer)
                blob.producer.readers.append(caffe)
    if not kept:
        raise FormatError(f"{path} has no layer with an output in this phase and these stages.")
    best = (caffe for caffe in accuracies if caffe.proto.accuracy_param.top_k == 1 and _measures(caffe, scores))
    return CaffeNet(kept[::-1], needed, loss, next(best, None), scores)


def _scores(measure: CaffeLayer) -> Blob:
    """The bottom of a loss that is the net's output. A EuclideanLoss is symmetric, so its target may come first."""
    candidates = measure.bottoms if measure.type == "EuclideanLoss" else []
    return next((blob for blob in candidates if blob.producer.depends_on_weights), measure.bottoms[0])


def _outputs(layers: Sequence[CaffeLayer]) -> set[Blob]:
    """The tops that no layer reads, apart from inputs such as an unused label."""
    read = {blob for caffe in layers if caffe.type != "Split" for blob in caffe.bottoms}
    computing = [caffe for caffe in layers if not caffe.is_input and caffe.type not in (*_SINKS, "Split")]
    return {Blob(caffe, position) for caffe in computing for position in range(len(caffe.proto.top))} - read


def _measures(accuracy: CaffeLayer, scores: Blob | None) -> bool:
    """Whether `accuracy` reads `scores`, directly or through a Softmax, which keeps their order."""
    source = accuracy.bottoms[0]
    return source == scores or (source.producer.type == "Softmax" and source.producer.bottoms == [scores])
