"""Keeping erased data out when it turns up again under another name."""

import hashlib
from collections.abc import Iterable

from unfed.config import Settings
from unfed.data.labels import label_key
from unfed.errors import InputError, RefusedError
from unfed.store.state import Scope, State


def aliases(settings: Settings, state: State, scope: Scope) -> dict[str, list[str]]:
    """What the ledger must know of an erasure beyond its names, since `unfed.toml` can be edited."""
    labels = {label_key(label) for label, name in state.book.classes_of.items() if name in scope.classes}
    schema = settings.data
    # An npz holds a class's position, not its name.
    positions = {str(at): name for at, name in enumerate(schema.classes) if schema.kind == "images"}
    known = set(map(label_key, state.book.classes_of))
    spellings = [text for text, name in (positions | schema.labels).items() if label_key(name) in labels]
    return {
        "spellings": [text for text in spellings if label_key(text) not in known or text in schema.labels],
        "paths": [_digest(path) for site in scope.sites if (path := settings.sites.get(site))],
    }


def check_labels(settings: Settings, state: State) -> None:
    erased = set(map(label_key, state.book.erased))
    for text, name in settings.data.labels.items():
        if label_key(text) in erased and label_key(name) not in erased:
            raise RefusedError(
                f"Rows labelled {text!r} were erased, and data.labels would bring them back as {name!r}. "
                "Take that line out."
            )


def check_newcomers(settings: Settings, state: State, newcomers: Iterable[str]) -> None:
    names = {site.casefold() for site in state.erased_sites}
    paths = {digest for erasure in state.bodies("erasure") for digest in erasure["paths"]}
    for site in newcomers:
        path = settings.sites[site]
        if site.casefold() in names or _digest(path) in paths:
            raise RefusedError(
                f"Site {site} has the name or the file of a site that was erased, so it can't join."
            )
        if twins := [
            other for other, theirs in settings.sites.items() if path and theirs == path and other != site
        ]:
            raise InputError(
                f"Sites {site} and {twins[0]} have the same data, so erasing one would erase nothing."
            )


def _digest(path: str) -> str:
    return hashlib.sha256(path.encode()).hexdigest()[:16]
