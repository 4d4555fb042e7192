"""What run files may use of this package, beyond its public names."""

from singa.onnx._reading.model import Model

__all__: list[str] = []


def head_input(model: Model) -> str | None:
    """The input of the graph's last Gemm, MatMul or Conv, which is where a new head usually goes."""
    nodes = [part for node in model._plan.nodes for part in node.unfused or [node]]
    return next((node.inputs[0] for node in reversed(nodes) if node.kind in ("Gemm", "MatMul", "Conv")), None)


def logits_behind_softmax(model: Model) -> str | None:
    """The input of the Softmax that gives the graph's first output, or None if no Softmax does."""
    producers = {name: part for node in model._plan.nodes for part in node.unfused or [node] for name in part.outputs}
    node = producers.get(model.outputs[0])
    while node and node.kind == "Identity":
        node = producers.get(node.inputs[0])
    return node.inputs[0] if node and node.kind == "Softmax" else None
