"""Records that read like proto2 messages, without the cost of importing protobuf."""

from typing import TYPE_CHECKING, Any, get_origin


class Repeated(list[Any]):
    """A list field."""

    def __init__(self, item_type: type) -> None:
        self._item_type = item_type

    def add(self, **fields: Any) -> Any:
        """Append a new record, and return it."""
        self.append(self._item_type(**fields))
        return self[-1]


class Record:
    """Fields are the class's annotations. One with no default is a nested record or a list, made on first access."""

    def __init__(self, **fields: Any) -> None:
        for name, value in fields.items():
            setattr(self, name, value)

    if not TYPE_CHECKING:  # or type checkers would accept any attribute

        def __getattr__(self, name):
            kind = self._field_type(name)
            value = self.__dict__[name] = Repeated(kind.__args__[0]) if get_origin(kind) is list else kind()
            return value

        def __setattr__(self, name, value):
            self._field_type(name)
            self.__dict__[name] = value

    def _field_type(self, name: str) -> Any:
        try:
            return type(self).__annotations__[name]
        except KeyError:
            raise AttributeError(f"{type(self).__name__} has no field {name!r}.") from None

    def HasField(self, name: str) -> bool:
        """Whether the field was set. A nested record counts as set if any of its own fields is."""
        self._field_type(name)
        return name in self._set_fields()

    def _set_fields(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in self.__dict__.items()
            if (value._set_fields() if isinstance(value, Record) else value != [])
        }

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._set_fields() == other._set_fields()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._set_fields().items())})"
