"""A site's TLS identity: the key that it makes, and the kit that comes back for that key."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from unfed.deploy import signing
from unfed.deploy.kit import Kit, Record, check_name
from unfed.errors import InputError, RefusedError
from unfed.runtime.durable import exists, write_durably


class PendingKey(Record):
    """A key that the site has made, until a kit comes back for it."""

    name: str
    key: Annotated[str, Field(repr=False)]
    request: str


class Identity:
    def __init__(self, folder: Path) -> None:
        self._folder, self._kit, self._key = folder, folder / "site.kit", folder / "request.key"

    def kit(self) -> Kit:
        if (kit := self._stored()) is None:
            raise InputError(
                f"{self._folder} is no site's folder yet. Run `unfed deploy site` with --kit and --data."
            )
        return kit

    def request(self, name: str) -> tuple[Path, str]:
        """The signing request's file, and the fingerprint of its key."""
        check_name(name)
        if (kit := self._stored()) and kit.name != name:
            raise RefusedError(f"{self._folder} is the folder of site {kit.name}. Use a new folder.")
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if (pending := self._pending()) is None or pending.name != name:
            key, request = signing.new_request(name, self._folder)
            (pending := PendingKey(name=name, key=key, request=request)).save(self._key)
        write_durably(path := self._folder / f"{name}.csr", pending.request.encode(), 0o644)
        return path, signing.fingerprint(pending.key)

    def completed(self, path: Path) -> Kit:
        """The kit in that file with this site's own key, if it is for this site. Nothing is stored."""
        new, old = Kit.load(path), self._stored()
        if old and (new.address.consortium, new.name) != (old.address.consortium, old.name):
            raise RefusedError(
                f"{path} is for another site or consortium than {self._folder}. Use a new folder."
            )
        pending = self._pending()
        # A kit may bring its key only on one machine, or as a first kit from release 0.1.
        if new.key and pending is None and (old is None or old.address.on_one_machine):
            return new
        keys = {signing.fingerprint(one.key): one.key for one in (pending, old) if one}
        if (wanted := signing.fingerprint(new.certificate)) in keys:
            return new.model_copy(update={"key": keys[wanted]})
        own = f"the key in {self._folder} has {next(iter(keys))}" if keys else f"{self._folder} has none"
        raise RefusedError(
            f"{path} is site {new.name}'s kit for the key with the fingerprint {wanted}, and {own}. Use the folder "
            "in which `unfed deploy request` was run, or ask the coordinator which request was signed."
        )

    def keep(self, kit: Kit) -> None:
        kit.save(self._kit)
        if (pending := self._pending()) and pending.key == kit.key:
            self._key.unlink()
            (self._folder / f"{kit.name}.csr").unlink(missing_ok=True)

    def _stored(self) -> Kit | None:
        return Kit.load(self._kit) if exists(self._kit) else None

    def _pending(self) -> PendingKey | None:
        return PendingKey.load(self._key) if exists(self._key) else None
