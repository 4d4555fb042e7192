"""The CaffeConverter class."""

import math
from collections.abc import Sequence
from typing import Any

from singa import _checks, layer, loss, metric
from singa.converter import _caffemodel, _rules, _schema, _wiring
from singa.converter._assembly import Assembly, sample_of
from singa.converter._text import read_text
from singa.converter._wiring import Blob, CaffeLayer
from singa.errors import ArgumentTypeError, StateError, UnsupportedError
from singa.formats.internal import PathLike, parse_message, path_text, read_bytes
from singa.net import FeedForwardNet

_PHASES = "train", "test"


class CaffeConverter:
    """Reads a Caffe model: the text files `net_proto` and `solver_proto`, and the ``.caffemodel`` at `param_path`.

    `input_sample_shape` is needed if the definition does not state the input's shape. It may also be a dict of shapes
    by blob name, which serves several inputs and replaces any shapes that the definition states.

    >>> with open("net.prototxt", "w") as file:
    ...     print('input: "x" layer { name: "squash" type: "TanH" bottom: "x" top: "y" }', file=file)
    >>> net = CaffeConverter("net.prototxt", input_sample_shape=(3, 8, 8)).create_net()
    >>> [each.name for each in net.layers]
    ['x', 'squash']
    """

    def __init__(
        self,
        net_proto: PathLike,
        solver_proto: PathLike | None = None,
        input_sample_shape: Any = None,
        param_path: PathLike | None = None,
    ) -> None:
        self._net_path = path_text("net_proto", net_proto)
        self._solver_path = None if solver_proto is None else path_text("solver_proto", solver_proto)
        self._param_path = None if param_path is None else path_text("param_path", param_path)
        self.input_sample_shape = input_sample_shape

    def read_net_proto(self) -> Any:
        """The definition as a NetParameter message, with the fields that the conversion reads."""
        return read_text(self._net_path, _schema.classes()["NetParameter"])[0]

    def read_solver_proto(self) -> Any:
        """The solver as a SolverParameter message. The conversion does not depend on it."""
        return read_text(_required("solver_proto", self._solver_path), _schema.classes()["SolverParameter"])[0]

    def read_caffemodel(self) -> Any:
        """The weights as a NetParameter message."""
        path = _required("param_path", self._param_path)
        return parse_message(_schema.classes()["NetParameter"], read_bytes(path), path)

    def create_net(self, *, phase: str | None = None, stages: Sequence[str] = ()) -> FeedForwardNet:
        """Build the net on the current `layer.engine`, with the initial weights that its fillers give.

        `phase` ('train' or 'test') and `stages` choose among layers with ``include`` and ``exclude`` rules. The default
        phase is the one that the definition states. If it states none, it is 'test', or 'train' if only that phase has
        an input.
        """
        definition, unknown = read_text(self._net_path, _schema.classes()["NetParameter"])
        stated = definition.state.phase if definition.state.HasField("phase") else None
        code = stated if phase is None else _PHASES.index(_checks.choice("phase", phase, _PHASES))
        listed = stages if isinstance(stages, list | tuple | set | frozenset) else [stages]
        names = [_checks.text("create_net: each stage", stage) for stage in listed]
        wiring = _wiring.wire(self._net_path, definition, unknown, code, names)
        for caffe in wiring.layers:
            _rules.require_supported(caffe)
        assembly = Assembly(wiring.layers)
        for caffe in wiring.layers:
            tops = [Blob(caffe, position) for position in range(len(caffe.proto.top))]
            if caffe.is_input:
                for blob in filter(wiring.needed.__contains__, tops):
                    assembly.add_input(blob, self.input_sample_shape, is_first=not assembly.layer_of)
                continue
            sources = [assembly.layer_of[blob] for blob in caffe.bottoms]
            name = assembly.unique_name(caffe.name, is_caffe_name=True)
            made = _rules.RULES[caffe.type](assembly, caffe, name, *sources)
            assembly.layer_of.update(zip(tops, made if isinstance(made, list) else [made], strict=True))
        if wiring.scores:
            scores = assembly.layer_of[wiring.scores]
            if scores is not assembly.net.layers[-1]:
                assembly.add(layer.Dummy(assembly.unique_name("scores")), scores)
            assembly.net.loss = _loss(wiring.loss, scores) if wiring.loss else None
            assembly.net.metric = _accuracy(wiring.accuracy, scores) if wiring.accuracy else None
        return assembly.net

    def convert_params(self, net: FeedForwardNet, *, rgb: bool = True, strict: bool = True) -> list[str]:
        """Fill the net from the caffemodel, by layer name. If that fails, no weight changes.

        Caffe's models take colour images as BGR. With `rgb`, the first convolution's weights are reordered to take RGB.
        With ``strict=False``, layers that the model lacks keep their weights, and the result lists them.
        """
        if not isinstance(net, FeedForwardNet):
            raise ArgumentTypeError(f"convert_params: net must be a FeedForwardNet, got {net!r}.")
        options = {"rgb": _checks.boolean("rgb", rgb), "strict": _checks.boolean("strict", strict)}
        return _caffemodel.fill(net, _required("param_path", self._param_path), self.read_caffemodel(), **options)


def _required(argument: str, path: str | None) -> str:
    if path is None:
        raise StateError(f"The converter was made without a {argument}.")
    return path


def _loss(caffe: CaffeLayer, scores: layer.Layer) -> loss.Loss:
    if caffe.type not in ("EuclideanLoss", "SigmoidCrossEntropyLoss", "SoftmaxWithLoss"):
        raise UnsupportedError(f"{caffe.name}: Caffe's layer type {caffe.type!r} is not supported.")
    if caffe.unknown_field:
        raise _rules.unsupported(caffe, f"with the field {caffe.unknown_field}")
    if caffe.type == "EuclideanLoss":
        return loss.SquaredError()
    if caffe.type == "SigmoidCrossEntropyLoss":
        if caffe.proto.loss_param.HasField("ignore_label"):
            raise _rules.unsupported(caffe, "with an ignore_label")
        return loss.SigmoidCrossEntropy()
    ignored = _ignored_label(caffe, caffe.proto.loss_param, caffe.proto.softmax_param.axis, scores)
    return loss.SoftmaxCrossEntropy(ignore_index=ignored, per_pixel=_has_pixels(scores) or None)


def _accuracy(caffe: CaffeLayer, scores: layer.Layer) -> metric.Metric:
    settings = caffe.proto.accuracy_param
    return metric.Accuracy(ignore_index=_ignored_label(caffe, settings, settings.axis, scores))


def _has_pixels(scores: layer.Layer) -> bool:
    return len(sample_of(scores)) == 3 and math.prod(sample_of(scores)[1:]) > 1


def _ignored_label(caffe: CaffeLayer, settings: Any, axis: int, scores: layer.Layer) -> int | None:
    """The ``ignore_label`` of a loss or an accuracy. Raises unless it takes one label per sample or per pixel."""
    sample = sample_of(scores)
    if (len(sample) == 2 or math.prod(sample[1:]) > 1) and not (_has_pixels(scores) and axis in (1, -3)):
        raise _rules.unsupported(caffe, f"for scores of shape {sample}")
    return settings.ignore_label if settings.HasField("ignore_label") else None
