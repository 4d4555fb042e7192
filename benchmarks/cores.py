"""Time a training step of singacpp beside PyTorch on 1, 2, 4, ... cores, up to all that this process may use."""

import argparse
import json
import os
from pathlib import Path

import contest
from nets import GROUPS
from step import PEERS, applies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", default=list(GROUPS["headline"]))
    parser.add_argument("--rounds", type=int, default=3, help="turns for each contestant")
    parser.add_argument("--seconds", type=float, default=0.2, help="the length of a turn")
    parser.add_argument("--json", type=Path, help="write the results here too")
    options = parser.parse_args()
    cores = len(os.sched_getaffinity(0))
    counts = sorted({cores, *(2**power for power in range(cores.bit_length()))})

    print("Milliseconds, and the speed-up over PyTorch in its faster layout")
    print("threads".ljust(10), *(f"{count:16}" for count in counts))
    report = {}
    for name in options.nets:
        peers = {peer: PEERS[peer] for peer in ("torch-nchw", "torch-nhwc") if applies(peer, name, "float32")}
        contestants = {
            f"{label} {count}": contestant._replace(threads=count)
            for count in counts
            for label, contestant in {"singacpp": contest.Contestant("ours"), **peers}.items()
        }
        settings = {"rounds": options.rounds, "seconds": options.seconds}
        results, _ = contest.run(name, contestants, engine="singacpp", threads=cores, **settings)
        report[name] = times = {label: result.milliseconds for label, result in results.items()}
        pairs = [(times[f"singacpp {n}"], min(times[f"{peer} {n}"] for peer in peers)) for n in counts]
        print(name.ljust(10), *(f"{ours:9.2f} {theirs / ours:5.2f}x" for ours, theirs in pairs), flush=True)
        if options.json:
            options.json.write_text(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
