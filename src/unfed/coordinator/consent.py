"""Holding the settings against what the sites' operators allow."""

from unfed.config.permissions import Permission
from unfed.config.settings import Keep, Settings
from unfed.coordinator.cohort import Cohort
from unfed.protocol.masking import Roster
from unfed.store.state import State


def roster_of(state: State) -> Roster:
    cohorts = {tuple(sorted({*past.sites} - {*past.silent})) for past in state.rounds}
    return Roster(
        tuple(sorted(state.members)),
        tuple(sorted(state.erased_sites | state.pending_sites)),
        tuple(sorted(cohorts - {()})),
        {site: key for site in state.members if (key := state.keys.get(site))},
    )


def needed(settings: Settings, offers: tuple[str, ...], *, in_rounds: bool) -> dict[str, Permission]:
    """The settings that would undo the masks, each with the permission that it needs."""
    erasure, quorum, sampled = settings.erasure, settings.deployment.quorum, settings.training.sites_per_round
    needs = {
        "erasure.standbys = true": erasure.standbys is True and "standbys" in offers and Permission.STANDBYS,
        f'erasure.keep = "{erasure.keep}"': erasure.keep in ("footprints", "updates")
        and Permission.FOOTPRINTS,
        f"training.sites_per_round = {sampled}": in_rounds
        and 0 < sampled < len(settings.sites)
        and Permission.SAMPLING,
        f"deployment.quorum = {quorum}": quorum not in ("auto", 1) and Permission.ABSENCES,
    }
    return {setting: permission for setting, permission in needs.items() if permission}


def require_consent(cohort: Cohort, settings: Settings) -> None:
    """For training. An erasure does not stop at these: it goes without."""
    family = cohort.family
    for setting, permission in needed(settings, family.offers, in_rounds=family.incremental).items():
        cohort.federation.require(
            permission, f"Change the setting, or get consent: {setting}", cohort.statuses
        )


def kept_level(cohort: Cohort, settings: Settings) -> Keep:
    """What the coordinator keeps of single sites: what `erasure.keep` asks for, if every site allows it."""
    if cohort.view.privacy is not None or cohort.federation.refusing(Permission.FOOTPRINTS, cohort.sites):
        return "aggregates"
    return cohort.family.usual_keep if settings.erasure.keep == "auto" else settings.erasure.keep
