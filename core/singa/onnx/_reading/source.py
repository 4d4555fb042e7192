"""From a file to a checked ModelProto of one opset, with its functions inlined. The package ``onnx`` does the work."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from singa import _checks, _optional
from singa.errors import (
    ArgumentError,
    ArgumentTypeError,
    FormatError,
    MissingDependencyError,
    SingaError,
    UnsupportedError,
)
from singa.formats.internal import path_text, read_bytes
from singa.onnx._metadata import ABOUT_OUTPUTS
from singa.onnx._operators import OPERATORS

OPSET = 18
"""Older models are converted to this opset. Later opsets only add to it, and so need no conversion."""

_STANDARD_DOMAINS = "", "ai.onnx"
# In elements. Small initializers stay in the graph, since the opset converter reads some, such as a Resize's scales.
_LARGEST_KEPT_INITIALIZER = 64


class ModelFile(NamedTuple):
    model: Any
    """A ModelProto in which the large `weights` have become inputs, so that it is small whatever the model's size."""
    weights: dict[str, NDArray[Any]]


def onnx_package() -> Any:
    _optional.require("onnx.inliner", package="onnx", purpose="Reading ONNX")
    return _optional.require("onnx", package="onnx", purpose="Reading ONNX")


@contextlib.contextmanager
def reraised_as(error: type[SingaError], what: str) -> Iterator[None]:
    """Turn any error in the block into `error`, since the package ``onnx`` raises errors of many classes."""
    try:
        yield
    except (SingaError, MemoryError):
        raise
    except Exception as cause:
        raise error(f"{what}: {cause}") from cause


def parsed(data: bytes) -> Any:
    with reraised_as(FormatError, "it is not an ONNX model, or is damaged"):
        return onnx_package().load_model_from_string(data)


def read(given: Any, outputs: Sequence[str] | None) -> ModelFile:
    """Read, check and convert a model, cut at `outputs`. `given` is a path, or a ModelProto, which is not changed."""
    onnx = onnx_package()
    if isinstance(given, onnx.ModelProto):
        (model := onnx.ModelProto()).CopyFrom(given)
        if _has_external_data(model):
            raise ArgumentError("its weights are in other files, so give the model's path.")
    elif isinstance(given, str | os.PathLike):
        model = parsed(read_bytes(path := path_text("The model", given)))
        if _has_external_data(model) and _version(onnx) < (1, 21):  # older versions follow links out of the folder
            raise MissingDependencyError("Reading external data needs onnx 1.21 or later. Run: pip install -U onnx")
        with reraised_as(FormatError, "its external data must be plain files in its own folder"):
            onnx.load_external_data_for_model(model, os.path.dirname(os.path.abspath(path)))
    else:
        raise ArgumentTypeError(f"load takes a path or an onnx.ModelProto, got {_checks.kind_of(given)}.")
    with reraised_as(FormatError, "it is not a valid ONNX model"):
        weights = _detach_weights(onnx, model.graph)
        _check(model)
    if outputs is not None:
        _cut(model.graph, outputs)
        for entry in [entry for entry in model.metadata_props if entry.key in ABOUT_OUTPUTS]:
            model.metadata_props.remove(entry)
    opset = next((each.version for each in model.opset_import if each.domain in _STANDARD_DOMAINS), OPSET)
    with reraised_as(UnsupportedError, "its functions cannot be inlined"):
        model = _inlined(onnx, model, opset)
    if opset < 11 and any(node.op_type in ("Resize", "Upsample") for node in model.graph.node):
        raise UnsupportedError(f"Resize and Upsample need opset 11 or later, and it has opset {opset}.")
    if opset < OPSET and all(map(_is_supported, model.graph.node)):  # else `graph_of` lists what is missing
        with reraised_as(UnsupportedError, f"its opset {opset} cannot be converted to {OPSET}"):
            model = onnx.version_converter.convert_version(model, OPSET)
    return ModelFile(model, weights)


def _check(model: Any) -> None:
    onnx = onnx_package()
    newest = onnx.defs.onnx_opset_version()
    if any(each.version > newest for each in model.opset_import if each.domain in _STANDARD_DOMAINS):
        raise UnsupportedError(f"its opset is newer than {newest}, the last that onnx knows. Run: pip install -U onnx")
    onnx.checker.check_model(model)


def operator_name(node: Any) -> str:
    return str(node.op_type if node.domain in _STANDARD_DOMAINS else f"{node.domain}.{node.op_type}")


def _is_supported(node: Any) -> bool:
    return operator_name(node) in OPERATORS or operator_name(node) == "Constant"


def _version(onnx: Any) -> tuple[int, ...]:
    return tuple(map(int, onnx.__version__.split(".")[:2]))


def _has_external_data(model: Any) -> bool:
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    tensors = [*model.graph.initializer, *(attribute.t for node in nodes for attribute in node.attribute)]
    return any(map(onnx_package().external_data_helper.uses_external_data, tensors))


def _detach_weights(onnx: Any, graph: Any) -> dict[str, NDArray[Any]]:
    """List each initializer as an input, and move the large float ones out of the graph into the result."""
    weights, stored = {}, {tensor.name for tensor in graph.initializer}
    for at in reversed(range(len(graph.input))):  # old files list their initializers as inputs too
        if graph.input[at].name in stored:
            del graph.input[at]
    for at, tensor in reversed(list(enumerate(graph.initializer))):
        description = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        graph.input.append(description)
        if (
            tensor.data_type == onnx.TensorProto.FLOAT
            and (values := onnx.numpy_helper.to_array(tensor)).size > _LARGEST_KEPT_INITIALIZER
        ):
            weights[tensor.name] = values
            del graph.initializer[at]
    return weights


def _cut(graph: Any, outputs: Sequence[str]) -> None:
    """Make `outputs` the graph's outputs, and remove the nodes that they do not need."""
    known = [name for node in graph.node for name in node.output if name] + [each.name for each in graph.input]
    for name in outputs:
        if name not in known:
            raise ArgumentError(f"outputs: it has no value {name!r}.{_checks.suggestion(name, known)}")
    graph.ClearField("output")
    wanted = set(outputs)
    for name in outputs:
        graph.output.add(name=name)
    for at, node in reversed(list(enumerate(graph.node))):
        if wanted.intersection(node.output):
            wanted.update(filter(None, node.input))
        else:
            del graph.node[at]


def _inlined(onnx: Any, model: Any, opset: int) -> Any:
    """Inline the model's local functions, and the operators that we lack but ONNX defines in terms of others."""
    if model.functions:
        model = onnx.inliner.inline_local_functions(model, convert_version=True)
    unsupported = {
        node.op_type for node in model.graph.node if node.domain in _STANDARD_DOMAINS and not _is_supported(node)
    }
    schemas = [onnx.defs.get_schema(kind, opset) for kind in unsupported]
    if defined := [("", each.name) for each in schemas if each.has_function or each.has_context_dependent_function]:
        typed = onnx.shape_inference.infer_shapes(model)  # some definitions depend on the inputs' types
        inlined = onnx.inliner.inline_selected_functions(typed, defined, inline_schema_functions=True)
        others = {node.op_type for node in inlined.graph.node if not _is_supported(node)}
        model = inlined if others <= unsupported else model  # an error should name the file's operator, not its parts
    return model
