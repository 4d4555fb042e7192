"""From its second step on, an optimizer updates its dense parameters in one call. That must change nothing."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from singa import layer, ops, optimizer, tensor
from singa.optimizer._fused import FusedUpdate
from singa.proto.model_pb2 import ParamSpec

SHAPES = {"a/weight": (5, 7), "a/bias": (7,), "b/weight": (2, 3, 4), "b/bias": (1,)}
OPTIMIZERS = [
    lambda: optimizer.SGD(lr=lambda step: 0.01 * step, momentum=0.9, weight_decay=0.1),
    lambda: optimizer.SGD(lr=0.1, clipvalue=0.5),
    lambda: optimizer.RMSProp(lr=0.1, centered=True),
    lambda: optimizer.AdamW(lr=0.1, weight_decay=0.0, exclude_from_weight_decay=["bias"]),
    lambda: optimizer.LAMB(lr=0.1, weight_decay=0.1, exclude_from_weight_decay=["bias"]),
]
CHANGES = [
    lambda opt, values: None,
    lambda opt, values: setattr(opt, "lr", 0.02),
    lambda opt, values: isinstance(opt, optimizer.SGD) and setattr(opt, "momentum", 0.0 if opt.momentum else 0.5),
    lambda opt, values: opt.regularizer and setattr(opt.regularizer, "coefficient", 0.3),
    lambda opt, values: opt.learning_rate_multiplier.update({"a/bias": 3.0}),
    lambda opt, values: opt.regularizers.update({"b/weight": optimizer.L2Regularizer(0.2)}),
    lambda opt, values: opt.constraints.update({"a/weight": optimizer.L2Constraint(0.01)}),
    lambda opt, values: opt.register("a/weight", ParamSpec(is_static=True)),
    lambda opt, values: opt.register("b/weight", ParamSpec(clamp=0.1, l1_rate=0.1)),
    lambda opt, values: setattr(opt, "clipvalue", 0.2),
    lambda opt, values: opt.load_state_dict(*opt.state_dict()),
    lambda opt, values: values.update({"a/bias": values["a/bias"].clone()}),
]


def trained(make, changes, by_apply, clipnorm=None):
    rng, opt = np.random.default_rng(0), make()
    opt.global_clipnorm = None if by_apply else clipnorm
    values = {name: tensor.from_numpy(rng.standard_normal(shape, np.float32)) for name, shape in SHAPES.items()}
    for step, change in enumerate(each for first in changes for each in (first, CHANGES[0], CHANGES[0])):
        change(opt, values)
        kind = ops.asarray if step % 2 else tensor.from_numpy
        grads = {name: kind(rng.standard_normal(shape, np.float32)) for name, shape in SHAPES.items()}
        if by_apply:
            for name, value in values.items():
                opt.apply(0, grads[name], value, name, step)
        else:
            opt.update(values, grads)
    return [np.array(value).tobytes() for value in values.values()], opt.iterations


@settings(max_examples=60)
@given(
    st.sampled_from(OPTIMIZERS),
    st.lists(st.sampled_from(CHANGES), min_size=1, max_size=5),
    st.booleans(),
    st.sampled_from([None, 1.0]),
    st.sampled_from(["singa", "singacpp"]),
)
def test_batches_give_the_bits_of_single_updates(make, changes, by_apply, clipnorm, engine):
    with layer.using(engine):
        batched = trained(make, changes, by_apply, clipnorm)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(FusedUpdate, "gradients", lambda *arguments: None)
            assert trained(make, changes, by_apply, clipnorm) == batched


def test_later_steps_are_one_call(monkeypatch):
    sizes, run = [], FusedUpdate.run
    monkeypatch.setattr(
        FusedUpdate, "run", lambda self, arrays, *rest: (sizes.append(len(arrays)), run(self, arrays, *rest))
    )
    trained(OPTIMIZERS[3], CHANGES[:1], by_apply=False, clipnorm=1.0)
    assert sizes == [4, 4]


def test_a_norm_that_overflows_is_clipped_in_a_batch():
    opt, values = optimizer.SGD(lr=1.0, global_clipnorm=5.0), {"w": tensor.from_numpy(np.zeros(2, np.float32))}
    for _ in range(2):
        opt.update(values, {"w": tensor.from_numpy(np.array([3e30, 4e30], np.float32))})
    np.testing.assert_allclose(values["w"], [-6, -8], rtol=1e-6)


def test_a_copy_of_an_optimizer_leaves_the_original_state_alone():
    opt, values = optimizer.SGD(lr=1.0, momentum=0.5), {"w": tensor.from_numpy(np.zeros(2, np.float32))}
    grads = {"w": tensor.from_numpy(np.ones(2, np.float32))}
    for _ in range(2):
        opt.update(values, grads)
    copy.deepcopy(opt).update(values, grads)
    opt.update(values, grads)
    assert np.array(values["w"]).tolist() == [-1 - 1.5 - 1.75 - 1.75] * 2
