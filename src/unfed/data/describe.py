"""A site's profile, worked out beside its data."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import ValidationError

from unfed.data.cells import code_labels
from unfed.data.dataset import Dataset, open_dataset
from unfed.data.profile import Profile
from unfed.data.records import Source
from unfed.data.sources import file_errors
from unfed.data.survey import survey, varied_type
from unfed.data.table import Table
from unfed.errors import InputError
from unfed.schema import Schema


def describe(
    source: Source,
    label: str | None,
    id: str | None,
    labels: Mapping[str, str],
    *,
    decimal: Literal[".", ","] | None = None,
    date_order: Literal["dmy", "mdy"] | None = None,
    missing: Sequence[str] = (),
    role: Literal["site", "test"] = "site",
) -> Profile:
    """The settings are the `[data]` keys of those names. Without `label`, a column named so is taken."""
    settings = {"labels": dict(labels), "decimal": decimal, "date_order": date_order, "missing": missing}
    try:
        draft = Schema.model_validate({"kind": "table", "classes": (), "label": label, "id": id} | settings)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"data.{fault['loc'][0]}: {fault['msg']}.") from error
    with file_errors():
        dataset = open_dataset(source, draft, role, number_type=varied_type(draft))
        examples, ids = dataset.examples, dataset.ids
        if id and ids is None and role == "site":
            raise InputError(
                f"{examples.file} has no place for the id {id!r}. To erase a person's images, "
                "list them in a CSV of path, label and id."
            )
        label_counts, rows = _count_labels(dataset, draft)
        profile = Profile(
            kind="table" if isinstance(examples, Table) else "images",
            rows=rows,
            label_counts=label_counts,
            label=dataset.labels.name if dataset.table and dataset.labels is not None else None,
            id=None if ids is None else ids.name,
            rows_without_id=0 if ids is None else ids.null_count(),
            **draft.model_dump(include=set(settings)),
        )
        if profile.label is not None and profile.label == profile.id:
            raise InputError(f"{examples.file}: {profile.id!r} cannot be both the label and the id.")
        if isinstance(examples, Table):
            inputs = [name for name in examples.names if name not in (profile.label, profile.id)]
            return profile.model_copy(update={"columns": survey(examples, inputs, ids, draft)})
        from unfed.data.images import shape_of

        return profile.model_copy(update=shape_of(examples))


def _count_labels(dataset: Dataset, draft: Schema) -> tuple[dict[str, int], int]:
    assert dataset.labels is not None
    file, column = dataset.examples.file, dataset.labels.name
    codes, names = code_labels(dataset.labels, draft, file)
    counts = np.bincount(codes[codes >= 0], minlength=len(names))
    if not names:
        raise InputError(f"{file}: no row has a label in {column!r}. Is --label right?")
    if dataset.table and len(names) > 20 and 2 * len(names) > counts.sum():
        raise InputError(
            f"{file}: most values of {column!r} occur once, so they are not classes. Is --label right?"
        )
    return dict(zip(names, counts.tolist(), strict=True)), len(codes)
