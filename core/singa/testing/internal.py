"""The parts of this package that the `singa` command uses, beyond its public names."""

from singa.testing._bench import compare as compare
from singa.testing._bench import split_runs as split_runs
from singa.testing._bench import typical_specs as typical_specs
from singa.testing._labels import label as label

__all__: list[str] = []
