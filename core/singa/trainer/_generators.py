"""The global generators, which have to agree across ranks and resumes because plain readers draw on them."""

import random
import sys
from typing import Any, NamedTuple, Self

import numpy as np

from singa import _checks

_TWISTER, _TWISTER_WORDS = "MT19937", 624


class GlobalGenerators(NamedTuple):
    """The states of `random`, of `numpy.random`, and of PyTorch's if that is in use, since a DataLoader draws on it."""

    python: Any
    numpy: Any
    torch: str | None

    @classmethod
    def capture(cls) -> Self:
        library = sys.modules.get("torch")
        torch = library.get_rng_state().numpy().tobytes().hex() if library else None
        state: Any = np.random.get_state(legacy=False)
        if state["bit_generator"] != _TWISTER:  # the user has put in another, whose state is theirs to keep
            return cls(random.getstate(), None, torch)
        words, place = state["state"]["key"].tolist(), state["state"]["pos"]
        return cls(random.getstate(), (_TWISTER, words, place, state["has_gauss"], state["gauss"]), torch)

    @classmethod
    def from_json(cls, record: Any) -> Self:
        (version, words, gauss), numpy, *more = record
        torch = bytes.fromhex(more[0]).hex() if any(more) else None
        state = cls(
            (version, tuple(words), gauss),
            None if numpy is None else tuple(numpy),
            torch,
        )
        random.Random().setstate(state.python)
        if numpy is not None:
            _checks.integer("the place in NumPy's generator", numpy[2], 0, _TWISTER_WORDS)  # NumPy takes it on trust
            np.random.RandomState().set_state(state.numpy)
        return state

    def reinstate(self) -> None:
        random.setstate(self.python)
        if self.numpy and self.capture().numpy:
            np.random.set_state(self.numpy)
        if self.torch and (library := sys.modules.get("torch")):
            library.set_rng_state(library.tensor(list(bytes.fromhex(self.torch)), dtype=library.uint8))
