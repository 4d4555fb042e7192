"""The figures by which a run judges its net."""

from collections.abc import Sequence
from typing import Any

from singa import _checks, loss, metric
from singa.metric.internal import by_name
from singa.net import FeedForwardNet
from singa.run._facts import Facts

_OF_A_REGRESSION = {"mae": metric.MAE, "rmse": metric.RMSE, "r2": metric.R2}
_KINDS = {
    "accuracy": metric.Accuracy,
    "auc": metric.AUC,
    "binary_accuracy": metric.BinaryAccuracy,
    "f1": metric.F1,
    "iou": metric.IoU,
    **_OF_A_REGRESSION,
}


def checked_names(names: Sequence[str]) -> list[str]:
    return [_checks.choice("Each of metrics", name, _KINDS) for name in names]


def add_for_training(net: FeedForwardNet, names: Sequence[str], facts: Facts) -> None:
    """Each metric slows every step, so unless it is asked for, a regression gets only one."""
    own = by_name(net.metric)
    found = _with(own, ["mae", *names] if is_regression(net, facts) and not own else names, facts)
    if found.keys() != own.keys():
        net.metric = found


def for_scoring(net: FeedForwardNet, names: Sequence[str], facts: Facts) -> dict[str, Any]:
    return _with(by_name(net.metric), [*_OF_A_REGRESSION, *names] if is_regression(net, facts) else names, facts)


def is_regression(net: FeedForwardNet, facts: Facts) -> bool:
    return bool(facts.targets) or (isinstance(net.loss, loss.SquaredError) and not facts.classes)


def _with(own: dict[str, Any], names: Sequence[str], facts: Facts) -> dict[str, Any]:
    """The net's `own` and those `names`. A table's target is standardised, so its errors are scaled back."""
    found = own | {name: _KINDS[name]() for name in checked_names(names) if name not in own}
    for one in found.values():
        if facts.table and isinstance(one, metric.MAE | metric.RMSE):
            one.unit = facts.table.target.scale
    return found
