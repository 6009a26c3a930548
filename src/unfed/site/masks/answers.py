"""A site's answers while keys are agreed."""

from typing import get_args

import numpy as np

from unfed.protocol.masking import Agreed, AgreeKeys, Offer, OfferKey
from unfed.protocol.view import Part, Rows
from unfed.runtime.tensors import digest
from unfed.site.dataset import VisibleRows
from unfed.site.handlers import answers
from unfed.site.site import Site
from unfed.site.status import trains, unless_emptied


@answers(OfferKey)
def _offer_key(site: Site, task: OfferKey) -> Offer:
    """The key is added on the way out, for the task as it came."""
    return unless_emptied(site, task.view, _holdings, Offer())


@answers(AgreeKeys)
def _agree_keys(site: Site, task: AgreeKeys) -> Agreed:
    return Agreed(site.masker.agree(task.offers))


def _holdings(visible: VisibleRows) -> Offer:
    dataset, least = visible.dataset, max(1, visible.view.min_group)
    forgets = [
        part for part in get_args(Part.__value__) if len(visible.sample(Rows(part, "forgotten"), ())) >= least
    ]
    rows = dataset.order[visible.present[dataset.order]]
    data = digest(dataset.keyed_row_hashes()[rows], np.asarray(dataset.records.labels[rows]))
    return Offer(trains(visible), tuple(forgets), data)
