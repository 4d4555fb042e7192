"""The check of a kernel that names a recorder: a repetition on new inputs has the bits of an unrecorded call."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from singa.engine import Draw, Kernel, RowSparse
from singa.engine.device import HOST
from singa.engine.repetition import Repetition
from singa.testing._memory import Placed
from singa.testing._oracle import Problem
from singa.testing._trial import Fault


def examine_replay(kernel: Kernel[Any], problem: Problem, other: Problem, wanted: tuple[bool, ...]) -> None:
    """Record the two passes as two stretches on `problem`, and repeat them on `other`."""
    assert kernel.recorder is not None
    device, spec, saved = kernel.device, kernel.spec, list[Any]()
    dys = problem.dy if type(problem.dy) is tuple else (problem.dy,)
    other_dys = other.dy if type(other.dy) is tuple else (other.dy,)
    old, new = [*problem.arguments.values(), *dys], [*other.arguments.values(), *other_dys]
    is_scale = [False] * len(problem.arguments) + [isinstance(dy, float) for dy in dys]
    varying = [at for at, value in enumerate(old) if isinstance(value, np.ndarray | Draw) or is_scale[at]]
    new = [b if type(a) is type(b) and np.shape(a) == np.shape(b) else a for a, b in zip(old, new, strict=True)]
    names = dict(enumerate(problem.arguments))
    parameters = {
        at: Placed(old[at], device, "row-major", parameter=True) for at in names if names[at] in problem.parameters
    }
    first, second = [at for at in varying if at in names], [at for at in varying if at not in names]

    def placed(values: Sequence[Any], positions: Sequence[int]) -> list[Any]:
        for at in parameters.keys() & positions:
            parameters[at].write(values[at])
        return [parameters[at].array if at in parameters else _place(values[at], device) for at in positions]

    def forward(*inputs: Any) -> list[Any]:
        given = dict(zip(first, inputs, strict=True))
        arguments = [given.get(at, old[at]) for at in names]
        output, saved[:] = (found := kernel.forward(*arguments))[0], found[1:]
        return _present([*(output if type(output) is tuple else [output]), *(arguments[at] for at in spec.writes)])

    def backward(*inputs: Any) -> list[Any]:
        given = dict(zip(second, inputs, strict=True))
        dy = tuple(given.get(len(names) + index) for index in range(len(dys)))
        gradients = kernel.backward(saved[0], dy if type(problem.dy) is tuple else dy[0], wanted)
        return _present([gradient for gradient, is_wanted in zip(gradients, wanted, strict=False) if is_wanted])

    stretches = [(forward, first), (backward, second)][: 1 + bool(wanted)]
    recording = Repetition(kernel.recorder(device))
    for stretch, positions in stretches:
        recording.add(stretch, placed(old, positions))
    if refusal := recording.finish():
        raise Fault(f"it names a recorder, but {refusal}")
    expected = [_bits(stretch(*placed(new, positions)), device) for stretch, positions in stretches]
    play = recording.start()
    assert play is not None
    for (stretch, positions), bits in zip(stretches, expected, strict=True):
        if _bits(play(placed(new, positions)), device) != bits:
            raise Fault(f"a replay of {stretch.__name__} on new inputs differs. Does it work on the data in Python?")


def _place(value: Any, device: Any) -> Any:
    return Placed(value, device, "row-major").array if isinstance(value, np.ndarray) else value


def _present(results: Sequence[Any]) -> list[Any]:
    return [result for result in results if result is not None]


def _bits(results: Sequence[Any], device: Any) -> list[bytes]:
    arrays = [array for result in results for array in (result if type(result) is RowSparse else [result])]
    return [(HOST if isinstance(array, np.ndarray) else device).to_host(array).tobytes() for array in arrays]
