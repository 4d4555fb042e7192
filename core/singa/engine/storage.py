"""The memory behind tensors, and caches of what kernels derive from it."""

import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from singa.engine import host_memory
from singa.engine.device import Array, Device

__all__: list[str] = []

T = TypeVar("T")

_versions = itertools.count()  # shared by all storages, so no two of them ever have the same version
_parameters: "weakref.WeakValueDictionary[int, Storage]" = weakref.WeakValueDictionary()


class Loan:
    """A token from `Storage.lend`. While it is alive, the storage copies its array before a write."""

    __slots__ = ("__weakref__",)


class Storage:
    """An array that several tensors may share. Whoever changes its contents calls `written` afterwards."""

    exported = False
    """Whether another library shares the memory, and so can write to it without a call of `written`."""
    is_parameter = False
    spec: Any = None
    """The ParamSpec of a layer's parameter."""
    cache: dict[Hashable, tuple[Sequence[int], Any]] | None = None
    """The results of `derived` by key, each with the versions of the storages that it was built from."""
    _loan: "weakref.ref[Loan] | None" = None

    def __init__(self, array: Array, device: Device, borrowed: bool = False) -> None:
        self.array, self.device, self.version = array, device, next(_versions)
        self.borrowed = borrowed
        """Whether the array also belongs to someone else, and so must be copied before a write."""

    def written(self) -> None:
        self.version = next(_versions)
        self.cache = None

    def lend(self) -> Loan:
        """Protect the array from writes for as long as the result is alive.

        Unlike with `borrowed`, no copy is made if the loan ends before the next write.
        """
        loan = (self._loan and self._loan()) or Loan()
        self._loan = weakref.ref(loan)
        return loan

    @property
    def is_shared(self) -> bool:
        """Whether the array is borrowed or lent, so that it must be replaced by a copy before a write."""
        return self.borrowed or (self._loan is not None and self._loan() is not None)

    def replace(self, array: Array, device: Device) -> None:
        """Hold `array` from now on."""
        _parameters.pop(id(self.array), None)
        self.array, self.device = array, device
        self.borrowed = self.exported = False
        self._loan = None
        self.written()
        if self.is_parameter:
            _parameters[id(array)] = self

    def mark_parameter(self, spec: Any = None) -> None:
        """Make this the parameter that `spec` describes, and let `derived` cache what kernels compute from it."""
        if not self.is_parameter:
            weakref.finalize(self, host_memory.shrink).atexit = False
        self.is_parameter, self.spec = True, spec
        _parameters[id(self.array)] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self.device.to_host(self.array), self.device, self.spec)


def _rebuild(values: Array, device: Device, spec: Any) -> Storage:
    storage = Storage(device.empty(values.shape, values.dtype), device)
    device.assign(storage.array, values)
    if spec is not None:
        storage.mark_parameter(spec)
    return storage


def parameter_of(array: Array) -> Storage | None:
    """The storage of the parameter whose array this is. None if there is none, or if the storage is `exported`."""
    storage = _parameters.get(id(array))
    return storage if storage is not None and storage.array is array and not storage.exported else None


on_derived: ContextVar[Callable[..., Any] | None] = ContextVar("on_derived", default=None)
"""Stands in for `derived` while a step is recorded."""


def derived(arrays: Sequence[Array | None], key: Hashable, build: Callable[[], T]) -> T:
    """Return ``build()``, cached under `key` until one of the parameters in `arrays` is written.

    Use it for packed, transformed or folded weights. Pass the very arrays that `forward` received, and not views of
    them. None entries are skipped. The result is stored with the first array, and freed at that array's next write.

    Nothing is cached if one of the arrays is not a parameter, or shares its memory with another library, because the
    core cannot see the writes to such an array.
    """
    storages = []
    for array in arrays:
        if array is not None:
            if (storage := parameter_of(array)) is None:
                return build()
            storages.append(storage)
    if not storages:
        return build()
    if look_up := on_derived.get():
        return look_up(arrays, key, build)  # type: ignore[no-any-return]
    versions = [storage.version for storage in storages]
    cache = storages[0].cache
    if cache is None:
        cache = storages[0].cache = {}
    entry = cache.get(key)
    if entry is None or entry[0] != versions:
        entry = cache[key] = versions, build()
    result: T = entry[1]
    return result
