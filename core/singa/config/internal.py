"""What the rest of the core may use of this package, beyond its public names."""

from collections.abc import Iterator

from singa.config._config import Config, OneOfConfig
from singa.config._optimization import DecayConfig as DecayConfig
from singa.config._text import assignments as assignments
from singa.config._text import decode as decode
from singa.config._text import dump as dump

__all__: list[str] = []


def passed_over(config: Config) -> Iterator[tuple[str, str | None, str]]:
    """Each one-of whose only settings are those of an idle alternative: its name, its type and that alternative."""
    for name, section in config._entries().items():
        if isinstance(section, OneOfConfig):
            blank = type(section)()
            filled = [key for key in section._names() if getattr(section, key) != getattr(blank, key)]
            if filled and section.type not in filled:
                yield name, section.type, filled[0]
