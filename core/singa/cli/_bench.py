"""``singa bench``."""

import argparse

from singa.cli._common import Commands, add_command
from singa.errors import ArgumentError


def add_parser(commands: Commands) -> argparse.ArgumentParser:
    parser = add_command(commands, "bench", "time an engine's own kernels against those that would otherwise run")
    parser.add_argument("engine", metavar="ENGINE", help="an engine that `singa engines` lists")
    parser.add_argument("--kind", action="append", help="only this operation, such as convolution; may be repeated")
    parser.add_argument("--against", metavar="OTHER", help="compare with this engine, and not with the fallback")
    parser.add_argument("--device", type=int, metavar="ID", help="another device than the engine's default one")
    return parser


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    from singa import _checks
    from singa.engine import dispatch, registry
    from singa.testing import internal

    engine = registry.installed().usable(arguments.engine)
    against = None if arguments.against is None else registry.installed().usable(arguments.against)
    device = registry.open_device(engine.device_kind, arguments.device)
    kinds = sorted(set(arguments.kind or engine.kernels))
    for kind in kinds:
        if kind not in engine.kernels:
            hint = _checks.suggestion(kind, engine.kernels)
            raise ArgumentError(f"Engine {engine.name!r} has no kernel of its own for {kind}.{hint}")
    if not kinds:
        raise ArgumentError(f"Engine {engine.name!r} has no kernels of its own, so there is nothing to time.")

    print(f"{engine.name} on {device.describe()}. A ratio above 1 means that it is faster.")
    print(f"  {'pass':18}{'ms':>10}{'other ms':>10}{'ratio':>8}  other")
    notes = []
    for kind in kinds:
        typical = internal.typical_specs(kind)
        for spec in typical:
            if not spec.training:
                print(internal.label(spec))
            title = "forward+backward" if spec.training else "forward"
            if reason := dispatch.refusal(spec, engine):
                print(f"  {title:18}{reason}")
                continue
            with np.errstate(all="ignore"):
                own, other, ratio, name = internal.compare(spec, engine, device, against)
            print(f"  {title:18}{own * 1e3:10.3f}{other * 1e3:10.3f}{ratio:8.2f}  {name}", flush=True)
        if not typical:
            notes.append(f"{kind} was not timed: the kit has no cases for it.")
        elif lost := internal.split_runs(kind, engine):
            notes.append(f"Its {kind} kernel splits these fused runs, which the ratios leave out: {', '.join(lost)}.")
    if notes:
        print("", *notes, sep="\n")
