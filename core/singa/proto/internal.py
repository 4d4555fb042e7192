"""What the rest of the core may use of this package, beyond its public names."""

from singa.proto._record import Record as Record

__all__: list[str] = []
