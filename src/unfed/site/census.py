"""Counting what a site holds, and which of the people on a list are among it."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from unfed.data.ids import given_ids, read_ids
from unfed.data.labels import label_key
from unfed.errors import InputError
from unfed.site.holdings import Holdings, Seen
from unfed.site.state import SiteState
from unfed.tasks import Census, FindPeople, Matches, Rows, View
from unfed.tensors import digest

IdList = Path | tuple[str, ...] | None


def census(seen: Seen, min_group: int) -> Census:
    roster, records = seen.holdings.state.roster(), seen.holdings.records
    classes = tuple(dict.fromkeys(name for name in seen.classes if name is not None))
    counts = seen.sample(Rows(), classes).counts
    if counts.sum() < min_group:
        counts = np.zeros_like(counts)
    by_label = np.bincount(records.labels + 1, minlength=len(seen.classes))[1:]
    return Census(
        changed=roster is None or seen.differs_from(roster),
        stateless=roster is None and not seen.holdings.state.has_lists(),
        training_rows={name: int(count) for name, count in zip(classes, counts, strict=True) if count},
        validation_rows=len(seen.sample(Rows("validation"), classes)),
        forgotten_training_rows=len(seen.sample(Rows(side="forgotten"), classes)),
        rows=int((seen.present & ~seen.forgotten).sum()),
        forgotten_rows=int((seen.present & seen.forgotten).sum()),
        fingerprints=_fingerprints(seen, classes, min_group) if seen.view.model.closed_form else {},
        left_out={
            label: int(count)
            for label, name, count in zip(records.label_names, seen.classes, by_label, strict=False)
            if name is None and count
        },
    )


def _fingerprints(seen: Seen, classes: tuple[str, ...], min_group: int) -> dict[str, str]:
    """A class's statistics are a group of their own, so one below the minimum has none.

    Erasing people changes every class's fingerprint, or the files that are new would show their class.
    """
    sample = seen.sample(Rows(), classes)
    seals = seen.holdings.seals()[sample.feed.rows]
    return {
        name: digest(seals[sample.targets == at], seen.people_left_out)
        for at, name in enumerate(classes)
        if sample.counts[at] >= max(1, min_group)
    }


def nothing_retained(state: SiteState, view: View) -> bool:
    """Whether every row that the site trained on is now erased, or about to be."""
    if (roster := state.roster()) is None:
        return False
    retained = {
        label_key(label)
        for label, name in view.classes_of.items()
        if name not in (None, *view.forgotten_classes)
    }
    kept = np.array([*(label_key(label) in retained for label in roster.label_names), False])[roster.labels]
    return not (
        kept & ~np.isin(roster.people, state.people(view.absent_people + view.forgotten_people))
    ).any()


def find_people(
    task: FindPeople, state: SiteState, id_list: IdList, holdings: Callable[[], Holdings]
) -> Matches:
    if isinstance(id_list, tuple):
        tags = state.tags(given_ids(id_list))
    elif id_list is not None:
        tags = state.tags(read_ids(id_list, task.view.schema.id))
    else:  # whoever was entered after the request was planned waits for the next one
        tags = state.people([task.token]) if task.remember else state.waiting_people()
    try:
        in_file = holdings().people
    except InputError:  # the people are erased whether or not the file is still there
        in_file = tags[:0]
    roster = state.roster()
    known = [in_file] if roster is None else [in_file, roster.people, roster.former_people]
    state.list_people(task.token, tags, task.remember)
    erased = np.isin(tags, state.erased_people())
    listed = np.isin(tags, np.concatenate(known)) & ~erased
    same = [t for t in task.view.absent_people if np.array_equal(np.sort(state.people([t])), np.sort(tags))]
    return Matches(listed, int(np.isin(in_file, tags).sum()), erased, tuple(same), id_list is None)
