"""A site's noisy statistics: for each class a rough mean, and then the sum and the products of distances from it."""

import math
from functools import partial

import numpy as np

from unfed.families.closed_form.features.choice import features_of
from unfed.families.closed_form.features.encoding import encode
from unfed.families.closed_form.gram import GramMatrix
from unfed.families.closed_form.private.basis import Basis, basis_of
from unfed.families.closed_form.private.tasks import NoisyStatistics
from unfed.models.feed import Feed
from unfed.protocol.sums import Contribution
from unfed.protocol.view import Rows
from unfed.runtime.tensors import Array
from unfed.site.dataset import VisibleRows
from unfed.site.handlers import answers
from unfed.site.privacy import kept
from unfed.site.privacy.budget import Budget
from unfed.site.privacy.noise import Noise, People
from unfed.site.site import Site

# Of a run's μ²: for the number of people, the rough mean, the sum and the products.
_SHARES = np.array([0.02, 0.13, 0.45, 0.4])
# In standard deviations of its noise. A class with fewer people at the site would add only noise.
_FEWEST = 3
_ROWS_AT_ONCE = 2**14


@answers(NoisyStatistics)
def _noisy_statistics(site: Site, task: NoisyStatistics) -> Contribution:
    visible = site.see(task.view)
    if (by_class := kept.reusable(visible)) is None:
        classes = tuple(kept.labels_by_class(task.view))
        reply = Budget(site.state.folder).release(
            visible,
            task,
            "statistics",
            partial(_grams, visible, classes),
        )
        kept.save(visible, by_class := dict(zip(classes, reply.arrays["grams"], strict=True)))
    none = np.zeros(task.quantities["grams"].shape[1])
    grams = np.stack([by_class.get(name, none) for name in task.classes])
    return Contribution({"grams": grams})


def _grams(visible: VisibleRows, classes: tuple[str, ...], noise: Noise, sigma: float) -> Contribution:
    view, sample = visible.view, visible.sample(Rows(), classes)
    ids = visible.dataset.people[sample.feed.rows]
    if view.schema.id is None or len(classes) <= 2:
        chosen = People(ids).one_row_each(noise)
        groups = [chosen[sample.targets[chosen] == at] for at in range(len(classes))]
    else:
        # One of these classes may be erased, so no class's rows may decide which of another's are taken.
        # A person can then be in every class, and the noise must cover that.
        members = [np.flatnonzero(sample.targets == at) for at in range(len(classes))]
        groups = [rows[People(ids[rows]).one_row_each(noise)] for rows in members]
        sigma *= math.sqrt(len(classes))
    basis, features = basis_of(view), features_of(view)

    def projected(rows: Array) -> Array:
        feed = Feed(sample.feed.features, sample.feed.rows[rows])
        blocks = encode(features, feed, lambda codes: basis.project(codes.cpu().numpy()).astype(np.float32))
        every = np.concatenate([np.empty((0, basis.width), np.float32), *blocks])
        return np.asarray(np.nan_to_num(every, posinf=0, neginf=0))

    return Contribution(
        {"grams": np.stack([noisy_gram(projected(rows), basis, sigma, noise) for rows in groups])}
    )


def noisy_gram(rows: Array, basis: Basis, sigma: float, noise: Noise) -> Array:
    """Of one row for each person. All that is made of the four noisy results costs nothing more."""
    width = basis.width
    of_count, of_rough, of_sum, of_products = (
        sigma / np.sqrt(_SHARES) * [1, basis.radius, basis.spread, basis.spread**2]
    )
    blocks = [rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE)]
    count = len(rows) + of_count * noise.normal(1)[0]
    if count < _FEWEST * of_count:
        return np.zeros((width + 1) * (width + 2) // 2 + 1)
    rough = (
        sum((_within(block, basis.radius).sum(0) for block in blocks), of_rough * noise.normal(width)) / count
    )
    total, products = of_sum * noise.normal(width), of_products * noise.normal(width, width)
    # The products are symmetric, so the mean of each noisy one and its mirror image is the better estimate.
    products = (products + products.T) / 2
    for block in blocks:
        distances = _within(block - rough, basis.spread)
        total, products = total + distances.sum(0), products + distances.T @ distances
    mean = np.append(1, rough + total / count)
    square = count * np.outer(mean, mean)
    square[1:, 1:] += products - np.outer(total, total) / count
    return np.append(GramMatrix.of(np.arange(width), [square]).sums, of_products**2 / 2)


def _within(rows: Array, radius: float) -> Array:
    rows = rows.astype(float)
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True) / radius, 1))
