"""Which settings can't go with several labels a row."""

from collections import Counter

from unfed.config.schema import Schema
from unfed.data import limits
from unfed.data.parsing.labels import label_key
from unfed.data.parsing.names import column_key


def objection_to_labels(schema: Schema) -> str | None:
    if not schema.multi_label:
        return None
    if schema.positive is not None:
        return "--positive chooses one of two classes. With several labels, yes is each label's positive."
    if schema.label_columns and (schema.label or schema.label_separator):
        return "Labels come from data.label_columns, or from the one column data.label. Take one of them out."
    if len(schema.label_columns) > limits.CLASSES:
        return f"There are {len(schema.label_columns):,} label columns, and the limit is {limits.CLASSES}."
    for key_of in (column_key, label_key):
        times = Counter(map(key_of, schema.label_columns))
        if twice := [name for name in schema.label_columns if times[key_of(name)] > 1]:
            return f"The label column {twice[0]!r} is named twice."
    taken = {column_key(name) for name in (schema.id, *schema.numbers, *schema.categories) if name}
    if both := [name for name in schema.label_columns if column_key(name) in taken]:
        return f"{both[0]!r} is the id or an input, so it can't be a label too."
    return None
