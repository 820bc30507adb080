"""Running streams of batches side by side, with few batches in flight. No thread outlives its call."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeVar

import pyarrow as pa

from tableferry.support.memory import release_freed

T = TypeVar("T")
R = TypeVar("R")

_END = object()
_MOST_QUEUED = 2  # besides which, each stream that waits for room has an item ready
# Only a very long row makes a batch so large, and one of those at a time is enough.
_MOST_BYTES_AHEAD = 32 << 20


class _Abandoned(Exception):
    """Another stream has failed, so this one need not go on."""


def merged(streams: Sequence[Iterable[T]]) -> Generator[T, None, None]:
    """The items of all the streams, each read a step ahead in a thread of its own. One stream keeps its order.

    No stream is read past a very large item until the caller is done with that. Close it when done, as with
    `contextlib.closing`.
    """
    # With each item, what its stream waits on before it reads another, if it does.
    ready: SimpleQueue[tuple[object, threading.Semaphore | None]] = SimpleQueue()
    room = threading.Semaphore(min(len(streams), _MOST_QUEUED))
    pauses = [threading.Semaphore(0) for _ in streams]
    stopped = threading.Event()

    def pump(stream: Iterable[T], pause: threading.Semaphore) -> None:
        try:
            for item in stream:
                room.acquire()
                if stopped.is_set():
                    return
                is_large = isinstance(item, pa.RecordBatch) and item.get_total_buffer_size() > _MOST_BYTES_AHEAD
                if is_large:
                    release_freed()  # the copies that were made on its way here
                ready.put((item, pause if is_large else None))
                if is_large:
                    del item
                    pause.acquire()
                    release_freed()
                    if stopped.is_set():
                        return
            ready.put((_END, None))
        except BaseException as error:
            ready.put((error, None))
        finally:
            _close(stream)

    threads = [threading.Thread(target=pump, args=pair, daemon=True) for pair in zip(streams, pauses, strict=True)]
    for thread in threads:
        thread.start()
    try:
        running = len(threads)
        while running:
            item, paused = ready.get()
            if item is _END:
                running -= 1
                continue
            if isinstance(item, BaseException):
                raise item
            room.release()
            yield item  # type: ignore[misc]
            if paused:
                paused.release()
    finally:
        stopped.set()
        room.release(len(threads) + 1)
        for pause in pauses:
            pause.release()
        for thread in threads:
            thread.join()


def each(streams: Sequence[Iterable[T]], consume: Callable[[int, Iterator[T]], R]) -> list[R]:
    """`consume(index, stream)` for all the streams at once. The first failure stops the others and is raised."""
    failures: list[BaseException] = []

    def until_failure(stream: Iterable[T]) -> Iterator[T]:
        for item in stream:
            if failures:
                raise _Abandoned
            yield item

    def run(index: int) -> R:
        # Several streams keep the cores busy as they are. A lone one is read while it is being consumed.
        stream = merged(streams) if len(streams) == 1 else streams[index]
        try:
            return consume(index, until_failure(stream))
        except BaseException as error:
            failures.append(error)
            raise
        finally:
            _close(stream)

    if len(streams) == 1:
        return [run(0)]
    with ThreadPoolExecutor(len(streams)) as threads:
        results = [threads.submit(run, index) for index in range(len(streams))]
    if failures:
        raise failures[0]
    return [result.result() for result in results]


def mapped(
    work: Callable[[T], R], items: Iterable[T], threads: int, bytes_of: Callable[[T], int]
) -> Generator[R, None, None]:
    """`map`, on so many threads, and no further ahead than they need or than a very large item. Close it when done."""
    pool = ThreadPoolExecutor(threads)
    running: deque[Future[R]] = deque()
    try:
        for item in items:
            if threads == 1 or bytes_of(item) > _MOST_BYTES_AHEAD:
                while running:
                    yield running.popleft().result()
                yield work(item)
            else:
                running.append(pool.submit(work, item))
            del item
            if len(running) >= threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        _close(items)


def _close(stream: Iterable[object]) -> None:
    """At once, since a stream that is left open holds a connection which another may be waiting for."""
    if isinstance(stream, Generator):
        stream.close()
