"""Time a whole training step (forward, loss, backward, SGD with momentum) beside the peers that are installed.

python benchmarks/step.py                      the headline nets
python benchmarks/step.py other inference      further groups, or nets by name
python benchmarks/step.py convnet --peers torch-nchw,torch-nhwc
"""

import argparse
import importlib.util
import json
import os
from pathlib import Path

import contest
from contest import Contestant
from nets import GROUPS, WORKLOADS

PEERS = {
    "torch-nchw": Contestant("pytorch", "nchw"),
    "torch-nhwc": Contestant("pytorch", "nhwc"),
    "torch-compile": Contestant("pytorch", "compile"),
    "jax": Contestant("xla"),
    "onnxruntime": Contestant("runtime"),
    "autotune": Contestant("ours", "autotune"),  # cudnn with SINGA_AUTOTUNE=1, on request
}
PACKAGES = {"pytorch": "torch", "xla": "jax", "runtime": "onnxruntime"}


def applies(peer: str, name: str) -> bool:
    workload = WORKLOADS[name]
    if peer == "torch-nhwc":
        return len(workload.input_shape) == 4
    return peer != ("jax" if workload.inference else "onnxruntime")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nets", nargs="*", default=["headline"], help=", ".join([*GROUPS, *WORKLOADS]))
    parser.add_argument("--engine", default="singacpp")
    parser.add_argument("--peers", help=f"some of {','.join(PEERS)}, or none")
    parser.add_argument("--threads", type=int, help="by default, all the cores that this process may use")
    parser.add_argument("--batch", type=int, help="in place of each net's own")
    parser.add_argument("--tf32", action="store_true", help="on a GPU, let every contestant use TF32")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each contestant")
    parser.add_argument("--seconds", type=float, default=0.4, help="the length of a turn")
    parser.add_argument("--json", type=Path, help="write the results here too")
    options = parser.parse_args()

    names = [name for item in options.nets for name in GROUPS.get(item, [item])]
    installed = [module for module, package in PACKAGES.items() if importlib.util.find_spec(package)]
    peers = [peer for peer, contestant in PEERS.items() if contestant.module in installed]
    if options.peers:
        peers = [] if options.peers == "none" else options.peers.split(",")
    if unknown := (set(names) - set(WORKLOADS)) | (set(peers) - set(PEERS)):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    threads = options.threads or os.cpu_count() or 1
    if hasattr(os, "sched_setaffinity"):  # JAX has no thread setting, but follows this
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
        threads = options.threads or len(os.sched_getaffinity(0))

    report = {}
    for name in names:
        contestants = {options.engine: Contestant("ours")} | {p: PEERS[p] for p in peers if applies(p, name)}
        settings = {"rounds": options.rounds, "seconds": options.seconds, "batch": options.batch, "tf32": options.tf32}
        results, operations = contest.run(name, contestants, engine=options.engine, threads=threads, **settings)
        ours = results[options.engine].milliseconds
        print(f"{name}: {threads} threads, {operations / ours / 1e6:.0f} GFLOP/s")
        for label, result in results.items():
            times = f"{result.milliseconds:9.2f} ms {result.milliseconds / ours:6.2f}x"
            print(f"  {label:14}{times} {result.megabytes:7.0f} MB", flush=True)
        report[name] = {"flop": operations} | {label: result._asdict() for label, result in results.items()}
        if options.json:
            options.json.write_text(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
