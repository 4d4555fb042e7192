"""Ctrl-C may come at the start of any Python function. It must reach the script, and leave the model usable."""

import gc
import inspect
import itertools
import sys

import numpy as np
import pytest

from singa import layer, ops, optimizer, zoo
from singa.graph import _changes
from support.oracle import normal


def interrupted_at(call, function):
    """Whether `function` got as far as its Python call of that number. If so, the interrupt must come out."""
    calls, raised = itertools.count(), []

    def watch(frame, event, _):
        # A generator that is dropped unfinished is entered once more, to close it. No signal is looked for there.
        if event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR and next(calls) == call:
            raised.append(frame.f_code.co_qualname)
            raise KeyboardInterrupt

    sys.setprofile(watch)
    try:
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    assert not raised, "the interrupt was swallowed"
    return False


@pytest.mark.parametrize("wrap", [ops.compile, lambda step: step], ids=["compiled", "eager"])
def test_an_interrupt_is_never_lost(wrap, request):
    gc.disable()  # other tests' garbage has finalizers
    request.addfinalizer(gc.enable)
    with layer.using("singacpp"):
        model, x, labels = zoo.mlp(input_shape=(8,), hidden=[64]), normal(64, 8), np.arange(64) % 10
        weights, sgd = model.named_parameters(), optimizer.SGD(lr=1e-4, momentum=0.9)
        cost_and_gradients = wrap(ops.value_and_grad(lambda x, y: ops.cross_entropy(model(x), y), weights))

        def step():
            cost, gradients = cost_and_gradients(x, labels)
            sgd.update(weights, gradients)
            return float(cost)

        for _ in range(4):
            step()
        for call in itertools.count():
            if not interrupted_at(call, step):
                break
            expected = float(ops.cross_entropy(model(x), labels))
            assert step() == pytest.approx(expected, rel=1e-5)
    assert call > 50
    assert _changes._innermost() is None, "an abandoned block would keep all later steps' changes"
