"""What a site says about its own data."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from unfed.config.permissions import implied
from unfed.config.schema import COLUMNS
from unfed.data.schema.describe import describe
from unfed.data.schema.profile import Profile
from unfed.errors import InputError, RefusedError, UnfedError
from unfed.protocol.measures import FindCategories
from unfed.protocol.messages import Changes, Consent, Describe, Done, Enrol, GetStatus, SiteStatus
from unfed.protocol.signatures import public_key
from unfed.protocol.sums import Contribution
from unfed.protocol.view import Rows, View
from unfed.runtime.tensors import digest
from unfed.site import hashing
from unfed.site.dataset import VisibleRows
from unfed.site.handlers import answers
from unfed.site.labelling import labelling
from unfed.site.people import doubt
from unfed.site.privacy import kept, profile
from unfed.site.privacy.budget import Budget
from unfed.site.site import Site
from unfed.site.state.site_state import SiteState, TrainingManifest


@answers(Describe)
def _describe(site: Site, task: Describe) -> Profile:
    if task.privacy is not None:
        return profile.describe(
            site.name, site.source, task.draft.at(site.name), task.privacy, Budget(site.state.folder)
        )
    return describe(site.source, task.draft.at(site.name))


@answers(Enrol)
def _enrol(site: Site, task: Enrol) -> Done:
    visible = site.see(task.view)
    site.keep_terms(task.view)
    visible.enrol(task.refresh)
    if task.refresh:  # a refresh is to take in today's rows, and not the noisy sums of earlier ones
        kept.drop(site.state)
    return Done()


@answers(GetStatus)
def _status(site: Site, task: GetStatus) -> SiteStatus:
    setup, state, view = site.setup, site.state, task.view
    try:
        status = unless_emptied(site, view, _count_rows, SiteStatus())
        unknown_lists = tuple(token for token in view.absent_people if state.lists.get(token) is None)
        consent = Consent(implied(setup.allows), setup.allows_statistics)
        if setup.independent:
            consent = replace(consent, personal_model=True, public_key=public_key(state.signing_key))
            status = replace(status, waiting_people=len(state.lists.waiting(view.absent_people)))
        elif status.rows + status.forgotten_rows and (status.changed or site.name in view.forgotten_sites):
            status = replace(status, content_hash=_content_hash(site.see(view)))
        return replace(status, unknown_lists=unknown_lists, consent=consent)
    except UnfedError as error:
        return SiteStatus(problem=str(error))


@answers(FindCategories)
def _find_categories(site: Site, task: FindCategories) -> Contribution:
    return unless_emptied(site, task.view, _categories_held, Contribution())


def unless_emptied[R](site: Site, view: View, count: Callable[[VisibleRows], R], nothing: R) -> R:
    """With all its rows erased, a site may have emptied or deleted its file."""
    try:
        return count(site.see(view))
    except InputError:
        if _nothing_retained(site.state, view):
            return nothing
        raise


def trains(visible: VisibleRows) -> bool:
    """What a site sends from very few people is all but their rows."""
    people = visible.dataset.records.count_people(visible.sample(Rows(), ()).feed.rows)
    return people >= max(1, visible.view.min_group)


def _count_rows(visible: VisibleRows) -> SiteStatus:
    manifest = visible.dataset.state.manifest()
    _check_key(visible, manifest)
    classes = visible.labels.groups
    counts, enough = visible.by_group(classes).counts, trains(visible)
    if (changes := visible.changes_left_out) is None:
        changes = Changes() if manifest is None else visible.changes_since(manifest)[1]
    return SiteStatus(
        changed=manifest is None or (bool(changes) and not visible.view.as_trained),
        changes=changes,
        doubt=doubt(visible, manifest),
        training_rows={
            name: int(count) for name, count in zip(classes, counts, strict=True) if count and enough
        },
        answers=_answers(visible) if enough and visible.view.schema.multi_label else {},
        validation_rows=len(visible.sample(Rows("validation"), classes)),
        forgotten_training_rows=len(visible.sample(Rows(side="forgotten"), classes)),
        rows=int((visible.present & ~visible.forgotten).sum()),
        forgotten_rows=int((visible.present & visible.covered).sum()),
        rows_without_id=int(visible.without_id.sum()),
        left_out=visible.labels.left_out(),
    )


def _answers(visible: VisibleRows) -> dict[str, tuple[int, int]]:
    labels = tuple(dict.fromkeys(name for name in visible.view.classes_of.values() if name is not None))
    counts = visible.sample(Rows(), labels).counts.T.tolist()
    return {name: (no, yes) for name, (no, yes) in zip(labels, counts, strict=True) if no or yes}


def _categories_held(visible: VisibleRows) -> Contribution:
    counts = visible.dataset.records.category_counts(
        visible.view.schema, visible.remaining & ~visible.forgotten
    )
    return Contribution({"held": np.minimum(counts, 1)})


def _content_hash(visible: VisibleRows) -> str:
    """It leaves out the categories, whose erasure would change it."""
    records, numbers = visible.dataset.records, len(visible.view.schema.numbers)
    if numbers:
        records = replace(
            records, inputs=records.inputs | {COLUMNS: records.inputs[COLUMNS][:, :numbers]}, spans=None
        )
    rows = hashing.hash_records(records)
    return digest(np.sort(rows if records.ids is None else rows + hashing.hash_ids(records.ids)))[:16]


def _check_key(visible: VisibleRows, manifest: TrainingManifest | None) -> None:
    """A manifest of format 1 does not name its key. Under a wrong one it shares nobody with the file."""
    state = visible.dataset.state
    if manifest is None or manifest.names_its_key or not len(manifest.people) or not state.lists.stored():
        return
    known = manifest.people.exact[manifest.people.exact > 0]
    if (
        not np.isin(visible.dataset.people, known).any()
        and not np.isin(visible.dataset.id_hashes.loose, known).any()
    ):
        raise RefusedError(
            f"Its data has none of the people that it trained on, so it can't tell whom it erased. Either its ids are "
            f"spelled in a new way, or the key in {state.folder.path} is lost or damaged. Put that back as it was; or "
            "delete that folder, and give `unfed repair` the ids as they are now spelled."
        )


def _nothing_retained(state: SiteState, view: View) -> bool:
    """Whether every row that the site trained on is now erased, or about to be."""
    if (manifest := state.manifest()) is None:
        return False
    labels = labelling(manifest.labels, manifest.label_names, view)
    staying = labels.present & ~labels.forgotten
    leaving = state.lists.barred(
        view.absent_people + view.forgotten_people, shared_ids=view.schema.ids == "shared"
    )
    return not (staying & ~np.isin(manifest.people.exact, leaving.exact)).any()
