"""What a site works out for a closed-form model."""

import secrets
import sys
from typing import cast

import numpy as np
import torch
from torch import Tensor

from unfed.config.schema import ALL_ROWS
from unfed.families.closed_form import triangle
from unfed.families.closed_form.features.base import check_width
from unfed.families.closed_form.features.choice import features_of
from unfed.families.closed_form.features.encoding import encode
from unfed.families.closed_form.features.head import check_fingerprint
from unfed.families.closed_form.gram import GramMatrix
from unfed.families.closed_form.labels import LabelSums, without_small_groups
from unfed.families.closed_form.private import site as noisy  # noqa: F401  it registers its handler
from unfed.families.closed_form.tasks import (
    Calibrate,
    FeaturesInUse,
    Fingerprints,
    GetFingerprints,
    Statistics,
)
from unfed.models.feed import Feed
from unfed.protocol.sums import Contribution
from unfed.protocol.view import Rows, View
from unfed.runtime.tensors import digest
from unfed.runtime.threads import cores
from unfed.site.dataset import Sample
from unfed.site.handlers import answers, answers_on_rows
from unfed.site.scoring import outputs
from unfed.site.site import Site

# How many features are held at a time, in double precision.
_HELD = 2**21
_PANEL = 96


@answers(GetFingerprints)
def _fingerprints(site: Site, task: GetFingerprints) -> Fingerprints:
    """Erasing people changes every class's fingerprint, or the files that are new would show their class."""
    visible, view = site.see(task.view), task.view
    sample = visible.by_group(classes := visible.labels.groups)
    hashes = visible.dataset.keyed_row_hashes()[sample.feed.rows]
    requests = np.frombuffer("".join(sorted(view.absent_people + view.forgotten_people)).encode(), np.uint8)
    large = [at for at, rows in enumerate(sample.counts) if rows >= max(1, site.setup.min_group)]
    return Fingerprints({classes[at]: digest(hashes[sample.targets == at], requests) for at in large})


@answers(FeaturesInUse)
def _features_in_use(site: Site, task: FeaturesInUse) -> Contribution:
    if not _runs(site, task.view, task.of, sys.maxsize):
        return Contribution()
    return Contribution({"used": _used(site, task.view, task.of).numpy()})


@answers(Statistics)
def _statistics(site: Site, task: Statistics) -> Contribution:
    """Worked out on the site's own features in use, so that no bit of it depends on the other sites."""
    features = features_of(task.view)
    check_fingerprint(features, task.fingerprint)
    if not _runs(site, task.view, task.of, sys.maxsize):
        return Contribution()
    used, device = _used(site, task.view, task.of), site.see(task.view).dataset.features.device
    check_width(size := int(used.sum()))

    def with_one(codes: Tensor) -> Tensor:
        return torch.nn.functional.pad(features.expand(codes, used).double(), (1, 0), value=1.0)

    panels = triangle.zeros(size + 1, _PANEL, device)
    for feed in _runs(site, task.view, task.of, max(1, _HELD // (size + 1))):
        triangle.add_products(panels, torch.cat(encode(features, feed, with_one)))
    gram = GramMatrix.of(np.flatnonzero(used), (panels.pop(start).cpu().numpy() for start in [*panels]))
    return Contribution({"gram": gram.widened(task.used)}, salt=secrets.token_hex(16))


@answers(LabelSums)
def _label_sums(site: Site, task: LabelSums) -> Contribution:
    features, used = features_of(task.view), _used(site, task.view, ALL_ROWS)
    sample, size = site.see(task.view).sample(Rows(), task.labels), int(used.sum())
    if len(sample) < max(1, site.setup.min_group):
        return Contribution()
    labels = sample.target.encode(without_small_groups(sample.targets, site.setup.min_group), sample.classes)
    own, length = torch.zeros((labels.shape[1], size), dtype=torch.float64), max(1, _HELD // (size + 1))
    for run in (slice(start, start + length) for start in range(0, len(sample), length)):
        blocks = encode(features, sample.take(run).feed, lambda codes: features.expand(codes, used))
        own.addmm_(torch.from_numpy(labels[run]).double().T, torch.cat(blocks).cpu().double())
    _, there, here = np.intersect1d(task.used, np.flatnonzero(used), return_indices=True)
    sums = np.zeros((labels.shape[1], 1 + len(task.used)))
    sums[:, 0], sums[:, 1 + there] = labels.sum(0), own.numpy()[:, here]
    return Contribution({"sums": sums.reshape(2, sample.classes, -1)})


def _runs(site: Site, view: View, name: str, length: int) -> list[Feed]:
    """The retained training rows of that class, so many at a time; or none, below the minimum group."""
    sample = site.see(view).by_group((name,))
    if len(rows := sample.feed.rows[sample.targets == 0]) < max(1, site.setup.min_group):
        return []
    return [Feed(sample.feed.features, rows[start : start + length]) for start in range(0, len(rows), length)]


def _used(site: Site, view: View, name: str) -> Tensor:
    features, cache = features_of(view), site.see(view).caches[Rows()]
    if (key := f"used by {name}") not in cache:
        used = torch.full([features.width], not features.sparse)
        for feed in _runs(site, view, name, features.block * 8 * cores()) if features.sparse else ():
            used |= torch.stack(encode(features, feed, features.used)).any(0)
        cache[key] = used
    return cast(Tensor, cache[key])


@answers_on_rows(Calibrate)
def _calibrate(site: Site, task: Calibrate, sample: Sample) -> Contribution:
    visible = site.see(task.view)
    losses, gradients, hessians = [], [], []
    for (model, _, scores), point in zip(outputs(visible, task.models, task.rows), task.points, strict=True):
        labels = model.target.encode(sample.targets, sample.classes)
        loss, slopes, diagonal, outer = model.target.derivatives(point[0] * scores + point[1:], labels)
        # Each row's Hessian times its scores, which are the logits' derivative in a.
        bent = diagonal * scores - outer * (outer * scores).sum(1, keepdims=True)
        hessian = np.empty((len(point), len(point)))
        hessian[0] = hessian[:, 0] = [(bent * scores).sum(), *bent.sum(0)]
        hessian[1:, 1:] = np.diag(diagonal.sum(0)) - outer.T @ outer
        losses.append(loss)
        gradients.append([(slopes * scores).sum(), *slopes.sum(0)])
        hessians.append(hessian)
    return Contribution.of(
        len(sample),
        {"loss": np.array(losses), "gradient": np.array(gradients), "hessian": np.array(hessians)},
    )
