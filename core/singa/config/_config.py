"""Records of settings that refuse a misspelt key or a wrong type at once, naming its path."""

import copy
import dataclasses
import functools
import operator
import os
import re
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

from singa import _checks
from singa._blame import prefixed
from singa.config import _text, _values
from singa.errors import ArgumentError, ArgumentTypeError, SettingError
from singa.formats.internal import PathLike

Settings: TypeAlias = "Mapping[str, Any] | Config"
C = TypeVar("C", bound="Config")

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
_SHORT_FORMS = {"lr": "learning_rate"}  # abbreviations that a spelling suggestion would not find


class Config:
    """A record of typed settings. A subclass declares its fields as a dataclass does, and becomes a dataclass.

    The constructor takes a dict, keywords, or both, which override the defaults. A nested dict fills the nested config.
    `restrictions` are rules for `validate`, such as ``'a.b <= c'``.

    >>> class Training(Config):
    ...     epochs: int = 1
    ...     rate: float = 0.1
    >>> Training({"epochs": 5}).replace(rate=0.5)
    Training(epochs=5, rate=0.5)
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _required: ClassVar[tuple[str, ...]] = ()  # the fields that `validate` requires not to be None

    def __init_subclass__(cls) -> None:
        # A subclass may also be decorated with @dataclass. So put back the Field objects that this call consumes, and
        # copy our methods into the class, where the decorator will not overwrite them.
        declared = {name: value for name, value in vars(cls).items() if isinstance(value, dataclasses.Field)}
        dataclasses.dataclass(cls, init=False, repr=False, eq=False)
        for name in "__init__", "__repr__", "__eq__", *declared:
            setattr(cls, name, declared.get(name) or getattr(cls, name))

    def __init__(
        self, default_params: "Settings | None" = None, restrictions: Sequence[str] | None = None, **fields: Any
    ) -> None:
        for field in dataclasses.fields(self) if type(self) is not Config else ():
            default = None if field.default is dataclasses.MISSING else copy.deepcopy(field.default)
            vars(self)[field.name] = (
                default if field.default_factory is dataclasses.MISSING else field.default_factory()
            )
        vars(self)["_restrictions"] = [_restriction(rule) for rule in restrictions or ()]
        for settings in default_params, fields:
            self._merge(settings, "", strict=type(self) is not Config)

    @classmethod
    def from_yaml(cls, path: PathLike, *, section: str | None = None) -> Self:
        """A config with the defaults overridden by a YAML or JSON file, or by its `section`, a dotted path."""
        settings: Any = _text.read(path)
        with prefixed(f"{path}: "):
            for key in section.split(".") if section else ():
                if not isinstance(settings, dict) or key not in settings:
                    raise SettingError(f"there is no section {section}.")
                settings = settings[key]
            return cls(settings)

    from_json = from_yaml

    def override(self, override_params: "Settings", is_strict: bool = True) -> None:
        """Merge in place, all or nothing. Lists are replaced whole. Unless `is_strict`, unknown keys are added."""
        for target in copy.deepcopy(self), self:  # the copy goes first, so that an error leaves self unchanged
            target._merge(override_params, "", is_strict)

    def replace(self, **fields: Any) -> Self:
        """A copy with `fields` overridden. It is locked if this one is."""
        result = copy.deepcopy(self)
        result._set_lock(False)
        result._merge(fields, "", strict=True)
        result._set_lock(vars(self).get("_locked", False))
        return result

    def as_dict(self) -> dict[str, Any]:
        """The settings as nested dicts, which share nothing with the config."""
        return {key: _plain(value, operator.methodcaller("as_dict")) for key, value in self._effective().items()}

    def lock(self) -> None:
        """Refuse all further writes, to nested configs too."""
        self._set_lock(True)

    def validate(self) -> None:
        """Check that every needed field is set, and that the restrictions hold."""
        self._validate("")

    def __setattr__(self, key: str, value: Any) -> None:
        if isinstance(value, Config) and isinstance(value, self._section_type(key) or ()):
            self._require_unlocked(key)
            vars(self)[key] = value
        else:
            self.override({key: value})

    def __delattr__(self, key: str) -> None:
        raise ArgumentError(f"{type(self).__name__}: a setting cannot be deleted.")

    def __getattribute__(self, key: str) -> Any:
        value = super().__getattribute__(key)
        # A locked config hands out copies of its lists and dicts, so that they cannot be changed in place.
        needs_copy = isinstance(value, list | dict) and key[0] != "_" and vars(self).get("_locked")
        return copy.deepcopy(value) if needs_copy else value

    def __contains__(self, key: object) -> bool:
        return key in self._entries()

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._entries() == other._entries()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in self._effective().items())})"

    @classmethod
    def _annotations(cls) -> dict[str, Any]:
        return _field_types(typing.cast(typing.Hashable, cls))

    def _entries(self) -> dict[str, Any]:
        """All settings by name, with nested configs left as they are."""
        return {key: value for key, value in vars(self).items() if not key.startswith("_")}

    def _effective(self) -> dict[str, Any]:
        """The settings that have an effect. A one-of leaves out the alternatives that are not selected."""
        return self._entries()

    def _as_full_dict(self) -> dict[str, Any]:
        """Like `as_dict`, but with the settings that have no effect too."""
        return {key: _plain(value, Config._as_full_dict) for key, value in self._entries().items()}

    def _section_type(self, key: str) -> "type[Config] | None":
        """The class of the nested config at `key`, or None if that is a plain setting."""
        options = _values.alternatives(self._annotations().get(key, type(vars(self).get(key))))
        return next((option for option in options if isinstance(option, type) and issubclass(option, Config)), None)

    def _merge(self, settings: Any, path: str, strict: bool) -> None:
        """Merge `settings` in place. `path` is this config's dotted path with a final dot, or is empty at the top."""
        if settings is None:
            return
        if isinstance(settings, Config):
            settings = settings._as_full_dict()
        if not isinstance(settings, Mapping):
            where, hint = path[:-1] or type(self).__name__, self._scalar_hint(settings)
            raise ArgumentTypeError(f"{where} must be a section of `key: value` lines, got {settings!r:.80}.{hint}")
        if path.count(".") >= _text.MOST_DEPTH:
            raise ArgumentError(f"{path:.60}: settings may be nested {_text.MOST_DEPTH} deep at most.")
        for key, value in settings.items():
            self._require_unlocked(f"{path}{key}")
            if key not in self._entries() and (strict or not _can_be_added(self, key)):
                raise SettingError(f"{path}{key} is not a setting.{self._hint(key, path)}")
            vars(self)[key] = self._merged(key, value, f"{path}{key}", strict)

    def _merged(self, key: str, value: Any, path: str, strict: bool) -> Any:
        """The new value of the setting `key`, once `value` has been checked and merged into it."""
        annotation, current = self._annotations().get(key, Any), vars(self).get(key)
        section_type = self._section_type(key)
        if section_type is None and annotation is Any and isinstance(value, Mapping | Config):
            section_type, strict = Config, False
        if section_type is None or (value is None and type(None) in _values.alternatives(annotation)):
            value = _values.checked(path, value, annotation)
            return current | value if isinstance(current, dict) and isinstance(value, dict) else value
        section = current if isinstance(current, section_type) else section_type()
        section._merge(value, f"{path}.", strict)
        return section

    def _hint(self, key: object, path: str) -> str:
        """For the error about an unknown key: the nearest valid name, or the section in which the key belongs."""
        fields, word = self._entries(), str(key).lower()
        word = _SHORT_FORMS.get(word, word)
        sections = [name for name, section in fields.items() if isinstance(section, Config) and word in section]
        if sections and word not in fields:
            section_name = next((name for name in sections if name in self._effective()), sections[0])
            return f" Did you mean '{path}{section_name}.{word}'?"
        return _checks.suggestion(word, fields) or f" The settings here are {', '.join(fields) or 'none'}."

    def _scalar_hint(self, value: object) -> str:
        """For the error about a plain `value` in place of this whole section: what to write instead."""
        return f" Its settings are {', '.join(fields)}." if (fields := self._entries()) else ""

    def _validate(self, path: str) -> None:
        for key, value in self._effective().items():
            if isinstance(value, Config):
                value._validate(f"{path}{key}.")
            elif value is None and key in self._required:
                raise ArgumentError(f"{path}{key} is needed.")
        for left, sign, right in vars(self).get("_restrictions", ()):
            a, b = self._operand(left), self._operand(right)
            try:
                holds = _COMPARISONS[sign](a, b)
            except TypeError:
                holds = False
            if not holds:
                raise SettingError(f"The restriction {path}{left} {sign} {right} does not hold for {a!r} and {b!r}.")

    def _operand(self, text: str) -> Any:
        """One side of a restriction: a literal, or the value of the setting with that dotted path."""
        if text == "None":
            return None
        if not isinstance(literal := _text.scalar(text), str):
            return literal
        value: Any = self
        for key in text.split("."):
            if not isinstance(value, Config) or key not in value:
                raise SettingError(f"A restriction names {text}, which is not a setting.")
            value = getattr(value, key)
        return value

    def _set_lock(self, locked: bool) -> None:
        vars(self)["_locked"] = locked
        for value in self._entries().values():
            if isinstance(value, Config):
                value._set_lock(locked)

    def _require_unlocked(self, path: str) -> None:
        if vars(self).get("_locked"):
            raise ArgumentError(f"{path} cannot be set, because the config is locked.")


