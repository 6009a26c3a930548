"""Sites on one machine. They share a key, so that one that joins can open the ledger's lists of people."""

import secrets
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from unfed.errors import RefusedError
from unfed.site.state.folder import KEY_BYTES, SiteFolder
from unfed.site.state.lists import Lists


def shared_key(paths: Mapping[str, Path], members: Collection[str]) -> bytes:
    """The key for sites that have none. A site that is no member and has another key starts afresh."""
    folders = {site: SiteFolder(paths[site]) for site in sorted(paths, key=lambda site: site not in members)}
    key = next((folder.key for folder in folders.values() if _sound(folder)), secrets.token_bytes(KEY_BYTES))
    for site, folder in folders.items():
        keyed = folder.has_key or folder.names("")  # its cache of features, which `init` fills, needs no key
        if site not in members and keyed and not (_sound(folder) and folder.key == key):
            shutil.rmtree(folder.path)
    return key


def faults(site: str, path: Path, tokens: Collection[str]) -> list[str]:
    """What is damaged in a site's own state, and whether it lacks lists that the ledger requires."""
    folder = SiteFolder(path)
    if (damage := _damage(folder)) is not None:
        return [damage]
    if lacking := len({*tokens} - Lists(site, folder).stored()):
        return [f"Site {site} has lost its list of people for {lacking} request(s). Run `unfed repair`."]
    return []


def _sound(folder: SiteFolder) -> bool:
    return folder.has_key and _damage(folder) is None


def _damage(folder: SiteFolder) -> str | None:
    try:
        folder.key  # noqa: B018  checks its length
        for name in folder.names(""):
            if not name.startswith("personal-"):  # that is made again when it is needed
                folder.read(name)
    except RefusedError as error:
        return str(error)
    return None
