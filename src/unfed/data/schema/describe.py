"""A site's profile, worked out beside its data."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from unfed.config.schema import Conventions, Schema
from unfed.data.dataset import Dataset, open_dataset
from unfed.data.images.listed import holds_paths, listed_in, paths_in
from unfed.data.parsing.cells import code_labels, present, spellings
from unfed.data.parsing.labels import NO_VALUE, label_digest, label_key, resolve
from unfed.data.parsing.names import column_key, named_like_persons_id
from unfed.data.readers.sources import file_errors
from unfed.data.readers.table import Table
from unfed.data.records import Source
from unfed.data.schema.describe_answers import count_answers
from unfed.data.schema.profile import COMMON, INHERITED, ColumnProfile, Profile, RareLabel
from unfed.data.schema.profiling import count_people, people_of, profile_columns, varied_type
from unfed.errors import InputError


@file_errors()
def describe(source: Source, given: Schema) -> Profile:
    """`given` is what has been stated or agreed so far. Without a label, a column named so is taken."""
    stated = given.model_dump(include={"label", "id", "blank_labels", *Conventions.model_fields, *INHERITED})
    draft = Schema(kind=given.kind if given.inputs else "table", classes=(), **stated)
    dataset = open_dataset(source, draft, "site", number_type=varied_type(draft))
    examples, labels, ids, table = dataset.examples, dataset.labels, dataset.ids, dataset.table
    if draft.id and ids is None:
        raise InputError(
            f"{examples.file} has no place for the id {draft.id!r}. To erase a person's images, "
            "list them in a CSV of path, label and id."
        )
    assert labels is not None
    people = people_of(table, ids, labels.name) if table else None
    # A guess at the id may hold back a category, but only a person's id may stop `init`.
    sure = people is not None and (ids is not None or named_like_persons_id(people.name))
    # `classes` may hold the digest of a label that is rare here, but not over all sites.
    named = {*given.classes, *map(label_digest, (*given.classes, *given.labels.values()))}
    if table and not draft.label_columns:
        separator = draft.label_separator or _separator(table, labels, draft, named)
        draft = draft.model_copy(update={"label": labels.name, "label_separator": separator})
    fields = draft.model_dump(include=INHERITED)
    label_notes: list[str] = []
    if table and draft.multi_label:
        counts, label_notes = count_answers(table, people if sure else None, draft, named)
        fields |= counts
    else:
        fields |= _count_labels(dataset, labels, people if sure else None, draft, given, named)
    if ids is not None:
        if ids.name == labels.name:
            raise InputError(f"{examples.file}: {ids.name!r} cannot be both the label and the id.")
        fields |= {"id": ids.name, "rows_without_id": ids.null_count()}
    if table:
        unwanted = set(map(column_key, draft.exclude))
        excluded = [name for name in table.names if column_key(name) in unwanted]
        fields |= {"label": draft.label, "passed_over": (*table.notes, *label_notes), "excluded": excluded}
    if given.inputs:
        fields["inputs"] = _named_inputs(dataset, given, [*draft.label_sources, draft.id or ""])
    if isinstance(examples, Table) and given.inputs:
        fields |= _profile_named(examples, fields["inputs"], dataset.root, people, draft, given)
        return Profile(kind="table", rows=len(examples), **fields)
    if isinstance(examples, Table):
        taken = (*(examples.column(name).name for name in draft.label_sources), fields.get("id"), *excluded)
        inputs = [name for name in examples.names if name not in taken]
        fields |= profile_columns(examples, inputs, people, draft, agreed=given)
        return Profile(kind="table", rows=len(labels), **fields)
    from unfed.data.images.decoding import profile_images

    return Profile(kind="images", rows=len(labels), **fields, **profile_images(examples, draft))


def _named_inputs(dataset: Dataset, given: Schema, taken: Collection[str]) -> list[str]:
    """As the file spells them."""
    if (table := dataset.table) is None:
        raise InputError(f"{dataset.examples.file} has no columns for --input. List its images in a CSV.")
    names = [*dict.fromkeys(table.column(name).name for name in given.inputs)]
    for name in names:
        if column_key(name) in map(column_key, (*taken, *given.exclude)):
            raise InputError(f"{name!r} cannot be an input: it is a label or the id, or it is excluded.")
    return names


def _profile_named(
    table: Table, names: list[str], root: Path, people: pl.Series | None, draft: Schema, given: Schema
) -> dict[str, Any]:
    """The fields of a `Profile` on named inputs. Of images and texts it tells only how many there are."""
    stated = {column_key(name): medium for name, medium in given.encoded.items()}
    media = {
        name: stated.get(column_key(name)) or ("image" if holds_paths(table, name, root, draft) else None)
        for name in names
    }
    fields = profile_columns(table, [name for name in names if not media[name]], people, draft, agreed=given)
    fields["columns"] += tuple(
        ColumnProfile(
            name=name, words=present(table.column(name), NO_VALUE, draft).count(), looks_like=medium
        )
        for name, medium in media.items()
        if medium
    )
    paths = [paths_in(table, name, draft) for name in names if media[name] == "image"]
    if any(column.count() for column in paths):
        from unfed.data.images.decoding import profile_images

        own = profile_images(listed_in(table, paths, root), draft)
        fields["image_notes"] = own["image_notes"]
        pixel_range = own["conventions"].pixel_range
        fields["conventions"] = fields["conventions"].model_copy(update={"pixel_range": pixel_range})
    return fields


def _count_labels(
    dataset: Dataset,
    labels: pl.Series,
    people: pl.Series | None,
    draft: Schema,
    given: Schema,
    named: set[str],
) -> dict[str, Any]:
    """The fields of a `Profile` on labels: the rows of those that may be quoted, and those too rare for that."""
    file, column = dataset.examples.file, labels.name

    def place(position: int) -> str:
        return dataset.table.place(labels, position) if dataset.table else f"{file}, image {position + 1}"

    codes, names = code_labels(labels, draft, file)
    counts = np.bincount(codes[codes >= 0], minlength=len(names))
    if not names:
        raise InputError(f"{file}: no row has a label in {column!r}. Is --label right?")
    if dataset.table and len(names) > 20 and 2 * len(names) > counts.sum():
        raise InputError(
            f"{file}: most values of {column!r} occur once, so they are not classes. Is --label right?"
        )
    rows = dict(enumerate(counts.tolist()))
    sharing = rows if people is None else count_people(pl.Series(codes), people)
    classes = names if dataset.table else resolve(names, given, positions=True)
    # Nobody types a note into a folder's name or an array, so there a small sample's labels may be quoted.
    small_sample = not dataset.table and counts.max() < COMMON
    common, rare = {}, {}
    for code, name in enumerate(names):
        if sharing[code] >= COMMON or small_sample or {label_digest(name), classes[code]} & named:
            common[name] = rows[code]
        else:
            first = place(int(np.argmax(codes == code)))
            rare[label_digest(name)] = RareLabel(rows=rows[code], people=sharing[code], place=first)
    return {"label_counts": common, "rare_labels": rare}


def _separator(table: Table, column: pl.Series, draft: Schema, named: set[str]) -> str | None:
    """A bar always joins labels. A comma or the like may, between labels that also stand alone: the user must say."""
    cells = spellings(column)
    if not cells.cells.str.contains(r"[|,;+&/]").any():
        return None
    labels = [label or "" for label in resolve(cells.cells.to_list(), draft)]
    alone = {label_key(label.strip("[]'\" ")) for label in labels}

    def joins_labels(label: str) -> bool:
        parts = [label_key(part.strip("[]'\" ")) for part in re.split(r"[|,;+&/]", label)]
        several = len(parts) > 1 and all(parts) and label_digest(label) not in named
        return several and ("|" in label or alone.issuperset(parts))

    joined = pl.Series(list(map(joins_labels, labels)))
    if (joined & cells.cells.str.contains("|", literal=True)).any():
        return "|"
    if joined.any():
        raise InputError(
            f"{table.place(column, cells.first_row(joined))}: this looks like several labels. If it is, put | "
            "between them, or name a comma or semicolon with --set data.label_separator. To make such a "
            "combination a class, map it under data.labels."
        )
    return None
