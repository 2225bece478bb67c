"""Runs work ahead on several threads, without letting them change its order."""

import contextvars
import functools
import os
import queue
import threading
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")

SLICE_ROWS = 1 << 18
"""About as many rows as a core's cache holds."""


def cores() -> int:
    """How many cores this process may use, up to the 16 that input can keep busy."""
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return min(len(usable) or os.cpu_count() or 1, 16)


def run_ahead(
    tasks: Iterable[Callable[[], T]], *, threads: int, ahead: int
) -> Generator[T, None, None]:
    """Yields the result of each task in order, while up to `ahead` later ones are under way.

    `tasks` is itself drawn on a thread, so it may be slow. An error surfaces in its turn.
    """
    futures: queue.SimpleQueue[Future[T] | None] = queue.SimpleQueue()
    room, stopped = threading.Semaphore(ahead), threading.Event()
    pool = ThreadPoolExecutor(threads, thread_name_prefix="jctr-input")

    def submit_all() -> None:
        try:
            for task in tasks:
                room.acquire()
                if stopped.is_set():
                    break
                futures.put(pool.submit(task))
        except Exception as error:
            failed: Future[T] = Future()
            failed.set_exception(error)
            futures.put(failed)
        finally:
            if isinstance(tasks, Generator):
                tasks.close()
            futures.put(None)

    feeder = threading.Thread(target=submit_all, name="jctr-feeder", daemon=True)
    feeder.start()
    try:
        while (future := futures.get()) is not None:
            result = future.result()
            room.release()
            yield result
    finally:
        stopped.set()
        room.release()
        pool.shutdown(wait=False, cancel_futures=True)


def in_any_order(items: Iterable[T], wanted: Collection[int]) -> Callable[[int], T]:
    """Lets threads take each of the `wanted` items once, by its place. The first to ask for one
    draws it, and any before it. An error goes to all who ask for that item or a later one."""
    numbered, lock = enumerate(items), threading.Lock()
    drawn: dict[int, T] = {}
    errors: list[Exception] = []

    def take(place: int) -> T:
        with lock:
            while place not in drawn:
                if errors:
                    raise errors[0]
                try:
                    at, item = next(numbered)
                    drawn.update({at: item} if at in wanted else {})
                except Exception as error:
                    errors.append(error)
            return drawn.pop(place)

    return take


def map_parallel(work: Callable[[U], T], items: Sequence[U]) -> Iterator[T]:
    """`map` on all cores."""
    if len(items) <= 1:
        return map(work, items)
    tasks = (functools.partial(work, item) for item in items)
    return run_ahead(tasks, threads=cores(), ahead=2 * cores())


def map_slices(work: Callable[..., T], *arrays: Any, size: int | None = None) -> Iterator[T]:
    """`work` on each slice of some arrays of one length, on all cores."""
    rows = size or SLICE_ROWS
    starts = range(0, max(len(arrays[0]), 1), rows)
    return map_parallel(lambda at: work(*(x[at : at + rows] for x in arrays)), starts)


def in_background(work: Callable[..., T], *arguments: Any) -> Future[T]:
    """Starts some work on a thread of its own, with the caller's context variables."""
    pool = ThreadPoolExecutor(1, "jctr-background")
    future = pool.submit(contextvars.copy_context().run, work, *arguments)
    pool.shutdown(wait=False)
    return future
