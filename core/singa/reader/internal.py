"""What the rest of the core may use of this package, beyond its public names."""

from singa.reader._prefetch import Prefetchable as Prefetchable
from singa.reader._prefetch import prefetched as prefetched
from singa.reader._source import SKIPPED as SKIPPED
from singa.reader._source import batches as batches
from singa.reader._source import require_reader as require_reader

__all__: list[str] = []
