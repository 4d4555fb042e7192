"""Element-wise operations, and how runs of them become one pass over memory."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from singa.engine import dispatch, registry, specs
from singa.engine.device import Device
from singa.engine.dispatch import Resolved
from singa.engine.kernel import output_of
from singa.engine.plugin import Engine
from singa.engine.specs import Shape
from singa.graph._kernels import KernelCall
from singa.graph._value import Data, DType, Op, Primitive, Run, Value
from singa.tensor import compute

_PIECEWISE_CONSTANT = frozenset(("sign", "signbit", "floor", "ceil", "round", "trunc", "floor_divide"))
COMPARISONS = frozenset(("less", "less_equal", "equal", "not_equal", "signbit"))


class Elementwise(Primitive):
    """One function of `specs.Map`. It never runs by itself: `fuse_elementwise` puts it into a `MapCall`.

    The name may also be 'relu', or 'add' with any number of arrays of one shape. Layers have kernels for those two.
    """

    def __init__(self, name: str, numbers: Sequence[float | None], engine: Engine) -> None:
        self.name, self.engine = name, engine
        self.numbers = numbers
        """For each operand, the Python number that it is, or None if it is the next of the operation's inputs."""
        self.differentiable = name not in _PIECEWISE_CONSTANT and name not in COMPARISONS

    @property
    def key(self) -> object:
        return self.name, self.engine, repr(self.numbers)  # repr tells -0.0 from 0.0


class MapCall(Primitive):
    """A run of element-wise operations as one kernel."""

    name = "map"

    def __init__(self, spec: specs.Map, numbers: tuple[float, ...], engine: Engine, device: Device) -> None:
        self.spec, self.numbers, self.engine, self.device = spec, numbers, engine, device

    @property
    def resolved(self) -> Resolved:
        return dispatch.look_up(self.spec, self.engine, self.device)

    def bind(self) -> Run:
        kernel = dispatch.resolve(self.spec, self.engine, self.device).kernel
        shapes, numbers = self.spec.input_shapes, self.numbers

        def run(*inputs: Any) -> Sequence[Data]:
            aligned = [x if x.shape == shape else x.reshape(shape) for x, shape in zip(inputs, shapes, strict=True)]
            return output_of(kernel, kernel.forward(*aligned, numbers))  # type: ignore[no-any-return]

        return run


def as_kernel_call(op: Op) -> KernelCall | None:
    """`op` as a kernel call, if it is one, or if it is an 'add' or a 'relu' that a layer's kernel can compute."""
    primitive = op.primitive
    if type(primitive) is not Elementwise:
        return primitive if isinstance(primitive, KernelCall) else None
    y = op.outputs[0]
    if primitive.name not in ("add", "relu") or not y.shape or len(op.inputs) != len(primitive.numbers):
        return None
    if any(x is None or x.shape != y.shape for x in op.inputs):
        return None
    return _layer_kernel(primitive.name, len(op.inputs), y.shape, y.dtype, primitive.engine, y.device)


@functools.lru_cache(maxsize=4096)
def _layer_kernel(name: str, count: int, shape: Shape, dtype: DType, engine: Engine, device: Device) -> KernelCall:
    element = compute.NAMES[dtype]
    spec = specs.Merge(shape, count, dtype=element) if name == "add" else specs.Activation(shape, name, dtype=element)
    return KernelCall(spec, engine, device, shape, is_pointwise=name == "relu")


