"""Pretrained Transformers in singa, beside the libraries that usually run them. It downloads the models.

python benchmarks/text.py generate             distilgpt2's tokens a second, beside the transformers package
python benchmarks/text.py embed                MiniLM's inference, beside ONNX Runtime
python benchmarks/text.py tune                 MiniLM fine-tuned on the topics of Debian's `fortunes`
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from turns import THREADS, seconds_in_turns

from singa import ops, reader, run, zoo

PROMPT = "The history of computing begins long before the first electronic machines, with"
NEW_TOKENS = 64
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
FORTUNES, TOPICS = Path("/usr/share/games/fortunes"), "art computers education food law love politics science"
TEXTS_PER_TOPIC, EPOCHS, BATCH, MAX_LENGTH, RATE = 200, 2, 16, 128, 1e-4


def median_seconds(contestants: Mapping[str, Callable[[], object]], rounds: int, repeats: int = 1) -> dict[str, float]:
    seconds = seconds_in_turns(contestants, rounds, repeats)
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
    first, second = (action() for action in contestants.values())
    if first != second or len(first) != NEW_TOKENS:
        raise SystemExit(f"Both must write the same {NEW_TOKENS} tokens, and wrote {first} and {second}.")
    seconds = median_seconds(contestants, rounds)
    for label, taken in seconds.items():
        print(f"{label:14}{NEW_TOKENS / taken:7.1f} tokens a second {taken / seconds['singa']:6.2f}x")


def embed(rounds: int) -> None:
    import huggingface_hub
    import onnxruntime

    ours, options = zoo.bert(weights=MINILM), onnxruntime.SessionOptions()
    compiled, options.intra_op_num_threads = ops.compile(ours), THREADS
    session = onnxruntime.InferenceSession(
        huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), options
    )

    def contest(ids: Any) -> None:
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        contestants = {
            "singa": lambda: np.asarray(ours(ids)),
            "ops.compile": lambda: np.asarray(compiled(ids)),
            "onnxruntime": lambda: session.run(None, feeds)[0],
        }
        for action in contestants.values():
            np.testing.assert_allclose(action(), session.run(None, feeds)[0], atol=1e-3)
        seconds = median_seconds(contestants, rounds, repeats=max(2, 512 // ids.size))
        print(f"batch {ids.shape[0]}, {ids.shape[1]} steps")
        for label, taken in seconds.items():
            print(f"  {label:14}{1e3 * taken:8.2f} ms {taken / seconds['singa']:6.2f}x")

    for shape in (1, 16), (1, 128), (32, 64):
        contest(np.random.default_rng(0).integers(1000, 30000, shape))


def fortunes() -> Any:
    import pandas

    files = {topic: (FORTUNES / topic).read_text("utf-8").split("\n%\n") for topic in TOPICS.split()}
    frame = pandas.DataFrame([(text, topic) for topic in files for text in files[topic] if text.strip()])
    return (
        frame.set_axis(["text", "topic"], axis=1).sample(frac=1, random_state=0).groupby("topic").head(TEXTS_PER_TOPIC)
    )


def tune(rounds: int) -> None:
    """Each round has another seed. The times are those of training and of validating after each epoch.

    transformers runs twice: on random batches, each padded to its longest text as by default, and on our batches.
    """
    data = {"csv": {"text": "text", "target": "topic", "max_length": MAX_LENGTH}, "validation_split": 0.3}
    settings = {"model": {"name": "bert", "arguments": {"weights": MINILM}}, "data": data, "logs": {"plot": False}}
    rule = {"optimizer": {"type": "adamw", "adamw": {"learning_rate": RATE}}}
    results: dict[str, list[tuple[float, float]]] = {"singa": [], "transformers": [], "on our batches": []}
    for seed in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            own = {"optimization": rule, "epochs": EPOCHS, "batch_size": BATCH, "seed": seed, "folder": folder}
            ours = run.Run(run.RunConfig(settings | own), data=fortunes())
            start = time.perf_counter()
            ours.train()
            results["singa"].append((time.perf_counter() - start, ours.score().metrics["accuracy"]))
        for label in "transformers", "on our batches":
            results[label].append(tuned_by_transformers(ours, seed, reshuffled=label == "transformers"))
    seconds = {label: statistics.median(taken for taken, _ in found) for label, found in results.items()}
    for label, found in results.items():
        accuracies = ", ".join(f"{accuracy:.3f}" for _, accuracy in found)
        print(f"{label:15}{seconds[label]:7.1f} s {seconds[label] / seconds['singa']:6.2f}x  accuracy {accuracies}")


def tuned_by_transformers(ours: run.Run, seed: int, *, reshuffled: bool) -> tuple[float, float]:
    """Return the seconds and the accuracy of the transformers package, on the same split as our run."""
    import torch
    import transformers

    def batches(part: Any, epoch: int, training: bool) -> Any:
        found = [
            [
                (torch.tensor(row[:length]), label)
                for row, length, label in zip(np.asarray(x), x.lengths, y, strict=True)
            ]
            for x, y in part.batches(BATCH, training=training).read(reader.Pass(seed, epoch))
        ]
        if reshuffled:
            samples = [sample for batch in found for sample in batch]
            found = [[samples[at] for at in some] for some in torch.randperm(len(samples)).split(BATCH)]
        for rows, labels in (zip(*batch, strict=True) for batch in found):
            ids = torch.nn.utils.rnn.pad_sequence(list(rows), batch_first=True).long()
            yield {"input_ids": ids, "attention_mask": ids != 0, "labels": torch.tensor(labels).long()}

    torch.set_num_threads(THREADS)
    torch.manual_seed(seed)
    model: Any = transformers.AutoModelForSequenceClassification.from_pretrained(MINILM, num_labels=len(TOPICS.split()))
    adamw, start = (
        torch.optim.AdamW(model.parameters(), RATE, eps=1e-7, weight_decay=0, fused=True),
        time.perf_counter(),
    )
    for epoch in range(EPOCHS):
        model.train()
        for batch in batches(ours.training_set, epoch, True):
            adamw.zero_grad()
            model(**batch).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)  # as transformers' Trainer and our adamw do
            adamw.step()
        model.eval()
        with torch.inference_mode():
            right = [model(**one).logits.argmax(1) == one["labels"] for one in batches(ours._data.validation, 0, False)]
    return time.perf_counter() - start, torch.cat(right).float().mean().item()


if __name__ == "__main__":
    contests = {"generate": generate, "embed": embed, "tune": tune}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("contest", choices=contests)
    parser.add_argument("--rounds", type=int, default=3, help="turns for each contestant")
    arguments = parser.parse_args()
    contests[arguments.contest](arguments.rounds)
