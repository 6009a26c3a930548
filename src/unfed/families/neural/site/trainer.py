"""Local training of many lanes, from one site or from several."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

import numpy as np
import torch
from torch import nn

from unfed.families.neural.architecture import Architecture
from unfed.families.neural.inference import stack_logits
from unfed.families.neural.site.batches import Chunk, Schedule, chunks, make_batches
from unfed.families.neural.site.muon import BatchedMuon
from unfed.families.neural.site.sgd import BatchedSGD, by_leaf, distillation_weight, gradient, soft_labels
from unfed.families.neural.stack import ModuleStack, Stack, stack, widest
from unfed.families.neural.strategies.fedavg import LocalResult
from unfed.families.neural.tasks import LaneTask, LocalTraining
from unfed.runtime.numerics import seeded
from unfed.runtime.parallel import spread
from unfed.runtime.seeding import generator, key
from unfed.runtime.tensors import Array
from unfed.runtime.threads import cores
from unfed.site.dataset import Sample
from unfed.targets.base import Target

# Fixed, since a lane's last bits must not depend on how many rows its neighbours have.
_BLOCK = 128
# Below this many weights in a stack, two threads lose more to Python's lock than they gain.
_WORTH_A_THREAD = 40_000


@dataclass(frozen=True, eq=False)
class Job:
    """One lane at one site."""

    site: str
    lane: LaneTask
    architecture: Architecture
    sample: Sample
    holdout: Sample | None

    @property
    def target(self) -> Target:
        return self.lane.model.target

    @cached_property
    def offset(self) -> Array | None:
        """Logit adjustment (Menon et al. 2021): from the pooled class shares to this site's."""
        if self.lane.prior is None:
            return None
        prior = self.lane.prior
        shares = (self.sample.counts + prior) / (self.sample.counts.sum(0) + 1)
        # A class that no site has is left unadjusted, so that training goes on pushing its logit down.
        ratios = np.divide(shares, prior, out=np.ones_like(shares), where=prior > 0)
        return np.asarray(self.target.as_logits(np.log1p(self.lane.adjustment * (ratios - 1))), np.float32)


def train(jobs: Sequence[Job]) -> list[LocalResult]:
    """Each job's update. It does not depend on which other jobs are there."""
    # Drawn here: threads that make many small NumPy calls mostly wait for each other.
    schedules = {job: _schedule(job) for job in jobs}
    stacks = _stacks(schedules)
    results = spread(
        lambda group: _train_stack(group, [schedules[job] for job in group]),
        stacks,
        together=not any(
            job.architecture.draws_random_numbers or job.sample.feed.features.is_cuda for job in jobs
        ),
    )
    updates = {
        job: update
        for group, of_group in zip(stacks, results, strict=True)
        for job, update in zip(group, of_group, strict=True)
    }
    return [updates[job] for job in jobs]


