"""Finding the keys of an engine's table that no operation asks for, such as a misspelt ``"conv"``."""

import difflib
from collections.abc import Collection, Iterator

from singa.engine import plugin
from singa.engine.plugin import Engine
from singa.engine.specs import Spec

__all__: list[str] = []

LONGEST_RUN = 6
"""The most members that a fused kind can have."""

# Optimizers, Tensors and the graph's planner call these kernels directly, so they are never members of a fused run.
_NEVER_FUSED = {"update", "updates", "elementwise", "reduce", "transpose", "copy", "stridedcopy", "map"}
_SYNONYMS = {"linear": "dense", "fc": "dense", "lstm": "rnn", "gru": "rnn", "recurrent": "rnn", "add": "merge"}


def unreachable(engine: Engine, core_kinds: Collection[str], plugin_kinds: Collection[str]) -> Iterator[str]:
    """A sentence for each of `engine`'s kernels that can never run."""
    for kind, kernel in engine.kernels.items():
        members = kind.split("+")
        unlisted = [member for member in members if member not in core_kinds and member not in plugin_kinds]
        # A plugin need not list its own kinds in `layers` or `specs`, so also look for their spec classes.
        unknown = [member for member in unlisted if not _has_spec(member, kernel)]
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
    """Whether some spec class outside the core may have that kind. This imports the kernel's module first."""
    try:
        package = plugin.load(kernel).__module__.partition(".")[0]
    except Exception:  # `singa check`, or the kernel's first use, reports the failed import
        package = None
    classes = Spec.__subclasses__()
    for spec in classes:
        classes += spec.__subclasses__()
        try:
            if not spec.__module__.startswith("singa.engine.") and object.__new__(spec).kind == kind:
                return True
        except AttributeError:  # the kind depends on the fields, so accept any such spec from the kernel's package
            if spec.__module__.partition(".")[0] == package:
                return True
    return False


def _nearest(word: str, known: Collection[str]) -> str | None:
    """The known kind that `word` most likely means. It finds typos, synonyms, and names like "conv2d" and "maxpool"."""
    word = word.lower().replace("_", "")
    if word in _SYNONYMS:
        return _SYNONYMS[word]
    close = difflib.get_close_matches(word, known, n=1, cutoff=0.7)
    return next(iter(close or [kind for kind in sorted(known) if kind[:4] in word]), None)
