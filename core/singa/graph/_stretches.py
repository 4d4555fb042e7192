"""Running a program without the Python between its kernels.

A *stretch* is a sequence of consecutive calls that an engine's `Recorder` can record, and later play as one call.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from singa.engine import recorder
from singa.engine.recording import Recording
from singa.graph._program import Call, Program, execute, timer
from singa.graph._value import Data

_FIRST_RECORDING = 3  # the run that is recorded; a shape that comes only once or twice would not repay the cost
_LONGEST_WAIT = 64  # the most runs between a recording that has gone stale and the next one


class RepeatedProgram:
    """Runs a program, from a recording once there is one."""

    def __init__(self, program: Program, varying: int) -> None:
        """The first `varying` inputs may differ between runs."""
        self._program, self._varying = program, varying
        self._recorded: tuple[Recording, list[Call]] | None = None
        self._runs, self._wait = 0, _FIRST_RECORDING
        self.refusal: str | None = None
        """Why the program cannot be recorded, once that is known."""

    def run(self, registers: list[Data]) -> list[Data]:
        """As `Program.run`."""
        program = self._program
        if timer.get() or self.refusal:
            return program.run(registers)
        if self._recorded is not None:
            recording, parts = self._recorded
            if play := recording.start():
                registers += program.blanks
                read = registers.__getitem__
                for run, arguments, results, releases, _ in parts:
                    if run is None:  # a stretch
                        for register, data in zip(results, play(list(map(read, arguments))), strict=True):
                            registers[register] = data
                    else:
                        registers[results.start : results.stop] = run(*map(read, arguments))
                    for register in releases:
                        registers[register] = None
                return list(map(read, program.results))
            # The recording is stale. That can happen again and again, as when predictions alternate with steps that
            # replace the statistics, so wait twice as long each time before recording anew.
            self._recorded, self._runs, self._wait = None, 0, min(2 * self._wait, _LONGEST_WAIT)
        self._runs += 1
        return program.run(registers) if self._runs < self._wait else self._record(registers)

    def _record(self, registers: list[Data]) -> list[Data]:
        program = self._program
        used = [found.kernel for call in program.calls if (found := call.origin.primitive.resolved)]
        kernels = [kernel for kernel in used if kernel.recorder]
        if not kernels or not recorder.is_enabled():
            self.refusal = "none of its kernels can be recorded" if recorder.is_enabled() else "SINGA_REPLAY is 0"
            return program.run(registers)
        first = kernels[0]
        assert first.recorder is not None
        recording, parts = Recording(first.recorder(first.device)), list[Call]()
        grouped = itertools.groupby(program.calls, lambda call: _is_recordable(call, first))
        groups = [(is_stretch, list(calls)) for is_stretch, calls in grouped]
        # The registers that are read outside the stretches.
        outside = {at for is_stretch, calls in groups if not is_stretch for call in calls for at in call.arguments}
        outside.update(program.results)
        # The registers that the recording holds already, so that a stretch need not take them as inputs: constants
        # that are not arrays, and then whatever an earlier stretch has taken or made.
        known = {at for at, data in enumerate(registers) if at >= self._varying and not hasattr(data, "shape")}
        registers += program.blanks
        for is_stretch, calls in groups:
            if not is_stretch:
                execute(calls, registers)
                parts += calls
                continue
            made = [register for call in calls for register in call.results]
            known.update(made)
            inputs = list(dict.fromkeys(at for call in calls for at in call.arguments if at not in known))
            known.update(inputs)
            outputs = [register for register in made if register in outside]
            stretch = functools.partial(_run_stretch, calls, registers, inputs, outputs)
            recording.add(stretch, [registers[register] for register in inputs])
            releases = [at for call in calls for at in call.releases if at in outside or at in inputs]
            parts.append(Call(None, inputs, outputs, releases, calls[0].origin))  # type: ignore[arg-type]
        self.refusal = recording.finish()
        self._recorded = None if self.refusal else (recording, parts)
        return [registers[register] for register in program.results]


def _is_recordable(call: Call, first: Any) -> bool:
    """Whether `call` can go into a recording with the kernel `first`."""
    primitive, _, device, dtype = call.origin
    if found := primitive.resolved:
        kernel = found.kernel
        return not primitive.reads_values and kernel.recorder is first.recorder and kernel.device is first.device
    return primitive.rearranges and device is first.device and dtype == first.spec.dtype


def _run_stretch(
    calls: Sequence[Call], registers: list[Data], inputs: Sequence[int], outputs: Sequence[int], *taken: Data
) -> list[Data]:
    for register, data in zip(inputs, taken, strict=True):
        registers[register] = data
    execute(calls, registers)
    return [registers[register] for register in outputs]
