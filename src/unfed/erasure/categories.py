"""The schema keeps no category that only erased rows had: its name may be as good as theirs."""

import itertools
from collections.abc import Mapping

from unfed.config import file as config_file
from unfed.config.categories import without_categories
from unfed.config.schema import ERASED_CATEGORY, Schema
from unfed.coordinator.session import Session
from unfed.coordinator.survey import incomplete, survey
from unfed.coordinator.terms import as_recorded
from unfed.protocol.measures import FindCategories
from unfed.protocol.messages import SiteStatus
from unfed.protocol.view import View
from unfed.store import categories
from unfed.store.events import CategoriesErased, Event
from unfed.store.files import Files
from unfed.store.state import State

type Places = dict[str, list[int]]


def unheld(session: Session, view: View, statuses: Mapping[str, SiteStatus]) -> Places | None:
    """The categories that no remaining row has. None if that can't be known until some site is back."""
    if view.privacy is not None or not (columns := view.schema.categories):  # noisy counts name nothing rare
        return {}
    remaining = {*session.state.members} - {*view.forgotten_sites}
    readable = [site for site in remaining if site in statuses and statuses[site].problem is None]
    if incomplete(session, view, readable):
        return None
    totals = session.federation.sum(dict.fromkeys(readable, FindCategories(view)))
    flags = iter(totals["held"]) if readable else itertools.repeat(0)
    places = {
        column: [at for at, name in enumerate(names) if not next(flags) and name != ERASED_CATEGORY]
        for column, names in columns.items()
    }
    places = {column: gone for column, gone in places.items() if gone}
    return places if len(readable) - len(totals.silent) == len(remaining) or not places else None


def record(files: Files, state: State, schema: Schema, places: Places) -> Event:
    erased = state.erased_categories
    erased = {c: tuple(sorted({*erased.get(c, ()), *places.get(c, ())})) for c in sorted({*erased, *places})}
    names = without_categories(schema.categories, erased)
    return CategoriesErased(categories.put(files, names), erased)


def strike_out(session: Session) -> None:
    """Bring the settings into line with the ledger, in `unfed.toml` too, which may be from an older backup."""
    session.settings = as_recorded(session.settings, session.state)
    if session.writes and (erased := session.state.erased_categories):
        config_file.erase_categories(session.folder, erased, session.settings.data.yes_no or ())


def check_again(session: Session) -> bool:
    """After an erasure that could not ask every site. Returns whether any category went."""
    view, state = session.view(), session.state
    if not (state.categories_unchecked and state.terms and view.schema.categories):
        return False
    if (places := unheld(session, view, survey(session, view, state.members))) is None:
        return False
    session.commit(record(session.store.files, state, view.schema, places))
    strike_out(session)
    return bool(places)
