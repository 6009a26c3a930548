"""Where a deployment keeps its files in the coordinator's project folder."""

from dataclasses import dataclass
from pathlib import Path

from unfed.deploy.kit import Address, Record
from unfed.errors import InputError


class Roll(Record):
    """The server's address, and who has been given a kit."""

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
    def jobs(self) -> Path:
        return self.server / "jobs"

    @property
    def admin(self) -> Path:
        return self.folder / "admin"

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

    def exists(self) -> bool:
        return (self.folder / "roll.json").exists()

    def roll(self) -> Roll:
        if not self.exists():
            raise InputError(f"{self.project} holds no deployment. `unfed deploy init` makes one.")
        return Roll.load(self.folder / "roll.json")

    def save(self, roll: Roll) -> None:
        roll.save(self.folder / "roll.json")
