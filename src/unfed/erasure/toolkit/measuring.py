"""What a method may measure on the sites' training and validation rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unfed.coordinator.evaluation import evaluate
from unfed.erasure.context import Context
from unfed.errors import RefusedError
from unfed.families.neural.tasks import Gradients, Inspection
from unfed.models.model import Model
from unfed.protocol.view import Rows
from unfed.runtime.tensors import Array
from unfed.targets.metrics import headline


def capped(context: Context, rows: Rows, total: int) -> Rows:
    """`rows`, limited at each site so that there are at most about `total`."""
    cohort = context.cohort
    return replace(rows, limit=max(cohort.view.min_group, total // max(1, len(cohort.holding(rows)))))


def means(context: Context, task: Inspection) -> list[Array]:
    """The arrays that `task` sums, as means over all sites' rows."""
    totals = context.cohort.sum(task, context.cohort.holding(task.rows))
    if not totals.rows:
        raise RefusedError(
            f"This method needs a site with at least {task.view.min_group} {task.rows.side} "
            "training rows (audit.min_group), and there is none. Use --method retrain."
        )
    return [mean.astype(np.float32) for mean in totals.means()]


def mean_gradients(context: Context, models: Sequence[Model], rows: Rows, **how: Any) -> list[Array]:
    """A statistic of each model's gradient. The options are the fields of `Gradients`."""
    task = Gradients(
        context.cohort.view, tuple(models), rows, "signed", context.specs[-1].settings.batch_size
    )
    return means(context, replace(task, seed=context.seed, **how))


def scores_and_losses(context: Context, models: Sequence[Model], rows: Rows) -> tuple[Array, Array]:
    """Each model's headline figure and its loss on `rows`. Both are empty if no site has enough rows."""
    evaluation = evaluate(context.cohort, models, rows)
    figures = [f for at in range(len(models)) if (f := evaluation.figures(at)) is not None]
    classes = len(models[0].classes)
    return np.array([headline(f, classes)[1] for f in figures]), np.array([f.loss for f in figures])
