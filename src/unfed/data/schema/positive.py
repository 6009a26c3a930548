"""Which of two classes the figures and the threshold speak of."""

from collections.abc import Iterable, Mapping, Sequence

from unfed.config.schema import Schema
from unfed.data.parsing.labels import label_key, resolve
from unfed.errors import unknown

# Between two classes of nearly equal size, a few rows more or less should not decide.
_RARE_SHARE = 0.45


def rarer(first_rows: float, second_rows: float) -> int:
    """The index of the rarer class, or 1 if they are nearly even."""
    return 0 if first_rows < _RARE_SHARE * (first_rows + second_rows) else 1


def agreed_positive(schema: Schema, label_counts: Iterable[Mapping[str, int]]) -> str | None:
    """The class that the user named, or else the rarer of two. `label_counts` has each site's rows by class."""
    if schema.multi_label:
        return schema.positive  # for the validator to refuse
    if schema.positive is not None:
        return positive_named(resolve([schema.positive], schema)[0] or schema.positive, schema.classes)
    if len(schema.classes) != 2:
        return None
    rows = dict.fromkeys(map(label_key, schema.classes), 0)
    for counts in label_counts:
        for name, label in zip(resolve([*counts], schema, positions=not schema.label), counts, strict=True):
            if name is not None and label_key(name) in rows:
                rows[label_key(name)] += counts[label]
    return schema.classes[rarer(*rows.values())]


def positive_named(name: str, classes: Sequence[str]) -> str:
    """As `classes` spells it."""
    for known in classes:
        if label_key(known) == label_key(name):
            return known
    raise unknown("positive class", name, classes)
