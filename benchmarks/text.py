"""Pretrained Transformers beside their usual runners. It downloads the models from the hub.

python benchmarks/text.py generate             distilgpt2's tokens a second, beside the transformers package
python benchmarks/text.py embed                MiniLM's inference, beside ONNX Runtime
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from singa import zoo

THREADS = int(os.environ.get("SINGA_NUM_THREADS") or len(os.sched_getaffinity(0)))
PROMPT = "The history of computing begins long before the first electronic machines, with"
NEW_TOKENS = 64
SETTLING_SECONDS = 0.3  # for the previous contestant's threads to stop spinning


def median_seconds(contestants: Mapping[str, Callable[[], object]], rounds: int, repeats: int = 1) -> dict[str, float]:
    """They take turns, so that a slow spell of the machine falls on all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, run in contestants.items():
            time.sleep(SETTLING_SECONDS)
            for _ in range(repeats):
                start = time.perf_counter()
                run()
                seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}


def generate(rounds: int) -> None:
    import torch
    import transformers

    torch.set_num_threads(THREADS)
    name = "distilbert/distilgpt2"
    ours: Any = zoo.gpt(weights=name)
    theirs: Any = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    (prompt,) = ours.tokenizer.encode([PROMPT])
    options = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "pad_token_id": ours.end}
    contestants = {
        "singa": lambda: list(ours.generate(prompt, NEW_TOKENS, temperature=0)),
        "transformers": lambda: theirs.generate(torch.tensor([prompt]), **options)[0, len(prompt) :].tolist(),
    }
    first, second = (run() for run in contestants.values())
    if first != second or len(first) != NEW_TOKENS:
        raise SystemExit(f"They must write the same {NEW_TOKENS} tokens, and wrote {first} and {second}.")
    seconds = median_seconds(contestants, rounds)
    for label, taken in seconds.items():
        print(f"{label:14}{NEW_TOKENS / taken:7.1f} tokens a second {taken / seconds['singa']:6.2f}x")


def embed(rounds: int) -> None:
    import huggingface_hub
    import onnxruntime

    ours, options = zoo.bert(weights="sentence-transformers/all-MiniLM-L6-v2"), onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(
        huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), options
    )

    def contest(ids: Any) -> None:
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        contestants = {"singa": lambda: np.asarray(ours(ids)), "onnxruntime": lambda: session.run(None, feeds)[0]}
        first, second = (run() for run in contestants.values())
        np.testing.assert_allclose(first, second, atol=1e-3)
        seconds = median_seconds(contestants, rounds, repeats=max(2, 512 // ids.size))
        print(f"batch {ids.shape[0]}, {ids.shape[1]} steps")
        for label, taken in seconds.items():
            print(f"  {label:14}{1e3 * taken:8.2f} ms {taken / seconds['singa']:6.2f}x")

    for shape in (1, 16), (1, 128), (32, 64):
        contest(np.random.default_rng(0).integers(1000, 30000, shape))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("contest", choices=("generate", "embed"))
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contestant")
    arguments = parser.parse_args()
    {"generate": generate, "embed": embed}[arguments.contest](arguments.rounds)