class OneOfConfig(Config):
    """A choice among alternatives. It holds them all, and `type` names the selected one, in upper or lower case.

    Setting an alternative's fields does not select it.
    """

    type: str | None = None

    def get(self) -> Any:
        """Return the selected alternative, or None if `type` is None."""
        return None if self.type is None else getattr(self, self.type)

    def _effective(self) -> dict[str, Any]:
        return {"type": None} if self.type is None else {"type": self.type, self.type: self.get()}

    def _alternatives(self) -> list[str]:
        return [key for key in self._annotations() | self._entries() if key != "type"]

    def _merge(self, settings: Any, path: str, strict: bool) -> None:
        if isinstance(settings, str):
            where = path[:-1] or type(self).__name__
            raise ArgumentTypeError(f"{where} must be a section. Write `{where}.type: {settings}`.")
        if settings is None and path:
            settings = {"type": None}
        if isinstance(settings, Mapping):
            spelling, respelt = {name.lower(): name for name in self._alternatives()}, {}
            for key, value in settings.items():
                if (name := spelling.get(str(key).lower(), key)) in respelt:
                    raise SettingError(f"{path}{name} is given twice.")
                respelt[name] = value
            settings = dict(sorted(respelt.items(), key=lambda item: item[0] != "type"))  # `type` first, for the hints
        super()._merge(settings, path, strict)

    def _merged(self, key: str, value: Any, path: str, strict: bool) -> Any:
        value = super()._merged(key, value, path, strict)
        if key != "type" or value is None:
            return value
        try:
            return _checks.choice(path, value, self._alternatives())
        except ArgumentError as error:
            raise ArgumentError(f"{error}{_checks.suggestion(value.lower(), self._alternatives())}") from None


