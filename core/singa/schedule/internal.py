"""What the rest of the core may use of this package, beyond its public names."""

from singa.schedule._schedule import initial_step_of as initial_step_of
from singa.schedule._schedule import starting_at as starting_at

__all__: list[str] = []
