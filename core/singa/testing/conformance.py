"""The conformance kit: seeded cases that compare an engine's kernels with the reference in float64.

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
from singa.testing._judge import Fault, Judge, rounding_of
from singa.testing._labels import label
from singa.testing._memory import poisoned
from singa.testing._oracle import draw_problem, members, precision_of
from singa.testing._replay import check_replay
from singa.testing._table import TABLE, entry_named
from singa.testing._trial import check_kernel
from singa.testing._variants import variants

__all__ = ["LAYOUTS", "VALUES", "Case", "ConformanceError", "Outcome", "cases"]

VALUES = _source.VALUES
"""The kinds of input values that a case can have, such as 'normal', 'ties' and 'nan'."""

LAYOUTS = tuple(_source.LAYOUTS)
"""The layouts that a case's inputs can have in host memory. On other devices they are always row-major."""


class ConformanceError(SingaError, AssertionError):
    """A kernel or a layer failed a check."""


@dataclasses.dataclass(frozen=True)
class Outcome:
    """The result of a check that did not fail. It is 'declined' if the engine lacks or declines the spec."""

    status: Literal["passed", "declined"]
    reason: str = ""


@dataclasses.dataclass(frozen=True)
class Case:
    """One spec with seeded inputs. Build one yourself to check a spec that `cases` does not include.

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

        The tolerance follows `Kernel.precision`, so a kernel that ignores ``spec.precision`` must meet float32's. The
        check replaces the device's allocator while it runs, so a process must run only one check at a time.
        """
        found = registry.installed().usable(engine)
        device = registry.open_device(found.device_kind) if device is None else convert.device("device", device)
        if device.kind != found.device_kind:
            raise ArgumentError(f"Engine {found.name!r} runs on {found.device_kind} devices, and not on {device}.")
        if reason := dispatch.refusal(self.spec, found):
            return Outcome("declined", reason)
        rng = np.random.default_rng([self.seed, zlib.crc32(str(self).encode())])
        source = _source.InputSource(rng, self.spec.dtype, self.values, repeated=self.layout == "broadcast")
        problem = draw_problem(self.spec, source)
        # The checks that need a second call run only in a spec's plainest case.
        is_plain = (self.values, self.layout) == ("normal", "row-major")
        other = draw_problem(self.spec, source) if is_plain else None
        try:
            with poisoned(device):
                kernel = dispatch.kernel_class(found, self.kind)(self.spec, device)
                judge = Judge(problem, exact_inputs=self.values in ("ties", "special"), rounded_to=rounding_of(kernel))
                check_kernel(kernel, judge, self.layout, other)
                if other and kernel.recorder and recorder.is_enabled():
                    check_replay(kernel, problem, other, judge.differentiable)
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
    """The cases for the kernels of the installed engines, fused kinds included. This opens no device.

    `engine` selects the cases for that engine's own kernels. `kinds` selects those of some kinds, such as
    ``["convolution", "batchnorm+relu"]``. `tiny` selects those that are quick on an emulator.

    >>> str(cases(engine="singa", kinds=["dense"])[0])
    'dense(3,5,7)-training'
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
