"""Holding tasks to the study that the site's operator has approved: the schema, the model, privacy, the roster."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from unfed.config.budget import Plan
from unfed.config.schema import Schema
from unfed.data.parsing.names import column_key
from unfed.errors import RefusedError
from unfed.protocol.masking import OfferKey
from unfed.protocol.messages import Describe, GetStatus, Purge
from unfed.protocol.tasks import DataTask, Task
from unfed.protocol.validating import CountColumn, DescribeColumn, MeasureSpread, TallyGroups
from unfed.protocol.view import View
from unfed.site.masks.peers import Peers
from unfed.site.state.approvals import CLASSES, DATA, GROUPS, PROFILE, ROSTER, Approvals, Part, Study
from unfed.site.state.folder import SiteFolder

# An erasure settles the first three, and must not wait for anyone. The others bear only on predicting.
_NO_PART_OF_IT = {"ids", "exact_ids", "yes_no", "often_missing", "seldom_missing"}
_MOST_NAMED = 4


class StudyCheck:
    def __init__(self, site: str, folder: Path, *, required: bool) -> None:
        self._site, self._approvals, self._required = site, Approvals(folder), required
        self._folder = folder
        self._passed: View | None = None
        self._asking = False

    def admit(self, task: Task[Any]) -> None:
        """Refuse a task that reads rows under a study that is not approved. Purges and lists read none."""
        if isinstance(task, Purge) and task.erased_categories:
            self._approvals.strike_out(task.erased_categories)
        if not self._required:
            return
        if isinstance(task, Describe):
            self._require({PROFILE: _columns(task.draft, task.privacy)})
        elif isinstance(task, DataTask) and (_members(task) or _groups(task) or task.view != self._passed):
            # A site that turns approval on in mid-study is asked for its roster together with the rest.
            members = _members(task) or Peers(SiteFolder(self._folder)).members
            roster = {ROSTER: dict.fromkeys(members, "member")} if members else {}
            self._require(study_of(task.view, self._site) | roster | {GROUPS: _groups(task)})
            self._passed = task.view

    def _require(self, study: Study) -> None:
        lacking = self._approvals.lacking(study)
        # What an earlier command asked for lapses once it is asked no more. What this one asked for stays.
        self._approvals.ask(lacking if self._asking else study)
        if not lacking:
            return
        self._asking, changes = True, self._approvals.changes(lacking)
        if PROFILE in lacking and len(lacking) == 1:
            what = "that it describes its data"
        elif GROUPS in lacking and len(lacking) == 1:
            what = f"figures by the column {', '.join(map(repr, lacking[GROUPS]))}"
        elif all(change.approved is None for change in changes) and DATA in lacking:
            what = "the study"
        else:
            names = [change.setting for change in changes]
            what = f"the change to {', '.join(names[:_MOST_NAMED])}" + " and more" * (
                len(names) > _MOST_NAMED
            )
        raise RefusedError(
            f"Its operator must first approve {what}, with `unfed deploy approve` at the site."
        )


def study_of(view: View, site: str) -> Study:
    """Every section of settings that a view carries is a part, so none can be added unseen."""
    schema = view.schema.at(site)
    sections = {field.name: getattr(view, field.name) for field in fields(view) if field.name != "schema"}
    return {
        PROFILE: _columns(schema, view.privacy),
        DATA: dict(_flat(schema.model_dump(mode="json", exclude_defaults=True, exclude=_NO_PART_OF_IT))),
        CLASSES: dict(_flat(view.classes_of)),
        "audit": {"min_group": view.min_group},
    } | {
        name: dict(_flat(section.model_dump(mode="json")))
        for name, section in sections.items()
        if isinstance(section, BaseModel)
    }


def _members(task: Task[Any]) -> tuple[str, ...]:
    """A site masks only with members of a roster that it has offered a key for."""
    if isinstance(task, OfferKey):
        return task.roster.members
    return task.founders if isinstance(task, GetStatus) else ()


def _groups(task: DataTask[Any]) -> Part:
    """The column by which the task groups rows, unless the study has it as an input or a label."""
    match task:
        case DescribeColumn() | CountColumn():
            column = task.column
        case TallyGroups() | MeasureSpread() if task.grouping is not None:
            column = task.grouping.column
        case _:
            return {}
    schema = task.view.schema
    studied = *schema.numbers, *schema.categories, *schema.label_sources
    return (
        {}
        if column_key(column) in map(column_key, studied)
        else {column_key(column): "figures by its values"}
    )


def _columns(schema: Schema, plan: Plan | None) -> Part:
    """Describing the data fixes the budget, so that is approved with it."""
    budget: Part = {} if plan is None else {"epsilon": plan.epsilon, "delta": plan.delta}
    return budget | {
        "label": [*schema.label_sources] or "(whichever unfed guesses)",
        "id": schema.id or "(none named)",
    }


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}.")
        elif value is not None:
            yield prefix + name, value
