"""Spreading independent pieces of numerical work over the cores, one piece to a core."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from functools import cache

from unfed.runtime.numerics import pinned
from unfed.runtime.threads import cores

_worker = threading.local()


@pinned()
def spread[T, R](work: Callable[[T], R], items: Sequence[T], *, together: bool) -> list[R]:
    """Map `work` over `items`, in parallel if `together`. Either way the results have the same bits."""
    if not together or min(free_cores(), len(items)) < 2:
        return [work(item) for item in items]
    stop = threading.Event()

    @pinned()
    def run(item: T) -> R:
        _worker.stop = stop
        check_interrupt()
        return work(item)

    pool = _pool(os.getpid(), cores())
    futures = [pool.submit(run, item) for item in items]
    try:
        return [future.result() for future in futures]
    finally:
        stop.set()
        wait(futures)


def free_cores() -> int:
    """Over how many `spread` would go. Inside one of its pieces, the other cores are taken."""
    return 1 if hasattr(_worker, "stop") else cores()


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Cached, as a new thread's first matrix products are slow. A forked process gets its own."""
    return ThreadPoolExecutor(threads, "unfed")


def check_interrupt() -> None:
    """Raise `CancelledError` in a worker thread after Ctrl-C, or after another piece has failed."""
    if hasattr(_worker, "stop") and _worker.stop.is_set():
        raise CancelledError
