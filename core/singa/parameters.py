"""The pool of parameters: a net's weights by name, as NumPy arrays and as Paddle's archive."""

import io
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from singa import _checks, _foreign, tensor
from singa.errors import ArgumentError, ArgumentTypeError, ShapeError, StateError
from singa.formats import _parameter_tar
from singa.layer import Layer
from singa.layer.internal import named_spec, parameters_of, require_setup
from singa.net import FeedForwardNet
from singa.net._net import net_of
from singa.net.internal import wiring_of
from singa.proto.model_pb2 import ParamSpec
from singa.tensor import Tensor

__all__ = ["Parameters", "create"]


class Parameters:
    """Named parameters. The pool is a live view of the nets attached to it; what it hands out are copies."""

    def __init__(self) -> None:
        self._tensors: dict[str, list[Tensor]] = {}  # reads come from the first, and writes go to all
        self._attached: set[str] = set()
        self._static: set[str] = set()
        self._gradients: dict[str, Tensor] = {}

    def keys(self) -> list[str]:
        """The names, in the order of creation."""
        return list(self._tensors)

    names = keys

    def values(self) -> list[NDArray[Any]]:
        """A copy of each parameter's values, in the order of the names."""
        return [self.get(name) for name in self]

    def items(self) -> list[tuple[str, NDArray[Any]]]:
        """Each name with a copy of its values."""
        return [(name, self.get(name)) for name in self]

    def has_key(self, key: str) -> bool:
        """Whether the pool has a parameter of that name."""
        return isinstance(key, str) and key in self._tensors

    def get_shape(self, key: str) -> tuple[int, ...]:
        """The parameter's shape."""
        return self._find(key)[0].shape

    def get(self, parameter_name: str) -> NDArray[Any]:
        """A copy of the parameter's values."""
        return tensor.to_numpy(self._find(parameter_name)[0])

    def set(self, parameter_name: str, value: NDArray[Any]) -> None:
        """Copy an array of exactly the parameter's shape into every attached net."""
        shape, value = self.get_shape(parameter_name), _foreign.to_numpy(value)
        if not isinstance(value, np.ndarray | Tensor):
            raise ArgumentError(f"{parameter_name}: the value must be a NumPy array, got {_checks.kind_of(value)}.")
        if value.shape != shape:
            raise ShapeError(f"{parameter_name} has shape {shape} in the pool, which {value.shape} does not match.")
        for target in self._tensors[parameter_name]:
            target.copy_from_numpy(np.asarray(value))

    def get_grad(self, key: str) -> NDArray[Any]:
        """A copy of the gradient from the trainer's latest batch; zeros for a parameter that got none."""
        shape = self.get_shape(key)
        if key in self._gradients:
            return tensor.to_numpy(self._gradients[key])
        if not self._gradients and key not in self._static:
            raise StateError(f"get_grad: {key} has no gradient yet. Ask from an event handler, or after training.")
        return np.zeros(shape, np.float32)

    def append_gradient_machine(self, gradient_machine: FeedForwardNet) -> None:
        """Attach a net. It takes the pool's values for the names that they have in common, and all later writes."""
        if not isinstance(gradient_machine, FeedForwardNet):
            raise ArgumentError(f"append_gradient_machine: expected a FeedForwardNet, got {gradient_machine!r}.")
        self._attach(gradient_machine)

    # Files

    def serialize(self, name: str, f: IO[bytes]) -> None:
        """Write one parameter to a binary file, as float32."""
        _binary("serialize", f, "write").write(_parameter_tar.tensor_bytes(self.get(name)))

    def deserialize(self, name: str, f: IO[bytes]) -> None:
        """Read one parameter from where `f` stands."""
        self.set(name, _parameter_tar.read_tensor(_binary("deserialize", f, "read"), name, self.get_shape(name)))

    def to_tar(self, f: IO[bytes]) -> None:
        """Write the whole pool to a binary file, which stays open."""
        self._to_tar(f, {})

    @staticmethod
    def from_tar(f: IO[bytes]) -> "Parameters":
        """A new pool from an archive alone."""
        pool = Parameters()
        for name, values in _parameter_tar.read_archive(_binary("from_tar", f, "read")).items():
            pool._tensors[name] = [tensor.from_numpy(values)]
        return pool

    def init_from_tar(self, f: IO[bytes], exclude_params: Collection[str] = ()) -> None:
        """Take the archive's values for the names that the pool has too, apart from `exclude_params`."""
        excluded = [exclude_params] if isinstance(exclude_params, str) else exclude_params
        found = _parameter_tar.read_archive(_binary("init_from_tar", f, "read"))
        taken = {name: values for name, values in found.items() if name in self and name not in excluded}
        for name, values in taken.items():
            _require_shape(name, values.shape, self.get_shape(name), "the archive", "the pool")
        for name, values in taken.items():
            self.set(name, values.reshape(self.get_shape(name)))

    # As a mapping

    __contains__ = has_key
    __getitem__ = get
    __setitem__ = set

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        return f"Parameters({', '.join(f'{name}: {self.get_shape(name)}' for name in self)})"

    def _find(self, name: Any) -> list[Tensor]:
        if name not in self:
            raise ArgumentError(f"There is no parameter {name!r}.{_checks.suggestion(name, self._tensors)}")
        return self._tensors[name]

    def _to_tar(self, f: IO[bytes], instead: Mapping[str, Tensor]) -> None:
        values = [(name, np.asarray(instead.get(name, tensors[0]))) for name, tensors in self._tensors.items()]
        _parameter_tar.write_archive(_binary("to_tar", f, "write"), values)

    def _copy_into(self, net: FeedForwardNet) -> dict[str, Tensor]:
        """Give `net` the pool's values, and return its parameters that the pool has too."""
        common = {name: value for name, value in net.named_parameters().items() if name in self}
        for name, value in common.items():
            _require_shape(name, self.get_shape(name), value.shape, "the pool", "the net")
        for name, value in common.items():
            if value._storage is not self._tensors[name][0]._storage:
                value.copy_from_numpy(np.asarray(self._tensors[name][0]).reshape(value.shape))
        return common

    def _attach(self, net: FeedForwardNet) -> None:
        for name, value in self._copy_into(net).items():
            held = self._tensors[name] if name in self._attached else []
            if all(value._storage is not other._storage for other in held):
                self._tensors[name] = [*held, value]
            self._attached.add(name)

    def _follow(self, net: FeedForwardNet) -> None:
        """Become a view of all of a net that is to be trained. Reads come from that net from now on."""
        self._require_common_names(net)
        self._attach(net)
        for spec, value in _parameters_of(net):
            others = [other for other in self._tensors.get(spec.name, ()) if other._storage is not value._storage]
            self._tensors[spec.name] = [value, *others]
            self._adopt(spec, value)

    def _require_common_names(self, net: FeedForwardNet) -> None:
        names = net.param_names()
        if names and len(self) and not any(name in self for name in names):
            raise ArgumentError(
                f"The parameters ({self.keys()[0]}, ...) and the net's ({names[0]}, ...) have no name in common."
            )

    def _is_view_of(self, net: FeedForwardNet) -> bool:
        values = net.named_parameters().items()
        return all(name in self and self._tensors[name][0]._storage is value._storage for name, value in values)

    def _adopt(self, spec: ParamSpec, value: Tensor) -> None:
        if self._tensors.setdefault(spec.name, [value])[0]._storage is not value._storage:
            raise ArgumentError(f"create: two different parameters are called {spec.name!r}.")
        self._attached.add(spec.name)
        if spec.is_static:
            self._static.add(spec.name)


