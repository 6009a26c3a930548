"""A site: its data, its own state, and its answer to each task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from unfed import tasks
from unfed.data.describe import describe
from unfed.data.ids import read_ids
from unfed.data.read import read
from unfed.data.records import Source
from unfed.errors import InputError, RefusedError, UnfedError
from unfed.models.architecture import Architecture, architecture
from unfed.models.inference import choose_device
from unfed.models.model import Model
from unfed.schema import Schema
from unfed.site import activations, attacks, gradients, scoring
from unfed.site.holdings import Holdings, Sample, Seen
from unfed.site.state import SiteState
from unfed.site.trainer import Job, train
from unfed.site.workers import cores, spread
from unfed.tasks import Lane, Rows, Task, View

# How many bytes of replies may be held before the coordinator has taken them.
_WAVE_BYTES = 2**26


@dataclass(frozen=True)
class SiteSetup:
    """What a site's operator gives it. None of it comes from a task."""

    name: str
    source: Source | None
    folder: Path
    device: str = "auto"
    own_model: str | None = None
    """The one import path that this site agrees to load."""
    id_list: Path | None = None


class Site:
    def __init__(self, setup: SiteSetup) -> None:
        self.setup, self.name = setup, setup.name
        self.state = SiteState(setup.name, setup.folder)
        self._holdings: Holdings | None = None
        self._schema: Schema | None = None
        self._seen: Seen | None = None

    def answer(self, task: Task[Any]) -> object:
        """The reply to any task but `Train`, which `serve` runs for several sites at once."""
        match task:
            case tasks.Describe():
                return describe(self._source(), **vars(task))
            case tasks.Survey():
                return self._survey(task.view)
            case tasks.Enrol():
                self.see(task.view).enrol()
                return tasks.Done()
            case tasks.Measure():
                return scoring.moments(self.see(task.view))
            case tasks.Evaluate():
                return scoring.evaluate(task, self.see(task.view))
            case tasks.Track():
                return scoring.track(task, self.see(task.view))
            case tasks.Membership():
                return attacks.membership(task, self.see(task.view))
            case tasks.Gradients() | tasks.Activations() | tasks.Ablate() | tasks.Features():
                return self._look_into(task)
            case tasks.Personalise():
                return self._personalise(task)
            case tasks.FindPeople():
                return self._find_people(task)
            case tasks.Purge():
                self.state.purge(task)
                self._seen = None
                return tasks.Done()
        raise InputError(f"Site {self.name} does not know the task {type(task).__name__}.")

    def see(self, view: View) -> Seen:
        if self._seen is not None and (self._seen.view is view or self._seen.view == view):
            return self._seen
        if ":" in view.model.kind and view.model.kind != self.setup.own_model:
            raise RefusedError(f"Site {self.name} has not agreed to run {view.model.kind}.")
        self._seen = Seen(self._hold(view), view)
        return self._seen

    def job(self, view: View, lane: Lane) -> Job | None:
        seen, classes = self.see(view), lane.model.classes
        sample = seen.sample(Rows(side="both" if lane.recipe.mislabel_forgotten else "retained"), classes)
        holdout: Sample | None = seen.sample(Rows("holdout"), classes) if lane.recipe.score_holdout else None
        if holdout is not None and len(holdout) < view.min_group:
            holdout = None
        return Job(self.name, lane, _architecture(view, lane.model), sample, holdout) if len(sample) else None

    def _source(self) -> Source:
        if self.setup.source is None:
            raise InputError("unfed.toml gives no path for its data.")
        return self.setup.source

    def _hold(self, view: View) -> Holdings:
        if self._holdings is None or self._schema != view.schema:
            is_test = self.name == tasks.TEST_SITE
            records = read(self._source(), view.schema, "test" if is_test else "site")
            self._holdings = Holdings(records, self.state, choose_device(self.setup.device), is_test)
            self._schema = view.schema
        return self._holdings

    def _survey(self, view: View) -> tasks.Census:
        try:
            seen = self.see(view)
        except UnfedError as error:
            return tasks.Census(problem=str(error))
        roster, records = self.state.roster(), seen.holdings.records
        classes = tuple(dict.fromkeys(name for name in seen.classes if name is not None))
        counts = seen.sample(Rows(), classes).counts
        by_label = np.bincount(records.labels + 1, minlength=len(seen.classes))[1:]
        return tasks.Census(
            changed=roster is None or seen.differs_from(roster),
            training_rows={name: int(count) for name, count in zip(classes, counts, strict=True) if count},
            validation_rows=len(seen.sample(Rows("validation"), classes)),
            forgotten_training_rows=len(seen.sample(Rows(side="forgotten"), classes)),
            rows=int((seen.present & ~seen.forgotten).sum()),
            forgotten_rows=int((seen.present & seen.forgotten).sum()),
            left_out={
                label: int(count)
                for label, name, count in zip(records.label_names, seen.classes, by_label, strict=False)
                if name is None and count
            },
        )

    def _look_into(
        self, task: tasks.Gradients | tasks.Activations | tasks.Ablate | tasks.Features
    ) -> tasks.Sums:
        model = task.models[0] if isinstance(task, tasks.Gradients | tasks.Features) else task.model
        sample, network = (
            self.see(task.view).sample(task.rows, model.classes),
            _architecture(task.view, model),
        )
        # A gradient or an activation of a few rows is all but those rows.
        if len(sample) < task.view.min_group:
            return tasks.Sums(0)
        if isinstance(task, tasks.Gradients):
            return gradients.gradient_statistics(task, self.name, network, sample)
        if isinstance(task, tasks.Features):
            moments = (
                activations.feature_moments(_architecture(task.view, one), one, sample) for one in task.models
            )
            return tasks.Sums(len(sample), tuple(array for pair in moments for array in pair))
        look = activations.ablations if isinstance(task, tasks.Ablate) else activations.class_activations
        return look(network, model, sample)

    def _personalise(self, task: tasks.Personalise) -> tasks.Personal:
        model, accuracy = task.lane.model, None
        if (job := self.job(task.view, task.lane)) is not None:
            [update] = train([job])
            if np.isfinite(update.delta).all():
                model = replace(model, weights=model.weights + update.delta, offset=job.offset)
                accuracy = update.holdout_accuracy
        self.state.save_personal_model(task.parent, model)
        return tasks.Personal(accuracy)

    def _find_people(self, task: tasks.FindPeople) -> tasks.Matches:
        if self.setup.id_list is None:
            raise InputError(f"Site {self.name} was given no list of ids.")
        tags = self.state.tags(read_ids(self.setup.id_list, task.view.schema.id))
        try:
            in_file = self._hold(task.view).people
        except InputError:  # the people are erased whether or not the file is still there
            in_file = tags[:0]
        roster = self.state.roster()
        known = [in_file] if roster is None else [in_file, roster.people, roster.former_people]
        self.state.list_people(task.token, tags, task.remember)
        self._seen = None
        erased = np.isin(tags, self.state.erased_people())
        listed = np.isin(tags, np.concatenate(known)) & ~erased
        same = [
            t
            for t in task.view.absent_people
            if np.array_equal(np.sort(self.state.people([t])), np.sort(tags))
        ]
        return tasks.Matches(listed, int(np.isin(in_file, tags).sum()), erased, tuple(same))


