"""The public names of all packages and of the command, as lines of text, and what counts as breaking one.

A line is a name, and then a signature, ``= value``, or nothing for an attribute. A class's line ends in its bases.
"""

import argparse
import ast
import builtins
import functools
import importlib
import inspect
import pkgutil
import re
import sys
from unittest import mock

from singa import cli

PACKAGES = "singa", "singacpp", "singa_gpukit", "singacl", "singacuda", "singa_cudnn"
INTERNAL = ("singa.graph",)

_VARYING = "singa.__version__", "singa.layer.engine"
_MACHINERY = re.compile(r"__(.*init.*|.*new.*|[gs]et(attr|state)|del|reduce|(deep)?copy|replace|repr|str|hash|eq)__")
_LINE = re.compile(r"(?P<name>singa [^(=]*[^(= ]|[\w.]+)(?P<signature>\(.*\))?(?: < (?P<bases>.*)| = (?P<value>.*))?")


def public_modules():
    """Every module with no underscore at the start of any part of its name, apart from the internal ones."""
    pending = [importlib.import_module(name) for name in PACKAGES]
    while pending:
        yield (module := pending.pop(0))
        children = sorted(child.name for child in pkgutil.iter_modules(getattr(module, "__path__", [])))
        names = [f"{module.__name__}.{name}" for name in children if name[0] != "_"]
        pending[:0] = [importlib.import_module(name) for name in names if name not in INTERNAL]


def exports():
    """Each exported object by its full name. One that is only declared is not read, since that may open a device."""
    found = {}
    for module in list(public_modules()):
        declared = [name for name in inspect.get_annotations(module) if name[0] != "_" and name not in vars(module)]
        for name in sorted({*getattr(module, "__all__", ()), *declared}):
            if not inspect.ismodule(value := ... if name in declared else getattr(module, name)):
                found[f"{module.__name__}.{name}"] = value
    return found


def is_our_class(value):
    return isinstance(value, type) and value.__module__.partition(".")[0] in PACKAGES


def members(kind):
    """A class's methods and attributes, with those that it inherits from our classes. An instance's own are `...`."""
    found = {}
    for base in filter(is_our_class, reversed(kind.__mro__)):
        found |= {name: ... for name in [*inspect.get_annotations(base), *_assigned(base)] if name not in found}
        found |= {name: value for name, value in vars(base).items() if name[0] != "_" or _is_operator(name, value)}
    return {name: value for name, value in sorted(found.items()) if name[0] != "_" or _is_operator(name, value)}


def lines(*, inherited=False):
    """The whole surface. Without `inherited`, what a public base class or a record's signature says is left out."""
    exported, classes = exports(), {}
    for name, value in exported.items():
        if is_our_class(value) and name.endswith(f".{value.__name__}"):
            classes.setdefault(value, name)
    for name, value in exported.items():
        if not is_our_class(value):
            yield name + ("" if name in _VARYING else _describe(value))
        elif classes.setdefault(value, name) != name:
            yield f"{name} = {classes[value]}"
        else:
            yield from _class_lines(name, value, classes, inherited)
    yield from _command_lines()


def breaks(recorded, current):
    """What no longer holds of the `recorded` lines."""
    now = {line["name"]: line for line in map(_LINE.fullmatch, current)}
    for old in map(_LINE.fullmatch, recorded):
        new = now.get(old["name"])
        if new is None:
            yield f"{old[0]} is gone"
        elif not (
            old["value"] in (None, new["value"])
            and set((old["bases"] or "").split()) <= set((new["bases"] or "").split())
            and _accepts_all_calls(old["signature"], new["signature"])
        ):
            yield f"{old[0]} has become {new[0]}"


