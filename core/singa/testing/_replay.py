"""The check of a kernel that names a recorder: a replay on new inputs must match an unrecorded call bit for bit."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from singa.engine import Draw, Kernel, RowSparse
from singa.engine.device import HOST
from singa.engine.recording import Recording
from singa.testing._judge import Fault
from singa.testing._memory import PlacedArray
from singa.testing._oracle import Problem


def check_replay(kernel: Kernel[Any], problem: Problem, other: Problem, wanted: tuple[bool, ...]) -> None:
    """Record the two passes as two stretches on `problem`, and replay them on `other`."""
    assert kernel.recorder is not None
    device, arity = kernel.device, len(problem.arguments)
    old = _values(problem)
    # A recording holds only for the same types and shapes, so keep the old value where `other` differs in those.
    pairs = zip(old, _values(other), strict=True)
    new = [b if type(a) is type(b) and np.shape(a) == np.shape(b) else a for a, b in pairs]
    # The positions of the stretches' inputs. Any other value is a constant of the recording.
    forward_inputs = [at for at in range(arity) if isinstance(old[at], np.ndarray | Draw)]
    backward_inputs = [at for at in range(arity, len(old)) if isinstance(old[at], np.ndarray | float)]
    parameters = {
        at: PlacedArray(old[at], device, "row-major", parameter=True)
        for at, name in enumerate(problem.arguments)
        if name in problem.parameters
    }
    saved = None

    def placed(values: Sequence[Any], positions: Sequence[int]) -> list[Any]:
        """A stretch's inputs on the device. Parameters are written in place, as an optimizer does."""
        for at in parameters.keys() & positions:
            parameters[at].write(values[at])
        return [parameters[at].array if at in parameters else _place(values[at], device) for at in positions]

    def forward(*inputs: Any) -> list[Any]:
        nonlocal saved
        given = dict(zip(forward_inputs, inputs, strict=True))
        arguments = [given.get(at, old[at]) for at in range(arity)]
        output, saved = kernel.forward(*arguments)
        return _present([*_as_tuple(output), *(arguments[at] for at in kernel.spec.writes)])

    def backward(*inputs: Any) -> list[Any]:
        given = dict(zip(backward_inputs, inputs, strict=True))
        dy = tuple(given.get(at) for at in range(arity, len(old)))
        gradients = kernel.backward(saved, dy if type(problem.dy) is tuple else dy[0], wanted)
        return _present([gradient for gradient, is_wanted in zip(gradients, wanted, strict=False) if is_wanted])

    stretches = [(forward, forward_inputs), (backward, backward_inputs)] if wanted else [(forward, forward_inputs)]
    recording = Recording(kernel.recorder(device))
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


def _values(problem: Problem) -> list[Any]:
    """The arguments of `forward`, followed by the parts of `dy`."""
    return [*problem.arguments.values(), *_as_tuple(problem.dy)]


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if type(value) is tuple else (value,)


def _place(value: Any, device: Any) -> Any:
    return PlacedArray(value, device, "row-major").array if isinstance(value, np.ndarray) else value


def _present(results: Sequence[Any]) -> list[Any]:
    return [result for result in results if result is not None]


def _bits(results: Sequence[Any], device: Any) -> list[bytes]:
    arrays = [array for result in results for array in (result if type(result) is RowSparse else [result])]
    return [(HOST if isinstance(array, np.ndarray) else device).to_host(array).tobytes() for array in arrays]
