"""A parameter's `ParamSpec`, merged from a spec dict and a ParamAttr, and the initial values that it describes."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import _checks
from singa._blame import warn
from singa.attr import ParameterAttribute, gaussian_of
from singa.engine import dispatch, specs
from singa.engine.device import HOST
from singa.engine.random import Draw
from singa.engine.specs import Shape
from singa.errors import ArgumentError, ArgumentTypeError
from singa.graph import Parameter
from singa.proto.model_pb2 import ConstraintConf, FillerConf, ParamSpec, RegularizerConf
from singa.tensor.internal import storage_of

SpecDict = Mapping[str, Any]

XAVIER = FillerConf(type="xavier")
ZEROS = FillerConf(type="constant", value=0.0)
ONES = FillerConf(type="constant", value=1.0)

initializer: ContextVar[Callable[[str, Shape], NDArray[Any]] | None] = ContextVar("initializer", default=None)
"""If set, this function of a name and a shape gives each new parameter its values, instead of the filler."""

_LARGEST = float(np.finfo(np.float32).max)
_FILLERS = ("constant", "uniform", "gaussian", "xavier", "glorot", "msra")
_FILLER_KEYS = ("init", "low", "high", "mean", "std", "value")
_KEYS = ("name", "lr_mult", "decay_mult", "regularizer", "constraint", "clamp", *_FILLER_KEYS)


def parameter_spec(
    default_name: str, default_filler: FillerConf, given: SpecDict | None, attribute: ParameterAttribute | None
) -> ParamSpec:
    """Merge the spec dict `given` and `attribute`, which must agree. Neither is changed."""
    fields = _from_dict(default_name, given)
    for field, value in _from_attribute(default_name, attribute).items():
        if fields.setdefault(field, value) != value:
            raise ArgumentError(
                f"{default_name}: its spec dict and its ParamAttr disagree on {field}: {fields[field]!r} and {value!r}."
            )
    return ParamSpec(**{"name": default_name, "filler": copy.copy(default_filler), **fields})


def _from_dict(owner: str, given: SpecDict | None) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise ArgumentTypeError(f"{owner}: its specs must be a dict, got {given!r}.")
    for key in given:
        if key not in _KEYS:
            warn(f"{owner}: the spec key {key!r} is ignored.{_checks.suggestion(key, _KEYS)}")

    def number(key: str, low: float = -_LARGEST) -> float:
        if key not in given:
            raise ArgumentError(f"{owner}: init {given['init']!r} needs the spec key {key!r}.")
        return _checks.real(f"{owner}: {key}", given[key], low, _LARGEST)

    fields: dict[str, Any] = {key: number(key, 0) for key in ("lr_mult", "decay_mult", "clamp") if key in given}
    if "name" in given and _checks.text(f"{owner}: name", given["name"]):
        fields["name"] = given["name"]
    if "regularizer" in given:
        fields["regularizer"] = RegularizerConf(coefficient=number("regularizer", 0))
    if "constraint" in given:
        fields["constraint"] = ConstraintConf(threshold=number("constraint", 0))
    if "init" in given:
        filler = fields["filler"] = FillerConf(type=_checks.text(f"{owner}: init", given["init"]).lower())
        if filler.type == "uniform":
            filler.min, filler.max = number("low"), number("high", number("low"))
        elif filler.type == "gaussian":
            filler.mean, filler.std = number("mean"), number("std", 0)
        elif filler.type == "constant":
            filler.value = number("value") if "value" in given else 0.0
        elif filler.type and filler.type not in _FILLERS:
            hint = _checks.suggestion(filler.type, _FILLERS)
            warn(f"{owner}: init {filler.type!r} is unknown, so the default applies.{hint}")
    return fields


def _from_attribute(owner: str, attribute: ParameterAttribute | None) -> dict[str, Any]:
    if attribute is None:
        return {}
    if not isinstance(attribute, ParameterAttribute):
        raise ArgumentTypeError(f"{owner}: its attribute must be a ParamAttr, got {attribute!r}.")
    attribute = ParameterAttribute(**vars(attribute))  # checks fields that were assigned after construction
    fields: dict[str, Any] = {
        "name": attribute.name,
        "is_static": attribute.is_static or None,
        "lr_mult": attribute.learning_rate,
        "l1_rate": attribute.l1_rate,
        "momentum": attribute.momentum,
        "clamp": attribute.gradient_clipping_threshold,
        "sparse_update": attribute.sparse_update or None,
    }
    if attribute.l2_rate is not None:
        fields["regularizer"] = RegularizerConf(coefficient=attribute.l2_rate)
    if gaussian := gaussian_of(attribute):
        fields["filler"] = FillerConf(type="gaussian", mean=gaussian[0], std=gaussian[1])
    elif attribute.initial_min is not None:
        fields["filler"] = FillerConf(type="uniform", min=attribute.initial_min, max=attribute.initial_max)
    return {field: value for field, value in fields.items() if value is not None}


def initial_values(parameter: Parameter, shape: Shape, fans: tuple[int, int], draw: Draw) -> NDArray[Any]:
    """A parameter's initial values. They never depend on the layer's engine, so one seed gives one net everywhere."""
    if override := initializer.get():
        return override(parameter.name, shape)
    filler = parameter.spec.filler if parameter.spec.filler.type in _FILLERS else parameter.default_filler or ZEROS
    # Caffe's fillers say which fan they scale by. Otherwise msra takes the fan-in, and the others the mean.
    usual = FillerConf.FAN_IN if filler.type == "msra" else FillerConf.AVERAGE
    fan = (*fans, sum(fans) / 2)[filler.variance_norm if filler.HasField("variance_norm") else usual]
    if filler.type == "constant":
        values = HOST.empty(shape)
        values.fill(filler.value)
        return values
    distribution, a, b = {
        "uniform": ("uniform", filler.min, filler.max),
        "gaussian": ("gaussian", filler.mean, filler.std),
        "xavier": ("uniform", -math.sqrt(3 / fan), math.sqrt(3 / fan)),
        "glorot": ("gaussian", 0.0, math.sqrt(1 / fan)),
        "msra": ("gaussian", 0.0, math.sqrt(2 / fan)),
    }[filler.type]
    spec = specs.Random(math.prod(shape), distribution)
    kernel = dispatch.look_up(spec, dispatch.best_engine(HOST.kind), HOST).kernel
    return np.ascontiguousarray(kernel.forward(draw, float(a), float(b))[0]).reshape(shape)


def listed_by_user(layer: Any, known: Sequence[Parameter]) -> list[Parameter]:
    """The records of a layer that overrides `param_values` or `param_names`.

    `known` holds the records of the layer and its descendants. A listed tensor that is none of them gets a new record.
    """
    values, names = layer.param_values(), layer.param_names()
    if len(names) != len(values):
        names = [f"{layer.name}/{position}" for position in range(len(values))]
    if len(set(names)) != len(values):
        raise ArgumentError(f"{layer.name}: its parameters need different names, got {names}.")
    stated = {spec.name: spec for spec in layer.param_specs}
    by_storage, found = {storage_of(own.tensor): own for own in known}, []
    for name, value in zip(names, values, strict=True):
        storage = storage_of(value)
        spec = stated.get(name) or storage.spec or ParamSpec(name=name)
        if storage.spec is None:
            storage.mark_parameter(spec)
        own = by_storage.get(storage) or Parameter(name, spec, value, layer.name)
        found.append(
            own._replace(name=name, spec=spec, tensor=own.tensor if own.tensor.shape == value.shape else value)
        )
    return found


class _Renamed(ParamSpec):
    """A view of another ParamSpec under a different name. They share all other fields, so a change shows in both."""

    __slots__ = ("name",)
    __annotations__ = ParamSpec.__annotations__

    def __reduce__(self) -> tuple[Any, ...]:
        return _renamed, (dict(vars(self)), self.name)


def _renamed(settings: dict[str, Any], name: str) -> ParamSpec:
    view = _Renamed()
    object.__setattr__(view, "__dict__", settings)
    object.__setattr__(view, "name", name)
    return view


def named_spec(parameter: Parameter) -> ParamSpec:
    """The parameter's spec, with the name that the parameter is listed under."""
    spec = parameter.spec
    return spec if spec.name == parameter.name else _renamed(vars(spec), parameter.name)
