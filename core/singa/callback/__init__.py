"""Callbacks for `trainer.SGD.train`.

They run in the order of their list, with two exceptions. A `Validator` runs first, so that the other callbacks find its
results in the logs. A `Checkpointer` runs last, so that its checkpoints hold the others' latest state.
"""

from singa.callback._base import Callback, CentralizedCallback
from singa.callback._checkpointer import Checkpointer
from singa.callback._loggers import JsonLinesLogger, TensorBoardLogger
from singa.callback._monitor import EarlyStopping
from singa.callback._progress import ProgressBar
from singa.callback._validation import Validator

__all__ = [
    "Callback",
    "CentralizedCallback",
    "Checkpointer",
    "EarlyStopping",
    "JsonLinesLogger",
    "ProgressBar",
    "TensorBoardLogger",
    "Validator",
]
