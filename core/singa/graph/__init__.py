"""The graph through which everything runs: operations are recorded on a trace, fused, and run as a program.

This package is internal. `singa.ops` and the layers are written with it. docs/architecture.md explains its terms.
"""

from singa.graph._array import (
    BOOL,
    Array,
    ValueRead,
    apply,
    is_differentiated,
    read,
    stored_dtype,
    value_of,
    with_dtype,
    with_lengths,
)
from singa.graph._changes import Changes
from singa.graph._custom import python, with_gradient, with_rule
from singa.graph._decomposition import decomposition, decomposition_of, kernel
from singa.graph._elementwise import COMPARISONS, Elementwise
from singa.graph._functions import (
    concat,
    constant,
    elementwise,
    full,
    host,
    host_object,
    identity,
    move,
    permute,
    place,
    reshape,
    split,
    stop_gradient,
    take_ranges,
    total,
    zeros_like,
)
from singa.graph._kernels import KernelCall
from singa.graph._operators import methods
from singa.graph._parameter import Parameter, ParameterArray
from singa.graph._primitives import Host
from singa.graph._program import Origin, timed_update, timer
from singa.graph._replay import NotReplayable, Replays, require_eager, to_plain
from singa.graph._sources import argument_array, as_array, assume, draw, from_tensor, on_replay, placeholder, write
from singa.graph._tape import One, Tape, Visit, is_trained, no_second_derivative, one_like, rules
from singa.graph._trace import ReplayInfo, Trace, active, current, traced, using
from singa.graph._tree import arrays_in, is_array, map_arrays, with_arrays
from singa.graph._value import OBJECT, DType, Op, Primitive, Site, Value

__all__ = [
    "BOOL",
    "COMPARISONS",
    "OBJECT",
    "Array",
    "Changes",
    "DType",
    "Elementwise",
    "Host",
    "KernelCall",
    "NotReplayable",
    "One",
    "Op",
    "Origin",
    "Parameter",
    "ParameterArray",
    "Primitive",
    "ReplayInfo",
    "Replays",
    "Site",
    "Tape",
    "Trace",
    "Value",
    "ValueRead",
    "Visit",
    "active",
    "apply",
    "argument_array",
    "arrays_in",
    "as_array",
    "assume",
    "concat",
    "constant",
    "current",
    "decomposition",
    "decomposition_of",
    "draw",
    "elementwise",
    "from_tensor",
    "full",
    "host",
    "host_object",
    "identity",
    "is_array",
    "is_differentiated",
    "is_trained",
    "kernel",
    "map_arrays",
    "methods",
    "move",
    "no_second_derivative",
    "on_replay",
    "one_like",
    "permute",
    "place",
    "placeholder",
    "python",
    "read",
    "require_eager",
    "reshape",
    "rules",
    "split",
    "stop_gradient",
    "stored_dtype",
    "take_ranges",
    "timed_update",
    "timer",
    "to_plain",
    "total",
    "traced",
    "using",
    "value_of",
    "with_arrays",
    "with_dtype",
    "with_gradient",
    "with_lengths",
    "with_rule",
    "write",
    "zeros_like",
]
