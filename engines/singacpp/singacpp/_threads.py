"""How many threads the kernels use."""

import operator

from singa.errors import ArgumentError, ArgumentTypeError


def get_num_threads() -> int:
    """Return the maximum number of threads that one kernel uses, the calling thread included."""
    from singacpp._native import lib

    return int(lib.thread_count())


def set_num_threads(count: int) -> None:
    """Set the maximum number of threads that one kernel uses, for the whole process.

    Results repeat bit for bit for a given count, and agree to rounding between counts.

    >>> before = get_num_threads()
    >>> set_num_threads(1)
    >>> get_num_threads()
    1
    >>> set_num_threads(before)"""
    from singacpp._native import lib

    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise ArgumentTypeError(f"set_num_threads: count must be an integer, got {count!r}.")
    if not 1 <= operator.index(count) <= lib.MAX_THREADS:
        raise ArgumentError(f"set_num_threads: count must be from 1 to {lib.MAX_THREADS}, got {count}.")
    lib.set_thread_count(operator.index(count))