class _MapBuilder:
    """Collects element-wise operations of one shape, dtype, device and engine into one `MapCall`."""

    def __init__(self, key: tuple[Shape, DType, Device, Engine]) -> None:
        self.key = key
        self.ops: list[Op] = []
        self.inputs: dict[Value | None, None] = {}
        self.numbers: list[float] = []
        self.instructions: list[tuple[str, list[Any]]] = []
        """An operand is a Value, the index of a number, or None for the result of the instruction before."""
        self.results: dict[Value, int] = {}
        """The index of the instruction that computes each value."""
        self.unread: dict[Value, int] = {}
        """For each result, how many of its readers are not among `ops`. Results with such readers are the outputs."""

    def has_room_for(self, operands: int) -> bool:
        limits = specs.Map
        return (
            len(self.inputs) + operands <= limits.MOST_INPUTS
            and len(self.numbers) + operands <= limits.MOST_NUMBERS
            and len(self.instructions) + operands <= limits.MOST_INSTRUCTIONS
            and len(self.unread) < limits.MOST_OUTPUTS
        )

    def add(self, op: Op, primitive: Elementwise, readers: int) -> None:
        inputs, operands = iter(op.inputs), list[Any]()
        for number in (None, 0.0) if primitive.name == "relu" else primitive.numbers:
            if number is not None:
                operands.append(len(self.numbers))
                self.numbers.append(number)
                continue
            operands.append(x := next(inputs))
            if x not in self.results:
                self.inputs[x] = None
            elif self.unread[x] > 1:
                self.unread[x] -= 1
            else:
                del self.unread[x]
        if primitive.name == "add":
            self.instructions += [("add", operands[:2]), *(("add", [None, x]) for x in operands[2:])]
        else:
            self.instructions.append(("maximum" if primitive.name == "relu" else primitive.name, operands))
        self.ops.append(op)
        self.results[op.outputs[0]], self.unread[op.outputs[0]] = len(self.instructions) - 1, readers

    def as_op(self) -> Op:
        first, (shape, dtype, device, engine) = self.ops[0], self.key
        if len(self.ops) == 1 and (call := as_kernel_call(first)):  # engines without a `map` kernel have this one
            return Op(call, first.inputs, first.outputs, first.site)
        start = len(self.inputs) + len(self.numbers)
        registers: dict[Any, int] = {x: index for index, x in enumerate(self.inputs)}
        registers.update((index, len(self.inputs) + index) for index in range(len(self.numbers)))
        registers.update((y, start + index) for y, index in self.results.items())
        instructions = tuple(
            (name, tuple([start + index - 1 if x is None else registers[x] for x in operands]))
            for index, (name, operands) in enumerate(self.instructions)
        )
        shapes = tuple([x.shape for x in self.inputs if x is not None])
        outputs = tuple([registers[y] for y in self.unread])
        spec = _map_spec(shape, shapes, len(self.numbers), instructions, outputs, dtype)
        return Op(MapCall(spec, tuple(self.numbers), engine, device), list(self.inputs), list(self.unread), first.site)


@functools.lru_cache(maxsize=4096)
def _map_spec(
    shape: Shape, shapes: Sequence[Shape], numbers: int, instructions: Any, outputs: tuple[int, ...], dtype: DType
) -> specs.Map:
    aligned = tuple((1,) * (len(shape) - len(given)) + given for given in shapes)
    named = tuple(specs.Instruction(*instruction) for instruction in instructions)
    return specs.Map(shape, aligned, numbers, named, outputs, dtype=compute.NAMES[dtype])


def fuse_elementwise(ops: Sequence[Op], readers: Mapping[Value | None, int]) -> list[Op]:
    """`ops` with the element-wise ones merged into `MapCall`s. Each is delayed until another kind of call reads it.

    `readers` counts the reads of each value, plus one for a value that must be kept.
    """
    fused: list[Op] = []
    builders: dict[tuple[Any, ...], _MapBuilder] = {}
    builder_of: dict[Value | None, _MapBuilder] = {}

    def close(builder: _MapBuilder) -> None:
        del builders[builder.key]
        for y in builder.results:
            del builder_of[y]
        fused.append(builder.as_op())

    for op in ops:
        primitive, key = op.primitive, None
        if type(primitive) is Elementwise:
            y = op.outputs[0]
            key = y.shape, y.dtype, y.device, primitive.engine
        if builder_of:
            for x in op.inputs:
                if x in builder_of and builder_of[x].key != key:
                    close(builder_of[x])
        if type(primitive) is not Elementwise or key is None:
            fused.append(op)
            continue
        if key in builders and not builders[key].has_room_for(len(primitive.numbers) + 1):
            close(builders[key])
        builder = builder_of[y] = builders.get(key) or builders.setdefault(key, _MapBuilder(key))
        builder.add(op, primitive, readers[y])
    for builder in list(builders.values()):
        close(builder)
    return fused


registry.cache_clearers.append(_layer_kernel.cache_clear)
