"""The decorators that work ahead in threads."""

import contextlib
import functools
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple

from singa import _checks
from singa.reader._decorators import require_function
from singa.reader._source import Reader, iterate, require_reader, thread_context


class Prefetchable:
    """Marks a reader that may be read ahead of the training: no handler steers it or changes its arrays."""


class _Uploaded(Prefetchable):
    def __init__(self, read: Reader) -> None:
        self._read = read

    def __call__(self) -> Iterable[Any]:
        return self._read()


class _End(NamedTuple):
    error: BaseException | None


def buffered(reader: Reader, size: int, *, upload: bool = False) -> Reader:
    """The same items in the same order, read up to `size` ahead by a thread. Its exceptions reach the caller.

    With `upload`, the items are batches, and a trainer may take two more to copy them to its GPU ahead of their steps.
    A batch's arrays must then stay unchanged until its step is over.
    """
    require_reader("buffered: reader", reader)
    read = functools.partial(prefetched, reader, _checks.integer("buffered: size", size))
    return _Uploaded(read) if _checks.boolean("buffered: upload", upload) else read


def xmap_readers(
    mapper: Callable[[Any], Any], reader: Reader, process_num: int, buffer_size: int, order: bool = False
) -> Reader:
    """``mapper(item)`` on `process_num` threads, with up to `buffer_size` results waiting.

    The order is kept whatever `order` says, because ranks and resumed runs have to see the same one.
    """
    require_function("xmap_readers: mapper", mapper)
    require_reader("xmap_readers: reader", reader)
    threads = _checks.integer("xmap_readers: process_num", process_num)
    ahead = _checks.integer("xmap_readers: buffer_size", buffer_size) + threads

    def read() -> Iterator[Any]:
        from concurrent.futures import ThreadPoolExecutor

        pool = ThreadPoolExecutor(threads, "singa-mapper")
        futures = prefetched(lambda: (pool.submit(mapper, item) for item in iterate(reader)), ahead)
        try:
            for future in futures:
                yield future.result()
        finally:
            futures.close()
            pool.shutdown(wait=False, cancel_futures=True)

    return read


def prefetched(reader: Reader, size: int) -> Generator[Any, None, None]:
    """The reader's items, which a thread reads into a queue of `size`. Closing this stops the thread."""
    waiting: queue.Queue[Any] = queue.Queue(size)
    unwanted = threading.Event()

    def produce() -> None:
        end = _End(None)
        try:
            with contextlib.closing(iterate(reader)) as items:
                for item in items:
                    waiting.put(item)
                    if unwanted.is_set():
                        break
        except BaseException as error:
            end = _End(error)
        if not unwanted.is_set():
            waiting.put(end)

    threading.Thread(target=thread_context().run, args=[produce], name="singa-reader", daemon=True).start()
    try:
        while not isinstance(item := waiting.get(), _End):
            yield item
        if item.error:
            raise item.error
    finally:
        unwanted.set()
        while not waiting.empty():  # makes room for the one item that the thread may still put
            waiting.get()
