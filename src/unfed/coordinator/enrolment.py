"""Taking sites in, and accepting data that has changed or gone missing."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from unfed.config.permissions import Permission
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.reentry import check_sites, path_hashes
from unfed.coordinator.session import Session
from unfed.coordinator.survey import cohort_of, objection, problem_with_test_set, survey
from unfed.coordinator.terms import fix_ids, fix_terms
from unfed.errors import InputError, RefusedError
from unfed.protocol.messages import Enrol, GetStatus, SiteStatus
from unfed.protocol.view import View
from unfed.store.events import Acceptance, Event, Join
from unfed.store.state import State


@dataclass(frozen=True)
class Accept:
    """What the user has agreed to go on with."""

    changed: bool = False
    missing: bool = False


def enrol(session: Session, accept: Accept) -> tuple[Cohort, list[Event]]:
    """The members, and the sites in `unfed.toml` that are to become members with the entries that say so."""
    statuses, acceptance = inspect(session, accept)
    record_acceptance(session, session.view(), acceptance)
    return admit(session, statuses, accept)


def inspect(session: Session, accept: Accept) -> tuple[dict[str, SiteStatus], Acceptance]:
    """How the members' and the newcomers' data stands, and what going on with it accepts. It records nothing."""
    state, view = session.state, session.view()
    newcomers = sorted(
        {*session.settings.sites} - {*state.members} - state.erased_sites - state.pending_sites
    )
    check_sites(session.folder, session.paths, state, newcomers)
    statuses = survey(session, view, [*state.members, *newcomers])
    require_usable(session, statuses, newcomers)
    if (problem := problem_with_test_set(session, view)) is not None:
        raise InputError(f"The test set: {problem}")

    # Whether training can go on without those that are offline is for the quorum to say. Under masks it is for
    # the user: such a site can't say whether it allows sums without it.
    counted = accept.missing or session.federation.masked
    online = {site: status for site, status in statuses.items() if counted or not status.offline}
    return statuses, require_data(session, view, online, accept)


def admit(session: Session, statuses: Mapping[str, SiteStatus], accept: Accept) -> tuple[Cohort, list[Event]]:
    """Enrol the newcomers among the sites that were inspected."""
    state, view = session.state, session.view()
    newcomers = [site for site in statuses if site not in state.members]
    if state.people_requests():
        session.commit(*fix_ids(session.settings, state))
    session.federation.each(dict.fromkeys(newcomers, Enrol(view)), everyone=True)
    events = fix_terms(session.settings, session.store.files) if state.version is None else []
    if new := {site: statuses[site] for site in newcomers}:
        paths = {site: known_by(session, site, statuses) for site in new}
        events.append(Join({site: status.rows for site, status in new.items()}, paths, new_keys(state, new)))
    statuses = {site: replace(status, changed=False) for site, status in statuses.items()}
    cohort = cohort_of(session, view, statuses, session.book.classes)
    offline = () if accept.missing else cohort.offline
    return replace(cohort, offline=offline, quorum=session.federation.quorum), events


def everyone(session: Session) -> Cohort:
    """All sites of `unfed.toml` as their data now stands, for a rehearsal that starts from nothing."""
    view = session.view()
    statuses = survey(session, view, {*session.settings.sites} - session.state.erased_sites)
    require_usable(session, statuses, statuses)
    return cohort_of(session, view, statuses, session.book.classes)


def require_usable(session: Session, statuses: Mapping[str, SiteStatus], needed: Iterable[str]) -> None:
    """Stop at a site that might train on erased data, and at a `needed` one whose data can't be read."""
    contents = {site: status.content_hash for site, status in statuses.items()}
    check_sites(session.folder, session.paths, session.state, statuses, contents)
    for site, status in statuses.items():
        if (problem := objection(status, session.state)) is not None:
            raise RefusedError(f"Site {site} can't take part. {problem}")
    if problems := [
        f"Site {site}: {statuses[site].problem}" for site in sorted(needed) if statuses[site].problem
    ]:
        raise InputError("\n".join(problems))


def require_data(
    session: Session, view: View, statuses: Mapping[str, SiteStatus], accept: Accept
) -> Acceptance:
    """Stop at a member whose data is missing or changed, unless that is accepted. Returns what was."""
    staying = [site for site in session.state.members if site not in view.forgotten_sites]
    members = {site: statuses[site] for site in staying if site in statuses}
    require_usable(session, members, ())
    missing = [site for site, status in members.items() if status.problem is not None]
    changed = [site for site, status in members.items() if status.changed]
    if missing and not accept.missing:
        raise InputError(
            f"Site {missing[0]} can't take part. {members[missing[0]].problem}\n"
            "Put that right, or pass --accept-missing to go on without it. That is recorded."
        )
    if missing:
        what = f"Going on without {', '.join(missing)}"
        session.federation.require(Permission.ABSENCES, what, members.keys() - {*missing})
    if changed and not accept.changed:
        raise RefusedError(
            f"The data of {', '.join(changed)} is no longer what was trained on.\n"
            "`unfed refresh` trains a new model on today's data. Or restore the data, or pass --accept-changed "
            "to go on with it as it now is. That is recorded."
        )
    return Acceptance(missing, changed)


def record_acceptance(session: Session, view: View, acceptance: Acceptance) -> None:
    if acceptance.missing or acceptance.changed:
        now = session.federation.each(dict.fromkeys(acceptance.changed, GetStatus(view)), everyone=True)
        # The ledger comes first: after a crash between the two, the user is asked again.
        session.commit(replace(acceptance, keys=new_keys(session.state, now)))
        session.federation.each(dict.fromkeys(acceptance.changed, Enrol(view)), everyone=True)


def known_by(session: Session, site: str, statuses: Mapping[str, SiteStatus]) -> list[str]:
    """The hashes by which the site's data would be known again."""
    content = statuses[site].content_hash if site in statuses else None
    now = [*path_hashes(session.folder, session.paths.get(site)), *filter(None, [content])]
    return sorted({*now, *session.state.paths.get(site, ())})


def new_keys(state: State, statuses: Mapping[str, SiteStatus]) -> dict[str, str | None] | None:
    """What the ledger must add so that those sites' signatures can be checked."""
    keys = {site: status.consent.public_key for site, status in statuses.items()}
    return {site: key for site, key in keys.items() if key != state.keys.get(site)} or None
