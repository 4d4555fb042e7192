"""A stretch of a net as a list of kernel calls on bare arrays.

Kernels push the interpreter out of the caches, which makes Python between two of them many times slower than usual.
So all that can be is settled once, and the rest is done before the first kernel or after the last.
"""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from singa.engine import dispatch, specs
from singa.engine.device import Array
from singa.engine.dispatch import Resolved
from singa.engine.kernel import Kernel
from singa.engine.specs import Shape, Spec
from singa.layer._kernel_layer import KernelLayer, checked
from singa.layer._standard import StandardLayer
from singa.net._fusion import Operation
from singa.net._graph import Port
from singa.net._steps import DirectStep, Gradients, Step, release_after_use
from singa.tensor import Tensor, _arrays
from singa.tensor._tensor import empty_tensor, wrap


class _Route(NamedTuple):
    """An input that wants a gradient."""

    position: int
    """Among the kernel's arguments."""
    register: int
    shape: Shape


class _Learner(NamedTuple):
    """A layer whose parameters want gradients."""

    layer: KernelLayer
    positions: slice
    """Of its parameters among the kernel's arguments."""
    first: int
    """The place of its first parameter among the program's."""
    wanted: Sequence[bool]


@dataclass(slots=True)
class _Call:
    """One kernel call. Arguments and results stand in numbered registers."""

    resolved: Resolved
    result: int
    shape: Shape
    arguments: list[int] = field(default_factory=list)
    releases: list[int] = field(default_factory=list)
    """The registers that no later call reads."""
    wanted: tuple[bool, ...] = ()
    """A bool for each argument, or none at all if no backward pass follows."""
    routes: list[_Route] = field(default_factory=list)
    learners: list[_Learner] = field(default_factory=list)


class _Reshape(Kernel["specs.Transpose"]):
    """Stands in for a kernel where there is nothing to compute."""

    def forward(self, x: Array) -> tuple[Array, Shape]:
        return _arrays.reshape(x, self.spec.shape, self.device), x.shape

    def backward(self, shape: Shape, dy: Array, wanted: tuple[bool, ...]) -> tuple[Array]:
        return (_arrays.reshape(dy, shape, self.device),)


class _Listing:
    """The calls for some operations. The registers are the inputs, then the layers' own arguments, then the results."""

    def __init__(self, operations: Sequence[Operation], sources: Sequence[Port]) -> None:
        self.holders: list[tuple[KernelLayer, Spec]] = [
            (step.layer, spec)
            for operation in operations
            if operation.members
            for step, spec in zip(operation.steps, operation.members, strict=True)
            if isinstance(step.layer, KernelLayer) and spec.arity > 1
        ]
        """The layers that have arguments of their own, such as parameters."""
        self.writers = [(layer, spec) for layer, spec in self.holders if spec.writes]
        self.calls: list[_Call] = []

        self._registers = {port: register for register, port in enumerate(sources)}
        self._next_argument = len(sources)
        self._first_result = len(sources) + sum(spec.arity - 1 for _, spec in self.holders)
        steps = [step for operation in operations for step in operation.steps]
        starts = itertools.accumulate((len(step.slots) for step in steps), initial=0)
        self._first_parameters = dict(zip(steps, starts, strict=False))
        for operation in operations:
            self._add(operation)

        last_readers = {register: call for call in self.calls for register in call.arguments}
        for register, reader in last_readers.items():
            reader.releases.append(register)
        self.sums = self._sums(steps[-1].layer)

    def _add(self, operation: Operation) -> None:
        head, last = operation.steps[0], operation.steps[-1]
        shape = operation.input_shape[0], *last.nodes[0].output_shapes[0]
        if not operation.members and shape == operation.input_shape:  # its outputs are other names for its input
            self._registers.update(dict.fromkeys(last.outputs, self._registers[head.sources[0]]))
            return
        call = _Call(_resolve(operation, shape), self._first_result + len(self.calls), shape)
        wanted: list[bool] = []
        for index, step in enumerate(operation.steps):
            wanted += self._add_inputs(call, step, operation.steps[index - 1].outputs if index else ())
            if isinstance(step.layer, KernelLayer):
                wanted += self._add_own_arguments(call, step, step.layer, operation.members[index])
        call.wanted = tuple(wanted) if last.keep else ()
        self._registers[last.outputs[0]] = call.result
        self.calls.append(call)

    def _add_inputs(self, call: _Call, step: DirectStep, inner: Sequence[Port]) -> list[bool]:
        """Returns which of them want gradients. `inner` stays inside a fused kernel, and is no argument."""
        shape = call.shape[0], *step.layer._in_shapes[0]
        inputs = [(port, want) for port, want in zip(step.sources, step.want_sources, strict=True) if port not in inner]
        for port, want in inputs:
            if want:
                call.routes.append(_Route(len(call.arguments), self._registers[port], shape))
            call.arguments.append(self._registers[port])
        return [want for _, want in inputs]

    def _add_own_arguments(self, call: _Call, step: DirectStep, layer: KernelLayer, spec: Spec) -> list[bool]:
        """Returns which of them want gradients."""
        count = spec.arity - 1
        if any(step.want_parameters):
            positions = slice(len(call.arguments), len(call.arguments) + count)
            call.learners.append(_Learner(layer, positions, self._first_parameters[step], step.want_parameters))
        call.arguments += range(self._next_argument, self._next_argument + count)
        self._next_argument += count
        return layer._wanted_arguments(spec, step.want_parameters)

    def _sums(self, layer: StandardLayer) -> dict[int, Kernel[Any]]:
        """For each register that gets several gradients, the kernel that adds them up."""
        counts = Counter((route.register, route.shape) for call in self.calls for route in call.routes)
        return {
            register: layer._kernel(specs.Merge(shape, count, dtype=_arrays.NAMES[layer._dtype]))
            for (register, shape), count in counts.items()
            if count > 1
        }


