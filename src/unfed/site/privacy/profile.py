"""A site's profile and its rows by class, worked out from its noisy counts and from nothing else in its rows."""

from collections import Counter
from typing import Any

from unfed.config.budget import Plan
from unfed.config.schema import Conventions, Schema
from unfed.data.dataset import Dataset, open_dataset
from unfed.data.images.arrays import ImageArrays, channels_last
from unfed.data.parsing.labels import NO_VALUE, label_key, resolve
from unfed.data.parsing.names import column_key, named_like_id, named_like_personal_text
from unfed.data.readers.sources import file_errors
from unfed.data.readers.table import Table
from unfed.data.records import Source
from unfed.data.schema import octaves
from unfed.data.schema.agree_images import LARGEST_SIDE
from unfed.data.schema.profile import ColumnProfile, Profile
from unfed.errors import InputError, RefusedError
from unfed.protocol.view import View
from unfed.site.privacy.budget import Budget
from unfed.site.privacy.counting import LABEL, OTHER_KINDS, noisy_counts

# In standard deviations of the noise. A smaller count is taken as none.
_CLEAR = 4
# So many times the count from which a value is named. With fewer people, two even classes could not both be.
_THRESHOLDS = 2
TRAINING_SHARE = 0.7


@file_errors()
def describe(site: str, source: Source, given: Schema, plan: Plan, budget: Budget) -> Profile:
    inherited = given.model_dump(include={"labels", "missing", "exclude", "train_without_id"})
    stated = given.model_dump(include={"label", "id", *Conventions.model_fields})
    dataset = open_dataset(source, draft := Schema(kind="table", classes=(), **inherited, **stated), "site")
    assert dataset.labels is not None
    if draft.id and dataset.ids is None:
        raise InputError(f"{dataset.examples.file} has no place for the id {draft.id!r}.")
    counts = budget.open(plan, lambda noise: noisy_counts(dataset, draft, plan, noise))
    check_id(counts, draft)
    if counts["people"] < (fewest := _THRESHOLDS * counts["threshold"]):
        raise RefusedError(
            f"{site} has too few people for privacy.epsilon = {plan.epsilon:g}: below about {fewest:,.0f}, the noise "
            "hides even what kind of columns it has. Try a larger privacy.epsilon, or fewer columns. "
            "A deployed site has spent budget on this try, so its operator must first delete its folder `state`."
        )
    table, label = dataset.table, dataset.labels.name
    fields: dict[str, Any] = {"rows": counts["people"], "noise": counts["sigma"], **inherited}
    fields["id"] = None if dataset.ids is None else dataset.ids.name
    labels = _labels(counts, label, given, positions=table is None)
    # Classes that are declared need not pass the threshold.
    fields["label_counts"] = dict.fromkeys((*given.classes, *given.labels.values()), 1) | labels
    if table is not None:
        unwanted = set(map(column_key, draft.exclude))
        fields |= {"label": label, "excluded": [name for name in table.names if column_key(name) in unwanted]}
    if not isinstance(dataset.examples, Table):
        return Profile(kind="images", **fields, **_image_shape(dataset))
    names = [name for name in counts["columns"] if name != label and name not in fields["excluded"]]
    columns = tuple(_column(name, counts) for name in names)
    return Profile(kind="table", columns=columns, conventions=_conventions(counts, draft, columns), **fields)


def check_id(counts: dict[str, Any], schema: Schema) -> None:
    if column_key(counts["id"] or "") != column_key(schema.id or ""):
        raise RefusedError(f"Its privacy budget is for people as the id {counts['id']!r} tells them apart.")


def training_people(counts: dict[str, Any], view: View) -> dict[str, int]:
    """By class. People whose label was too rare to be counted are spread over the classes that have none."""
    labels = _labels(counts, view.schema.label or LABEL, view.schema, positions=not view.schema.label)
    by_key, people = {label_key(label): count for label, count in labels.items()}, Counter[str]()
    rare = sum(label_key(label) not in by_key for label in view.classes_of)
    each = max(0, counts["people"] - sum(labels.values())) / max(1, rare)
    for label, name in view.classes_of.items():
        if name is not None and name not in view.forgotten_classes:
            people[name] += max(1, round(TRAINING_SHARE * by_key.get(label_key(label), each)))
    return dict(people)


def _labels(counts: dict[str, Any], label: str, schema: Schema, *, positions: bool) -> dict[str, int]:
    columns = {column_key(name): column for name, column in counts["columns"].items()}
    if (column := columns.get(column_key(label), columns.get(column_key(LABEL)))) is None:
        raise InputError(f"{label!r} was not among the columns that its privacy budget paid for.")
    labels = Counter[str]()
    names = resolve([*column["values"]], schema, positions=positions)
    for name, count in zip(names, column["values"].values(), strict=True):
        labels.update({} if name is None else {name: count})
    return dict(labels)


def _column(name: str, counts: dict[str, Any]) -> ColumnProfile:
    column, clear = counts["columns"][name], _CLEAR * counts["sigma"]
    others = zip(OTHER_KINDS, column["kinds"][octaves.BINS :], strict=True)
    missing, dates, codes, words = (count * (count >= clear) for _, count in others)
    words += codes
    filled = max(0, counts["people"] - missing)
    if filled - dates - words < clear and dates + words:  # it has no numbers, as far as the noise shows
        dates, words = (filled, 0) if dates > words else (0, filled)
    values = {value: count for value, count in column["values"].items() if label_key(value) not in NO_VALUE}
    numbers, varied = max(0, filled - dates - words), 2 * sum(values.values()) < filled
    unfit = "id" if named_like_id(name) else "text" if named_like_personal_text(name) else None
    return ColumnProfile(
        name=name,
        numbers=numbers,
        dates=dates,
        words=words,
        codes=codes,
        varied_codes=codes > 0,
        varied=varied and numbers > words,
        numbers_are_names=unfit == "id" and not varied,
        categories=values,
        looks_like=unfit if varied else None,  # type: ignore[arg-type]
        octaves=column["kinds"][: octaves.BINS],
    )


def _conventions(counts: dict[str, Any], draft: Schema, columns: tuple[ColumnProfile, ...]) -> Conventions:
    """Both are always settled. Left open, one person's cell could change how everyone's are read."""
    votes, clear = counts["votes"], _CLEAR * counts["sigma"]
    order = draft.date_order or ("mdy" if votes["day first"] <= -clear else "dmy")
    if not draft.date_order and abs(votes["day first"]) < clear and any(column.dates for column in columns):
        raise InputError(
            "Its noisy counts do not show whether dates start with the day. Set data.date_order."
        )
    return Conventions(decimal=draft.decimal or ("," if votes["comma"] >= clear else "."), date_order=order)


def _image_shape(dataset: Dataset) -> dict[str, Any]:
    """An array's shape is its layout, and no row's. The sizes of files are not looked at."""
    if not isinstance(dataset.examples, ImageArrays):
        return {"height": LARGEST_SIDE, "width": LARGEST_SIDE, "channels": 3}
    _, height, width, channels = channels_last(dataset.examples).shape
    return {"height": height, "width": width, "channels": 3 if channels >= 3 else 1}
