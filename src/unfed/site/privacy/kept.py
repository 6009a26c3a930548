"""Noisy statistics that a site has paid for, by class. Sending them again costs nothing."""

from collections.abc import Mapping

import numpy as np

from unfed.data.parsing.labels import label_key
from unfed.protocol.messages import Purge
from unfed.protocol.view import View
from unfed.runtime.tensors import Array
from unfed.site.dataset import VisibleRows
from unfed.site.state.folder import from_tensor, to_tensor
from unfed.site.state.site_state import SiteState

_FILE = "noisy-statistics"


def labels_by_class(view: View) -> dict[str, list[str]]:
    classes: dict[str, list[str]] = {}
    for label, name in view.classes_of.items():
        if name is not None and name not in view.forgotten_classes:
            classes.setdefault(name, []).append(label_key(label))
    return classes


def save(visible: VisibleRows, by_class: Mapping[str, Array]) -> None:
    labels = labels_by_class(visible.view)
    people = np.setdiff1d(visible.dataset.people, visible.left_out)
    about = {
        "labels": [labels[name] for name in by_class],
        "schema": _layout(visible.view),
        "rows": [_rows_of(visible, labels[name]) for name in by_class],
    }
    tensors = {"sums": np.stack([*by_class.values()]), "people": people, "json": to_tensor(about)}
    visible.dataset.state.folder.write(_FILE, tensors)


def reusable(visible: VisibleRows) -> dict[str, Array] | None:
    """By today's class, unless a listed person had rows in any part, the data has changed, or a class is new."""
    if (tensors := visible.dataset.state.folder.read(_FILE)) is None:
        return None
    about, people = from_tensor(tensors["json"]), tensors["people"]
    if about["schema"] != _layout(visible.view) or np.isin(people, visible.left_out).any():
        return None
    by_class = {}
    for name, labels in labels_by_class(visible.view).items():
        pieces = [at for at, own in enumerate(about["labels"]) if {*own} <= {*labels}]
        # Further labels, such as a class's new name, are not looked for: that would show whether anybody has one.
        if not pieces or any(_rows_of(visible, about["labels"][at]) != about["rows"][at] for at in pieces):
            return None
        by_class[name] = tensors["sums"][pieces].sum(0)
    return by_class


def drop(state: SiteState) -> None:
    state.folder.drop(_FILE)


def purge(state: SiteState, order: Purge) -> None:
    if (tensors := state.folder.read(_FILE)) is None:
        return
    if np.isin(
        tensors["people"], state.lists.barred(state.lists.erased(), shared_ids=order.shared_ids).exact
    ).any():
        drop(state)
        return
    about, erased = from_tensor(tensors["json"]), {*map(label_key, order.erased_labels)}
    staying = [at for at, labels in enumerate(about["labels"]) if erased.isdisjoint(labels)]
    about |= {field: [about[field][at] for at in staying] for field in ("labels", "rows")}
    state.folder.write(_FILE, tensors | {"sums": tensors["sums"][staying], "json": to_tensor(about)})


def _rows_of(visible: VisibleRows, labels: list[str]) -> int:
    """A hash of the retained rows with those labels, in all parts: or a new run would show which part had changed."""
    records = visible.dataset.records
    codes = [code for code, name in enumerate(records.label_names) if label_key(name) in labels]
    chosen = visible.present & ~visible.forgotten & np.isin(records.labels, codes)
    return int(visible.dataset.keyed_row_hashes()[chosen].sum())


def _layout(view: View) -> str:
    """All that the features follow from."""
    return view.schema.model_dump_json(
        include={"numbers", "gaps", "categories", "histograms", "height", "width", "channels"}
    )
