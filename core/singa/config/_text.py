"""Reading settings from YAML, JSON and ``a.b=c`` assignments. The result holds only dicts, lists and scalars."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from singa.errors import FormatError
from singa.formats.internal import PathLike, open_to_read

MOST_BYTES = 2**20
MOST_DEPTH = 32
MOST_VALUES = 100_000  # counted with every alias expanded

_WORDS = {
    spelling: value
    for value, words in ((None, ("", "~", "null")), (True, ("true", "yes", "on")), (False, ("false", "no", "off")))
    for word in words
    for spelling in (word, word.title(), word.upper())
}
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INTEGER = re.compile(rf"[-+]?{_DIGITS}")
_FLOAT = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.inf|\.nan", re.IGNORECASE)
_LONGEST_NUMBER = 400
_TAG = "tag:yaml.org,2002:"
_HARMLESS_TAGS = {_TAG + name for name in ("str", "int", "float", "bool", "null", "seq", "map", "python/tuple")}

# For a syntax error: patterns of common mistakes, and the advice for each.
_ADVICE = {
    "^```": "Remove the ``` lines.",
    "^ *\t": "Indent with spaces, not tabs.",
    "\xa0": "The text has no-break spaces, as from a web page. Make them plain ones.",
    r"^\s*//": "A comment starts with #.",
}

_NAME = r"\s*(\w+(?:\.\w+)*)\s*="
_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^']|'')*+')"""
_LIST = rf"""\[(?:{_QUOTED}|[^\]"'])*+\]"""
_ASSIGNMENT = re.compile(rf"{_NAME}\s*({_QUOTED}|{_LIST}|.*?)\s*(?:,(?={_NAME})|,?\s*\Z)", re.DOTALL)


class _Pairs(list[Any]):
    """A mapping as it was written: a flat list that alternates between key and value, and may repeat a key."""


def read(path: PathLike) -> dict[str, Any]:
    """The settings in a YAML or JSON file."""
    with open_to_read(path) as file:
        data = file.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise FormatError(f"{path}: a settings file may have {MOST_BYTES} bytes at most.")
    settings = parse(decode(data, path), str(path))
    if settings is None:
        return {}
    if not isinstance(settings, dict):
        raise FormatError(f"{path}: expected lines of the form `key: value`, got {settings!r:.60}.")
    return settings


