"""The pool of parameters: a net's weights by name, as NumPy arrays and as Paddle's archive."""

import io
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from singa import _checks, _foreign, tensor
from singa.errors import ArgumentError, ArgumentTypeError, ShapeError, StateError
from singa.formats.internal import read_archive, read_tensor, tensor_bytes, write_archive
from singa.graph import Parameter
from singa.layer import Layer, Module
from singa.layer.internal import parameters_of, require_setup
from singa.net import FeedForwardNet
from singa.net.internal import net_of, wiring_of
from singa.proto.model_pb2 import ParamSpec
from singa.tensor import Tensor
from singa.tensor.internal import storage_of

__all__ = ["Parameters", "create"]

# The `layer` of a parameter from an archive. The first attached net with that name replaces its record.
_NO_LAYER = ""


class Parameters:
    """Named parameters. The pool is a live view of the nets attached to it, but the arrays it returns are copies."""

    def __init__(self) -> None:
        self._records: dict[str, list[Parameter]] = {}
        """For each name, the parameter of each attached net. Reads come from the first, and writes go to all."""
        self._gradients: dict[str, Tensor] = {}

    def keys(self) -> list[str]:
        """The names, in the order of creation."""
        return list(self._records)

    names = keys

    def values(self) -> list[NDArray[Any]]:
        """A copy of each parameter's values, in the order of the names."""
        return [self.get(name) for name in self]

    def items(self) -> list[tuple[str, NDArray[Any]]]:
        """Each name with a copy of its values."""
        return [(name, self.get(name)) for name in self]

    def has_key(self, key: str) -> bool:
        """Whether the pool has a parameter of that name."""
        return isinstance(key, str) and key in self._records

    def get_shape(self, key: str) -> tuple[int, ...]:
        """The parameter's shape."""
        return self._first(key).tensor.shape

    def get(self, parameter_name: str) -> NDArray[Any]:
        """A copy of the parameter's values."""
        return tensor.to_numpy(self._first(parameter_name).tensor)

    def set(self, parameter_name: str, value: NDArray[Any]) -> None:
        """Copy an array of exactly the parameter's shape into every attached net."""
        shape, value = self.get_shape(parameter_name), _foreign.to_numpy(value)
        if not isinstance(value, np.ndarray | Tensor):
            raise ArgumentError(f"{parameter_name}: the value must be a NumPy array, got {_checks.kind_of(value)}.")
        if value.shape != shape:
            raise ShapeError(f"{parameter_name} has shape {shape} in the pool, which {value.shape} does not match.")
        for target in self._records[parameter_name]:
            target.tensor.copy_from_numpy(np.asarray(value))

    def get_grad(self, key: str) -> NDArray[Any]:
        """A copy of the gradient from the trainer's latest batch; zeros for a parameter that got none."""
        shape = self.get_shape(key)
        if key in self._gradients:
            return tensor.to_numpy(self._gradients[key])
        if not self._gradients and not self._first(key).spec.is_static:
            raise StateError(f"get_grad: {key} has no gradient yet. Ask from an event handler, or after training.")
        return np.zeros(shape, np.float32)

    def append_gradient_machine(self, gradient_machine: FeedForwardNet | Module) -> None:
        """Attach a net. For the names that both have, it gets the pool's values now, and all later writes."""
        if not isinstance(gradient_machine, FeedForwardNet | Module):
            raise ArgumentError(
                f"append_gradient_machine: expected a FeedForwardNet or Module, got {gradient_machine!r}."
            )
        self._attach(_parameters_of(gradient_machine))

    # Files

    def serialize(self, name: str, f: IO[bytes]) -> None:
        """Write one parameter to a binary file, as float32."""
        _binary("serialize", f, "write").write(tensor_bytes(self.get(name)))

    def deserialize(self, name: str, f: IO[bytes]) -> None:
        """Read one parameter from the current position of `f`."""
        self.set(name, read_tensor(_binary("deserialize", f, "read"), name, self.get_shape(name)))

    def to_tar(self, f: IO[bytes]) -> None:
        """Write the whole pool to a binary file, which stays open."""
        write_tar(self, f, {})

    @staticmethod
    def from_tar(f: IO[bytes]) -> "Parameters":
        """A new pool with the parameters of an archive, attached to no net."""
        pool = Parameters()
        for name, values in read_archive(_binary("from_tar", f, "read")).items():
            pool._records[name] = [Parameter(name, ParamSpec(name=name), tensor.from_numpy(values), _NO_LAYER)]
        return pool

    def init_from_tar(self, f: IO[bytes], exclude_params: Collection[str] = ()) -> None:
        """Take the archive's values for the names that the pool has too, apart from `exclude_params`."""
        excluded = [exclude_params] if isinstance(exclude_params, str) else exclude_params
        found = read_archive(_binary("init_from_tar", f, "read"))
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
        return len(self._records)

    def __repr__(self) -> str:
        return f"Parameters({', '.join(f'{name}: {self.get_shape(name)}' for name in self)})"

    def _first(self, name: Any) -> Parameter:
        if name not in self:
            raise ArgumentError(f"There is no parameter {name!r}.{_checks.suggestion(name, self._records)}")
        return self._records[name][0]

    def _copy_into(self, parameters: Sequence[Parameter]) -> list[Parameter]:
        """Copy the pool's values into the `parameters` that it has by name, and return those."""
        common = [each for each in parameters if each.name in self]
        for each in common:
            _require_shape(each.name, self.get_shape(each.name), each.tensor.shape, "the pool", "the net")
        for each in common:
            if not _is_same(each, first := self._first(each.name)):
                each.tensor.copy_from_numpy(np.asarray(first.tensor).reshape(each.tensor.shape))
        return common

    def _attach(self, parameters: Sequence[Parameter]) -> None:
        for each in self._copy_into(parameters):
            held = [other for other in self._records[each.name] if other.layer != _NO_LAYER]
            self._records[each.name] = held if any(_is_same(each, other) for other in held) else [*held, each]

    def _require_common_names(self, parameters: Sequence[Parameter]) -> None:
        if parameters and len(self) and not any(each.name in self for each in parameters):
            raise ArgumentError(
                f"The parameters ({self.keys()[0]}, ...) and the net's ({parameters[0].name}, ...) "
                "have no name in common."
            )


