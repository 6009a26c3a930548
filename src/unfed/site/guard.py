"""A site's guard, which holds every task and every reply to what the site's operator has decided."""

import math
import re
from dataclasses import replace
from typing import Any

from unfed.config.schema import ERASED_CATEGORY, Schema
from unfed.data.dataset import open_dataset
from unfed.data.parsing.labels import label_digest
from unfed.data.parsing.names import column_key, guess_label
from unfed.data.readers.sources import file_errors
from unfed.data.schema.profile import Profile
from unfed.encoders.pins import approved_source
from unfed.errors import RefusedError
from unfed.protocol.measures import FindCategories
from unfed.protocol.messages import Describe, SiteStatus
from unfed.protocol.sums import Contribution, SumTask
from unfed.protocol.tasks import DataTask, Disclosure, Task, with_models
from unfed.protocol.view import TEST_SITE
from unfed.site import blurring, label_guard
from unfed.site.privacy import policy
from unfed.site.site import Site, SiteSetup
from unfed.site.study import StudyCheck

_FILE_NAME = re.compile(r"[0-9a-f]{16,64}")


class Guard:
    def __init__(self, setup: SiteSetup) -> None:
        self.site = Site(setup)
        self.unnamed_labels: set[str] = set()
        """Hashes of the labels that were too rare for its last profile."""
        self._passed: tuple[str | None, ...] | None = None
        self._study = StudyCheck(setup.name, setup.folder, required=setup.requires_approval)

    def admit[R](self, task: Task[R]) -> Task[R]:
        """The task as the site will carry it out, or a refusal."""
        setup = self.site.setup
        if not all(map(_FILE_NAME.fullmatch, task.file_names())):
            raise RefusedError("It refused a task with a malformed token or hash.")
        if isinstance(task, DataTask) and task.view.model.own_code not in (None, setup.own_model):
            raise RefusedError(
                f"It has not agreed to run {task.view.model.own_code}. "
                "Its operator can, with `unfed deploy site --model`."
            )
        self._study.admit(task)
        if isinstance(task, DataTask):
            for medium, pin in task.view.schema.encoders.items():
                approved_source(pin, task.view.model.encoder_sources.get(medium), setup.encoders)
        if task.discloses is Disclosure.STATISTICS and not setup.allows_statistics:
            raise RefusedError(
                "It has not agreed to send statistics of features, or the histograms of trees."
            )
        policy.admit(self.site, task)
        if setup.independent and isinstance(task, Describe | DataTask):
            self._check_columns(
                task.draft if isinstance(task, Describe) else task.view.schema,
                private=policy.plan_in(task) is not None,
            )
            if isinstance(task, FindCategories):
                self._check_categories(task.view.schema)
        if isinstance(task, SumTask):
            self.site.masker.admit(task)
        if isinstance(task, DataTask) and task.view.model.own_code:
            task = with_models(task, task.view.family.unpack)
        if isinstance(task, DataTask) and task.view.min_group < setup.min_group:
            task = replace(task, view=replace(task.view, min_group=setup.min_group))
        return task

    def release(self, task: Any, reply: object) -> object:
        """The reply without any value that fewer rows hold than the operator's minimum group."""
        reply = policy.release(self.site, task, reply)
        if policy.plan_in(task) is not None and self.site.name != TEST_SITE:
            return reply
        if isinstance(reply, Contribution) and reply.arrays.get("rows", math.inf) < task.view.min_group:
            return Contribution()
        if not (min_group := self.site.setup.min_group):
            return reply
        if isinstance(reply, Profile):
            rare = {label_digest(name) for name, rows in reply.label_counts.items() if rows < min_group}
            self.unnamed_labels = rare | reply.rare_labels.keys()
            return blurring.of_profile(reply, min_group)
        return blurring.of_status(reply, task.view, min_group) if isinstance(reply, SiteStatus) else reply

    def _check_columns(self, schema: Schema, *, private: bool) -> None:
        """Another id column would bring erased people back, and another label would show that column's cells."""
        setup, state = self.site.setup, self.site.state
        asked = (*schema.label_sources, schema.label_separator, schema.id)
        label_guard.check_allowed(setup, schema)
        if setup.id is not None and column_key(setup.id) != column_key(schema.id or ""):
            raise RefusedError(f"Its operator allows only {setup.id!r} as the id. Pass --id {setup.id}.")
        if state.has_terms():
            label_guard.check_agreed(setup, schema, agreed := state.terms()["data"])
            # Or a task could pick rows by any column.
            holdout = schema.model_dump(include={"holdout_column", "holdout_after"})
            if any(value != agreed.get(key) for key, value in holdout.items()):
                raise RefusedError("It agreed to another holdout, and keeps to it.")
        elif asked != self._passed:
            self._check_label(schema, private=private)
            self._passed = asked

    def _check_label(self, asked: Schema, *, private: bool) -> None:
        """Refuse a label whose values tell rows apart.

        Nothing that the task says helps to read the file. Its mapping could make ids look like classes, and
        a row of data whose cells it gave as column names would be taken for the header, and sent as that.
        """
        setup = self.site.setup
        plain = Schema(kind="table", classes=(), label_columns=setup.label_columns, id=setup.id)
        with file_errors():
            table = open_dataset(self.site.source, plain, "site", need_labels=False, follow_paths=False).table
        if table is None:
            return
        for role, name in (*(("label", name) for name in asked.label_sources), ("id", asked.id)):
            if name and not table.has(name):
                raise RefusedError(f"It has no column {name!r}. Is --{role} right?")
        if not (
            setup.label_columns or private
        ):  # this check has no noise, and noisy counts name nothing rare
            for name in asked.label_sources or [guess_label(table.names, table.file)]:
                label_guard.check_shared(table.column(name), asked.label_separator, plain, setup.min_group)

    def _check_categories(self, schema: Schema) -> None:
        """Or a task could ask whether any value that it cares to name is in the file."""
        agreed = self.site.state.terms()["data"]["categories"]
        for column, names in schema.categories.items():
            if {*names} - {*agreed.get(column, ()), ERASED_CATEGORY}:
                raise RefusedError("It agreed to other categories, and keeps to them.")
