"""A worker process: ``python -m peers MODULE VARIANT FOLDER``.

It answers the first line of its input with the net's scores. Each later line is a number of seconds to run steps for,
and the answer is their times and the peak memory.
"""

import importlib
import itertools
import json
import os
import resource
import sys
import time
from pathlib import Path

from peers import Job


def peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, ru_maxrss starts at the parent's size
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a framework prints stays out of the answers
    module, variant, folder = sys.argv[1:]
    peer = importlib.import_module(f"peers.{module}")
    sys.stdin.readline()  # all workers import at once, and then warm up one at a time
    runner = peer.prepare(Job(Path(folder)), variant)
    for _ in range(3):
        runner.step()
    print(json.dumps(runner.scores.tolist()), file=answers, flush=True)
    for line in sys.stdin:
        runner.step()  # not timed: the other contestants have evicted the caches
        marks = [time.perf_counter()]
        while marks[-1] - marks[0] < float(line):
            runner.step()
            marks.append(time.perf_counter())
        times = [end - start for start, end in itertools.pairwise(marks)]
        print(json.dumps([times, peak_megabytes()]), file=answers, flush=True)


main()
