"""Keeping erased data out when it turns up again under another name."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from unfed.config.settings import Settings
from unfed.data.parsing.labels import label_key
from unfed.errors import InputError, RefusedError
from unfed.store.events import Erased, Scope
from unfed.store.state import State


def spellings(settings: Settings, state: State, scope: Scope) -> list[str]:
    """The other ways in which files write those classes. The ledger keeps them, as `unfed.toml` can change."""
    labels = {label_key(label) for label, name in state.book.classes_of.items() if name in scope.classes}
    schema = settings.data
    # An npz holds a class's position, not its name.
    positions = {str(at): name for at, name in enumerate(schema.classes) if schema.image_alone}
    known = set(map(label_key, state.book.classes_of))
    written = [text for text, name in (positions | schema.labels).items() if label_key(name) in labels]
    written += [name for name in scope.classes if name not in state.book.classes]  # from before a restore
    return [text for text in written if label_key(text) not in known or text in schema.labels]


def path_hashes(folder: Path, path: Path | None) -> list[str]:
    """Hashes of where some data lies: as written, in full, and from the project's `folder`, which may move."""
    if path is None:
        return []
    forms = {str(path), str(path.resolve())}
    for inner, outer in ((path, folder), (path.resolve(), folder.resolve())):
        forms |= {inner.relative_to(outer).as_posix()} if inner.is_relative_to(outer) else set()
    return sorted(hashlib.sha256(form.encode()).hexdigest()[:16] for form in forms)


def check_labels(settings: Settings, state: State) -> None:
    erased = set(map(label_key, state.book.erased))
    for text, name in settings.data.labels.items():
        if label_key(text) in erased and label_key(name) not in erased:
            raise RefusedError(
                f"Rows labelled {text!r} were erased, and data.labels would bring them back as {name!r}. "
                "Take that line out."
            )


def check_sites(
    folder: Path,
    paths: Mapping[str, Path],
    state: State,
    sites: Iterable[str],
    contents: Mapping[str, str | None] = {},
) -> None:
    """Refuse a site that has an erased one's name or data, or another's data."""
    names = {site.casefold() for site in state.erased_sites}
    hashes = {digest for erasure in state.events(Erased) for digest in erasure.paths}
    owners: dict[object, list[str]] = {}
    for site, path in paths.items():
        owners.setdefault(_identity(path), []).append(site)
    for site in sites:
        twins = [other for other in owners[_identity(paths[site])] if other != site] if site in paths else []
        known_by = [*path_hashes(folder, paths.get(site)), contents.get(site)]
        erased = state.erased_sites.intersection(twins) or hashes.intersection(known_by)
        if erased or site.casefold() in names:
            raise RefusedError(
                f"Site {site} has the name or the data of a site that was erased, so it can't take part."
            )
        if twins:
            raise InputError(
                f"Sites {site} and {twins[0]} have the same data, so erasing one would erase nothing."
            )


def _identity(path: Path) -> object:
    """The same for every link to a file, and in any letter case where the file system ignores that."""
    return (
        (status.st_dev, status.st_ino) if path.exists() and (status := path.stat()).st_ino else path.resolve()
    )
