"""What the command line may use of this package, beyond its public names."""

from singa.run._folder import draw_in_folder as draw_in_folder
from singa.run._output import ENDINGS as ENDINGS
from singa.run._output import digits_of as digits_of
from singa.run._text_models import serving_notes as serving_notes

__all__: list[str] = []
