"""Standbys: for each site, a model trained exactly as if that site had never joined."""

from collections.abc import Sequence

from unfed.config.permissions import Permission
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.lanes import Lane
from unfed.coordinator.session import Session

# Up to here, the model and all its standbys train in about the time of an ordinary loop for the model alone.
_MOST_SITES, _MOST_WEIGHTS = 8, 50_000


def agreed(cohort: Cohort) -> bool:
    """A site that sees both the model and a rival's standby learns about that rival, so all must agree."""
    return not cohort.federation.refusing(Permission.STANDBYS, cohort.statuses)


def can_replay(session: Session, cohort: Cohort) -> bool:
    """Otherwise a replay would lack data, so it waits for a later run."""
    return {*session.state.members} <= {*cohort.statuses} and not session.state.with_status("pending")


def wanted(session: Session, cohort: Cohort, members: Sequence[str]) -> list[str]:
    """The sites that are to have a standby."""
    setting = session.settings.erasure.standbys
    if "standbys" not in cohort.offers or cohort.view.privacy is not None or not agreed(cohort):
        return []
    cheap = cohort.family.cheap_lanes(cohort.classes, _MOST_WEIGHTS) and len(members) <= _MOST_SITES
    if not (cheap if setting == "auto" else setting):
        return []
    # A founder's standby waits for a round with other sites on the record: that says who plays in its place.
    able = {*members} - ({*cohort.statuses} - {*cohort.sites})
    played = {site for past in session.state.rounds for site in past.sites} & able or able
    return [site for site in members if played - {site}]


def new_lane(site: str) -> Lane:
    return Lane(f"without {site}", without=frozenset([site]))


def open_lanes(session: Session, cohort: Cohort, members: Sequence[str]) -> dict[str, Lane]:
    """Each wanted standby as it was stored, or without a model where it has to be replayed."""
    version, lanes = session.state.version, {}
    complete = can_replay(session, cohort)
    for site in wanted(session, cohort, members):
        lanes[site] = lane = new_lane(site)
        if version is not None and (stored := version.standbys.get(site)) is not None:
            lane.take_up(session.load(stored), stored)
        elif version is not None and not complete:
            del lanes[site]
    return lanes
