"""Where a deployment keeps its files in the coordinator's project folder."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from unfed.deploy.kit import Address, Record
from unfed.errors import InputError
from unfed.runtime import durable


class Roll(Record):
    """The server's address, and who is invited."""

    address: Address
    sites: tuple[str, ...]
    removed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Home:
    project: Path

    @property
    def folder(self) -> Path:
        return self.project / "deployment"

    @property
    def authority(self) -> Path:
        return self.folder / "authority"

    @property
    def server(self) -> Path:
        return self.folder / "server"

    @property
    def socket(self) -> Path:
        """Where commands reach the server."""
        return self.folder / "server.socket"

    @property
    def spool(self) -> Path:
        """Tasks and replies on their way between a command and the server."""
        return self.folder / "spool"

    @property
    def lock(self) -> Path:
        """Held while the server runs."""
        return self.folder / "server.lock"

    @property
    def server_kit(self) -> Path:
        return self.folder / "server.kit"

    def kit(self, site: str) -> Path:
        return self.folder / "kits" / f"{site}.kit"

    def request(self, site: str) -> Path:
        """The signing request of a site that made its own key. A renewal signs it again."""
        return self.folder / "requests" / f"{site}.csr"

    def exists(self) -> bool:
        return durable.exists(self.folder / "roll.json")

    def roll(self) -> Roll:
        if not self.exists():
            raise InputError(f"{self.project} holds no deployment. `unfed deploy init` makes one.")
        return Roll.load(self.folder / "roll.json")

    def save(self, roll: Roll) -> None:
        roll.save(self.folder / "roll.json")

    def lock_out(self, sites: Collection[str]) -> None:
        """Take sites off the roll. The server drops every message of a site that is not on it."""
        roll = self.roll()
        kept, removed = (site for site in roll.sites if site not in sites), sorted({*roll.removed, *sites})
        self.save(roll.model_copy(update={"sites": tuple(kept), "removed": tuple(removed)}))
        for site in sites:
            self.kit(site).unlink(missing_ok=True)
            self.request(site).unlink(missing_ok=True)
