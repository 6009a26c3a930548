"""The sums from which a network's head is solved."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from unfed.families.neural.architecture import Architecture, network_of
from unfed.families.neural.inference import block_size
from unfed.families.neural.stack import ModuleStack
from unfed.families.neural.tasks import HeadStatistics
from unfed.models.feed import Feed, gather
from unfed.models.model import Model
from unfed.protocol.sums import Contribution
from unfed.runtime.parallel import check_interrupt
from unfed.runtime.tensors import Array
from unfed.site.dataset import Sample
from unfed.site.handlers import answers_on_rows
from unfed.site.site import Site

# Products are added in single precision over so many rows, and in double precision beyond.
_ROWS_A_PRODUCT = 2048


@answers_on_rows(HeadStatistics)
@torch.no_grad()
def _statistics(site: Site, task: HeadStatistics, sample: Sample) -> Contribution:
    [model] = task.models
    # These sums are by class, so each class is a group. The features of a few rows give those rows away.
    sample = sample.take(sample.counts[sample.targets] >= task.view.min_group)
    if not len(sample):
        return Contribution()
    network = network_of(task.view, model.classes)
    width = network.width_into(network.solvable[0])
    sums, products = np.zeros((sample.classes, width)), np.zeros((width, width))
    for start, features in _features(network, model, sample.feed):
        labels = model.target.encode(sample.targets[start : start + len(features)], sample.classes)
        sums += labels.T @ features
        products += features.T @ features
    upper = ~np.tri(width, k=-1, dtype=bool)
    return task.contribution(len(sample), [sample.counts, sums, products[upper]])


def _features(network: Architecture, model: Model, feed: Feed) -> Iterator[tuple[int, Array]]:
    """What the head reads, [row, feature], with the place of each piece's first row."""
    models = ModuleStack(network, torch.tensor(model.weights[None], device=feed.features.device))
    seen: list[Tensor] = []
    layer = models.module.get_submodule(network.solvable[0])
    layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    block = block_size(network, len(feed.rows))
    for start in range(0, len(feed.rows), _ROWS_A_PRODUCT):
        check_interrupt()
        piece = feed.rows[start : start + _ROWS_A_PRODUCT]
        for rows in np.split(piece, range(block, len(piece), block)):
            models(gather([Feed(feed.features, rows)], [model.scaler], len(rows)))
        yield start, torch.cat(seen).cpu().numpy()
        seen.clear()
