"""The public functions, and the choice of the exported model's inputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from singa import _checks, _optional, formats, ops
from singa.errors import ArgumentError, ArgumentTypeError
from singa.formats.internal import PathLike, named, storable_text
from singa.layer import Layer
from singa.net import FeedForwardNet
from singa.onnx._input import Input
from singa.onnx._metadata import ABOUT_INPUTS, ABOUT_OUTPUTS
from singa.onnx._reading.model import Model
from singa.onnx._writing import file, free_axes
from singa.onnx._writing.adapters import ProcessingAdapter, adapter_for
from singa.onnx._writing.draft import INT64, file_dtype
from singa.onnx._writing.trials import Trial, Trials, lengths_names

Inputs = Mapping[str, Input | Sequence[int | str]]


def export(
    net: FeedForwardNet | Layer,
    path: PathLike,
    *,
    predict: bool = False,
    lengths: bool = False,
    metadata: Mapping[str, str] | None = None,
    inputs: Inputs | None = None,
    preprocess: Callable[..., Any] | None = None,
    postprocess: Callable[..., Any] | None = None,
) -> Any:
    """Write the model that `to_model` gives to a file, atomically, and return the ``onnx.ModelProto``."""
    processing = {"preprocess": preprocess, "postprocess": postprocess}
    model = to_model(net, predict=predict, lengths=lengths, metadata=metadata, inputs=inputs, **processing)
    with formats.atomic_write(path) as target:
        target.write(model.SerializeToString())
    return model


def to_model(
    net: FeedForwardNet | Layer,
    *,
    predict: bool = False,
    lengths: bool = False,
    metadata: Mapping[str, str] | None = None,
    inputs: Inputs | None = None,
    preprocess: Callable[..., Any] | None = None,
    postprocess: Callable[..., Any] | None = None,
) -> Any:
    """An ``onnx.ModelProto`` of a net, a Module or any layer, in evaluation mode.

    For a net it computes ``net.forward(False, x)``, or with `predict`, ``net.predict(x)``. With `lengths`, padded
    sequences come with a further int64 input, ``lengths`` or ``<input>/lengths``.

    `inputs` names the inputs in order, each with an `Input` or just a shape, such as ``{"x": ("batch", "steps", 8)}``.
    By default each input has a free batch axis and then the sample shape that the model was set up for. A time axis is
    free too if the model allows it. Ids for an Embedding are then int64, and all other inputs are float32.

    `preprocess` and `postprocess` are functions written with `ops`, such as a normalisation, that become part of the
    graph. `preprocess` maps the file's inputs to the model's inputs. `postprocess` takes the model's outputs, and must
    return the same number of arrays.

    >>> from singa import layer
    >>> model = to_model(layer.Dense("fc", 2), inputs={"x": ("batch", "steps", 8)})
    >>> [node.op_type for node in model.graph.node]
    ['MatMul', 'Add', 'Identity']
    """
    adapter = adapter_for(net, _checks.boolean("predict", predict))
    if preprocess is not None or postprocess is not None:
        adapter = ProcessingAdapter(adapter, preprocess, postprocess)
    texts = {} if metadata is None else named("metadata", metadata)
    texts = {key: storable_text(f"metadata: {key}", text) for key, text in texts.items()}
    onnx = _optional.require("onnx", package="onnx", purpose="Exporting to ONNX")
    trials = Trials(adapter, net.named_parameters, _checks.boolean("lengths", lengths))
    if inputs is not None:
        signatures = [{name: _checked_input(name, given) for name, given in named("inputs", inputs).items()}]
    elif isinstance(net, Model):
        signatures = [net.inputs, _with_common_axes(net.inputs)]
    else:
        signatures = list(_likely_inputs(adapter.sample_shapes(), trials, net, lengths))
    chosen, found = _first_that_fits(trials, signatures)
    if isinstance(net, Model):
        outdated = [*(ABOUT_INPUTS if preprocess else ()), *(ABOUT_OUTPUTS if postprocess else ())]
        texts = {key: text for key, text in net.metadata.items() if key not in outdated} | texts
    draft = free_axes.merged([trial.draft for trial in found], list(chosen))
    outputs = {name: (_axes_of(name, found), y.dtype) for name, y in found[0].outputs.items()}
    read = file.names_read(draft, outputs)
    counts = {name: Input(chosen[x].shape[:1], INT64) for x, name in lengths_names(chosen).items() if name in read}
    if lengths and not counts:
        raise ArgumentError("The net has no use for lengths: none of its layers reads those of a sequence input.")
    return file.model_of(onnx, draft, {**chosen, **(counts if lengths else {})}, outputs, texts)


def _checked_input(name: str, given: Any) -> Input:
    shape, dtype = given if isinstance(given, Input) else Input(given)
    if not isinstance(shape, tuple | list):
        raise ArgumentTypeError(f"inputs: {name} needs an onnx.Input, or a shape such as ('batch', 8); got {given!r}.")
    what = f"inputs: each axis of {name} that is not free"
    axes = [axis if isinstance(axis, str) and axis else _checks.integer(what, axis) for axis in shape]
    return Input(tuple(axes), file_dtype(ops.result_type(np.dtype(dtype) if dtype is int else dtype)))


def _likely_inputs(
    samples: Mapping[str, tuple[int | None, ...]], trials: Trials, net: Any, lengths: bool
) -> Iterator[dict[str, Input]]:
    """The signatures to try for those sample shapes, starting with the one that has the most free axes."""

    def signature(samples: Mapping[str, Any], ids: set[str], *, shared_steps: bool) -> dict[str, Input]:
        steps = {name: "steps" if shared_steps or len(samples) == 1 else f"{name}/steps" for name in samples}
        shapes = {name: ("batch", *(size or steps[name] for size in sample)) for name, sample in samples.items()}
        return {name: Input(shape, "int64" if name in ids else "float32") for name, shape in shapes.items()}

    ids = trials.id_inputs(signature(samples, set(), shared_steps=True))
    choices = [samples]
    if isinstance(net, Layer):  # a layer knows only the fixed sizes of its first call, so try freeing the time axis
        counts = {sample[0] for name, sample in samples.items() if sample and (lengths or name in ids)}
        for freed in [{count} for count in counts] + [counts]:
            choices.insert(0, {name: (None, *x[1:]) if x and x[0] in freed else x for name, x in samples.items()})
    for choice in choices:
        yield from (signature(choice, ids, shared_steps=shared_steps) for shared_steps in (False, True))


def _with_common_axes(inputs: Mapping[str, Input]) -> dict[str, Input]:
    """The inputs with one name for all free axes at the same position.

    Some exporters give each input's axes their own names, although the sizes must agree.
    """
    names: dict[int, str] = {}

    def renamed(x: Input) -> Input:
        shape = [names.setdefault(at, axis) if isinstance(axis, str) else axis for at, axis in enumerate(x.shape)]
        return Input(tuple(shape), x.dtype)

    return {name: renamed(x) for name, x in inputs.items()}


def _first_that_fits(trials: Trials, signatures: list[dict[str, Input]]) -> tuple[dict[str, Input], list[Trial]]:
    """The first signature that the model accepts, with its trials. If none fits, the last one's error is raised."""
    *freer, last = {repr(signature): signature for signature in signatures}.values()
    for signature in freer:
        try:
            return signature, trials.run(signature)
        except ArgumentError:  # the model needs a fixed size on one of these free axes
            continue
    return last, trials.run(last)


def _axes_of(output: str, trials: Sequence[Trial]) -> list[int | str | None]:
    """The output's shape. An axis that varies has the name of the free axis that it follows, or else is None."""
    names = {tuple([trial.sizes[axis] for trial in trials]): axis for axis in trials[0].sizes}
    sizes = zip(*[trial.outputs[output].shape for trial in trials], strict=True)
    return [size[0] if len(set(size)) == 1 else names.get(size) for size in sizes]
