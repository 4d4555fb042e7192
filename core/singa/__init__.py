"""A small deep-learning framework whose kernels are plugins.

Start with ``from singa import layer, ops, optimizer``.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING

from singa import _launch

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from singa.profiler import Profile

__version__ = "0.1.0"
__all__ = ["__version__", "precision", "profile", "seed"]

_launch.ask_mpi_if_untold()
_launch.share_cores()


def seed(value: int) -> None:
    """Restart all randomness: the weights and masks of later layers, random arrays, tensor fills and shuffles."""
    from singa.engine import random

    random.seed(value)


def precision(name: str) -> "AbstractContextManager[None]":
    """Permit kernels to round the operands of products: ``"float32"`` (not at all), ``"tf32"`` or ``"bfloat16"``.

    The setting holds from now on, or for a ``with`` block. Sums, weights and checkpoints stay float32. A kernel that
    would gain nothing ignores it, and ``summary()`` shows which kernels use it. The default comes from
    ``$SINGA_PRECISION``. A thread that has not set a precision uses the main thread's.

    >>> from singa import ops
    >>> with precision("bfloat16"):
    ...     float(ops.sum(ops.ones((4, 8)) @ ops.ones((8, 2))))
    64.0
    """
    from singa.engine.precision import Setting

    return Setting(name)


def profile() -> "Profile":
    """``with singa.profile() as p:`` times each layer's passes in the block. Then ``print(p)``, or ``p.save(path)``."""
    from singa.profiler import Profile

    return Profile()


if not TYPE_CHECKING:  # or a type checker would accept any attribute

    def __getattr__(name: str) -> object:
        """After ``import singa`` alone, ``singa.layer`` and the like are imported on first use."""
        if name.isidentifier() and name[0] != "_" and importlib.util.find_spec(f"{__name__}.{name}"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
