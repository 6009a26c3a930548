"""Finding out how each site's data stands, and so which sites can take part. This records nothing."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from unfed.config.permissions import Permission
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.session import Session
from unfed.coordinator.site_state import up_to_date
from unfed.protocol.messages import GetStatus, SiteStatus
from unfed.protocol.view import TEST_SITE, View
from unfed.store.state import State

HOW_IDS_ARE_MEANT = (
    'Set ids = "shared" under [data] in unfed.toml if an id means the same person at every site, or '
    'ids = "local" if each site numbers its own people.'
)
IF_THEY_DIFFER = "If they are different people, set exact_ids = true under [data] in unfed.toml."


def survey(session: Session, view: View, sites: Iterable[str]) -> dict[str, SiteStatus]:
    """Sites whose own erasure is pending sit out, unless it is the one at hand."""
    state, waiting = session.state, session.state.pending_sites - {*view.forgotten_sites}
    asked, requests = sorted({*sites} - waiting), state.people_requests()
    statuses = session.federation.each(dict.fromkeys(up_to_date(session, asked), GetStatus(view)))
    for site, status in statuses.items():
        # A site in a deployment has only the lists that its own operator was asked for.
        due = [token for token in requests if not session.deployed or site in requests[token].asked]
        status = replace(status, unknown_lists=tuple(token for token in due if token in status.unknown_lists))
        if (problem := objection(status, state)) is not None:
            status = replace(status, problem=problem)
        elif (
            site in state.members and not status.problem and status.consent.public_key != state.keys.get(site)
        ):
            status = replace(status, changed=True)
            if site in view.forgotten_sites and session.federation.masked:  # the others would refuse its key
                status = replace(status, problem="It has another key than it trained with.")
        statuses[site] = status
    return {
        site: statuses.get(site) or SiteStatus(session.federation.fault(site), offline=True) for site in asked
    }


def cohort_of(
    session: Session, view: View, statuses: Mapping[str, SiteStatus], classes: Sequence[str]
) -> Cohort:
    usable = {site: status for site, status in statuses.items() if status.problem is None}
    has_test_set = session.settings.test is not None and problem_with_test_set(session, view) is None
    offline = tuple(site for site, status in statuses.items() if status.offline)
    cohort = Cohort(session.federation, view, tuple(classes), usable, has_test_set, session.progress, offline)
    details = session.state.version.details if session.state.version else {}
    return replace(
        cohort,
        spent=details.get("privacy", {}).get("epsilon", 0.0),
        incomplete=incomplete(session, view, usable),
        decision=session.decision,
        revisions=dict(session.state.revisions),
    )


def incomplete(session: Session, view: View, present: Collection[str]) -> bool:
    """Whether a sum over those sites would lack a member, without their consent to that."""
    missing = {*session.state.members} - session.state.pending_sites - {*view.forgotten_sites, *present}
    return bool(missing and session.federation.refusing(Permission.ABSENCES, present))


def members(session: Session, *, as_trained: bool = False) -> Cohort:
    """The members as they stand, with no request under way."""
    view = session.view(as_trained=as_trained)
    return cohort_of(session, view, survey(session, view, session.state.members), session.book.classes)


def unread(session: Session, cohort: Cohort) -> list[str]:
    """The members whose data can't be used now. Those that are leaving were not asked."""
    return sorted({*session.state.members} - {*cohort.statuses} - session.state.pending_sites)


def problem_with_test_set(session: Session, view: View) -> str | None:
    if session.settings.test is None:
        return None
    return session.federation.each({TEST_SITE: GetStatus(view)}, everyone=True)[TEST_SITE].problem


def objection(status: SiteStatus, state: State) -> str | None:
    """Why a site must not train, although its data can be read: erased people might be among its rows."""
    if status.unknown_lists:
        requests = state.people_requests()
        numbers = ", ".join(str(requests[token].number) for token in status.unknown_lists)
        return (
            f"It does not know whom request {numbers} erased: its own state is lost, and no copy opens. "
            "`unfed repair` takes the list again."
        )
    if (doubt := status.doubt) is None:
        return None
    rows = f"{doubt.rows:,} new row(s), first data row {doubt.first_row:,}," if doubt.rows else "new rows"
    if doubt.same_id:
        return f"It has {rows} with an id that was erased at another site. {HOW_IDS_ARE_MEANT}"
    return (
        f"It has {rows} with an id that differs from an erased one only in letter case, punctuation or leading "
        f"zeros. If that is the same person, delete those rows, or spell the id as it was erased. {IF_THEY_DIFFER}"
    )


def too_small(sites: Collection[str]) -> list[str]:
    """The note on sites that can be read and yet do not train, if there are any."""
    note = f"These sites have fewer people to train on than audit.min_group, and sit out: {', '.join(sites)}."
    return [note] if sites else []
