"""What run files may use of this package, beyond its public names."""

from singa.zoo._bert import BERT as BERT
from singa.zoo._gpt import GPT as GPT
from singa.zoo._parts import classifier as classifier
from singa.zoo._sampling import Sampler as Sampler
from singa.zoo._sampling import checked_prompt as checked_prompt
from singa.zoo._transformer import TextModel as TextModel

__all__: list[str] = []
