"""A model's trail: a hash of all that its rounds were a function of.

Each round hashes its inputs onto the trail of the model that it starts from. So a stored model is what a replay
would reach after those rounds if the replay has the same trail, which can be worked out without playing it.
Whatever else makes or moves a model leaves it with no trail, and nothing resumes from it.
"""

import hashlib
import json
from collections.abc import Collection, Sequence

from unfed.coordinator.cohort import Cohort
from unfed.coordinator.lanes import RoundSpec

START = ""
"""Of a model that has had no round."""


def extended(cohort: Cohort, trail: str | None, spec: RoundSpec, without: Collection[str] = ()) -> str | None:
    """The trail after one more round. The schema and the model's settings are left out, since they can't change."""
    view = cohort.view
    if not (members := players(cohort, spec, without)):
        return trail
    revisions = {site: _revision(cohort, site) for site in members}
    # A private run is paid for as a whole, and its noise is the sites' secret.
    if trail is None or None in revisions.values() or view.privacy or not cohort.family.incremental:
        return None
    # Rows are left out in the same way before, during and after their erasure.
    people = sorted({*view.absent_people, *view.forgotten_people})
    labels = {
        label: name for label, name in view.classes_of.items() if name not in (None, *view.forgotten_classes)
    }
    rows = [revisions, people, people and view.schema.ids, labels, cohort.classes, view.min_group]
    round_ = [
        spec.number,
        spec.settings.model_dump(mode="json"),
        sorted({*spec.silent} & {*members}),
        spec.void,
    ]
    return hashlib.sha256(json.dumps([trail, rows, round_], sort_keys=True).encode()).hexdigest()


def along(cohort: Cohort, specs: Sequence[RoundSpec], without: Collection[str] = ()) -> list[str | None]:
    """The trail after none of those rounds, after the first, and so on."""
    trails: list[str | None] = [START]
    for spec in specs:
        trails.append(extended(cohort, trails[-1], spec, without))
    return trails


def players(cohort: Cohort, spec: RoundSpec, without: Collection[str] = ()) -> list[str]:
    return [site for site in spec.sites if site in cohort.sites and site not in without]


def _revision(cohort: Cohort, site: str) -> int | None:
    """Which of the data sets that the ledger knows of the site is in view. None if it is only a part of one."""
    status = cohort.statuses[site]
    if cohort.view.as_trained and (status.changes.removed or status.changes.corrected):
        return None
    # Changed data trains only once it is accepted, and that is recorded before any model of it.
    return cohort.revisions.get(site, 0) + status.changed
