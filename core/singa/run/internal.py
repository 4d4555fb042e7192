"""What the command line may use of this package, beyond its public names."""

from singa.run._output import ENDINGS as ENDINGS
from singa.run._output import digits_of as digits_of

__all__: list[str] = []
