"""DP-SGD (Abadi et al. 2016) by person: sample people, take one row of each, clip, and add the site's own noise."""

from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from unfed.families.neural import average
from unfed.families.neural.architecture import network_of
from unfed.families.neural.site.clipping import ClippedSum, clipped_sum
from unfed.families.neural.tasks import PrivateTrain
from unfed.models.feed import Feed, gather
from unfed.protocol.sums import Contribution
from unfed.protocol.view import Rows
from unfed.runtime.numerics import seeded
from unfed.runtime.parallel import check_interrupt
from unfed.runtime.tensors import Array
from unfed.site.dataset import Sample
from unfed.site.handlers import answers
from unfed.site.privacy.accounting import SAMPLING_RATE, STEPS_A_ROUND
from unfed.site.privacy.budget import Budget
from unfed.site.privacy.noise import Noise, People
from unfed.site.privacy.profile import training_people
from unfed.site.site import Site

# The rate follows the signal in a step against its noise, and falls evenly to a tenth over the run.
_RATE_FACTOR, _HIGHEST_RATE, _LAST_RATE = 0.14, 4.0, 0.1
_NUMBERS_AT_ONCE = 2**17


@answers(PrivateTrain)
def _private_train(site: Site, task: PrivateTrain) -> Contribution:
    visible, plan, model = site.see(task.view), task.view.privacy, task.model
    assert plan is not None
    budget, network = Budget(site.state.folder), network_of(task.view, model.classes)
    sample = visible.sample(Rows(), model.classes)
    sample = sample.take(np.flatnonzero(sample.targets >= 0))
    # The true number of people is private, so the noisy one stands in for it.
    expected = max(1, sum(training_people(budget.counts(plan), task.view).values()))
    size, progress = (
        network.layout.trainable,
        (min(max(task.round, 1), plan.rounds) - 1) / max(1, plan.rounds - 1),
    )

    def compute(noise: Noise, sigma: float) -> Contribution:
        peak = min(_HIGHEST_RATE, _RATE_FACTOR * SAMPLING_RATE * expected / sigma / size**0.25)
        rate = peak * (1 - (1 - _LAST_RATE) * progress)
        people, whole = People(visible.dataset.people[sample.feed.rows]), torch.tensor(model.weights)
        whole = whole.to(sample.feed.features.device)
        weights, gradient = whole[:size].clone(), clipped_sum(network, whole)
        with seeded(int(noise.uniform(1)[0] * 2**52)) if network.draws_random_numbers else nullcontext():
            descend(
                gradient,
                weights,
                sample,
                people,
                model.scaler,
                sigma,
                rate / (SAMPLING_RATE * expected),
                noise,
            )
        delta = np.zeros(network.layout.size, np.float32)
        delta[:size] = (weights - whole[:size]).cpu().numpy()
        return Contribution(
            average.weighted(network.layout, 0, delta, expected), {"weight": np.array(expected)}
        )

    return budget.release(visible, task, "round", compute)


@torch.no_grad()
def descend(
    gradient: ClippedSum,
    weights: Tensor,
    sample: Sample,
    people: People,
    scaler: Array,
    sigma: float,
    step_size: float,
    noise: Noise,
) -> None:
    """A round's steps, on `weights` in place. Small steps have their rows and their noise fetched together."""
    features, device = sample.feed.features, weights.device
    numbers = len(weights) + SAMPLING_RATE * len(people) * features.shape[1:].numel()
    together = max(1, int(_NUMBERS_AT_ONCE // numbers))
    for done in range(0, STEPS_A_ROUND, together):
        check_interrupt()
        steps = min(together, STEPS_A_ROUND - done)
        batches = [people.one_row_each(noise, noise.chosen(len(people), SAMPLING_RATE)) for _ in range(steps)]
        noises = torch.from_numpy(noise.normal(steps, len(weights))).to(device).mul_(sigma)
        if len(rows := np.concatenate(batches)):
            sizes = [*map(len, batches)]
            inputs = gather([Feed(features, sample.feed.rows[rows])], [scaler], len(rows))[0].split(sizes)
            targets = torch.from_numpy(sample.targets[rows]).to(device).split(sizes)
        for step, total in enumerate(noises):
            if len(batches[step]):
                total += gradient(weights, inputs[step], targets[step])
            weights.sub_(total.float(), alpha=step_size)
