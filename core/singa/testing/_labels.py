"""Short names for specs, as the kit's reports show them."""

import dataclasses
from typing import Any

from singa.engine.specs import Instruction, Spec
from singa.testing._oracle import members

_LONGEST_FIELD = 80  # characters


def label(spec: Spec) -> str:
    """Such as ``dense(3,5,7,bias=False)+relu(3x7)``."""
    return "+".join(map(_label_of_one, members(spec)))


def _label_of_one(spec: Spec) -> str:
    def short(value: Any) -> str:
        if isinstance(value, Instruction):
            return value.function
        if isinstance(value, Spec):
            return _label_of_one(value)
        if not isinstance(value, tuple):
            return str(value)
        text = ("x" if all(isinstance(item, int) for item in value) else "/").join(map(short, value)) or "()"
        return text if len(text) <= _LONGEST_FIELD else f"{text[:_LONGEST_FIELD]}..."

    parts = [
        short(value) if field.default is dataclasses.MISSING else f"{field.name}={short(value)}"
        for field in dataclasses.fields(spec)
        if not field.kw_only and (value := getattr(spec, field.name)) not in (field.default, spec.kind)
    ]
    return f"{spec.kind}({','.join(parts)})"
