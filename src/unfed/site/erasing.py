"""A site's part in an erasure: finding people, keeping their list, and purging its own state."""

from dataclasses import replace

from unfed.errors import InputError, RefusedError
from unfed.protocol.entries import FindEntries, ListEntries, WaitingEntries
from unfed.protocol.messages import (
    CheckLists,
    CountRepeats,
    FindPeople,
    ListPeople,
    Lists,
    Matches,
    Purge,
    Purged,
    Repeats,
)
from unfed.protocol.view import View
from unfed.site import people
from unfed.site.entries import Lookup
from unfed.site.handlers import answers
from unfed.site.privacy import kept
from unfed.site.privacy.budget import Budget
from unfed.site.site import Site
from unfed.site.state.lists import NOBODY, IdHashes, PeopleList


@answers(FindPeople)
def _find_people(site: Site, task: FindPeople) -> Matches:
    entered, in_file = people.entered_people(task, site.state, site.setup.id_list), _in_file(site, task.view)
    matches = people.match(task, site.state, entered, in_file or NOBODY, own_list=site.setup.id_list is None)
    matches = replace(matches, file_unread=in_file is None)
    # Kept, so that whoever is entered after the request was planned waits for the next one.
    site.searches[task.token] = entered, matches
    return matches


@answers(ListPeople)
def _list_people(site: Site, task: ListPeople) -> Lists:
    if task.token not in site.searches:
        raise RefusedError("It lost its list of people just now.")
    entered, matches = site.searches[task.token]
    # Who is meant by the operator's own list is not for a task to say.
    matched = {site.name: matches.listed | matches.already_erased} if matches.own_list else task.matched
    site.state.lists.put(task.token, PeopleList(entered, matched, task.only_there), remember=task.remember)
    if matches.own_list and task.remember:  # they were entered to repair a lost list, and are no new requests
        site.state.lists.clear_waiting(within=entered)
    site.look_again()
    copy = site.state.lists.encrypted(task.token, ()) if task.remember else None
    return Lists(copies={} if copy is None else {task.token: copy})


@answers(FindEntries)
def _find_entries(site: Site, task: FindEntries) -> WaitingEntries:
    lookup = _look_up(site, task.view)
    unread = bool(lookup.entries) and _in_file(site, task.view) is None
    return WaitingEntries(tuple(map(lookup.tally, lookup.entries)), unread)


@answers(ListEntries)
def _list_entries(site: Site, task: ListEntries) -> Lists:
    lists, lookup = site.state.lists, _look_up(site, task.view)
    if not {*task.own} <= lookup.entries.keys():
        raise RefusedError("Its operator took an entry back just now.")
    for token in task.tokens:
        lists.put_entry(token, lookup.people_list(site.name, token), remember=task.remember)
    site.look_again()
    remembered = task.tokens if task.remember else ()
    return Lists(copies={token: copy for token in remembered if (copy := lists.encrypted(token, ()))})


def _look_up(site: Site, view: View) -> Lookup:
    in_file = _in_file(site, view) if site.state.lists.entries() else None
    return Lookup.of(site.state, in_file or NOBODY, shared_ids=view.schema.ids == "shared")


def _in_file(site: Site, view: View) -> IdHashes | None:
    try:
        return site.people_in_file(view)
    except InputError:  # the people are erased whether or not the file is still there
        return None


@answers(CheckLists)
def _check_lists(site: Site, task: CheckLists) -> Lists:
    state, lists = site.state, site.state.lists
    for token, copies in task.restore.items():
        lists.restore(token, copies)
        site.look_again()
    return Lists(
        unknown=tuple(t for t in (*task.erased_people, *task.pending_people) if lists.get(t) is None),
        copies={t: copy for t, asked in task.copy.items() if (copy := lists.encrypted(t, asked)) is not None},
        missed_purge=not lists.stored().isdisjoint({*task.erased_people} - {*lists.erased()})
        or (state.folder.has("roster") and state.erasures_known() < task.erasures)
        or bool(state.staged_manifests(task.refreshes)),
    )


@answers(CountRepeats)
def _count_repeats(site: Site, task: CountRepeats) -> Repeats:
    try:
        return Repeats(people.repeats(site.state, task))
    except RefusedError:  # its state is damaged, which its status says, and which must not hold up an erasure
        return Repeats()


@answers(Purge)
def _purge(site: Site, task: Purge) -> Purged:
    site.look_again()
    purged = site.state.purge(task)
    Budget(site.state.folder).after_erasure()
    kept.purge(site.state, task)
    return purged
