"""One pass over a reader, as batches that are ready for the model. For a GPU they are uploaded ahead of their step."""

import contextlib
import copy
import functools
import itertools
import threading
from collections.abc import Callable, Generator, Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from singa._overrides import is_customised
from singa.engine.device import Device
from singa.reader import Pass, Reader
from singa.reader.internal import SKIPPED, Prefetchable, batches, prefetched
from singa.trainer._feeding import Fed, Feeder

Pending: TypeAlias = Callable[[], Fed]
"""Returns a batch, or raises what is wrong with it. So a batch that is never used raises nothing."""
PendingBatches: TypeAlias = Generator[Pending | None, None, None]
"""Batches that a resumed run skips are None, so that the caller may stop meanwhile."""

_SMALLEST_UPLOAD = 64 << 10  # bytes; a smaller column is uploaded in less time than it takes to hand over


def pending_batches(
    reader: Reader, current: Pass, feeder: Feeder, device: Device, title: str, *, per_step: int = 1
) -> PendingBatches:
    """The batches of one pass, of which the caller takes `per_step` at a time. Errors name them by `title`."""
    is_wanted = isinstance(reader, Prefetchable) and is_customised(device, Device, "upload_ahead")
    if is_wanted and threading.main_thread().is_alive():  # after that, Python may refuse to start a thread
        return _ahead(_in_turn(reader, current, feeder, title), device, per_step)
    return _in_turn(reader, current, feeder, title, copied=per_step > 1)


def _in_turn(reader: Reader, current: Pass, feeder: Feeder, title: str, *, copied: bool = False) -> PendingBatches:
    def feed_copy(batch: object, where: str, current: Pass) -> Fed:
        return copy.deepcopy(feeder.feed(batch, where, current))  # a reader may reuse its arrays

    feed, numbers = feed_copy if copied else feeder.feed, itertools.count(current.skip)
    with contextlib.closing(batches(reader, current)) as items:
        for batch in items:
            yield None if batch is SKIPPED else functools.partial(feed, batch, f"{title} {next(numbers)}", current)


def _ahead(items: PendingBatches, device: Device, per_step: int) -> PendingBatches:
    """Stack, check and upload the next two batches in a thread. An upload is dropped once its step is over."""
    uploads: dict[int, list[object]] = {}  # by the batch's number
    is_open, lock = True, threading.Lock()

    def prepared(number: int, pending: Pending) -> Pending:
        try:
            fed = pending()
        except Exception:
            return pending  # it raises again if the training gets that far
        with lock:
            if is_open:
                uploads[number] = list(map(device.upload_ahead, _sent_unchanged(fed)))
        return lambda: fed

    def prepare_all() -> PendingBatches:
        with contextlib.closing(items):
            for number, pending in enumerate(items):
                yield pending and prepared(number, pending)

    try:
        with contextlib.closing(prefetched(prepare_all, 1)) as ready:
            for number, pending in enumerate(ready):
                uploads.pop(number - per_step, None)
                yield pending
    finally:
        with lock:  # the thread may be stuck in the reader and outlive the pass, but it must leave the device alone
            is_open = False
            uploads.clear()


def _sent_unchanged(fed: Fed) -> Iterator[NDArray[np.float32]]:
    """The large columns whose bytes go to the device as they are. Others are converted first, or stay on the host."""
    for column in *fed.x.values(), fed.y:
        if type(column) is np.ndarray and column.dtype == np.float32 and column.nbytes >= _SMALLEST_UPLOAD:
            in_memory_order = column.transpose(np.argsort(column.strides)[::-1])
            if in_memory_order.flags.c_contiguous:
                yield in_memory_order
