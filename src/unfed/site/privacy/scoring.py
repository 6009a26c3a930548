"""Measuring a model privately: one noisy histogram, to which each person adds one row."""

import numpy as np

from unfed.protocol.measures import NoisyScores
from unfed.protocol.sums import Contribution
from unfed.protocol.view import Rows
from unfed.site.handlers import answers
from unfed.site.privacy.budget import Budget
from unfed.site.privacy.noise import Noise, People
from unfed.site.scoring import outputs
from unfed.site.site import Site
from unfed.targets import coarse


@answers(NoisyScores)
def _noisy_scores(site: Site, task: NoisyScores) -> Contribution:
    visible = site.see(task.view)

    def compute(noise: Noise, sigma: float) -> Contribution:
        counts = np.zeros(task.quantities["counts"].shape)
        if len(visible.sample(Rows(task.part), task.model.classes)):
            [(_, sample, logits)] = outputs(visible, [task.model], Rows(task.part))
            rows = People(visible.dataset.people[sample.feed.rows]).one_row_each(noise)
            rows = rows[sample.targets[rows] >= 0]
            counts += coarse.histogram(logits[rows], sample.targets[rows])
        return Contribution(
            {"counts": counts + sigma * noise.normal(*counts.shape), "variance": np.array(sigma**2)}
        )

    return Budget(site.state.folder).release(visible, task, task.part, compute)
