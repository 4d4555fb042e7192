"""Time a whole training step (forward, loss, backward, SGD with momentum) beside the peers that are installed.

python benchmarks/step.py                      the headline nets
python benchmarks/step.py other inference      further groups, or nets by name
python benchmarks/step.py convnet --peers torch-nchw,torch-nhwc
python benchmarks/step.py gpt encoder          Transformers as a user's own Module, with AdamW
python benchmarks/step.py gated                array code, under each framework's compiler
python benchmarks/step.py --bfloat16           singa.precision("bfloat16") beside PyTorch's autocast
"""

import argparse
import importlib.util
import json
import os
from pathlib import Path

import contest
from contest import Contestant
from formulas import FORMULAS
from nets import GROUPS, WORKLOADS
from transformer_sizes import TRANSFORMERS

NAMES = [*WORKLOADS, *FORMULAS, *TRANSFORMERS]
PEERS = {
    "torch-nchw": Contestant("pytorch", "nchw"),
    "torch-nhwc": Contestant("pytorch", "nhwc"),
    "torch-compile": Contestant("pytorch", "compile"),
    "jax": Contestant("xla"),
    "onnxruntime": Contestant("runtime"),
    # Variants of singa itself, which run only if --peers names them:
    "autotune": Contestant("ours", "autotune"),  # cudnn with SINGA_AUTOTUNE=1
    "graphs": Contestant("ours", "graphs"),  # a CUDA engine with SINGA_CUDA_GRAPHS=1
    "module": Contestant("ours", "module"),  # the net as a Module with no `compile`
    "apply": Contestant("ours", "apply"),  # apply_with_lr for each parameter
}
PACKAGES = {"pytorch": "torch", "xla": "jax", "runtime": "onnxruntime"}


def applies(peer: str, name: str, precision: str) -> bool:
    """Whether `peer` can run the net `name` in a way of its own."""
    if precision == "bfloat16" and PEERS[peer].module in ("xla", "runtime"):  # they have no bfloat16 switch
        return False
    if name in TRANSFORMERS:
        return peer in ("torch-nchw", "torch-compile", "autotune", "graphs")
    if name in FORMULAS:
        return peer not in ("torch-nhwc", "onnxruntime", "module", "apply")
    if name in GROUPS["segmentation"]:
        return PEERS[peer].module in ("pytorch", "ours")
    workload = WORKLOADS[name]
    if peer == "torch-nhwc":
        return len(workload.input_shape) == 4
    return peer != ("jax" if workload.inference else "onnxruntime")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nets", nargs="*", default=["headline"], help=", ".join([*GROUPS, *NAMES]))
    parser.add_argument("--engine", default="singacpp")
    parser.add_argument("--peers", help=f"some of {','.join(PEERS)}, or none")
    parser.add_argument("--threads", type=int, help="by default, all the cores that this process may use")
    parser.add_argument("--batch", type=int, help="in place of each net's own")
    for precision in "tf32", "bfloat16":
        hint = f"let every contestant round its products to {precision}"
        parser.add_argument(f"--{precision}", dest="precision", action="store_const", const=precision, help=hint)
    parser.set_defaults(precision="float32")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each contestant")
    parser.add_argument("--seconds", type=float, default=0.4, help="the length of a turn")
    parser.add_argument("--json", type=Path, help="write the results here too")
    options = parser.parse_args()

    names = [name for item in options.nets for name in GROUPS.get(item, [item])]
    installed = [module for module, package in PACKAGES.items() if importlib.util.find_spec(package)]
    peers = [peer for peer, contestant in PEERS.items() if contestant.module in installed]
    if options.peers:
        peers = [] if options.peers == "none" else options.peers.split(",")
    if unknown := (set(names) - set(NAMES)) | (set(peers) - set(PEERS)):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    threads = options.threads or os.cpu_count() or 1
    if hasattr(os, "sched_setaffinity"):  # JAX has no thread setting, but follows the affinity mask
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
        threads = options.threads or len(os.sched_getaffinity(0))

    report = {}
    for name in names:
        rivals = {peer: PEERS[peer] for peer in peers if applies(peer, name, options.precision)}
        contestants = {options.engine: Contestant("ours")} | rivals
        settings = {key: getattr(options, key) for key in ("rounds", "seconds", "batch", "precision")}
        results, operations = contest.run(name, contestants, engine=options.engine, threads=threads, **settings)
        ours = results[options.engine].milliseconds
        print(f"{name}: {threads} threads, {operations / ours / 1e6:.0f} GFLOP/s")
        for label, result in results.items():
            times = f"{result.milliseconds:9.3f} ms {result.milliseconds / ours:6.2f}x"
            print(f"  {label:14}{times} {result.megabytes:7.0f} MB", flush=True)
        report[name] = {"flop": operations} | {label: result._asdict() for label, result in results.items()}
        if options.json:
            options.json.write_text(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
