"""Running networks on rows."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import ceil, prod

import numpy as np
import torch

from unfed.families.neural.architecture import Architecture
from unfed.families.neural.stack import Stack, stack, widest
from unfed.models.feed import Feed, gather
from unfed.models.model import Model
from unfed.runtime.parallel import check_interrupt, free_cores, spread
from unfed.runtime.tensors import Array


@torch.no_grad()
def stack_logits(models: Stack, feeds: Sequence[Feed], scalers: Sequence[Array], block: int) -> list[Array]:
    """Each lane's logits on its own rows, [row, class], computed `block` rows at a time."""
    models.train(False)
    blocks: list[list[Array]] = [[] for _ in feeds]
    for start in range(0, max(1, *(len(feed.rows) for feed in feeds)), block):
        lanes = 1 + max((at for at, feed in enumerate(feeds) if len(feed.rows) > start), default=0)
        lanes = lanes if start else len(feeds)
        parts = [Feed(features, rows[start : start + block]) for features, rows in feeds[:lanes]]
        models.narrow(lanes)
        length = block if models.pads else max(1, len(parts[0].rows))
        logits = models(gather(parts, scalers[:lanes], length)).mT.cpu().numpy()
        for lane, part in enumerate(parts):
            blocks[lane].append(logits[lane, : len(part.rows)])
    models.narrow(len(feeds))
    return [*map(np.concatenate, blocks)]


def block_size(architecture: Architecture, rows: int) -> int:
    """How many rows to run at a time, so that the layers' outputs stay in the cache."""
    return max(16, min(2048, 2**18 // prod(architecture.shape), rows))


def logits(architecture: Architecture, models: Sequence[Model], feed: Feed) -> Iterator[Array]:
    """Each model's logits on the same rows, before its offset and calibration."""
    block = block_size(architecture, len(feed.rows))
    # Each core gets whole blocks, at least two, so the blocks are the same for any number of cores.
    together = feed.features.is_cpu and not architecture.draws_random_numbers
    share = block * max(2, ceil(len(feed.rows) / block / (free_cores() if together else 1)))
    parts = [
        Feed(feed.features, feed.rows[at : at + share]) for at in range(0, max(1, len(feed.rows)), share)
    ]

    def of(group: Sequence[Model], part: Feed) -> list[Array]:
        stacked = stack(architecture, [*map(architecture.in_use, group)], feed.features.device)
        return stack_logits(stacked, [part] * len(group), [model.scaler for model in group], block)

    for start in range(0, len(models), width := widest(architecture, feed.features.device)):
        check_interrupt()
        by_part = spread(partial(of, models[start : start + width]), parts, together=together)
        yield from map(np.concatenate, zip(*by_part, strict=True))
