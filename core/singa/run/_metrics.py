"""The metrics that a run logs and reports."""

from collections.abc import Sequence
from typing import Any

from singa import _checks, loss, metric
from singa.metric.internal import by_name
from singa.net import FeedForwardNet
from singa.run._data_info import DataInfo

REGRESSION_METRICS = {"mae": metric.MAE, "rmse": metric.RMSE, "r2": metric.R2}
_KINDS = {
    "accuracy": metric.Accuracy,
    "auc": metric.AUC,
    "binary_accuracy": metric.BinaryAccuracy,
    "f1": metric.F1,
    "iou": metric.IoU,
    **REGRESSION_METRICS,
}


def checked_names(names: Sequence[str]) -> list[str]:
    return [_checks.choice("Each of metrics", name, _KINDS) for name in names]


def add_for_training(net: FeedForwardNet, names: Sequence[str], info: DataInfo) -> None:
    """Add the metrics `names` to `net`. A regression with none of its own also gets mae, but no more, for speed."""
    own = by_name(net.metric)
    found = _with(own, ["mae", *names] if is_regression(net, info) and not own else names, info)
    if found.keys() != own.keys():
        net.metric = found


def for_scoring(net: FeedForwardNet, names: Sequence[str], info: DataInfo) -> dict[str, Any]:
    """The net's own metrics and `names`, and for a regression all of `REGRESSION_METRICS`."""
    return _with(by_name(net.metric), [*REGRESSION_METRICS, *names] if is_regression(net, info) else names, info)


def is_regression(net: FeedForwardNet, info: DataInfo) -> bool:
    return bool(info.targets) or (isinstance(net.loss, loss.SquaredError) and not info.classes)


def _with(own: dict[str, Any], names: Sequence[str], info: DataInfo) -> dict[str, Any]:
    """The net's `own` metrics plus `names`. A table's target is standardised, so its errors are scaled back."""
    found = own | {name: _KINDS[name]() for name in checked_names(names) if name not in own}
    for one in found.values():
        if info.table and isinstance(one, metric.MAE | metric.RMSE):
            one.unit = info.table.target.scale
    return found
