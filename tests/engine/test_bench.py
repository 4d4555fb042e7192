"""``singa bench``, on a clock that only the kernels under test move."""

import itertools

import pytest

import singa
from singa import cli
from singa.engine import dispatch, registry, specs
from singa.testing import _bench
from singa.testing._table import TABLE
from singa.testing._table.typical import TYPICAL
from support.engines import engine, reference


class Clock:
    def __init__(self):
        self.now, self.turns = 0.0, []

    def perf_counter(self):
        return self.now

    def kernel(self, kind, name, forward, backward=0.0):
        clock = self

        class Timed(reference(kind)):
            def forward(self, *arguments):
                clock.now += forward
                clock.turns.append(name)
                return super().forward(*arguments)

            def backward(self, *arguments):
                clock.now += backward
                return super().backward(*arguments)

        return Timed


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(_bench, "time", clock := Clock())
    monkeypatch.setitem(TYPICAL, "softmax", [specs.Softmax((3, 7))])
    monkeypatch.setitem(TYPICAL, "dense", [specs.Dense(3, 5, 7)])
    return clock


def bench(capsys, *arguments):
    assert cli.main(["bench", *arguments]) == 0
    return [line.split() for line in capsys.readouterr().out.splitlines()[2:]]


@pytest.mark.parametrize(
    ("options", "other"), [([], ["8.000", "4.00", "near"]), (["--against", "far"], ["1.000", "0.50", "far"])]
)
def test_bench_alternates_with_the_other_engine_and_prints_the_ratio(clock, capsys, options, other):
    with (
        engine("near", {"softmax": clock.kernel("softmax", "other", 0.008, 0.002)}),
        engine("far", {"softmax": clock.kernel("softmax", "other", 0.001, 0.009)}),
        engine("acme", {"softmax": clock.kernel("softmax", "own", 0.002, 0.003)}, fallback="near"),
    ):
        assert bench(capsys, "acme", *options) == [
            ["softmax(3x7)"],
            ["forward", "2.000", *other],
            ["forward+backward", "5.000", "10.000", "2.00", other[-1]],
        ]
    assert len(list(itertools.groupby(clock.turns))) > 20


def test_a_fused_kernel_is_compared_with_its_members_run_one_by_one(clock, capsys):
    class Fused(reference("dense")):
        @classmethod
        def declines(cls, spec):
            return "it only infers" if spec.training else None

        def forward(self, *arguments):
            clock.now += 0.002
            return None, None

    near = {"dense": clock.kernel("dense", "", 0.004), "softmax": clock.kernel("softmax", "", 0.002)}
    with engine("near", near), engine("acme", {"dense+softmax": Fused}, fallback="near"):
        _, forward, both = map(" ".join, bench(capsys, "acme"))
    assert forward == "forward 2.000 6.000 3.00 near, in 2 kernels"
    assert both == "forward+backward acme declined: it only infers"


def test_bench_names_the_fused_runs_that_a_kernel_splits(clock, capsys):
    near = {"softmax": clock.kernel("softmax", "", 0.01), "dense+softmax": reference("dense")}
    with engine("near", near), engine("acme", {"softmax": near["softmax"]}, fallback="near"):
        assert bench(capsys, "acme")[-1][-1] == "near_dense+softmax."


def test_bench_follows_the_precision():
    with singa.precision("bfloat16"):
        assert {spec.members[0].precision for spec in _bench.typical_specs("dense+relu")} == {"bfloat16"}


def test_each_kind_has_a_realistic_size():
    assert TYPICAL.keys() == TABLE.keys()


def shipped_kinds():
    fast = registry.installed().engines.get("singacpp")
    return sorted(fast.kernels) if fast else []


@pytest.mark.parametrize("kind", shipped_kinds())
def test_each_kind_can_be_timed(kind, monkeypatch):
    """At a small size, against the reference."""
    assert _bench.typical_specs(kind)
    head = kind.partition("+")[0]
    monkeypatch.setitem(TYPICAL, head, TABLE[head].tiny[:1])
    monkeypatch.setattr(_bench, "_SECONDS_PER_ROUND", 1e-9)
    fast = registry.installed().usable("singacpp")
    taken = [spec for spec in _bench.typical_specs(kind) if not dispatch.refusal(spec, fast)]
    assert taken
    for spec in taken:
        assert _bench.compare(spec, fast, registry.open_device("host"), None).other_name.split(",")[0] == "singa"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nothing"], "Unknown engine 'nothing'"),
        (["singa", "--against", "nothing"], "Unknown engine 'nothing'"),
        (["singa", "--kind", "rleu"], "Did you mean 'relu'?"),
        (["acme"], "nothing to time"),
    ],
)
def test_bench_refuses_what_it_cannot_time(capsys, arguments, message):
    with engine():
        assert cli.main(["bench", *arguments]) == 1
    printed = capsys.readouterr()
    assert (printed.out, message in printed.err) == ("", True)
