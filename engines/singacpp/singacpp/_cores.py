"""How many threads this process may keep busy."""

import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from singa.errors import EngineError


def default_count(environment: Mapping[str, str]) -> int:
    """Return ``SINGA_NUM_THREADS``, else ``OMP_NUM_THREADS``, else the usable cores within any cgroup quota."""
    if text := environment.get("SINGA_NUM_THREADS", "").strip():
        count = _positive_integer(text)
        if count is None:
            raise EngineError(f"SINGA_NUM_THREADS must be a whole number of at least 1, got {text!r}.")
        return count
    # As in OpenMP, this variable may be a list, and an invalid value is ignored.
    count = _positive_integer(environment.get("OMP_NUM_THREADS", "").split(",")[0])
    # Under MPI, singa narrows each rank's affinity mask, and sets this to the number of ranks that share the quota.
    ranks = _positive_integer(environment.get("SINGA_LOCAL_RANKS", "")) or 1
    return count or min([_usable_cores(), *(max(quota // ranks, 1) for quota in quotas(Path("/")))])


def _positive_integer(text: str) -> int | None:
    try:
        return int(text) if int(text) > 0 else None
    except ValueError:
        return None


def _usable_cores() -> int:
    """Count the cores in the affinity mask. Hyper-threads count as one, since they share the multipliers."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    cpus = Path("/sys/devices/system/cpu")
    return len({_read(cpus / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in os.sched_getaffinity(0)})


def quotas(root: Path) -> Iterator[int]:
    """Yield the CPU quota, in whole cores, of each cgroup (v1 or v2) that this process is in or under."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = PurePosixPath(path.lstrip("/"))
        for ancestor in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controllers / ancestor
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            numbers = [_positive_integer(word) for name in names for word in _read(folder / name).split()]
            match numbers:
                case [int(quota), int(period)]:
                    yield max(1, math.floor(quota / period + 0.5))


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