def _resolve(operation: Operation, shape: Shape) -> Resolved:
    layer = operation.steps[0].layer
    if operation.members:
        return operation.fused or dispatch.resolve(operation.members[0], layer._engine, layer._device)
    identity = specs.Transpose(shape, tuple(range(len(shape))), dtype=_arrays.NAMES[layer._dtype])
    return Resolved(_Reshape(identity, layer._device), layer._engine)


class Program(Step):
    """Operations on one device and dtype, of which only the last has an output that anything else reads."""

    def __init__(self, operations: Sequence[Operation]) -> None:
        self.operations = operations
        self._parts = [step for operation in operations for step in operation.steps]
        made = {port for step in self._parts for port in step.outputs}
        first_readers = {
            port: (step, wanted)
            for step in reversed(self._parts)
            for port, wanted in zip(step.sources, step.want_sources, strict=True)
            if port not in made
        }
        release_after_use(self._parts, kept=set(first_readers))
        last = self._parts[-1]
        super().__init__([step.nodes[0] for step in self._parts], list(first_readers), last.training, last.keep)
        self.want_sources = [wanted for _, wanted in first_readers.values()]
        self._readers = [step.layer for step, _ in first_readers.values()]
        self._shapes = [(operations[0].input_shape[0], *layer._in_shapes[0]) for layer in self._readers]
        self._last, self._device = last.layer, last.layer._device

    @functools.cached_property
    def _listing(self) -> _Listing:
        """It waits for the first run, because choosing a kernel may warn."""
        return _Listing(self.operations, self.sources)

    def note_shapes(self) -> None:
        for operation in self.operations:
            for step in operation.steps:
                step.layer._last_shape = operation.input_shape[0], *step.layer._in_shapes[0]

    def parts_for(self, inputs: Sequence[Any]) -> Sequence[Step]:
        """Single samples, sequences and mistakes are left to the layers themselves."""
        for x, shape in zip(inputs, self._shapes, strict=True):
            if getattr(x, "shape", None) != shape or getattr(x, "_lengths", None) is not None:
                return self._parts
        return ()

    def forward(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], Any]:
        listing, tape = self._listing, []
        registers: list[Array] = []
        for reader, given in zip(self._readers, inputs, strict=True):
            x = StandardLayer._bring(reader, given)  # even if the reader is a Dummy, which converts nothing
            if self.keep:
                x._storage.borrowed = not x._storage.exported
            registers.append(x._array())
        for layer, spec in listing.holders:
            registers += layer._kernel_arguments(spec)
        for call in listing.calls:
            y, saved = call.resolved.kernel.forward(*map(registers.__getitem__, call.arguments))
            registers.append(checked(call.resolved, "an output", y, call.shape))
            if call.wanted:
                tape.append((call, saved, y.shape))
            del saved  # it may hold the call's input
            for register in call.releases:
                registers[register] = None
        for layer, spec in listing.writers:
            layer._after_kernel(spec)
        output = wrap(registers[-1], self._device)
        output._storage.borrowed = self.keep  # the tape may hold it
        return (output,), tape

    def backward(self, tape: list[tuple[_Call, Any, Shape]], dys: Sequence[Any]) -> Gradients:
        """It uses up the tape, which frees the activations on the way."""
        last, sums, learned = self._listing.calls[-1], self._listing.sums, []
        arriving = defaultdict(list, {last.result: [self._last._gradient(dys[0], last.shape)._array()]})

        def total(register: int) -> Array:
            parts = arriving.pop(register)
            return parts[0] if len(parts) == 1 else sums[register].forward(*parts)[0]

        while tape:
            call, saved, kernel_shape = tape.pop()
            resolved, dy = call.resolved, total(call.result)
            if kernel_shape != call.shape:
                dy = _arrays.reshape(dy, kernel_shape, self._device)
            found = resolved.kernel.backward(saved, dy, call.wanted)
            for position, register, shape in call.routes:
                dx = found[position] if position < len(found) else None
                arriving[register].append(checked(resolved, "an input gradient", dx, shape))
            for learner in call.learners:
                learned.append((resolved, learner, found[learner.positions]))
            del saved, dy, found

        gradients: list[Tensor | None] = [None] * len(self.slots)
        for resolved, (layer, _, first, wanted), arrays in learned:
            own = layer._parameter_gradients(resolved, arrays, wanted)
            gradients[first : first + len(own)] = own
        dxs = [wrap(total(index), self._device) if wanted else None for index, wanted in enumerate(self.want_sources)]
        return dxs, [empty_tensor() if gradient is None else gradient for gradient in gradients]
