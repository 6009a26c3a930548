"""Threads for reading data, without PyTorch. Polars, NumPy and Pillow release the GIL while they compute."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, chain


def cores() -> int:
    return os.process_cpu_count() or 1


def in_threads[T, R](work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Map `work` over `items` in order. Few are read ahead, so they need not all fit in memory."""
    if threads == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(work, items, buffersize=threads + 1)


def in_batches[T, R](work: Callable[[T], R], items: Iterable[T], size: int) -> list[R]:
    """The same on all cores, for work so quick that handing each item to a thread would slow it down."""
    batches = in_threads(lambda batch: [*map(work, batch)], batched(items, size, strict=False), cores())
    return [*chain.from_iterable(batches)]
