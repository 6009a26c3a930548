"""Spreading independent pieces of work over the cores, one piece to a core."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import torch

from unfed.threads import cores

T = TypeVar("T")
R = TypeVar("R")

_worker = threading.local()


def spread(work: Callable[[T], R], items: Sequence[T], *, together: bool, small: bool) -> list[R]:
    """`work` on each item; side by side if `together`. Small work gains nothing from PyTorch's own threads.

    Those threads wait for each other at every operation, so a core is left free: were another
    program to take one of theirs, training would all but stop.
    """
    if hasattr(_worker, "stop"):
        return [work(item) for item in items]
    workers = max(1, min(cores(), len(items))) if together else 1
    threads = 1 if small else max(1, (cores() - 1) // workers)
    with _torch_threads(threads):
        if workers == 1:
            return [work(item) for item in items]
        stop = threading.Event()

        def run(item: T) -> R:
            _worker.stop = stop
            check_interrupt()
            if torch.get_num_threads() != threads:
                torch.set_num_threads(threads)
            return work(item)

        futures = [_pool(os.getpid()).submit(run, item) for item in items]
        try:
            return [future.result() for future in futures]
        finally:
            stop.set()
            wait(futures)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Kept, as a new thread's first matrix products are slow. A forked process gets its own."""
    return ThreadPoolExecutor(cores(), "unfed")


def check_interrupt() -> None:
    """Lets long work in a thread end soon after Ctrl-C, or after another piece has failed."""
    if hasattr(_worker, "stop") and _worker.stop.is_set():
        raise CancelledError


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
