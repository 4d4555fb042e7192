"""Choosing parameters by patterns in their names."""

import re
from collections.abc import Hashable, Iterable, Sequence

from singa import _checks
from singa._blame import warn
from singa.errors import ArgumentError, ArgumentTypeError

_MOST_SHOWN = 4


class NamePatterns(dict[Hashable, bool]):
    """``patterns[name]`` is whether any of the regular expressions is found in `name`. Answers are cached."""

    def __init__(self, what: str, patterns: Sequence[str] | None) -> None:
        if patterns is not None and not isinstance(patterns, list | tuple):
            raise ArgumentTypeError(f"{what} must be a list of patterns, got {patterns!r}.")
        self._what = what
        try:
            self._patterns = [re.compile(_checks.text(f"{what}: a pattern", pattern)) for pattern in patterns or ()]
        except (re.error, OverflowError, RecursionError) as error:
            raise ArgumentError(f"{what}: {patterns!r} has a bad regular expression ({error}).") from error

    def __missing__(self, name: Hashable) -> bool:
        self[name] = isinstance(name, str) and any(pattern.search(name) for pattern in self._patterns)
        return self[name]

    def warn_if_unmatched(self, parameters: Iterable[Hashable]) -> None:
        names = [name for name in parameters if isinstance(name, str)]
        for pattern in self._patterns:
            if not any(map(pattern.search, names)):
                shown = ", ".join(names[:_MOST_SHOWN]) + ", ..." * (len(names) > _MOST_SHOWN) or "none"
                warn(f"{self._what}: {pattern.pattern!r} matches no parameter. Their names are {shown}.")