def create(layers: FeedForwardNet | Layer | Sequence[FeedForwardNet | Layer]) -> Parameters:
    """The pool of a net, a layer or a list of them. A layer in a net brings all the parameters that it depends on.

    If a Module has not been called yet, its parameters join the pool when a trainer first calls it.

    >>> from singa import layer
    >>> pool = create(layer.Dense("fc", 3, input_sample_shape=(8,)))
    >>> pool["fc/bias"] = np.ones(3)
    >>> pool
    Parameters(fc/weight: (8, 3), fc/bias: (3,))
    """
    pool = Parameters()
    for item in layers if isinstance(layers, list | tuple) else [layers]:
        for each in _parameters_of(item):
            if not _is_same(each, pool._records.setdefault(each.name, [each])[0]):
                raise ArgumentError(f"create: two different parameters are called {each.name!r}.")
    return pool


# For the trainer


def attach_for_training(pool: Parameters, parameters: Sequence[Parameter]) -> None:
    """Attach a model that is to be trained. The pool gains its other parameters, and from now on reads from it."""
    pool._require_common_names(parameters)
    pool._attach(parameters)
    for each in parameters:
        others = [other for other in pool._records.get(each.name, ()) if not _is_same(each, other)]
        pool._records[each.name] = [each, *others]


def copy_into(pool: Parameters, parameters: Sequence[Parameter]) -> None:
    pool._require_common_names(parameters)
    pool._copy_into(parameters)


def is_view_of(pool: Parameters, parameters: Sequence[Parameter]) -> bool:
    """Whether the pool reads all of `parameters` from their own storage, so that nothing needs copying."""
    return all(each.name in pool and _is_same(each, pool._first(each.name)) for each in parameters)


def set_gradients(pool: Parameters, gradients: dict[str, Tensor]) -> None:
    """Set the gradients that `get_grad` returns."""
    pool._gradients = gradients


def write_tar(pool: Parameters, f: IO[bytes], instead: Mapping[str, Tensor]) -> None:
    """`Parameters.to_tar`, with the tensors in `instead` written in place of the pool's."""
    values = [(name, np.asarray(instead.get(name, pool._first(name).tensor))) for name in pool]
    write_archive(_binary("to_tar", f, "write"), values)


def _parameters_of(item: Any) -> list[Parameter]:
    if isinstance(item, FeedForwardNet):
        return wiring_of(item).parameters()
    if not isinstance(item, Layer):
        raise ArgumentTypeError(f"create: expected a net, a layer or a list of them, got {item!r}.")
    if net := net_of(item):
        wiring = wiring_of(net)
        return wiring.parameters(wiring.ancestors(wiring.node(item.name, "create").ports))
    if not isinstance(item, Module):
        require_setup(item)
    return parameters_of(item)


def _is_same(first: Parameter, second: Parameter) -> bool:
    return storage_of(first.tensor) is storage_of(second.tensor)


def _require_shape(name: str, found: tuple[int, ...], wanted: tuple[int, ...], source: str, target: str) -> None:
    if found not in (wanted, (1, *wanted) if len(wanted) == 1 else None):  # Paddle stores a bias as (1, n)
        raise ShapeError(f"{name} has shape {found} in {source}, but {wanted} in {target}.")


def _binary(what: str, file: Any, method: str) -> IO[bytes]:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise ArgumentTypeError(f"{what}: f must be a file that is open in binary mode, got {file!r}.")
    return file  # type: ignore[no-any-return]
