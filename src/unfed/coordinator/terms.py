"""The terms that the sites agreed on: fixing them, and holding `unfed.toml` to them."""

from typing import Any

from unfed.config.categories import without_categories
from unfed.config.schema import Conventions, Schema
from unfed.config.settings import Settings
from unfed.coordinator.reentry import check_labels
from unfed.data.parsing.labels import is_yes_or_no, label_key
from unfed.errors import InputError
from unfed.store import categories
from unfed.store.events import Event, IdMeaning, Terms
from unfed.store.files import Files
from unfed.store.state import State

# None of these gives the weights their meaning: how files spell things, who is meant by an id, and what is not read.
_FREE = {
    *("labels", "missing", "sites", "exact_codes", "yes_no", *Conventions.model_fields),
    *("ids", "exact_ids", "train_without_id"),
    *("exclude", "often_missing", "seldom_missing"),
}
# An encoder is what its pin in `[data]` says, wherever its files come from.
_SOURCES = {"image_encoder", "text_encoder"}


def fix_terms(settings: Settings, files: Files) -> list[Event]:
    terms = _terms(settings)
    names = terms["data"].pop("categories")
    return [Terms(**terms, categories_file=categories.put(files, names) if names else None)]


def check_terms(settings: Settings, state: State, files: Files) -> None:
    if state.terms is None:
        _check_classes(settings.data)
        return
    check_labels(settings, state)
    if state.ids and settings.data.ids not in (None, state.ids):
        raise InputError(
            f"People were erased under data.ids = {state.ids!r}, so that can't change. Put it back."
        )
    agreed = {
        "data": {**state.terms.data, "categories": categories.agreed(files, state)},
        "model": state.terms.model,
    }
    for section, values in _terms(as_recorded(settings, state)).items():
        for name, value in values.items():
            then = agreed[section].get(name, value)
            if then != value or (isinstance(then, dict) and list(then) != list(value)):
                way = "`unfed forget --class` or `unfed redefine`" if name == "classes" else "a new project"
                raise InputError(
                    f"{section}.{name} in unfed.toml has changed since training began, when it was {then!r}. "
                    f"Put it back; that change needs {way}."
                )


def as_recorded(settings: Settings, state: State) -> Settings:
    """`settings` with what the ledger has settled since: erased categories, and the meaning of ids."""
    data = settings.data
    if state.erased_categories and data.yes_no is None:
        # The categories tell which columns those are, so with one fewer other cells might be read another way.
        data = data.model_copy(
            update={"yes_no": tuple(c for c, names in data.categories.items() if is_yes_or_no(names))}
        )
    names = without_categories(data.categories, state.erased_categories)
    return settings.model_copy(
        update={"data": data.model_copy(update={"categories": names, "ids": data.ids or state.ids})}
    )


def fix_ids(settings: Settings, state: State) -> list[Event]:
    """Once an erasure depends on `data.ids`, another value could bring its people back."""
    return [IdMeaning(settings.data.ids)] if settings.data.ids and not state.ids else []


def _terms(settings: Settings) -> dict[str, Any]:
    data = settings.data.model_dump(mode="json", exclude=_FREE)
    return {"data": data, "model": settings.model.model_dump(mode="json", exclude=_SOURCES)}


def _check_classes(data: Schema) -> None:
    """A mapping added to `unfed.toml` after `init` leaves the classes that it empties in the list."""
    emptied = {*map(label_key, data.labels)} - {*map(label_key, data.labels.values())}
    if unused := [name for name in data.classes if label_key(name) in emptied]:
        # An npz's labels count into named classes, so taking one out would shift the rest.
        safe = not data.image_alone or all(map(str.isdigit, data.classes))
        way = "Take them out of data.classes in unfed.toml"
        raise InputError(
            f"data.labels maps the classes {', '.join(unused)} to others, so they would have no rows. "
            f"{way if safe else 'Remove the mapping, train, and use `unfed redefine --merge`'}."
        )
