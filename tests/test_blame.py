"""Errors and warnings say where they come from."""

import numpy as np
import pytest

from singa import errors, optimizer, tensor
from singa._blame import prefixed
from support.training import linear, points, trainer_of

ERRORS = [kind for kind in vars(errors).values() if isinstance(kind, type) and issubclass(kind, errors.SingaError)]


@pytest.mark.parametrize("kind", ERRORS)
def test_each_kind_of_error_takes_a_prefix(kind):
    with pytest.raises(kind) as caught, prefixed("run.yaml: "):
        raise kind("it is wrong.")
    assert str(caught.value) == "run.yaml: it is wrong."


def test_warnings_point_at_the_users_line_from_any_depth():
    weights = {"w": tensor.from_numpy(np.ones((2, 3)))}
    with pytest.warns(UserWarning) as caught:
        optimizer.MovingAverage(0.9, dynamic_decay=False)
        optimizer.AdamW(lr=0.1, exclude_from_weight_decay=["bias"]).update(weights, {"w": np.ones((2, 3))})
        weights["w"].copy_from_numpy(np.ones((3, 2)))
        trainer_of(linear()).train(lambda: [(*points(4), np.zeros(4))])
    assert [warning.filename for warning in caught] == [__file__] * 4
