"""The overhead of the training loop: an epoch of the trainer, against the same steps in a bare loop."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from singa import callback, optimizer, parameters, reader, trainer, zoo

Epoch = Callable[[], object]


def timed(epochs: Mapping[str, Epoch], rounds: int, steps: int) -> None:
    """Time the epochs in turns, so that a slow spell affects all alike. Ratios are to the first one in each round."""
    seconds: dict[str, list[float]] = {name: [] for name in epochs}
    for _ in range(rounds + 1):
        for name, epoch in epochs.items():
            start = time.perf_counter()
            epoch()
            seconds[name].append(time.perf_counter() - start)
    first = next(iter(seconds.values()))[1:]
    for name, (_, *own) in seconds.items():
        ratio = statistics.median(mine / base for mine, base in zip(own, first, strict=True))
        print(f"  {name:44} {statistics.median(own) / steps * 1000:8.3f} ms a step  {ratio:5.2f}x", flush=True)


def convnet_epochs(steps: int, batch_size: int, folder: Path) -> dict[str, Epoch]:
    rng = np.random.default_rng(0)
    x, y = rng.random((steps * batch_size, 1, 28, 28), np.float32), rng.integers(10, size=steps * batch_size)
    arrays = list(zip(np.split(x, steps), np.split(y, steps), strict=True))
    samples = reader.batch(reader.shuffle(lambda: zip(x, y, strict=True), len(x)), batch_size)
    model, update = zoo.convnet(), optimizer.SGD(lr=0.001, momentum=0.9)
    sgd = trainer.SGD(model, parameters.create(model), update)
    values = dict(zip(model.param_names(), model.param_values(), strict=True))

    def bare() -> None:
        for batch in arrays:
            update.update(values, dict(zip(values, model.train(*batch)[0], strict=True)))

    logs = [callback.JsonLinesLogger(folder / "log.jsonl"), callback.TensorBoardLogger(folder)]
    return {
        "bare steps": bare,
        "trainer, whole arrays": lambda: sgd.train(lambda: arrays),
        "trainer, shuffled samples": lambda: sgd.train(samples),
        "trainer, shuffled samples, logging each step": lambda: sgd.train(samples, callbacks=logs),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    steps, size = options.steps, options.batch_size
    print(f"convnet, {steps} batches of {size}")
    with tempfile.TemporaryDirectory() as folder:
        timed(convnet_epochs(steps, size, Path(folder)), options.rounds, steps)


if __name__ == "__main__":
    main()
