"""Which of the people on a list a site knows, and where that is in doubt."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from unfed.data.readers.ids import given_ids, read_ids
from unfed.protocol.messages import CountRepeats, Doubt, FindPeople, Matches
from unfed.site.dataset import VisibleRows
from unfed.site.id_hashes import id_hashes
from unfed.site.state.lists import NOBODY, IdHashes
from unfed.site.state.site_state import SiteState, TrainingManifest

type IdList = Path | tuple[Any, ...] | None


def entered_people(task: FindPeople, state: SiteState, id_list: IdList) -> IdHashes:
    """The list that the site's operator gave it: with the command, or else with `unfed deploy erase`."""
    if id_list is None:
        return state.lists.waiting(task.view.absent_people)
    ids = given_ids(id_list) if isinstance(id_list, tuple) else read_ids(id_list, task.view.schema.id)
    return id_hashes(pl.Series(ids, dtype=pl.String), state.folder.key)


def known_people(state: SiteState, in_file: IdHashes, *, shared_ids: bool) -> tuple[IdHashes, IdHashes]:
    """Those whom the site holds or has trained on and who are not erased; and those who are."""
    manifest, erased = state.manifest(), state.lists.barred(state.lists.erased(), shared_ids=shared_ids)
    return IdHashes.join([in_file, manifest.everyone if manifest else NOBODY]).without(erased.exact), erased


def match(
    task: FindPeople, state: SiteState, entered: IdHashes, in_file: IdHashes, *, own_list: bool
) -> Matches:
    known, erased = known_people(state, in_file, shared_ids=task.view.schema.ids == "shared")
    _, first, group = np.unique(entered.loose, return_index=True, return_inverse=True)

    def lists_these(token: str) -> bool:
        earlier = people.entered if (people := state.lists.get(token)) else NOBODY
        return np.array_equal(np.sort(earlier.exact), np.sort(entered.exact))

    return Matches(
        listed=np.isin(entered.exact, known.exact),
        already_erased=np.isin(entered.exact, erased.exact),
        near=np.isin(entered.loose, known.without(entered.exact).loose),
        spelling_of=first[group],
        rows_in_file=int(np.isin(in_file.exact, entered.without(erased.exact).exact).sum()),
        same_as=tuple(filter(lists_these, task.view.absent_people)),
        own_list=own_list,
    )


def repeats(state: SiteState, task: CountRepeats) -> int:
    """A shared id counts at the first site that has it, so that the sites' counts add up."""
    listed = []
    for people in filter(None, map(state.lists.get, task.tokens)):
        earlier = [people.at(site) for site in people.matched if task.shared_ids and site < state.name]
        listed.append(people.at(state.name).without(IdHashes.join(earlier).exact))
    return len(everyone := IdHashes.join(listed)) - len(everyone.distinct())


def doubt(visible: VisibleRows, manifest: TrainingManifest | None) -> Doubt | None:
    """New rows that may be an erased person's. Doubt about the manifest's people was settled with the request."""
    dataset, schema = visible.dataset, visible.view.schema
    lists, ids = dataset.state.lists, dataset.records.ids
    tokens = {*visible.view.absent_people, *lists.erased()}
    if ids is None or not tokens:
        return None
    rows = np.flatnonzero(visible.present & ~visible.forgotten)
    if manifest is not None:
        rows = rows[~np.isin(dataset.people[rows], manifest.everyone.exact)]
    new = id_hashes(ids.gather(rows), dataset.state.folder.key, dataset.people[rows])
    undecided = lists.anywhere(tokens) if schema.ids is None else NOBODY
    same = np.isin(new.exact, undecided.exact)
    meant = IdHashes.join([lists.barred(tokens, shared_ids=schema.ids == "shared"), undecided])
    doubtful = same if same.any() or schema.exact_ids else np.isin(new.loose, meant.loose)
    if not doubtful.any():
        return None
    return Doubt(int(doubtful.sum()), dataset.data_row(int(rows[doubtful][0])), same_id=bool(same.any()))
