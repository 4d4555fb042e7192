"""Data-parallel training on MPI. Start a script with ``mpiexec -n 4`` or ``srun``, and its trainer does the rest.

These functions wait for no other rank. Outside a job, a process is rank 0 of 1.
"""

from singa import _launch
from singa.distributed import _world  # noqa: F401 - its exit hook must run even in a rank that never trains

__all__ = ["local_rank", "rank", "size"]


def rank() -> int:
    """This process's number in the job. Rank 0 is the one that writes and logs."""
    return _launch.place()[0]


def size() -> int:
    """The number of processes in the job."""
    return _launch.place()[1]


def local_rank() -> int:
    """This process's number among those on its host."""
    return _launch.place()[2]
