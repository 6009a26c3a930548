"""Today's classes, and what each label that was ever agreed now stands for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from unfed.config.schema import Schema


@dataclass(frozen=True)
class ClassBook:
    classes: tuple[str, ...]
    classes_of: dict[str, str | None]
    """None for a label that was erased, or split and now awaits its sites' review."""
    erased: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    """The classes that came from no other, under the names that they were added by."""

    @classmethod
    def of(cls, classes: Sequence[str]) -> ClassBook:
        return cls(tuple(classes), {name: name for name in classes})

    def without(self, classes: Sequence[str], spellings: Sequence[str] = ()) -> ClassBook:
        labels = [*(label for label, name in self.classes_of.items() if name in classes), *spellings]
        kept = tuple(name for name in self.classes if name not in classes)
        return ClassBook(kept, self.classes_of | dict.fromkeys(labels), (*self.erased, *labels), self.added)

    def redefined(self, sources: Mapping[str, Sequence[str]]) -> ClassBook:
        """`sources` gives each new class, in order, with the present classes that it comes from."""
        heirs = {old: [new for new, olds in sources.items() if old in olds] for old in self.classes}
        classes_of = {
            label: heirs[name][0] if name is not None and len(heirs[name]) == 1 else None
            for label, name in self.classes_of.items()
        }
        added = (*self.added, *(name for name, olds in sources.items() if not olds))
        return ClassBook(tuple(sources), classes_of | {name: name for name in sources}, self.erased, added)

    def current(self, schema: Schema) -> Schema:
        """`schema` with today's label columns: an added label has one of its name, and an erased one's is not read."""
        if not schema.label_columns:
            return schema
        columns = tuple(name for name in (*schema.label_columns, *self.added) if name not in self.erased)
        return schema.model_copy(update={"label_columns": columns})
