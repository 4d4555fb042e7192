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
_SHORT_FORMS = {"lr": "learning_rate"}  # too far from their keys to be found by spelling


class Config:
    """Settings. A subclass declares them as a dataclass does, and becomes one.

    The constructor takes a dict, keywords, or both, over the defaults. A nested dict fills the nested config.
    `restrictions` are rules for `validate`, such as ``'a.b <= c'``.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _needed: ClassVar[tuple[str, ...]] = ()  # fields that `validate` wants to be other than None

    def __init_subclass__(cls) -> None:
        # Leave the class such that a @dataclass on top of it finds the same fields, and no method to write.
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
        """The defaults, overridden from a YAML or JSON file, or from the `section` with that dotted path."""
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
        for target in copy.deepcopy(self), self:  # a rehearsal first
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
        return {key: _plain(value, operator.methodcaller("as_dict")) for key, value in self._live().items()}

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
        shielded = isinstance(value, list | dict) and key[0] != "_" and vars(self).get("_locked")
        return copy.deepcopy(value) if shielded else value

    def __contains__(self, key: object) -> bool:
        return key in self._entries()

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._entries() == other._entries()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in self._live().items())})"

    @classmethod
    def _annotations(cls) -> dict[str, Any]:
        return _field_types(typing.cast(typing.Hashable, cls))

    def _entries(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not key.startswith("_")}

    def _live(self) -> dict[str, Any]:
        """The fields that have an effect."""
        return self._entries()

    def _everything(self) -> dict[str, Any]:
        return {key: _plain(value, Config._everything) for key, value in self._entries().items()}

    def _section_type(self, key: str) -> "type[Config] | None":
        options = _values.alternatives(self._annotations().get(key, type(vars(self).get(key))))
        return next((option for option in options if isinstance(option, type) and issubclass(option, Config)), None)

    def _merge(self, settings: Any, path: str, strict: bool) -> None:
        """`path` is that of this config, with a dot at its end, or empty."""
        if settings is None:
            return
        if isinstance(settings, Config):
            settings = settings._everything()
        if not isinstance(settings, Mapping):
            where = path[:-1] or type(self).__name__
            raise ArgumentTypeError(
                f"{where} must be a section of `key: value` lines, got {settings!r:.80}.{self._cure(settings, path)}"
            )
        if path.count(".") >= _text.MOST_DEPTH:
            raise ArgumentError(f"{path:.60}: settings may be nested {_text.MOST_DEPTH} deep at most.")
        for key, value in settings.items():
            self._require_unlocked(f"{path}{key}")
            if key not in self._entries() and (strict or not _is_free_name(self, key)):
                raise SettingError(f"{path}{key} is not a setting.{self._hint(key, path)}")
            vars(self)[key] = self._merged(key, value, f"{path}{key}", strict)

    def _merged(self, key: str, value: Any, path: str, strict: bool) -> Any:
        annotation, current, section_type = (
            self._annotations().get(key, Any),
            vars(self).get(key),
            self._section_type(key),
        )
        if section_type is None and annotation is Any and isinstance(value, Mapping | Config):
            section_type, strict = Config, False
        if section_type is None or (value is None and type(None) in _values.alternatives(annotation)):
            value = _values.checked(path, value, annotation)
            return current | value if isinstance(current, dict) and isinstance(value, dict) else value
        section = current if isinstance(current, section_type) else section_type()
        section._merge(value, f"{path}.", strict)
        return section

    def _hint(self, key: object, path: str) -> str:
        """The nearest valid name, or where a misplaced one belongs."""
        fields, word = self._entries(), str(key).lower()
        word = _SHORT_FORMS.get(word, word)
        homes = [name for name, section in fields.items() if isinstance(section, Config) and word in section]
        if homes and word not in fields:
            home = next((name for name in homes if name in self._live()), homes[0])
            return f" Did you mean '{path}{home}.{word}'?"
        return _checks.suggestion(word, fields) or f" The settings here are {', '.join(fields) or 'none'}."

    def _cure(self, value: object, path: str) -> str:
        """What to write in place of a bare `value` that stands for this whole section."""
        return f" Its settings are {', '.join(fields)}." if (fields := self._entries()) else ""

    def _validate(self, path: str) -> None:
        for key, value in self._live().items():
            if isinstance(value, Config):
                value._validate(f"{path}{key}.")
            elif value is None and key in self._needed:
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
        if text == "None" or not isinstance(_text.scalar(text), str):
            return None if text == "None" else _text.scalar(text)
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
    """Holds every alternative, and in `type` the name of the live one, in any case.

    Setting an alternative's fields does not select it.
    """

    type: str | None = None

    def get(self) -> Any:
        """The live alternative, or None."""
        return None if self.type is None else getattr(self, self.type)

    def _live(self) -> dict[str, Any]:
        return {"type": None} if self.type is None else {"type": self.type, self.type: self.get()}

    def _names(self) -> list[str]:
        return [key for key in self._annotations() | self._entries() if key != "type"]

    def _merge(self, settings: Any, path: str, strict: bool) -> None:
        if isinstance(settings, str):
            where = path[:-1] or type(self).__name__
            raise ArgumentTypeError(f"{where} must be a section. Write `{where}.type: {settings}`.")
        if settings is None and path:
            settings = {"type": None}
        if isinstance(settings, Mapping):
            spelling, respelt = {name.lower(): name for name in self._names()}, {}
            for key, value in settings.items():
                if (name := spelling.get(str(key).lower(), key)) in respelt:
                    raise SettingError(f"{path}{name} is given twice.")
                respelt[name] = value
            settings = dict(sorted(respelt.items(), key=lambda item: item[0] != "type"))  # so that hints know the type
        super()._merge(settings, path, strict)

    def _merged(self, key: str, value: Any, path: str, strict: bool) -> Any:
        value = super()._merged(key, value, path, strict)
        if key != "type" or value is None:
            return value
        try:
            return _checks.choice(path, value, self._names())
        except ArgumentError as error:
            raise ArgumentError(f"{error}{_checks.suggestion(value.lower(), self._names())}") from None


def override_params_dict(params: C, dict_or_string_or_yaml_file: Any, is_strict: bool = True) -> C:
    """Override `params`, and return it.

    The source is a dict, assignments such as ``a.b=1, c=[2,3]``, inline YAML or JSON, or the path of such a file.
    """
    source = dict_or_string_or_yaml_file
    if isinstance(source, str) and (settings := _text.assignments(source.strip())) is None:
        looks_inline = source.lstrip().startswith("{") or "\n" in source or ": " in source
        settings = _text.parse(source, "the override") if looks_inline and not os.path.isfile(source) else None
    elif isinstance(source, Mapping | Config) or source is None:
        settings = typing.cast(Any, source) or {}
    elif isinstance(source, os.PathLike):
        settings = None
    elif not isinstance(source, str):
        raise ArgumentError(f"An override must be a dict, a string or a path, got {source!r:.80}.")
    if settings is None:
        settings = _text.read(source)
        with prefixed(f"{source}: "):
            params.override(settings, is_strict)
    else:
        params.override(settings, is_strict)
    return params


@functools.cache
def _field_types(cls: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)} if cls is not Config else {}


def _plain(value: Any, convert: Callable[[Config], Any]) -> Any:
    return convert(value) if isinstance(value, Config) else copy.deepcopy(value)


def _is_free_name(config: Config, key: object) -> bool:
    return isinstance(key, str) and not key.startswith("_") and not hasattr(type(config), key)


def _restriction(rule: str) -> tuple[str, ...]:
    match = re.fullmatch(r"\s*([\w.+-]+)\s*(==|!=|<=|>=|<|>)\s*([\w.+-]+)\s*", _checks.text("A restriction", rule))
    if not match:
        raise ArgumentError(f"A restriction must compare two settings or numbers, such as 'a.b <= c', got {rule!r}.")
    return match.groups()
