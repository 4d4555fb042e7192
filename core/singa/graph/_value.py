"""What a graph is made of: values, and the operations between them."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from singa.engine.device import Device
from singa.engine.dispatch import Resolved
from singa.engine.specs import Shape
from singa.engine.storage import Loan

Data: TypeAlias = Any
"""A computed value's contents: an array on its device, or a Python object."""
DType: TypeAlias = np.dtype[Any]
Run: TypeAlias = Callable[..., Sequence[Data]]
"""A function from the data of an operation's inputs to the data of its outputs."""

PENDING: Data = object()
"""The `data` of a value that has not been computed yet."""
OBJECT = np.dtype(object)
"""The dtype of a value that is not an array, such as a random draw or what a kernel saved for its backward pass."""


class Hold:
    """A token that all Arrays on one value share. The value refers to it weakly, and so knows whether any is alive.

    A count kept by a finalizer could swallow Ctrl-C, since Python ignores an exception that is raised in a finalizer.
    """

    __slots__ = ("__weakref__",)


_not_held = weakref.ref(Hold())


class Value:
    """One result, known by its shape, dtype and device before it is computed. It never changes afterwards.

    Integers always live on the host. Booleans are stored as floating-point 0 and 1, so that masks fuse with arithmetic.
    """

    __slots__ = ("data", "device", "dtype", "hold", "loan", "shape", "sparse", "sparse_gradient")

    def __init__(self, shape: Shape, dtype: DType, device: Device, data: Data = PENDING) -> None:
        self.shape, self.dtype, self.device, self.data = shape, dtype, device, data
        self.hold: Callable[[], Hold | None] = _not_held
        """Returns None if no `Array` refers to this value. Then only recorded operations can still read it."""
        self.loan: Loan | None = None
        """Set if `data` is a parameter's own memory. While the loan lives, writes to the parameter go to a copy."""
        self.sparse = False
        """Whether `data` may be a `RowSparse`."""
        self.sparse_gradient = False
        """Whether this is a parameter whose gradient stays a `RowSparse` if a kernel returns one."""


class Primitive:
    """What an operation computes. A gradient rule is registered under its `name`."""

    name = ""
    differentiable = True
    aliases = False
    """Its outputs may share memory with its first input."""
    takes_sparse = False
    """Its inputs may be `RowSparse`. For other primitives, such inputs are made dense first."""
    has_effect = False
    """It runs even if nothing reads its outputs."""
    runs_at_once = False
    """It runs as soon as its inputs are known, so that its errors come from the line that records it."""
    rearranges = False
    """It only makes views and calls the device's copying kernels, so a `Recorder` can record it."""
    reads_values = False
    """Its Python depends on its inputs' values, so a `Recorder` must not record it."""
    on_host = False
    """The host computes it from its inputs alone, so the planner may move it before or after the kernels."""

    @property
    def key(self) -> object:
        """A key for the plan cache, equal for primitives that compute the same function. It holds no array data."""
        return type(self), vars(self)

    @property
    def resolved(self) -> Resolved | None:
        """The kernel that this primitive calls, if any."""
        return None

    def run(self, *inputs: Any) -> Sequence[Data]:
        """Compute the outputs' data from the inputs' data."""
        raise NotImplementedError

    def bind(self) -> Run:
        """The function that a program calls for this primitive. Kernels are chosen here."""
        return self.run


class Fusion(NamedTuple):
    """The fused kernel that a layer ran in, or would have run in but for `obstacle`."""

    identifier: str
    obstacle: str | None = None
    """The identifier of a member's kernel from another engine, which kept the layers from being fused."""


class Site:
    """The layer that recorded an operation, and what `summary()` reports of its latest call."""

    def __init__(self, name: str, phase: str = "forward") -> None:
        self.name, self.phase = name, phase
        self.path = name
        """The name, prefixed with the names of the Modules that called the layer."""
        self.input_shape: Shape | None = None
        self.output_shapes: Sequence[Shape] = ()
        self.calls = 0
        """Counted only for a layer with its own backward pass."""
        self.fusion: Fusion | None = None


def backward_of(site: Site | None) -> Site:
    """The site for the operations of the backward pass of `site`."""
    backward = Site(site.name if site else "", "backward")
    backward.path = site.path if site else ""
    return backward


class Op:
    """One use of a primitive. An absent input, such as a missing bias, is None."""

    __slots__ = ("inputs", "outputs", "primitive", "saved", "site", "tape_count")

    def __init__(
        self, primitive: Primitive, inputs: Sequence[Value | None], outputs: Sequence[Value], site: Site | None = None
    ) -> None:
        self.primitive, self.inputs, self.outputs, self.site = primitive, inputs, outputs, site
        self.saved: Value | None = None
        """For a kernel on a tape, the last of `outputs`: what it saves for its backward pass."""
        self.tape_count = 0
        """How many tapes hold this operation and have yet to walk back through it."""
