"""Which of two classes the figures and the threshold speak of."""

from collections.abc import Iterable, Mapping

from unfed.config.schema import Schema
from unfed.data.parsing.labels import class_named, label_key, resolve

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
        [name] = resolve([schema.positive], schema)
        return class_named(name or schema.positive, schema.classes, "positive class")
    if len(schema.classes) != 2:
        return None
    rows = dict.fromkeys(map(label_key, schema.classes), 0)
    for counts in label_counts:
        for name, label in zip(resolve([*counts], schema, positions=not schema.label), counts, strict=True):
            if name is not None and label_key(name) in rows:
                rows[label_key(name)] += counts[label]
    return schema.classes[rarer(*rows.values())]
