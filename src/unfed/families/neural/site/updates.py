"""From a task to local training, and from its result to a weighted update or a personal model."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from unfed.errors import InputError
from unfed.families.neural import average
from unfed.families.neural.architecture import network_of
from unfed.families.neural.site.trainer import Job, train
from unfed.families.neural.strategies import STRATEGIES
from unfed.families.neural.strategies.fedavg import LocalResult
from unfed.families.neural.tasks import LaneTask, Personal, Personalise, Train
from unfed.models.model import Model
from unfed.protocol.fixed_point import UPDATE
from unfed.protocol.messages import KeepPersonalModel
from unfed.protocol.sums import Contribution
from unfed.protocol.view import Rows, View
from unfed.runtime.tensors import Array
from unfed.site.dataset import VisibleRows
from unfed.site.handlers import HANDLERS, Batch, answers
from unfed.site.scoring import keep_personal_model, outputs
from unfed.site.site import Site


def _train(batch: Batch[Train]) -> Iterator[Contribution]:
    """For all the sites in this process at once, so that their lanes can share stacks."""
    jobs = [[_job(site, task.view, lane) for lane in task.lanes] for site, task in batch]
    results = iter(train([job for lanes in jobs for job in lanes if job is not None]))
    for (_, task), lanes in zip(batch, jobs, strict=True):
        yield _contribution(
            task, {at: (job, next(results)) for at, job in enumerate(lanes) if job is not None}
        )


HANDLERS[Train] = _train


def _job(site: Site, view: View, lane: LaneTask) -> Job | None:
    visible, classes = site.see(view), lane.model.classes
    sample = visible.sample(Rows(side="both" if lane.local.mislabel_forgotten else "retained"), classes)
    if len(sample) < max(1, view.min_group):
        return None
    holdout = visible.sample(Rows("holdout"), classes) if lane.local.score_holdout else None
    holdout = holdout if holdout is not None and len(holdout) >= view.min_group else None
    return Job(site.name, lane, network_of(view, classes), sample, holdout)


@np.errstate(over="ignore", invalid="ignore")
def _contribution(task: Train, results: Mapping[int, tuple[Job, LocalResult]]) -> Contribution:
    """`results` are by the lane's place in the task."""
    weights, diverged = np.zeros(len(task.lanes)), np.zeros(len(task.lanes))
    accuracies = np.full(len(task.lanes), np.nan)
    sent: dict[str, Array] = {}
    for at, (job, result) in results.items():
        lane, layout = job.lane, job.architecture.layout
        if layout.has_frozen and result.delta[layout.frozen].any():
            raise InputError(
                f"{task.view.model.kind} changes a frozen parameter in training. Make that a buffer."
            )
        arrays = average.weighted(
            layout, lane.number, result.delta, STRATEGIES[lane.weighting].weight(result)
        )
        if UPDATE.words_for(arrays[f"update {lane.number}"]) is not None:
            weights[at], accuracies[at] = arrays[f"weight {lane.number}"], result.holdout_accuracy
            sent |= arrays
        elif task.all_or_none:
            weights[:], diverged[:], sent = 0, 1, {}
            break
        else:
            diverged[at] = 1
    sent |= {
        name: np.zeros(one.shape, np.float32) for name, one in task.quantities.items() if name not in sent
    }
    return Contribution(sent, {"weight": weights, "holdout_accuracy": accuracies, "diverged": diverged})


@answers(Personalise)
def _personalise(site: Site, task: Personalise) -> Personal:
    model, accuracy = task.lane.model, None
    if (job := _job(site, task.view, task.lane)) is not None:
        [result] = train([job])
        if np.isfinite(result.delta).all():
            model, accuracy = replace(model.moved(result.delta), offset=job.offset), result.holdout_accuracy
            if task.lane.model.calibration is not None:
                model = _calibrated_here(site.see(task.view), model)
    keep_personal_model(site, KeepPersonalModel(task.view, model, task.parent))
    return Personal(accuracy)


def _calibrated_here(visible: VisibleRows, model: Model) -> Model:
    if len(visible.sample(Rows("validation"), model.classes)) < visible.view.min_group:
        return model
    [(_, sample, logits)] = outputs(visible, [model], Rows("validation"))
    return model.target.calibrated(model, model.target.measure(model, logits, sample.targets))
