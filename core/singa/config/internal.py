"""What the rest of the core may use of this package, beyond its public names."""

from collections.abc import Iterator

from singa.config._config import Config, OneOfConfig
from singa.config._optimization import DecayConfig as DecayConfig
from singa.config._text import assignments as assignments
from singa.config._text import decode as decode
from singa.config._text import dump as dump

__all__: list[str] = []


def unselected_settings(config: Config) -> Iterator[tuple[str, str | None, str]]:
    """Find the one-of sections that have settings for some alternative, but none for the selected one.

    Yields the section's name, its `type`, and the first alternative that has settings.
    """
    for name, section in config._entries().items():
        if isinstance(section, OneOfConfig):
            blank = type(section)()
            filled = [key for key in section._alternatives() if getattr(section, key) != getattr(blank, key)]
            if filled and section.type not in filled:
                yield name, section.type, filled[0]
