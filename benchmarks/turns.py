"""Timing contestants that share one process."""

import os
import time
from collections.abc import Callable, Mapping

THREADS = int(os.environ.get("SINGA_NUM_THREADS") or len(os.sched_getaffinity(0)))
SETTLING_SECONDS = 0.3  # for the previous contestant's threads to stop spinning


def seconds_in_turns(
    contestants: Mapping[str, Callable[[], object]], rounds: int, repeats: int = 1
) -> dict[str, list[float]]:
    """Return each contestant's times. They take turns, so that a slow spell of the machine affects all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, action in contestants.items():
            time.sleep(SETTLING_SECONDS)
            for _ in range(repeats):
                start = time.perf_counter()
                action()
                seconds[name].append(time.perf_counter() - start)
    return seconds