def _class_lines(name, kind, classes, inherited):
    bases = [base for base in kind.__mro__[1:-1] if base in classes or base in vars(builtins).values()]
    nearest = [base for base in bases if not any(other is not base and issubclass(other, base) for other in bases)]
    shown = " ".join(base.__name__ for base in (bases if inherited else nearest))
    yield f"{name}{_constructor(kind)}{shown and ' < '}{shown}"
    given = {(member, _describe(value, True)) for base in bases for member, value in members(base).items()}
    fields = kind._fields if issubclass(kind, tuple) else getattr(kind, "__dataclass_fields__", ())
    in_signature = {field for field in fields if re.search(rf"\b{field}\b", _constructor(kind))}
    for member, value in members(kind).items():
        if inherited or not (member in in_signature or (member, _describe(value, True)) in given):
            yield f"{name}.{member}{_describe(value, True)}"


def _constructor(kind):
    made_by = kind.__init__ if inspect.isfunction(kind.__init__) else kind.__new__
    return _signature(made_by, bound=True) if inspect.isfunction(made_by) else ""


def _describe(value, in_class=False):
    function = value.__func__ if isinstance(value, classmethod | staticmethod) else value
    if inspect.isfunction(inspect.unwrap(function)):
        return _signature(function, bound=in_class and not isinstance(value, staticmethod))
    return f" = {value!r}" if _is_literal(value) and type(value) is not tuple else ""


def _is_literal(value):
    return all(map(_is_literal, value)) if type(value) is tuple else type(value) in (type(None), bool, int, float, str)


def _signature(function, bound):
    parameters = [
        item.replace(annotation=item.empty, default=item.default if _shows(item.default) else ...)
        for item in list(inspect.signature(function).parameters.values())[bound:]
    ]
    return str(inspect.Signature(parameters)).replace("=Ellipsis", "=...")


def _shows(default):
    return default is inspect.Parameter.empty or _is_literal(default)


def _is_operator(name, value):
    written = inspect.isfunction(value) and value.__code__.co_filename == sys.modules[value.__module__].__file__
    return written and name.startswith("__") and not _MACHINERY.fullmatch(name)


@functools.cache
def _assigned(kind):
    """The attributes that a class's methods give to `self`."""
    return [
        node.attr
        for definition in _syntax(kind.__module__).body
        if getattr(definition, "name", None) == kind.__name__
        for node in ast.walk(definition)
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and getattr(node.value, "id", "") == "self"
    ]


@functools.cache
def _syntax(module):
    return ast.parse(inspect.getsource(sys.modules[module]))


def _command_lines():
    """A command has its positional arguments as a signature, and an option has one if it takes a value."""
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse_args:
        cli.main([])
    root = parse_args.call_args.args[0]
    commands = next(action.choices for action in root._actions if isinstance(action.choices, dict))
    yield from _option_lines("singa", root)
    for name, parser in sorted(commands.items()):
        forms = {None: "{}", "?": "{}=...", "*": "*{}", "+": "{0}, *more"}
        positional = [forms[item.nargs].format(item.dest) for item in parser._actions if not item.option_strings]
        yield f"singa {name}({', '.join(positional)})"
        yield from _option_lines(f"singa {name}", parser)


def _option_lines(command, parser):
    for action in parser._actions:
        for flag in action.option_strings if action.dest != "help" else ():
            default = "" if action.required else f"={action.default!r}" if _is_literal(action.default) else "=..."
            yield f"{command} {flag}" + ("" if action.nargs == 0 else f"(value{default})")


def _accepts_all_calls(old, new):
    """Whether each call that fitted the signature `old` means the same under `new`."""
    if old is None or new is None:
        return old is None
    before, after = (inspect.signature(_stub(text)).parameters for text in (old, new))
    positional = [[item.name for item in side.values() if item.kind < item.KEYWORD_ONLY] for side in (before, after)]
    return (
        positional[1][: len(positional[0])] == positional[0]
        and all(name in after and _is_kept(item, after[name]) for name, item in before.items())
        and not any(_is_required(item) for name, item in after.items() if name not in before)
    )


def _stub(signature):
    return eval(f"lambda {signature[1:-1]}: None", {"inf": float("inf")})


def _is_kept(old, new):
    same_way = new.kind == old.kind or (old.kind == old.KEYWORD_ONLY and new.kind == new.POSITIONAL_OR_KEYWORD)
    return same_way and (_is_required(old) or old.default == new.default)


def _is_required(item):
    return item.default is item.empty and item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)
