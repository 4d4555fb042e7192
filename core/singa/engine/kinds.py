"""Finding the keys of an engine's table that no operation asks for, such as a misspelt ``"conv"``."""

import difflib
from collections.abc import Collection, Iterator

from singa.engine import plugin
from singa.engine.plugin import Engine
from singa.engine.specs import Spec

__all__: list[str] = []

LONGEST_RUN = 6
"""The most members that a fused kind can have."""

# Optimizers and Tensors call these kernels directly, so no run of a graph's operations holds them.
_NEVER_FUSED = {"update", "updates", "elementwise", "reduce", "transpose", "copy", "stridedcopy", "map"}
_OTHER_NAMES = {"linear": "dense", "fc": "dense", "lstm": "rnn", "gru": "rnn", "recurrent": "rnn", "add": "merge"}


def unreachable(engine: Engine, core_kinds: Collection[str], plugin_kinds: Collection[str]) -> Iterator[str]:
    """A sentence for each of `engine`'s kernels that can never run."""
    for kind, kernel in engine.kernels.items():
        members = kind.split("+")
        unknown = [member for member in members if member not in core_kinds and member not in plugin_kinds]
        if unknown:  # a plugin need not list the layer of its own kind, but the kernel's module then knows the spec
            unknown = [member for member in unknown if not _has_spec(member, kernel)]
        never = f"Its {kind!r} kernel never runs, because"
        if unknown:
            nearest = _nearest(unknown[0], [*core_kinds, *plugin_kinds])
            hint = f" Did you mean {nearest!r}?" if nearest else ""
            yield f"{never} no operation is of the kind {unknown[0]!r}.{hint}"
        elif len(members) > LONGEST_RUN:
            yield f"{never} a fused run has {LONGEST_RUN} members at most."
        elif len(members) > 1 and (alone := _NEVER_FUSED.intersection(members)):
            yield f"{never} {min(alone)} is never part of a fused run."


def _has_spec(kind: str, kernel: type | str) -> bool:
    """Whether a spec class outside the core may be of that kind, once the kernel's module has been imported."""
    try:
        package = plugin.load(kernel).__module__.partition(".")[0]
    except Exception:  # `singa check` and the first use report a module that fails
        package = None
    classes = Spec.__subclasses__()
    for spec in classes:
        classes += spec.__subclasses__()
        try:
            if not spec.__module__.startswith("singa.engine.") and object.__new__(spec).kind == kind:
                return True
        except AttributeError:  # its kind depends on its fields
            if spec.__module__.partition(".")[0] == package:
                return True
    return False


def _nearest(word: str, known: Collection[str]) -> str | None:
    """Besides slips of the finger, it finds abbreviations such as "conv2d" and "maxpool"."""
    word = word.lower().replace("_", "")
    if word in _OTHER_NAMES:
        return _OTHER_NAMES[word]
    close = difflib.get_close_matches(word, known, n=1, cutoff=0.7)
    return next(iter(close or [kind for kind in sorted(known) if kind[:4] in word]), None)
