"""The random state that has to agree across ranks and resumes."""

import copy
import random
import sys
from dataclasses import astuple
from typing import Any, NamedTuple, Self

import numpy as np

from singa import _checks
from singa.checkpoint._model import Model, streams_of
from singa.engine.random import Stream, fill_stream
from singa.errors import ArgumentError

_TWISTER, _TWISTER_WORDS = "MT19937", 624


class GlobalGenerators(NamedTuple):
    """The states of `random`, of `numpy.random`, and of PyTorch if it is imported. Users' readers shuffle with them."""

    python: Any
    numpy: Any
    torch: str | None

    @classmethod
    def capture(cls) -> Self:
        library = sys.modules.get("torch")
        torch = library.get_rng_state().numpy().tobytes().hex() if library else None
        state: Any = np.random.get_state(legacy=False)
        if state["bit_generator"] != _TWISTER:  # the user has set another generator, and has to save its state
            return cls(random.getstate(), None, torch)
        words, place = state["state"]["key"].tolist(), state["state"]["pos"]
        return cls(random.getstate(), (_TWISTER, words, place, state["has_gauss"], state["gauss"]), torch)

    @classmethod
    def from_json(cls, record: Any) -> Self:
        """Read a stored state, and try it on spare generators so that `restore` cannot fail half-way."""
        (version, words, gauss), numpy, *more = record
        torch = bytes.fromhex(more[0]).hex() if any(more) else None
        state = cls((version, tuple(words), gauss), None if numpy is None else tuple(numpy), torch)
        random.Random().setstate(state.python)
        if numpy is not None:
            _checks.integer("the place in NumPy's generator", numpy[2], 0, _TWISTER_WORDS)  # NumPy does not check it
            np.random.RandomState().set_state(state.numpy)
        return state

    def restore(self) -> None:
        random.setstate(self.python)
        if self.numpy and self.capture().numpy:
            np.random.set_state(self.numpy)
        if self.torch and (library := sys.modules.get("torch")):
            library.set_rng_state(library.tensor(list(bytes.fromhex(self.torch)), dtype=library.uint8))


class Streams(NamedTuple):
    """Copies of singa's random streams: one for each layer, by path, and the one that fills tensors."""

    layers: dict[str, Stream]
    fills: Stream

    @classmethod
    def capture(cls, model: Model) -> Self:
        return cls({path: copy.copy(stream) for path, stream in streams_of(model).items()}, copy.copy(fill_stream()))

    def to_json(self) -> dict[str, Any]:
        layers = {path: astuple(stream) for path, stream in self.layers.items()}
        return {"streams": layers, "fills": astuple(self.fills)}

    @classmethod
    def from_json(cls, record: Any) -> Self:
        return cls({path: _stream(numbers) for path, numbers in record["streams"].items()}, _stream(record["fills"]))

    def restore(self, model: Model) -> None:
        for path, stream in streams_of(model).items():
            vars(stream).update(vars(self.layers.get(path, stream)))
        vars(fill_stream()).update(vars(self.fills))


def _stream(record: Any) -> Stream:
    if len(record) != 3:
        raise ArgumentError(f"a random stream is a seed, a number and a count, got {record!r:.80}.")
    limits = 2**64 - 1, 2**32 - 1, 2**63 - 1
    return Stream(*(_checks.integer("a random stream", n, 0, limit) for n, limit in zip(record, limits, strict=True)))
