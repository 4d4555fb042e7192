"""What the rest of the core may use of this package, beyond its public functions."""

from singa.ops._attention import checked_lengths as checked_lengths
from singa.ops._images import checked_resizing as checked_resizing
from singa.ops._kernels import call_like as call_like

__all__: list[str] = []