def override_params_dict(params: C, dict_or_string_or_yaml_file: Any, is_strict: bool = True) -> C:
    """Override `params` in place, and return it.

    The source is a dict, assignments such as ``a.b=1, c=[2,3]``, inline YAML or JSON, or the path of such a file.

    >>> override_params_dict(Config({"rate": 0.1, "sizes": [1]}), "rate=1e-3, sizes=[2,3]")
    Config(rate=0.001, sizes=[2, 3])
    """
    source = dict_or_string_or_yaml_file
    if not isinstance(source, str | os.PathLike | Mapping | Config | None):
        raise ArgumentError(f"An override must be a dict, a string or a path, got {source!r:.80}.")
    if isinstance(source, str) and (inline := _inline_settings(source)) is not None:
        params.override(inline, is_strict)
    elif isinstance(source, str | os.PathLike):
        settings = _text.read(source)
        with prefixed(f"{source}: "):
            params.override(settings, is_strict)
    elif source is not None:
        params.override(source, is_strict)
    return params


def _inline_settings(text: str) -> Any:
    """The settings that `text` spells as assignments, YAML or JSON. None if it should be taken for a path."""
    if (settings := _text.assignments(text.strip())) is not None:
        return settings
    looks_inline = text.lstrip().startswith("{") or "\n" in text or ": " in text
    return _text.parse(text, "the override") if looks_inline and not os.path.isfile(text) else None


@functools.cache
def _field_types(cls: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)} if cls is not Config else {}


def _plain(value: Any, convert: Callable[[Config], Any]) -> Any:
    return convert(value) if isinstance(value, Config) else copy.deepcopy(value)


def _can_be_added(config: Config, key: object) -> bool:
    return isinstance(key, str) and not key.startswith("_") and not hasattr(type(config), key)


def _restriction(rule: str) -> tuple[str, ...]:
    match = re.fullmatch(r"\s*([\w.+-]+)\s*(==|!=|<=|>=|<|>)\s*([\w.+-]+)\s*", _checks.text("A restriction", rule))
    if not match:
        raise ArgumentError(f"A restriction must compare two settings or numbers, such as 'a.b <= c', got {rule!r}.")
    return match.groups()
