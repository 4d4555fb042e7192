"""From a file to a checked graph of one opset, with no functions in it. The package ``onnx`` does that work."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from singa import _checks, _optional
from singa.errors import ArgumentError, ArgumentTypeError, FormatError, SingaError, UnsupportedError
from singa.formats.internal import path_text, read_bytes
from singa.onnx._operators import OPERATORS

OPSET = 18
"""Older models are converted to this one. Later opsets only add to what it has."""

_OWN_DOMAINS = "", "ai.onnx"
_LARGEST_ATTACHED = 64  # in elements; the converter reads such small values, for example a Resize's scales


class ModelFile(NamedTuple):
    model: Any
    """A ModelProto, in which the `weights` are inputs. So it is small, whatever the model's size."""
    weights: dict[str, NDArray[Any]]


def package() -> Any:
    _optional.require("onnx.inliner", package="onnx", purpose="Reading ONNX")
    return _optional.require("onnx", package="onnx", purpose="Reading ONNX")


@contextlib.contextmanager
def refusing(error: type[SingaError], what: str) -> Iterator[None]:
    """The package ``onnx`` raises errors of many classes."""
    try:
        yield
    except (SingaError, MemoryError):
        raise
    except Exception as cause:
        raise error(f"{what}: {cause}") from cause


def parsed(data: bytes) -> Any:
    with refusing(FormatError, "it is not an ONNX model, or is damaged"):
        return package().load_model_from_string(data)


def read(given: Any, outputs: Sequence[str] | None) -> ModelFile:
    """`given` is a path or a ModelProto, which is left as it is."""
    onnx = package()
    if isinstance(given, onnx.ModelProto):
        (model := onnx.ModelProto()).CopyFrom(given)
        if any(map(onnx.external_data_helper.uses_external_data, _tensors(model))):
            raise ArgumentError("its weights are in other files, so give the model's path.")
    elif isinstance(given, str | os.PathLike):
        model = parsed(read_bytes(path := path_text("The model", given)))
        with refusing(FormatError, "its external data must be plain files in its own folder"):
            onnx.load_external_data_for_model(model, os.path.dirname(os.path.abspath(path)))
    else:
        raise ArgumentTypeError(f"load takes a path or an onnx.ModelProto, got {_checks.kind_of(given)}.")
    with refusing(FormatError, "it is not a valid ONNX model"):
        weights = _detach_weights(onnx, model.graph)
        check(model)
    if outputs is not None:
        _cut(model.graph, outputs)
    opset = next((each.version for each in model.opset_import if each.domain in _OWN_DOMAINS), OPSET)
    with refusing(UnsupportedError, "its functions cannot be inlined"):
        model = _inlined(onnx, model, opset)
    if opset < 11 and any(node.op_type in ("Resize", "Upsample") for node in model.graph.node):
        raise UnsupportedError(f"Resize and Upsample need opset 11 or later, and it has opset {opset}.")
    if opset < OPSET and all(map(_may_be_read, model.graph.node)):  # otherwise the plan lists what is missing
        with refusing(UnsupportedError, f"its opset {opset} cannot be converted to {OPSET}"):
            model = onnx.version_converter.convert_version(model, OPSET)
    return ModelFile(model, weights)


def check(model: Any) -> None:
    onnx = package()
    newest = onnx.defs.onnx_opset_version()
    if any(each.version > newest for each in model.opset_import if each.domain in _OWN_DOMAINS):
        raise UnsupportedError(f"its opset is newer than {newest}, the last that onnx knows. Run: pip install -U onnx")
    onnx.checker.check_model(model)


def operator_name(node: Any) -> str:
    return str(node.op_type if node.domain in _OWN_DOMAINS else f"{node.domain}.{node.op_type}")


def _may_be_read(node: Any) -> bool:
    return operator_name(node) in OPERATORS or operator_name(node) == "Constant"


def _tensors(model: Any) -> list[Any]:
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    return [*model.graph.initializer, *(attribute.t for node in nodes for attribute in node.attribute)]


def _detach_weights(onnx: Any, graph: Any) -> dict[str, NDArray[Any]]:
    weights, stored = {}, {tensor.name for tensor in graph.initializer}
    for at in reversed(range(len(graph.input))):  # old files list their initializers as inputs too
        if graph.input[at].name in stored:
            del graph.input[at]
    for at, tensor in reversed(list(enumerate(graph.initializer))):
        description = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        graph.input.append(description)
        if (
            tensor.data_type == onnx.TensorProto.FLOAT
            and (values := onnx.numpy_helper.to_array(tensor)).size > _LARGEST_ATTACHED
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
    """The model with its own functions spelled out, and those operators that we lack and ONNX defines by others."""
    if model.functions:
        model = onnx.inliner.inline_local_functions(model, convert_version=True)
    lacking = {node.op_type for node in model.graph.node if node.domain in _OWN_DOMAINS and not _may_be_read(node)}
    schemas = [onnx.defs.get_schema(kind, opset) for kind in lacking]
    if defined := [("", each.name) for each in schemas if each.has_function or each.has_context_dependent_function]:
        typed = onnx.shape_inference.infer_shapes(model)  # some definitions depend on the inputs' types
        spelled = onnx.inliner.inline_selected_functions(typed, defined, inline_schema_functions=True)
        others = {node.op_type for node in spelled.graph.node if not _may_be_read(node)}
        model = spelled if others <= lacking else model  # an error should name what the file has
    return model
