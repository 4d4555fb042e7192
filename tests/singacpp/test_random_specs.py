"""Randomly drawn specs, layouts and thread counts, against the float64 reference."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import singacpp
from singa.engine import specs
from singa.testing import conformance
from support.specs import FAMILIES, in_training, residual_norms

SPECS = FAMILIES | {"residualnorm": residual_norms().map(in_training)}


@pytest.mark.parametrize("family", SPECS)
@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(data=st.data())
def test_matches_reference(family, data):
    layout = data.draw(st.sampled_from(["channels-last", "row-major"]) | st.sampled_from(conformance.LAYOUTS))
    case = conformance.Case(data.draw(SPECS[family]), layout=layout, seed=data.draw(st.integers(0, 1000)))
    singacpp.set_num_threads(data.draw(st.sampled_from([1, 2, 3, 16])))
    assert case.check("singacpp").status == "passed"


@pytest.mark.parametrize(
    ("spec", "threads"),
    [
        (specs.Recurrent(2, 4, 9, 300, "lstm", training=True), 3),
        (specs.Recurrent(3, 4, 9, 333, "gru", bidirectional=True, training=True), 7),
        (specs.Recurrent(30, 3, 9, 270, "lstm", training=True), 64),
    ],
)
@pytest.mark.parametrize("values", ["bare", "normal"])
def test_recurrent_steps_that_threads_share_by_hidden_units(spec, threads, values):
    singacpp.set_num_threads(threads)
    assert conformance.Case(spec, values=values).check("singacpp").status == "passed"
