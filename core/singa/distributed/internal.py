"""What the rest of the core may use of this package, beyond its public functions."""

from singa.distributed._gradients import Exchange as Exchange
from singa.distributed._world import MpiWorld as MpiWorld
from singa.distributed._world import Topic as Topic
from singa.distributed._world import World as World
from singa.distributed._world import world as world

__all__: list[str] = []
