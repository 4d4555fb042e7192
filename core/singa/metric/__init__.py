"""Metrics, with results on the host. For sequences ``(N, T, K)`` they leave out the steps past `Tensor.lengths`.

The trainer reports each metric's value for the whole pass or test set, however that was divided among batches and
ranks. A metric of your own is a function ``f(scores, targets)`` of arrays, which gives the mean or a value for each
sample.
"""

from singa.metric._base import Metric
from singa.metric._best_scores import Accuracy, Precision, Recall
from singa.metric._classification import AUC, F1, BinaryAccuracy, IoU
from singa.metric._regression import MAE, R2, RMSE

__all__ = ["AUC", "F1", "MAE", "R2", "RMSE", "Accuracy", "BinaryAccuracy", "IoU", "Metric", "Precision", "Recall"]
