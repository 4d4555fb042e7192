"""One pass over a reader, as batches that are ready for the model. For a GPU they are uploaded ahead of their step."""

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Generator
from typing import TypeAlias

import numpy as np

from singa._overrides import is_customised
from singa.engine.device import Device
from singa.reader import Pass, Reader
from singa.reader.internal import SKIPPED, Prefetchable, batches, prefetched
from singa.trainer._feeding import Fed, Feeder

Pending: TypeAlias = Callable[[], Fed]
"""Returns a batch, or raises what is wrong with it. So a batch that is never used raises nothing."""

_SMALLEST_UPLOAD = 64 << 10  # bytes; a smaller column is uploaded in less time than it takes to hand over


def pending_batches(
    reader: Reader, current: Pass, feeder: Feeder, device: Device, title: str, *, held: bool = False
) -> Generator[Pending | None, None, None]:
    """An item for each batch. Those that a resumed run skips give None, so that the caller may stop meanwhile.

    `title` and a batch's number name it in errors. With `held`, the caller keeps a batch while it takes the next ones.
    """
    if isinstance(reader, Prefetchable) and is_customised(device, Device, "upload_ahead"):
        return _ahead(_in_turn(reader, current, feeder, title), device)
    return _in_turn(reader, current, feeder, title, copied=held)


def _in_turn(
    reader: Reader, current: Pass, feeder: Feeder, title: str, *, copied: bool = False
) -> Generator[Pending | None, None, None]:
    def feed_copy(batch: object, where: str, current: Pass) -> Fed:
        return copy.deepcopy(feeder.feed(batch, where, current))  # a reader may reuse its arrays

    feed, numbers = feed_copy if copied else feeder.feed, itertools.count(current.skip)
    with contextlib.closing(batches(reader, current)) as items:
        for batch in items:
            yield None if batch is SKIPPED else functools.partial(feed, batch, f"{title} {next(numbers)}", current)


def _ahead(items: Generator[Pending | None, None, None], device: Device) -> Generator[Pending | None, None, None]:
    """Stack, check and upload the next two batches in a thread."""
    from concurrent.futures import ThreadPoolExecutor

    def start() -> Generator[Pending | None, None, None]:
        with contextlib.closing(items):
            for pending in items:
                yield pending and uploader.submit(_uploading, pending, device).result

    # The reader's thread may block for ever, so it is never joined. This one is, as it must not outlive the driver.
    with ThreadPoolExecutor(1, "singa-uploader") as uploader:
        yield from prefetched(start, 1)


def _uploading(pending: Pending, device: Device) -> Fed:
    """Only float32 columns reach a device as they are: others are converted first, or stay on the host."""
    fed, uploads = pending(), []
    for column in *fed.x.values(), fed.y:
        if type(column) is np.ndarray and column.dtype == np.float32 and column.nbytes >= _SMALLEST_UPLOAD:
            in_memory_order = column.transpose(np.argsort(column.strides)[::-1])
            if in_memory_order.flags.c_contiguous:
                uploads.append(device.upload_ahead(in_memory_order))
    return fed._replace(uploads=uploads)
