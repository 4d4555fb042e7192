"""The primitives behind `singa.ops`."""

from collections.abc import Callable

import numpy as np

from singa.engine import specs
from singa.engine._reference.common import Reference, Result, double, erf, sigmoid, total
from singa.engine.device import Array

_NOT_IN_NUMPY: dict[str, Callable[[Array], Array]] = {"erf": erf, "sigmoid": sigmoid}
# These run in the spec's dtype. All others run in float64, as NumPy's float32 versions can be a few ulps off.
_EXACT = "add", "subtract", "multiply", "divide", "floor_divide", "remainder", "nextafter", "where"


class Map(Reference[specs.Map]):
    def forward(self, *args: Array) -> Result:
        spec, (*inputs, numbers) = self.spec, args
        registers = [*inputs, *np.array(numbers, np.float64).astype(spec.dtype)]
        for name, operands in spec.instructions:
            values = [registers[operand] if name in _EXACT else double(registers[operand]) for operand in operands]
            if name == "pow":  # NumPy turns a scalar exponent of 0.5 into sqrt, which differs from pow at -inf
                values[1] = np.full(spec.shape or (1,), values[1])
            result = (_NOT_IN_NUMPY.get(name) or getattr(np, name))(*values)
            registers.append(self.rounded(np.asarray(result)))
        return tuple(np.full(spec.shape, registers[output]) for output in spec.outputs), None


class ReduceAxes(Reference[specs.ReduceAxes]):
    def forward(self, x: Array) -> Result:
        op, axes = self.spec.op, self.spec.axes
        y = total(x, axes, keepdims=True) if op == "sum" else getattr(x, op)(axes, keepdims=True)
        return self.rounded(np.asarray(y)), None


class BatchedMatmul(Reference[specs.BatchedMatmul]):
    def forward(self, a: Array, b: Array) -> Result:
        return (a.mT if self.spec.transpose_a else a) @ (b.mT if self.spec.transpose_b else b), None


class StridedCopy(Reference[specs.StridedCopy]):
    def forward(self, target: Array, source: Array, target_start: int, source_start: int) -> Result:
        def block(vector: Array, start: int, strides: tuple[int, ...]) -> Array:
            in_bytes = [stride * vector.itemsize for stride in strides]
            return np.lib.stride_tricks.as_strided(vector[start:], self.spec.shape, in_bytes)

        values = block(source, source_start, self.spec.source_strides)
        block(target, target_start, self.spec.target_strides)[...] = values
        return None, None
