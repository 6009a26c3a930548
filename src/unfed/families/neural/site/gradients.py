"""Statistics of the loss gradient, from which methods judge what each weight is for."""

from collections.abc import Sequence

import numpy as np
import torch

from unfed.families.neural.architecture import Architecture, network_of
from unfed.families.neural.inference import logits
from unfed.families.neural.site.batches import Schedule, chunks, make_batches
from unfed.families.neural.site.sgd import by_leaf, gradient, soft_labels
from unfed.families.neural.stack import stack, widest
from unfed.families.neural.tasks import Gradients
from unfed.models.model import Model
from unfed.protocol.sums import Contribution
from unfed.runtime.seeding import generator
from unfed.runtime.tensors import Array
from unfed.site.dataset import Sample
from unfed.site.handlers import answers_on_rows
from unfed.site.site import Site


@answers_on_rows(Gradients)
def _gradients(site: Site, task: Gradients, sample: Sample) -> Contribution:
    architecture, teacher = network_of(task.view, task.models[0].classes), None
    if task.teacher is not None:
        [raw] = logits(architecture, [task.teacher], sample.feed)
        teacher = task.teacher.target.log_probabilities(task.teacher.adjusted(raw))
    sums: list[Array] = []
    for start in range(0, len(task.models), width := widest(architecture, sample.feed.features.device)):
        sums += _sum(task, site.name, architecture, task.models[start : start + width], sample, teacher)
    return task.contribution(len(sample), sums)


@torch.enable_grad()
def _sum(
    task: Gradients,
    site: str,
    architecture: Architecture,
    models: Sequence[Model],
    sample: Sample,
    teacher: Array | None,
) -> list[Array]:
    random = generator(task.seed, site)
    picks, shares = make_batches(len(sample), min(task.batch_size, len(sample)), 1, random)
    schedules = [
        Schedule(sample.feed, model.scaler, sample.targets, picks, shares, teacher) for model in models
    ]
    stacked = stack(architecture, [model.weights for model in models], sample.feed.features.device)
    weights = stacked.weights[:, : architecture.layout.trainable]
    whole = weights.clone()
    total, batch = torch.zeros_like(whole), torch.empty_like(whole)
    parts = by_leaf(stacked, batch)
    for chunk in chunks(schedules, models[0].target, architecture.outputs):
        for _, (inputs, labels) in chunk.batches(
            stacked.pads, soft_labels(chunk, models[0].target, task.distillation)
        ):
            for _ in range(task.draws):
                if task.zeroed:
                    kept = random.random(whole.shape[1], np.float32) >= task.zeroed
                    torch.mul(whole, torch.from_numpy(kept).to(whole.device), out=weights)
                gradient(stacked, models[0].target, stacked(inputs), labels, parts)
                if task.statistic == "shapley":
                    batch.mul_(weights).abs_()
                total += batch.square_() if task.statistic == "squared" else batch
    return list((total * (len(sample) / len(picks) / task.draws)).cpu().numpy())
