"""Leaving the shared model at sites that can't have a personal one."""

from collections.abc import Iterable

from unfed.coordinator.cohort import Cohort
from unfed.coordinator.session import Session
from unfed.protocol.messages import KeepPersonalModel


def keep_shared_model(session: Session, cohort: Cohort, sites: Iterable[str]) -> dict[str, float | None]:
    """Returns the personal models' accuracies, of which there are none."""
    stored = session.version.model
    if not (model := session.load(stored, even_retired=True)).retired:
        cohort.federation.each(dict.fromkeys(sites, KeepPersonalModel(cohort.view, model, stored.file)))
    return {}
