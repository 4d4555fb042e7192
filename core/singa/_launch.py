"""This process's place in an MPI job, from what the launcher left in the environment, and its share of the host.

``import singa`` runs this before NumPy and the engines size their thread pools, so it imports next to nothing.
"""

import os

Place = tuple[int, int, int, int]
"""The rank, the number of ranks, and the same two within the host. A number of ranks is 0 where it is not known."""

_MPICH = "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"  # other PMI launchers set only the first two
_OPEN_MPI = "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"
_FROM_MPI = "SINGA_RANK", "SINGA_RANKS", "SINGA_LOCAL_RANK", "SINGA_LOCAL_RANKS"
_LOCAL_RANKS = _FROM_MPI[3]  # it also tells engines how many processes draw on this host's CPU quota
_RANK_PROCESS = "SINGA_RANK_PROCESS"
_ALONE = 0, 1, 0, 1


def place() -> Place:
    """``(rank, ranks, local rank, local ranks)``."""
    rank, ranks, local_rank, local_ranks = _from_environment()
    return rank, max(ranks, rank + 1), local_rank, max(local_ranks, 1)


def _from_environment() -> Place:
    for names in _FROM_MPI, _OPEN_MPI, _MPICH:
        rank, ranks, local_rank, local_ranks = (_number(name) for name in names)
        if ranks == 1:
            return _ALONE
        if ranks:
            by_srun = not local_ranks and ranks == _number("SLURM_STEP_NUM_TASKS")
            return _from_srun() if by_srun else (rank, ranks, local_rank, local_ranks)
    if "PMIX_RANK" not in os.environ:
        return _ALONE
    by_srun = os.environ.get("PMIX_NAMESPACE", "").startswith("slurm.")
    return _from_srun() if by_srun else (_number("PMIX_RANK"), 0, 0, 0)


def _from_srun() -> Place:
    tasks_by_host: list[int] = []
    for group in filter(None, os.environ.get("SLURM_STEP_TASKS_PER_NODE", "").split(",")):  # such as "4(x2),3"
        tasks, _, hosts = group.removesuffix(")").partition("(x")
        tasks_by_host += [int(tasks)] * int(hosts or 1)
    local_ranks = dict(enumerate(tasks_by_host)).get(_number("SLURM_NODEID"), 0)
    return _number("SLURM_PROCID"), _number("SLURM_STEP_NUM_TASKS"), _number("SLURM_LOCALID"), local_ranks


def ask_mpi_if_untold() -> None:
    """Ask MPI for the place if the launcher has not set all of it. It is collective, so ``import singa`` calls it."""
    if _from_environment()[3]:
        return
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        return  # training reports it, with the cure
    job = MPI.COMM_WORLD
    host = job.Split_type(MPI.COMM_TYPE_SHARED)
    if job.size >= place()[1]:  # or else this MPI does not fit the launcher, which training reports too
        os.environ.update(zip(_FROM_MPI, map(str, (job.rank, job.size, host.rank, host.size)), strict=True))


def pitfall() -> str | None:
    """A warning with its cure, if the launcher has a default in force that the user is unlikely to want."""
    rank, ranks, _, local_ranks = place()
    if _number(_OPEN_MPI[1]):
        is_default = "OMPI_MCA_hwloc_base_binding_policy" not in os.environ and hasattr(os, "sched_getaffinity")
        if rank == 0 and is_default and len(_cores(os.sched_getaffinity(0))) == 1:
            share = len(_cores(os.sched_getaffinity(os.getppid()))) // local_ranks
            if share > 1:
                return f"Open MPI has bound each rank to one core, and each could have {share}. Add --bind-to none."
    elif ranks == 1 and (tasks := _number("SLURM_STEP_NUM_TASKS")) > 1 and not _number("SLURM_PROCID"):
        return (
            f"srun started {tasks} tasks without MPI, so each trains a model of its own. "
            "To train one together, add --mpi=pmix for Open MPI, or --mpi=pmi2 for MPICH."
        )
    return None


def is_rank() -> bool:
    """Whether this is a rank's own process, and not a child that has inherited its environment."""
    own = str(os.getpid())
    return place()[1] > 1 and os.environ.setdefault(_RANK_PROCESS, own) == own


def share_cores() -> None:
    """Keep this process to its part of the host's cores, unless the launcher has done so."""
    _, _, local_rank, local_ranks = place()
    if not is_rank() or local_ranks == 1:
        return
    os.environ[_LOCAL_RANKS] = str(local_ranks)
    if not hasattr(os, "sched_setaffinity"):
        os.environ.setdefault("OMP_NUM_THREADS", str(max((os.cpu_count() or 1) // local_ranks, 1)))
        return
    allowed = os.sched_getaffinity(0)
    if allowed != os.sched_getaffinity(os.getppid()):
        return
    if part := cores_of(local_rank, local_ranks, _cores(allowed)):
        os.sched_setaffinity(0, part)
    else:
        os.environ.setdefault("OMP_NUM_THREADS", "1")


def cores_of(local_rank: int, local_ranks: int, cores: list[list[int]]) -> list[int]:
    """The CPUs of one rank, or none if the ranks outnumber the cores. All get as many: the slowest sets the pace."""
    each = len(cores) // local_ranks
    return [cpu for core in cores[local_rank * each : (local_rank + 1) * each] for cpu in core]


def _cores(cpus: set[int]) -> list[list[int]]:
    """`cpus`, with the hyper-threads of each core together."""
    cores: dict[object, list[int]] = {}
    for cpu in sorted(cpus):
        try:
            with open(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") as file:
                cores.setdefault(file.read(), []).append(cpu)
        except OSError:
            cores[cpu] = [cpu]
    return list(cores.values())


def _number(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else 0
