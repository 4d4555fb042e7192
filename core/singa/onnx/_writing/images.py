"""The writers of transposed convolution, group normalization and resizing. See `kernels`."""

import numpy as np

from singa.engine import specs
from singa.onnx._writing.draft import FLOAT, Draft, NodeInput, Term


def conv_transpose(draft: Draft, spec: specs.ConvTranspose, x: Term, weight: Term, bias: Term | None) -> Term:
    filters = draft.reshape(weight, (spec.shape[1], spec.filters // spec.groups, *spec.kernel))
    window = {"kernel_shape": spec.kernel, "strides": spec.stride, "pads": spec.pad * 2, "dilations": spec.dilation}
    inputs = draft.reshape(x, spec.shape), filters, bias
    y = draft.op("ConvTranspose", *inputs, group=spec.groups, output_padding=spec.output_padding, **window)
    return Term(y, spec.output_shape, FLOAT)


def group_norm(draft: Draft, spec: specs.GroupNorm, x: Term, gamma: Term, beta: Term) -> Term:
    """Opset 17 has no GroupNormalization. Runtimes recognise this form of it."""
    x = draft.reshape(x, spec.shape)
    rows, ones = draft.op("Reshape", x, [0, spec.groups, -1]), np.ones(spec.groups)
    normal = draft.op("InstanceNormalization", rows, ones, 0 * ones, epsilon=float(spec.epsilon))
    gamma, beta = (draft.reshape(each, (spec.shape[1], 1, 1)) for each in (gamma, beta))
    y = draft.op("Add", draft.op("Mul", draft.op("Reshape", normal, draft.op("Shape", x)), gamma), beta)
    return Term(y, spec.shape, FLOAT)


def resize(draft: Draft, spec: specs.Resize, x: Term) -> Term:
    x = draft.reshape(x, spec.shape)
    if spec.mode == "area":
        rows, columns = (_means(draft, n, m) for n, m in zip(spec.shape[2:], spec.size, strict=True))
        y = draft.op("MatMul", rows, draft.op("MatMul", x, draft.op("Transpose", columns)))
    elif spec.mode == "nearest" and not spec.is_multiple:  # Resize would round the ratio, and take some wrong cells
        y = draft.name_of(x)
        for axis, m in enumerate(spec.size, 2):
            y = draft.op("Gather", y, draft.op("Div", draft.op("Mul", draft.arange(m), spec.shape[axis]), m), axis=axis)
    else:
        scales = np.divide(spec.output_shape, spec.shape)
        target: list[NodeInput] = [scales] if spec.is_multiple else [None, spec.output_shape]
        y = draft.op("Resize", x, None, *target, **_resize_attributes(spec))
    return Term(y, spec.output_shape, FLOAT)


def _resize_attributes(spec: specs.Resize) -> dict[str, str]:
    if spec.mode == "nearest":
        return {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return {"mode": "linear", "coordinate_transformation_mode": "align_corners" if spec.align_corners else "half_pixel"}


def _means(draft: Draft, n: int, m: int) -> str:
    """The matrix ``(m, n)`` of the windows' means. It is made in the graph, since either size may be free."""
    # On a line of n·m points, window i begins at i·n and cell j at j·m. A window has the cells that it overlaps.
    windows = draft.op("Unsqueeze", draft.op("Mul", draft.arange(m), n), [1])
    lead = draft.op("Sub", draft.op("Mul", draft.arange(n), m), windows)
    inside = draft.to_float(draft.op("And", draft.op("Less", lead, n), draft.op("Greater", lead, -m)))
    return draft.op("Div", inside, draft.op("ReduceSum", inside, [1]))
