"""The conformance kit: seeded cases that hold an engine's kernels to the float64 reference.

``singa check ENGINE`` runs them all. So does this test file::

    @pytest.mark.parametrize("case", conformance.cases(engine="acme"), ids=str)
    def test_matches_reference(case):
        case.check(engine="acme")
"""

import dataclasses
import zlib
from collections.abc import Iterable
from typing import Literal

import numpy as np

from singa import _checks
from singa.engine import Device, dispatch, recorder, registry
from singa.engine.device import HOST
from singa.engine.specs import Composite, Spec
from singa.errors import ArgumentError, ArgumentTypeError, SingaError
from singa.tensor import convert
from singa.testing import _source
from singa.testing._labels import label
from singa.testing._memory import poisoned
from singa.testing._oracle import draw_problem, members, precision_of
from singa.testing._replay import examine_replay
from singa.testing._table import TABLE, entry_named
from singa.testing._trial import Fault, Judge, examine, rounding_of
from singa.testing._variants import variants

__all__ = ["LAYOUTS", "VALUES", "Case", "ConformanceError", "Outcome", "cases"]

VALUES = _source.VALUES
"""What a case's inputs can hold."""

LAYOUTS = tuple(_source.LAYOUTS)
"""How a case's inputs can lie in host memory. On other devices they are always row-major."""


class ConformanceError(SingaError, AssertionError):
    """A kernel or a layer failed a check."""


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A check that did not fail. An engine that has no kernel for a spec declines it."""

    status: Literal["passed", "declined"]
    reason: str = ""


@dataclasses.dataclass(frozen=True)
class Case:
    """One spec with seeded inputs. Build one yourself to check a spec that the table lacks.

    >>> from singa.engine import specs
    >>> Case(specs.Dense(3, 5, 7, training=True), layout="reversed").check(engine="singa").status
    'passed'
    """

    spec: Spec
    _: dataclasses.KW_ONLY
    values: str = "normal"
    """One of `VALUES`."""
    layout: str = "row-major"
    """One of `LAYOUTS`."""
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.spec, Spec):
            raise ArgumentTypeError(f"A case needs one of singa.engine.specs, got {self.spec!r}.")
        for member in members(self.spec):
            if not isinstance(member, Composite):
                _known_kind(member.kind)
        object.__setattr__(self, "values", _checks.choice("values", self.values, VALUES))
        object.__setattr__(self, "layout", _checks.choice("layout", self.layout, LAYOUTS))
        _checks.integer("seed", self.seed, 0, 2**64 - 1)

    @property
    def kind(self) -> str:
        """The spec's kind."""
        return self.spec.kind

    def check(self, engine: str, *, device: Device | None = None) -> Outcome:
        """Run `engine`'s own kernel, on its default device or on `device`. Raise `ConformanceError` if it is wrong.

        A kernel is held to the precision that it says it took, and so to float32's if it ignores ``spec.precision``.
        The device's allocator is replaced meanwhile, so run one check at a time in a process.
        """
        found = registry.installed().usable(engine)
        device = registry.open_device(found.device_kind) if device is None else convert.device("device", device)
        if device.kind != found.device_kind:
            raise ArgumentError(f"Engine {found.name!r} runs on {found.device_kind} devices, and not on {device}.")
        if reason := dispatch.refusal(self.spec, found):
            return Outcome("declined", reason)
        rng = np.random.default_rng([self.seed, zlib.crc32(str(self).encode())])
        source = _source.Sampler(rng, self.spec.dtype, self.values, repeated=self.layout == "broadcast")
        problem = draw_problem(self.spec, source)
        thorough = (self.values, self.layout) == ("normal", "row-major")
        other = draw_problem(self.spec, source) if thorough else None
        try:
            with poisoned(device):
                kernel = dispatch.kernel_class(found, self.kind)(self.spec, device)
                judge = Judge(problem, self.values in ("ties", "special"), rounding_of(kernel))
                examine(kernel, judge, self.layout, other)
                if other and kernel.recorder and recorder.is_enabled():
                    examine_replay(kernel, problem, other, judge.differentiable)
        except Fault as fault:
            raise ConformanceError(f"{found.name} fails {self}: {fault}.\n{self!r}") from None
        except Exception as error:
            raise ConformanceError(f"{found.name} fails {self}: {type(error).__name__}: {error}\n{self!r}") from error
        return Outcome("passed")

    def __str__(self) -> str:
        spec = self.spec
        notes = [
            spec.dtype,
            precision_of(spec),
            "training" * spec.training,
            self.values,
            self.layout,
            f"seed{self.seed}",
        ]
        usual = ("float32", "", "normal", "row-major", "seed0")
        return "-".join([label(spec), *(note for note in notes if note not in usual)])


def cases(*, engine: str | None = None, kinds: Iterable[str] | None = None, tiny: bool = False) -> list[Case]:
    """The table's cases, and those of every fused kind that an installed engine registers. This opens no device.

    `engine` keeps the cases that apply to that engine's own kernels, `kinds` those of some kinds, such as
    ``["convolution", "batchnorm+relu"]``, and `tiny` those that are quick on an emulator.
    """
    installed, tiny = registry.installed(), _checks.boolean("tiny", tiny)
    found = None if engine is None else installed.find(engine)
    if kinds is not None:
        listed = [kinds] if isinstance(kinds, str) else _checks.items("kinds", kinds)
        chosen = {"+".join(map(_known_kind, _checks.text("each kind", kind).split("+"))) for kind in listed}
    else:
        chosen = {kind for candidate in installed.engines.values() for kind in candidate.kernels}
    strided = found is None or found.device_kind == HOST.kind
    selected = (
        Case(variant.spec, values=variant.values, layout=variant.layout)
        for kind in sorted(chosen if found is None else chosen & found.kernels.keys())
        for variant in variants(kind)
        if (variant.tiny or not tiny) and (strided or variant.layout == "row-major")
    )
    return list(dict.fromkeys(selected))


def _known_kind(kind: str) -> str:
    if entry_named(kind) is None:
        hint = _checks.suggestion(kind, TABLE)
        raise ArgumentError(f"The kit has no cases of kind {kind!r}.{hint} It knows: {', '.join(sorted(TABLE))}.")
    return kind