def decode(data: bytes, path: PathLike) -> str:
    """A file's text, from UTF-8, UTF-16 or UTF-32, without its byte-order mark."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FormatError(f"{path}: line {line} is not UTF-8 text. Save the file as UTF-8.") from None


def parse(text: str, origin: str) -> Any:
    """The value of a YAML or JSON text. Error messages start with `origin`."""
    text = text.lstrip("\ufeff")
    try:
        try:  # JSON first, since it may have tabs and escapes that PyYAML refuses
            tree = json.loads(text, object_pairs_hook=lambda pairs: _Pairs(item for pair in pairs for item in pair))
        except (ValueError, RecursionError):
            tree = _yaml_tree(text)
        return _expand(tree, (), iter(range(MOST_VALUES)))
    except FormatError as error:
        raise FormatError(f"{origin}: {error}") from None


def assignments(text: str) -> dict[str, Any] | None:
    """``a.b=1, c=[2,3]`` as nested dicts, or None if `text` is not of that form."""
    settings: dict[str, Any] = {}
    position = 0
    while position < len(text):
        if not (match := _ASSIGNMENT.match(text, position)):
            return None
        name, value, position = match[1], match[2], match.end()
        *parents, last = name.split(".")
        if len(parents) >= MOST_DEPTH:
            raise FormatError(f"{name:.60}: settings may be nested {MOST_DEPTH} deep at most.")
        section = settings
        for parent in parents:
            if not isinstance(section := section.setdefault(parent, {}), dict):
                raise FormatError(f"{name}: {parent} is also assigned as a whole.")
        if last in section:
            raise FormatError(f"{name} is assigned twice.")
        section[last] = parse(value, name) if value.startswith(tuple("\"'[{")) else scalar(value)
    return settings


def scalar(text: str) -> Any:
    """The value of unquoted text. Unlike in YAML 1.1, ``1e-3`` is a number, ``010`` is ten, and dates are text."""
    if text in _WORDS:
        return _WORDS[text]
    if len(text) > _LONGEST_NUMBER:
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return float(text.replace(".", "")) if _NOT_FINITE.fullmatch(text) else text


def dump(settings: Mapping[str, Any]) -> str:
    """YAML that `parse` reads back as `settings`."""
    import yaml

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def represent_text(dumper: Dumper, value: str) -> Any:
        plain = scalar(value) == value and value.isprintable()
        return dumper.represent_scalar(_TAG + "str", value, None if plain else '"')

    Dumper.add_representer(str, represent_text)
    return yaml.dump(settings, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=2**20)


def _yaml_tree(text: str) -> Any:
    """The only document in `text`, as `_Pairs`, lists and scalars."""
    import yaml

    try:
        documents = [document for document in _yaml_documents(text) if document is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        hint = next((f" {advice}" for sign, advice in _ADVICE.items() if re.search(sign, text, re.MULTILINE)), "")
        raise FormatError(f"{place}{error.problem}.{hint}") from None
    except FormatError:
        raise
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise FormatError(f"this is not YAML or JSON ({str(error).splitlines()[0]}).") from None
    if len(documents) > 1:
        raise FormatError("there are several YAML documents. Remove the `---` between them.")
    return documents[0] if documents else None


def _yaml_documents(text: str) -> list[Any]:
    """Build the documents from the events of PyYAML's parser. An alias is the same object as its anchor.

    PyYAML's loaders have no limit on nesting, refuse an anchor that is defined again, and keep a node with two marks
    for each value, which makes 300 MiB of a 1 MiB file. A subclass that mends the first two is no shorter than this.
    """
    import yaml

    documents: list[Any] = []
    anchors: dict[str | None, Any] = {}
    open_nodes = [documents]
    for event in yaml.parse(text, yaml.SafeLoader):
        parent, line = open_nodes[-1], event.start_mark.line + 1 if event.start_mark else 0
        tag = getattr(event, "tag", None)
        if tag is not None and tag not in _HARMLESS_TAGS:
            raise FormatError(f"line {line}: the tag {tag!r} is not allowed.")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise FormatError(f"line {line}: the alias *{event.anchor} has no anchor before it.")
            parent.append(anchors[event.anchor])
        elif isinstance(event, yaml.ScalarEvent):
            is_key = isinstance(parent, _Pairs) and len(parent) % 2 == 0
            is_text = tag == _TAG + "str" if tag else event.style is not None
            parent.append(event.value if is_key or is_text else scalar(event.value))
            anchors[event.anchor] = parent[-1]
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(open_nodes) > MOST_DEPTH:
                raise FormatError(f"line {line}: settings may be nested {MOST_DEPTH} deep at most.")
            parent.append(_Pairs() if isinstance(event, yaml.MappingStartEvent) else [])
            anchors[event.anchor] = parent[-1]
            open_nodes.append(parent[-1])
        elif isinstance(event, yaml.CollectionEndEvent):
            open_nodes.pop()
    return documents


def _expand(node: Any, path: tuple[str, ...], budget: Iterator[int]) -> Any:
    """Copy a tree into dicts and lists, expanding aliases and ``<<``. Each value takes one item from `budget`."""
    if next(budget, None) is None:
        raise FormatError(f"there are more than {MOST_VALUES} values once aliases are written out.")
    if not isinstance(node, list):
        return node
    if len(path) >= MOST_DEPTH:
        raise FormatError(f"{'.'.join(path):.60}: settings may be nested {MOST_DEPTH} deep at most.")
    if not isinstance(node, _Pairs):
        return [_expand(item, (*path, str(index)), budget) for index, item in enumerate(node)]
    own: dict[str, Any] = {}
    for key, value in zip(node[::2], node[1::2], strict=True):
        if not isinstance(key, str):
            raise FormatError(f"{'.'.join(path) or 'the top level'} has a key that is not text.")
        if key in own:
            raise FormatError(f"{'.'.join((*path, key))} is given twice.")
        own[key] = _expand(value, (*path, key), budget)
    merged = own.pop("<<", [])
    for source in merged if isinstance(merged, list) else [merged]:
        if not isinstance(source, dict):
            raise FormatError(f"{'.'.join((*path, '<<'))} must name a mapping.")
        own = source | own
    return own
