"""Personal models: the current model, moved towards one site's data and kept at the site."""

from unfed.coordinator.cohort import Cohort
from unfed.coordinator.private import refuse_if_private
from unfed.coordinator.session import Session
from unfed.coordinator.sharing import keep_shared_model
from unfed.coordinator.site_state import catch_up
from unfed.coordinator.survey import members
from unfed.errors import RefusedError


def refresh(session: Session, cohort: Cohort | None = None) -> dict[str, float | None]:
    """Renew them: at every site under a personalising strategy, or else where one is wanted.

    Returns each one's accuracy on its site's holdout rows.
    """
    if session.state.version is None:
        return {}
    everywhere = session.family.personalises(session.specs()[-1].settings)
    if not everywhere and not session.state.keys:  # only sites that sign have operators who could want one
        return {}
    cohort = cohort or members(session, as_trained=True)
    statuses = {site: cohort.statuses[site] for site in cohort.sites}
    sites = [
        s
        for s, status in statuses.items()
        if not status.changed and (everywhere or status.consent.personal_model)
    ]
    if cohort.view.privacy is not None:  # a personal model's figures would cost budget
        return keep_shared_model(session, cohort, sites)
    return session.family.personalise(session, cohort, sites) if sites else {}


def on_demand(session: Session, site: str) -> None:
    """Under any strategy, make one site's personal model when it is first asked for."""
    refuse_if_private(session, "A personal model")
    catch_up(session)
    cohort = members(session)
    if site not in cohort.statuses or cohort.statuses[site].changed:
        raise RefusedError(
            f"Site {site} has no personal model yet, and can't make one: its data is missing, has changed, "
            "or is waiting to be erased. `unfed train` says which."
        )
    if (obstacle := session.family.personal_obstacle(session, cohort, site)) is not None:
        raise RefusedError(obstacle)
    if site not in session.family.personalise(session, cohort, [site]):
        raise session.federation.unanswered([site], "It has no personal model yet.")
