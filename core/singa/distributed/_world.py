"""The ranks of a job, and how they talk without ever waiting for one that has failed.

Each sequence of collective calls (a *conversation*) opens with a fixed-size all-gather of its `Topic`, and so does a
rank's exit. So ranks that diverge notice it at the next one. A rank that fails within a conversation aborts the job.
"""

import atexit
import contextlib
import enum
import functools
import os
import sys
import time
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from singa import _launch, _optional
from singa._blame import warn
from singa.errors import MissingDependencyError, SingaError, StateError

T = TypeVar("T")

_MOST_NUMBERS = 5
# A rank polls at full speed for this long, which covers a step's waits. After that it sleeps between polls.
_BUSY_SECONDS = 0.5
_NAP_SECONDS = 0.001
_OUTPUT_SECONDS = 0.2  # for the launcher to pass on an error's text before the abort kills it
_give_way = getattr(os, "sched_yield", lambda: time.sleep(0))


class Topic(enum.IntEnum):
    STARTING_A_STEP = enum.auto()
    FINISHING_A_STEP = enum.auto()
    CHECKING_FOR_A_STOP = enum.auto()
    STARTING_TO_TRAIN = enum.auto()
    STARTING_A_PASS = enum.auto()
    FINISHING_TRAINING = enum.auto()
    TESTING = enum.auto()
    RESTORING = enum.auto()
    EXITING = enum.auto()

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


class World:
    """A job of one process. `MpiWorld` is a job of several."""

    rank, size = 0, 1

    def gather(self, topic: Topic, *numbers: float) -> list[list[float]]:
        """Each rank's `numbers`."""
        return [list(numbers)]

    def sums(self, topic: Topic, *numbers: float) -> list[float]:
        return [sum(column) for column in zip(*self.gather(topic, *numbers), strict=True)]

    def broadcast(self, topic: Topic, value: T) -> T:
        """Rank 0's `value`."""
        return value


class MpiWorld(World):
    def __init__(self, ranks: int) -> None:
        purpose = f"Training on {ranks} ranks"
        try:
            self._mpi = _optional.require("mpi4py.MPI", package="mpi4py", purpose=purpose)
        except RuntimeError as error:  # mpi4py is there, and found no MPI library
            cause = str(error).partition("\n")[0]  # the rest lists every path that was tried
            raise MissingDependencyError(f"{purpose} needs an MPI library ({cause}). Run: pip install mpich") from error
        from mpi4py.util import pkl5  # its messages may exceed 2 GiB

        self._ranks = pkl5.Intracomm(self._mpi.COMM_WORLD.Dup())  # apart from the user's own messages
        self.rank, self.size = self._ranks.Get_rank(), self._ranks.Get_size()
        if self.size != ranks:
            raise StateError(
                f"The launcher started {ranks} ranks, but MPI sees {self.size}. "
                "Use the mpiexec of the MPI library that mpi4py loads, or the --mpi of srun that suits that library."
            )
        self._broken = False

    def gather(self, topic: Topic, *numbers: float) -> list[list[float]]:
        with self.lockstep():
            rows = self._exchange(topic, *numbers)
            for rank, row in enumerate(rows):
                if row[0] != topic:
                    raise StateError(self._disagreement(topic, rank, Topic(int(row[0]))))
        return [row[1 : 1 + len(numbers)] for row in rows]

    def broadcast(self, topic: Topic, value: T) -> T:
        self.gather(topic)
        with self.lockstep():
            received: T = self._ranks.bcast(value)
        return value if self.rank == 0 else received

    def collect(self, value: T) -> list[T]:
        """Each rank's `value`, within a conversation."""
        return self._ranks.allgather(value)

    def start_sum(self, values: np.ndarray[Any, Any]) -> Any:
        """Begin to add up `values` over the ranks, in place, within a conversation. Pass the result to `wait`."""
        return self._ranks.Iallreduce(self._mpi.IN_PLACE, values)

    def progress(self, requests: list[Any]) -> bool:
        """Whether `requests` are done. MPI moves their data only while it is being called."""
        return bool(self._mpi.Request.Testall(requests))

    def wait(self, requests: list[Any]) -> None:
        """Unlike MPI's own wait, this lets signal handlers run, and other ranks on the same core."""
        busy_until = time.monotonic() + _BUSY_SECONDS
        while not self.progress(requests):
            if time.monotonic() < busy_until:
                _give_way()
            else:
                time.sleep(_NAP_SECONDS)

    @contextlib.contextmanager
    def lockstep(self) -> Iterator[None]:
        """A block that every rank has to finish, because the others wait for it there."""
        if self._broken:
            raise StateError("An earlier error left the ranks out of step, so this job cannot go on.")
        try:
            yield
        except BaseException:
            self._broken = True
            raise

    def _exchange(self, topic: Topic, *numbers: float) -> list[list[float]]:
        own, rows = np.zeros(1 + _MOST_NUMBERS), np.empty((self.size, 1 + _MOST_NUMBERS))
        own[: 1 + len(numbers)] = topic, *numbers
        self.wait([self._ranks.Iallgather(own, rows)])
        return rows.tolist()

    def _disagreement(self, topic: Topic, rank: int, theirs: Topic) -> str:
        if theirs is Topic.EXITING:
            return f"Rank {rank} exited while rank {self.rank} was {topic}. If it failed, its own error says why."
        return (
            f"Rank {self.rank} is {topic} while rank {rank} is {theirs}. "
            "All ranks must read the same batches, and call train, test and restore alike."
        )

    def leave(self) -> None:
        if not self._broken:
            self._exchange(Topic.EXITING)
            return
        time.sleep(_OUTPUT_SECONDS)
        self._mpi.COMM_WORLD.Abort(1)


@functools.cache
def world() -> World:
    """The job that this process is part of. MPI starts here, and only under a launcher."""
    if pitfall := _launch.pitfall():
        warn(pitfall, RuntimeWarning)
    ranks = _launch.place()[1]
    return MpiWorld(ranks) if ranks > 1 else World()


@atexit.register
def _say_goodbye() -> None:
    """Even a rank that never got to train joins the job to leave it, or the others would wait for MPI to start."""
    mpi = sys.modules.get("mpi4py.MPI")
    if not _launch.is_rank() or (mpi and mpi.Is_finalized()):
        return
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    with contextlib.suppress(SingaError):  # MPI is missing or unfit, on all ranks alike
        if isinstance(job := world(), MpiWorld):
            job.leave()
