"""Run files: a model, its data, the optimization and the loop's settings, in one YAML or JSON file.

This is what ``singa train``, ``evaluate``, ``predict`` and ``demo`` call.
"""

from singa.run._output import Prediction
from singa.run._report import ClassScore, Report, Score
from singa.run._settings import RunConfig, load
from singa.run._trained import TrainedModel
from singa.run._training import Run

__all__ = ["ClassScore", "Prediction", "Report", "Run", "RunConfig", "Score", "TrainedModel", "load"]
