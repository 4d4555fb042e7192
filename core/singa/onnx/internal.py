"""What run files may use of this package, beyond its public names."""

from singa.onnx._reading.model import Model

__all__: list[str] = []


def head_input(model: Model) -> str | None:
    """The value that the graph's last product with a weight reads, which is where a new head usually goes."""
    steps = [part for step in model._plan.steps for part in step.spelled_out or [step]]
    return next((step.inputs[0] for step in reversed(steps) if step.kind in ("Gemm", "MatMul", "Conv")), None)
