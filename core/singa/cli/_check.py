"""``singa check``."""

import argparse
import warnings
from collections import Counter

from singa.cli._common import Commands, add_command
from singa.errors import ArgumentError, FallbackWarning

_COLUMNS = ("passed", "declined", "failed")
_FAILURES_SHOWN = 3  # for each operation


def add_parser(commands: Commands) -> argparse.ArgumentParser:
    parser = add_command(commands, "check", "run the conformance kit on an engine's own kernels")
    parser.add_argument("engine", metavar="ENGINE", help="an engine that `singa engines` lists")
    parser.add_argument("--kind", action="append", help="only this operation, such as convolution; may be repeated")
    parser.add_argument("--tiny", action="store_true", help="only the cases that are quick on an emulator")
    parser.add_argument("--device", type=int, metavar="ID", help="another device than the engine's default one")
    parser.add_argument("-v", "--verbose", action="store_true", help="show every failure, and why cases were declined")
    return parser


def run(arguments: argparse.Namespace) -> int:
    import numpy as np

    from singa.engine import dispatch, registry
    from singa.testing import conformance

    with warnings.catch_warnings(action="ignore", category=FallbackWarning):  # faults are printed after the table
        engine = registry.installed().usable(arguments.engine)
    device = registry.open_device(engine.device_kind, arguments.device)
    cases = conformance.cases(engine=engine.name, kinds=arguments.kind, tiny=arguments.tiny)
    kinds = sorted(set(arguments.kind or engine.kernels))
    if missing := [kind for kind in kinds if kind not in engine.kernels]:
        raise ArgumentError(f"Engine {engine.name!r} has no kernel of its own for {', '.join(missing)}.")

    width = max(map(len, ["operation", *kinds]))

    def print_row(label: str, *cells: object) -> None:
        print(f"{label:{width}}", *(f"{cell:>9}" for cell in cells), flush=True)

    print(f"{engine.name} on {device.describe()}")
    print_row("operation", *_COLUMNS)
    totals: Counter[str] = Counter()
    faults = [] if arguments.kind else registry.installed().faults(engine)  # with --kind, other faults do not count
    notes: dict[str, None] = dict.fromkeys(faults)
    for kind in kinds:
        counts: Counter[str] = Counter()
        for case in (case for case in cases if case.kind == kind):
            try:
                with np.errstate(all="ignore"):  # many cases hold NaN and infinities on purpose
                    outcome = case.check(engine.name, device=device)
            except conformance.ConformanceError as error:
                counts["failed"] += 1
                if arguments.verbose or counts["failed"] <= _FAILURES_SHOWN:
                    notes[str(error) if arguments.verbose else str(error).splitlines()[0]] = None
            else:
                counts[outcome.status] += 1
                if arguments.verbose and outcome.reason:
                    notes[f"{kind}: {outcome.reason}"] = None
        if not counts and not any(repr(kind) in fault for fault in faults):
            dispatch.kernel_class(engine, kind)  # without cases, still check that the kernel imports
            notes[f"{kind} was not checked: the kit has no cases for it. A new kind needs an entry in `specs`."] = None
        elif counts["declined"] == counts.total() > 0:
            notes[f"{kind} was not checked: its kernel declined every case. -v says why."] = None
        print_row(kind, *(counts[column] for column in _COLUMNS))
        totals += counts
    print_row("total", *(totals[column] for column in _COLUMNS))
    if not kinds:
        notes[f"{engine.name} has no kernels of its own: all its operations fall back."] = None
    if notes:
        print("", *notes, sep="\n")
    return 1 if totals["failed"] or faults else 0
