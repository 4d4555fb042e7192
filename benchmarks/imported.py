"""Models that were loaded from ONNX, beside their peers.

python benchmarks/imported.py resnet           ResNet-18 as PyTorch exports it, beside zoo.resnet18
python benchmarks/imported.py minilm           Xenova/all-MiniLM-L6-v2 from the hub, beside ONNX Runtime
"""

import argparse
import io
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from turns import THREADS, seconds_in_turns

import singa.onnx
from singa import zoo


def report(title: str, contestants: Mapping[str, Callable[[], object]], rounds: int, repeats: int) -> None:
    """Time the contestants, and print each one's time and its ratio to the first one's."""
    for action in [*contestants.values()] * 3:  # a program is at its fastest from its third run on
        action()
    seconds = seconds_in_turns(contestants, rounds, repeats)
    first = next(iter(seconds.values()))
    print(title)
    for label, taken in seconds.items():
        figures = [f"{f.__name__} {1e3 * f(taken):7.2f} ms {f(taken) / f(first):5.2f}x" for f in (np.median, min)]
        print(f"  {label:32}", *figures, sep="  ")


def exported_resnet(*, folded: bool) -> Any:
    """Return ResNet-18 as an ONNX model. If `folded`, PyTorch folds each batch norm into its convolution, as by
    default.
    """
    import torch
    import transformers

    sizes: Any = {"hidden_sizes": [64, 128, 256, 512], "depths": [2] * 4, "num_labels": 1000, "return_dict": True}
    model: Any = transformers.ResNetForImageClassification(transformers.ResNetConfig(layer_type="basic", **sizes))
    options: Any = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "do_constant_folding": folded}
    file: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model.eval(), (torch.zeros(2, 3, 224, 224),), file, dynamo=False, **options)
    return onnx.load_from_string(file.getvalue())


def resnet(rounds: int) -> None:
    models: dict[str, Any] = {
        "zoo.resnet18": zoo.resnet18().predict,
        "imported": singa.onnx.load(exported_resnet(folded=True)),
        "imported with its batch norms": singa.onnx.load(exported_resnet(folded=False)),
    }

    def predicting(model: Any, x: Any) -> Callable[[], object]:
        return lambda: np.asarray(model(x))

    for size in 1, 16:
        x = np.random.default_rng(0).standard_normal((size, 3, 224, 224), "f4")
        report(f"batch {size}", {label: predicting(one, x) for label, one in models.items()}, rounds, 16 // size + 1)


def minilm(rounds: int) -> None:
    import huggingface_hub
    import onnxruntime

    file = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ours, options = singa.onnx.load(file), onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(file, options)

    def contest(size: int, steps: int) -> None:
        random = np.random.default_rng(0)
        ids = random.integers(1000, 30000, (size, steps))
        mask = np.arange(steps) < random.integers(steps // 2, steps + 1, (size, 1))
        feeds = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}
        contestants = {"onnxruntime": lambda: session.run(None, feeds)[0], "imported": lambda: np.asarray(ours(feeds))}
        np.testing.assert_allclose(contestants["imported"](), contestants["onnxruntime"](), atol=1e-4)
        report(f"batch {size}, {steps} steps", contestants, rounds, max(2, 256 // ids.size))

    for shape in (32, 16), (32, 64), (32, 128), (1, 16):
        contest(*shape)


if __name__ == "__main__":
    contests = {"resnet": resnet, "minilm": minilm}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("contest", choices=contests)
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contestant")
    arguments = parser.parse_args()
    contests[arguments.contest](arguments.rounds)