def _stacks(jobs: Mapping[Job, Schedule]) -> list[list[Job]]:
    """Jobs that can share a stack, longest first. They are dealt out in turn, so stacks end together."""
    alike: dict[tuple[object, ...], list[Job]] = defaultdict(list)
    for job in sorted(jobs, key=lambda job: -len(job.sample)):
        lane, width = job.lane, jobs[job].picks.shape[1]
        alike[job.architecture, lane.local, width, lane.trainable is None, lane.prior is None].append(job)
    stacks = []
    for group in alike.values():
        architecture, device = group[0].architecture, group[0].sample.feed.features.device
        threads = max(1, min(cores(), len(group) * architecture.layout.size // _WORTH_A_THREAD))
        count = min(len(group), threads * ceil(len(group) / widest(architecture, device) / threads))
        stacks += [group[first::count] for first in range(count)]
    return stacks


def _train_stack(jobs: list[Job], schedules: list[Schedule]) -> list[LocalResult]:
    architecture, local = jobs[0].architecture, jobs[0].lane.local
    before = [job.lane.model.weights for job in jobs]
    models = stack(architecture, before, jobs[0].sample.feed.features.device)
    if local.distillation_cap:
        teachers = _adjusted_logits(models, jobs, [job.sample for job in jobs])
        schedules = [
            replace(s, teacher=jobs[0].target.log_probabilities(z))
            for s, z in zip(schedules, teachers, strict=True)
        ]

    models.train(True)
    with _seeded(jobs[0]):
        if local.refresh_statistics:
            _refresh(models, chunks(schedules, jobs[0].target, architecture.outputs))
        else:
            _descend(models, jobs, schedules, local)

    nothing = [None] * len(jobs)
    training = _accuracies(models, jobs, [job.sample for job in jobs]) if local.score_training else nothing
    holdout = _accuracies(models, jobs, [job.holdout for job in jobs]) if local.score_holdout else nothing
    return [
        LocalResult(delta, len(job.sample), job.sample.label_entropy, *scores)
        for job, delta, *scores in zip(
            jobs, models.result() - np.stack(before), training, holdout, strict=True
        )
    ]


def _schedule(job: Job) -> Schedule:
    sample, local = job.sample, job.lane.local
    random = generator(job.lane.seed, job.site)
    picks, shares = make_batches(len(sample), local.batch_size, local.epochs, random)
    targets = sample.targets
    if local.mislabel_forgotten:
        wrong = (targets + random.integers(1, sample.classes, len(sample))) % sample.classes
        targets = np.where(sample.forgotten, wrong, targets)
    return Schedule(sample.feed, job.lane.model.scaler, targets, picks, shares)


def _descend(models: Stack, jobs: list[Job], schedules: list[Schedule], local: LocalTraining) -> None:
    architecture, target, device = jobs[0].architecture, jobs[0].target, models.weights.device

    def stacked(arrays: list[Array | None]) -> torch.Tensor | None:
        given = [array for array in arrays if array is not None]
        return torch.from_numpy(np.stack(given)).to(device, torch.float32) if given else None

    trainable = stacked([job.lane.trainable for job in jobs])
    weights = models.weights[:, : architecture.layout.trainable]
    optimiser = (
        BatchedSGD(weights, local, trainable)
        if local.optimiser == "sgd"
        else BatchedMuon(weights, local, trainable, architecture, [len(one.picks) for one in schedules])
    )
    offsets = stacked([job.offset for job in jobs])
    offsets = None if offsets is None else offsets[:, :, None]
    parts = by_leaf(models, optimiser.gradient)
    running = len(jobs)
    for chunk in chunks(schedules, target, architecture.outputs):
        labels = soft_labels(
            chunk,
            target,
            distillation_weight(chunk, local.distillation_cap) if local.distillation_cap else 0.0,
        )
        for lanes, (inputs, batch_labels) in chunk.batches(models.pads, labels):
            if lanes < running:  # a lane with fewer rows has taken its last step
                running = lanes
                models.narrow(lanes)
                optimiser.narrow(lanes)
                parts = by_leaf(models, optimiser.gradient)
            logits = models(inputs) if offsets is None else models(inputs) + offsets[:lanes]
            gradient(models, target, logits, batch_labels, parts)
            optimiser.step()


@torch.no_grad()
def _refresh(models: Stack, steps: Iterable[Chunk]) -> None:
    assert isinstance(models, ModuleStack)
    for layer in models.module.modules():
        if isinstance(layer, nn.modules.batchnorm._NormBase) and layer.track_running_stats:
            layer.reset_running_stats()
            layer.momentum = None  # a plain mean over the batches
    for chunk in steps:
        for _, (inputs,) in chunk.batches(models.pads):
            models(inputs)


def _adjusted_logits(models: Stack, jobs: list[Job], samples: Sequence[Sample]) -> list[Array]:
    scalers = [job.lane.model.scaler for job in jobs]
    logits = stack_logits(models, [sample.feed for sample in samples], scalers, _BLOCK)
    return [z if job.offset is None else z + job.offset for job, z in zip(jobs, logits, strict=True)]


def _accuracies(models: Stack, jobs: list[Job], samples: Sequence[Sample | None]) -> list[float | None]:
    given = [
        job.sample.take(slice(0)) if sample is None else sample
        for job, sample in zip(jobs, samples, strict=True)
    ]
    return [
        float(jobs[0].target.right(z, sample.targets).sum()) / len(sample) if len(sample) else None
        for z, sample in zip(_adjusted_logits(models, jobs, given), given, strict=True)
    ]


def _seeded(job: Job) -> AbstractContextManager[None]:
    """Key a module's own random draws, such as dropout, by the lane and the site."""
    if not job.architecture.draws_random_numbers:
        return nullcontext()
    return seeded(key(job.lane.seed, job.site, "module"), job.sample.feed.features.device)
