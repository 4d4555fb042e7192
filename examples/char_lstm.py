"""Train an LSTM to predict the next character of a text, and let it write some.

python examples/char_lstm.py [TEXT_FILE] [--steps N]
"""

import argparse
import math
from pydoc_data.topics import topics

import numpy as np

from singa import callback, datasets, net, optimizer, parameters, schedule, trainer, zoo

CONTEXT = 64


def sample(model: net.FeedForwardNet, text: datasets.Text, prompt: str, length: int, temperature: float) -> str:
    rng = np.random.default_rng(0)
    for _ in range(length):
        probabilities = np.asarray(model.predict(text.encode(prompt[-CONTEXT:])[np.newaxis]))[0, -1]
        weights = probabilities.astype(np.float64) ** (1 / temperature)
        prompt += text.classes[rng.choice(len(weights), p=weights / weights.sum())]
    return prompt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help="a text (default: the help pages that come with Python)")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--hidden", type=int, default=256)
    parser.add_argument("--prompt", default="The ")
    parser.add_argument("--length", type=int, default=400, help="how many characters to write")
    parser.add_argument("--temperature", type=float, default=0.6, help="lower is more cautious")
    arguments = parser.parse_args()

    if arguments.file:
        text, _ = datasets.text(arguments.file, CONTEXT)
    else:
        text = datasets.Text(" ".join(" ".join(topics.values()).split()), CONTEXT)
    train, held_out = text.split(0.05)
    batches = train.batches(32, training=True)

    model = zoo.char_lstm(classes=len(text.classes), hidden=arguments.hidden)
    rule = optimizer.Adam(lr=schedule.Cosine(1e-2, arguments.steps), global_clipnorm=1.0)
    sgd = trainer.SGD(model, parameters.create(model), rule)
    passes = math.ceil(arguments.steps / len(batches))
    sgd.train(batches, passes, max_steps=arguments.steps, callbacks=[callback.ProgressBar()])
    print(f"bits per character: {sgd.test(held_out.batches(64)).cost / np.log(2):.3f}")
    print(sample(model, text, arguments.prompt, arguments.length, arguments.temperature))


if __name__ == "__main__":
    main()
