"""Cutting each lane's rows into batches, and laying the lanes' batches side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import ceil, prod

import numpy as np
import torch
from torch import Tensor

from unfed.models.feed import Feed, gather
from unfed.runtime.parallel import check_interrupt
from unfed.runtime.tensors import Array
from unfed.targets.base import Target

_CHUNK_NUMBERS = 2**20


@dataclass(frozen=True, eq=False)
class Schedule:
    """One lane's batches. Each is full length; `shares` is 1/size for its real rows and 0 for filler."""

    feed: Feed
    scaler: Array
    targets: Array
    picks: Array
    """[step, row]: positions in `feed.rows`."""
    shares: Array
    teacher: Array | None = None
    """[position, outcome]: log-probabilities to distil."""


@dataclass(frozen=True)
class Chunk:
    """Some consecutive steps of the lanes that still have any. Tensors start [lane, step]."""

    lanes: list[int]
    """How many lanes are still running, at each step."""
    inputs: Tensor
    labels: Tensor
    """[lane, step, outcome, row]: each real row's share of its batch, at its true outcomes."""
    teacher: Tensor | None
    shares: Array
    """[lane, step, row]: as in `Schedule`."""

    def batches(self, pads: bool, *others: Tensor) -> Iterator[tuple[int, Sequence[Tensor]]]:
        """Each step's number of lanes, with its inputs and its slices of `others`."""
        steps = zip(self.inputs.unbind(1), *(other.unbind(1) for other in others), strict=True)
        sizes = None if pads else (self.shares[0] > 0).sum(1).tolist()
        for step, (lanes, tensors) in enumerate(zip(self.lanes, steps, strict=True)):
            if sizes is not None:
                size = max(sizes[step], 2)  # batch normalisation can't do with one row
                yield lanes, [tensors[0][:, :size], *(other[..., :size] for other in tensors[1:])]
            else:
                yield lanes, tensors if lanes == len(self.inputs) else [tensor[:lanes] for tensor in tensors]


@lru_cache(maxsize=128)
def _layout(rows: int, batch_size: int, epochs: int) -> tuple[Array, Array]:
    """Batches of nearly equal size, so that no last batch of one or two rows takes a full step."""
    steps = ceil(rows / batch_size)
    # Lanes share a stack only at one width, so that is the batch size unless the filler would be most of it.
    width = max(2, min(batch_size, max(256, 1 << rows.bit_length())))
    positions = np.arange(steps * width, dtype=np.int32).reshape(-1, steps).T
    real = positions < rows
    return positions % rows, np.tile((real / real.sum(1, keepdims=True)).astype(np.float32), (epochs, 1))


def make_batches(
    rows: int, batch_size: int, epochs: float, random: np.random.Generator
) -> tuple[Array, Array]:
    """The picks and shares of a `Schedule`, shuffled anew for each epoch."""
    positions, shares = _layout(rows, batch_size, ceil(epochs))
    picks = np.empty((ceil(epochs), *positions.shape), np.int32)
    for epoch in picks:
        epoch[:] = random.permutation(rows)[positions]
    steps = ceil(epochs * len(positions))
    return picks.reshape(-1, positions.shape[1])[:steps], shares[:steps]


def chunks(schedules: Sequence[Schedule], target: Target, classes: int) -> Iterator[Chunk]:
    """The steps of `schedules`, which come longest first, a cache-sized piece at a time."""
    ends = np.array([len(schedule.picks) for schedule in schedules])
    width, features = schedules[0].picks.shape[1], schedules[0].feed.features
    start = 0
    while start < ends[0]:
        check_interrupt()
        running = schedules[: int((ends > start).sum())]
        numbers = len(running) * width * max(prod(features.shape[1:]), classes)
        steps = min(max(1, _CHUNK_NUMBERS // numbers), int(ends[0]) - start)
        shares = np.zeros((len(running), steps, width), np.float32)
        first = running[0]
        targets = np.zeros(shares.shape + first.targets.shape[1:], first.targets.dtype)
        teacher = (
            None if first.teacher is None else np.zeros(shares.shape + first.teacher.shape[1:], np.float32)
        )
        feeds = []
        for lane, schedule in enumerate(running):
            picks = schedule.picks[start : start + steps]
            feeds.append(Feed(schedule.feed.features, schedule.feed.rows[picks.ravel()]))
            shares[lane, : len(picks)] = schedule.shares[start : start + steps]
            targets[lane, : len(picks)] = schedule.targets[picks]
            if teacher is not None and schedule.teacher is not None:
                teacher[lane, : len(picks)] = schedule.teacher[picks]
        inputs = gather(feeds, [schedule.scaler for schedule in running], steps * width)
        labels = target.encode_rows_last(targets, classes) * shares[:, :, None]
        yield Chunk(
            (ends > np.arange(start, start + steps)[:, None]).sum(1).tolist(),
            inputs.unflatten(1, (steps, width)),
            torch.from_numpy(labels).to(inputs.device),
            None if teacher is None else torch.from_numpy(teacher).to(inputs.device).mT.contiguous(),
            shares,
        )
        start += steps
