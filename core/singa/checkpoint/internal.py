"""What the rest of the core may use of this package, beyond its public names."""

from singa.checkpoint._file import RunState as RunState
from singa.checkpoint._file import checked_metadata as checked_metadata
from singa.checkpoint._file import parsing as parsing
from singa.checkpoint._file import require_same_parameters as require_same_parameters
from singa.checkpoint._file import run_state_of as run_state_of
from singa.checkpoint._file import write as write
from singa.checkpoint._folder import BEST as BEST
from singa.checkpoint._folder import by_step as by_step
from singa.checkpoint._folder import path_for_step as path_for_step
from singa.checkpoint._folder import remove_unfinished as remove_unfinished
from singa.checkpoint._model import parameters_of as parameters_of
from singa.checkpoint._model import streams_of as streams_of
from singa.checkpoint._random import GlobalGenerators as GlobalGenerators
from singa.checkpoint._random import Streams as Streams
from singa.checkpoint._rebuildable import Rebuildable as Rebuildable
from singa.checkpoint._rebuildable import Recipe as Recipe

__all__: list[str] = []