def create(layers: FeedForwardNet | Layer | Sequence[FeedForwardNet | Layer]) -> Parameters:
    """The pool of a net, a layer or a list of them. A layer in a net brings all the parameters that it depends on."""
    pool = Parameters()
    for item in layers if isinstance(layers, list | tuple) else [layers]:
        for spec, value in _parameters_of(item):
            pool._adopt(spec, value)
    return pool


def _parameters_of(item: Any) -> list[tuple[ParamSpec, Tensor]]:
    if isinstance(item, FeedForwardNet):
        return list(zip(item.param_specs(), item.param_values(), strict=True))
    if not isinstance(item, Layer):
        raise ArgumentTypeError(f"create: expected a net, a layer or a list of them, got {item!r}.")
    if net := net_of(item):
        wiring = wiring_of(net)
        found = wiring.parameters(wiring.ancestors(wiring.node(item.name, "create").ports))
    else:
        require_setup(item)
        found = parameters_of(item)
    return [(named_spec(each), each.tensor.copy()) for each in found]


def _require_shape(name: str, found: tuple[int, ...], wanted: tuple[int, ...], source: str, target: str) -> None:
    if found not in (wanted, (1, *wanted) if len(wanted) == 1 else None):  # Paddle stores a bias as (1, n)
        raise ShapeError(f"{name} has shape {found} in {source}, but {wanted} in {target}.")


def _binary(what: str, file: Any, method: str) -> IO[bytes]:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise ArgumentTypeError(f"{what}: f must be a file that is open in binary mode, got {file!r}.")
    return file  # type: ignore[no-any-return]
