"""`derived` caches what kernels compute from parameters, until the next write."""

import gc
import weakref

import numpy as np
import pytest

from singa import layer
from singa.engine import derived
from singa.engine.device import HOST
from singa.engine.storage import Storage


def parameter():
    storage = Storage(np.zeros(3), HOST)
    storage.mark_parameter()
    return storage


def test_derived_is_rebuilt_after_a_write_to_any_of_its_arrays():
    weight, bias = parameter(), parameter()

    def packed(key="packed"):
        return derived([weight.array, None, bias.array], key, object)

    for storage in (weight, bias):
        before = packed()
        assert packed() is before
        assert packed("other") is not before
        storage.written()
        assert packed() is not before


def test_derived_does_not_cache_arrays_whose_writes_it_cannot_see():
    exported, activation, owner = parameter(), Storage(np.zeros(3), HOST), parameter()
    exported.exported = True
    for array in (exported.array, activation.array, owner.array[:], np.zeros(3)):
        assert derived([array], "key", object) is not derived([array], "key", object)


@pytest.mark.parametrize("arrays", [[None], []])
def test_derived_from_no_array_is_just_built(arrays):
    assert derived(arrays, "absent bias", lambda: 7) == 7


def test_a_derived_value_is_freed_with_its_parameter():
    storage = parameter()
    packed = weakref.ref(derived([storage.array], "key", storage.array.copy))
    assert packed() is not None
    del storage
    gc.collect()
    assert packed() is None


@pytest.mark.parametrize(
    "write",
    [
        lambda weight: weight.set_value(2),
        lambda weight: weight.gaussian(0, 1),
        lambda weight: weight.copy_from_numpy(np.ones(2), 1),
        lambda weight: weight.add_row(np.ones(2)),
        lambda weight: weight.__imul__(3),
        lambda weight: np.from_dlpack(weight),
    ],
)
def test_every_way_to_write_a_parameter_drops_the_cache(write):
    with layer.using("singa"):
        weight = layer.Dense("fc", 2, input_sample_shape=(3,)).param_values()[0]
    before = derived([weight._array()], "key", object)
    assert derived([weight._array()], "key", object) is before
    write(weight)
    assert derived([weight._array()], "key", object) is not before