def serve(requests: Sequence[tuple[Site, Task[Any]]]) -> Iterator[object]:
    """The replies, in order. Sites in one process share its cores, and their lanes share stacks."""
    for wave in _waves(requests):
        if training := [(site, task) for site, task in wave if isinstance(task, tasks.Train)]:
            jobs = [[site.job(task.view, lane) for lane in task.lanes] for site, task in training]
            updates = iter(train([job for lanes in jobs for job in lanes if job is not None]))
            yield from (
                tasks.Updates(tuple(None if job is None else next(updates) for job in lanes))
                for lanes in jobs
            )
        else:
            heavy = getattr(getattr(wave[0][1], "view", None), "model", None)
            small = heavy is None or heavy.kind == "mlp"
            yield from spread(_answer, wave, together=not small, small=small)


def _answer(request: tuple[Site, Task[Any]]) -> object:
    site, task = request
    try:
        return site.answer(task)
    except InputError as error:
        raise InputError(f"Site {site.name}: {error}") from error


def _waves(requests: Sequence[tuple[Site, Task[Any]]]) -> Iterator[Sequence[tuple[Site, Task[Any]]]]:
    """Runs of requests small enough that memory does not grow with the number of sites."""
    start, size = 0, 0
    for end, (_, task) in enumerate(requests, 1):
        if isinstance(task, tasks.Train):
            size += sum(lane.model.weights.nbytes for lane in task.lanes)
        elif isinstance(task, tasks.Gradients):
            size += sum(model.weights.nbytes for model in task.models)
        if end == len(requests) or (size >= _WAVE_BYTES and end - start >= cores()):
            yield requests[start:end]
            start, size = end, 0


def _architecture(view: View, model: Model) -> Architecture:
    return architecture(view.model, view.schema.input_shape, len(model.classes))
