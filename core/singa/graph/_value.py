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
"""What a value holds once it is computed: an array of its device, or a Python object."""
DType: TypeAlias = np.dtype[Any]
Run: TypeAlias = Callable[..., Sequence[Data]]

PENDING: Data = object()
OBJECT = np.dtype(object)
"""The dtype of a value that is no array, such as a random draw or what a kernel saved for its backward pass."""


class Hold:
    """Shared by the arrays that stand for one value, which refers to it weakly.

    Counting them in a finalizer would lose Ctrl-C, since Python ignores an exception that is raised in one.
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
        """Gives None unless an `Array` stands for it. Then only the recorded operations can still read it."""
        self.loan: Loan | None = None
        """Set if `data` is a parameter's own memory, which the loan keeps from being written."""
        self.sparse = False
        """Its data may be `RowSparse`."""
        self.sparse_gradient = False
        """It is a parameter whose gradient should stay `RowSparse` if a kernel gives it so."""


class Primitive:
    """What an operation computes. A gradient rule is registered under its `name`."""

    name = ""
    differentiable = True
    aliases = False
    """Its outputs may share memory with its first input."""
    takes_sparse = False
    has_effect = False
    """It runs even if nothing reads its outputs."""
    runs_at_once = False
    """It runs as soon as its inputs are known, so that its errors come from the line that records it."""
    rearranges = False
    """It only makes views and calls the device's copying kernels, so it can be recorded."""
    branches = False
    """Its Python looks at its inputs' values, so a recording would not hold for others."""
    on_host = False
    """It is NumPy's work, and does the same whenever it runs."""

    @property
    def key(self) -> object:
        """It is equal for primitives that do the same, and holds no data."""
        return type(self), vars(self)

    @property
    def resolved(self) -> Resolved | None:
        """The kernel that it calls."""
        return None

    def run(self, *inputs: Any) -> Sequence[Data]:
        """The data of the outputs, from that of the inputs."""
        raise NotImplementedError

    def bind(self) -> Run:
        """`run`, for a program. Kernels are chosen here."""
        return self.run


class Fusion(NamedTuple):
    """The fused kernel that took a layer in, or that would have."""

    identifier: str
    obstacle: str | None = None
    """The identifier of another engine's kernel for one of the members, for whose sake the run was not fused."""


class Site:
    """The layer that recorded an operation, and what `summary()` reports of its latest call."""

    def __init__(self, name: str, phase: str = "forward") -> None:
        self.name, self.phase = name, phase
        self.path = name
        """The name, after those of the Modules that called it."""
        self.input_shape: Shape | None = None
        self.output_shapes: Sequence[Shape] = ()
        self.calls = 0
        """Counted only for a layer with its own backward pass."""
        self.fusion: Fusion | None = None


def backward_of(site: Site | None) -> Site:
    """The site of the operations that a backward walk records for those of `site`."""
    twin = Site(site.name if site else "", "backward")
    twin.path = site.path if site else ""
    return twin


class Op:
    """One use of a primitive. An absent input, such as a missing bias, is None."""

    __slots__ = ("inputs", "outputs", "primitive", "saved", "site", "tapes")

    def __init__(
        self, primitive: Primitive, inputs: Sequence[Value | None], outputs: Sequence[Value], site: Site | None = None
    ) -> None:
        self.primitive, self.inputs, self.outputs, self.site = primitive, inputs, outputs, site
        self.saved: Value | None = None
        """The last of the outputs, if the primitive is a kernel whose backward pass may follow."""
        self.tapes = 0
        """How many backward walks may still come by."""
