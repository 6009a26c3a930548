"""The coordinator's side of a deployment: kits, the server, and who is there."""

import re
import secrets
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from unfed.config import file as config_file
from unfed.deploy import kit, provision, server, signing
from unfed.deploy.control import Control
from unfed.deploy.home import Home, Roll
from unfed.deploy.process import holding, is_held
from unfed.errors import InputError, RefusedError, unknown
from unfed.runtime.durable import write_durably
from unfed.store.state import State
from unfed.store.store import Store


@dataclass(frozen=True)
class Standing:
    """Where one site stands in the deployment."""

    connected: bool
    role: str
    """invited, member, removed or erased."""
    purge_unconfirmed: bool


@dataclass(frozen=True)
class Status:
    address: str
    running: bool
    expires: str
    expired: bool
    sites: dict[str, Standing]
    waiting_people: dict[str, int]
    """For each connected site, how many people its operator has entered for erasure."""
    pending_requests: dict[int, str]
    """By number, what the requests that are recorded and not yet met would erase."""
    awaiting_approval: list[str]
    """The connected sites whose operators have a study to approve."""
    without_kit: list[str]
    """The sites whose signing requests have yet to be signed."""
    keys_held: list[str]
    """The sites on other machines whose private keys were made here, as release 0.1 did."""


@dataclass(frozen=True)
class Signed:
    site: str
    kit: Path
    key: str
    """The fingerprint of the site's key, which its operator was shown with the request."""
    authority: str
    """The fingerprint of the authority's key, which the site shows when it takes the kit."""


class Deployment:
    """The coordinator's side of a deployment. The server runs on the machine that holds the folder.

    Args:
        folder: The project's folder. Every method but `create` raises `InputError` if it holds no deployment.
    """

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.home = Home(Path(folder).expanduser().absolute())

    def create(self, sites: Sequence[str], host: str = "localhost", port: int = 8002) -> dict[str, Path]:
        """Start a deployment: make its certificate authority, and invite the sites.

        Args:
            sites: The sites' names, of letters, digits, - and _.
            host: The name under which sites reach this machine. `localhost` keeps all other machines out.
            port: The port that the server listens on.

        Returns:
            On one machine, the path of each site's kit, which holds a private key. Otherwise nothing:
            each site makes its own key, and gets its kit through `sign`.

        Raises:
            InputError: A name or the address is not valid.
            RefusedError: The folder already holds a project, or a name is reserved or given twice.
        """
        home = self.home
        if home.exists() or (home.project / config_file.NAME).exists():
            raise RefusedError(f"{home.project} already holds a project. Choose another folder.")
        if not re.fullmatch(kit.HOST, host) or not 0 < port < 2**16:
            raise InputError(f"{host}:{port} is no address. Give a host name or IPv4 address, and a port.")
        address = kit.Address(consortium=f"unfed-{secrets.token_hex(6)}", host=host, port=port)
        return self._invite(Roll(address=address, sites=()), sites)

    def add(self, sites: Sequence[str]) -> dict[str, Path]:
        """Invite more sites. Once they run, `Project.join` takes them in.

        Args:
            sites: The new sites' names.

        Returns:
            The path of each new kit, as for `create`.

        Raises:
            InputError: A name is not valid.
            RefusedError: A name is taken, or was, or the certificates have expired.
        """
        roll = self.home.roll()
        kit.Kit.load(self.home.server_kit).require_unexpired()
        return self._invite(roll, sites)

    def sign(self, request: str | PathLike[str], confirm: Callable[[str], bool] = lambda _: True) -> Signed:
        """Answer a site's signing request with a kit, which holds no secret.

        Args:
            request: The file that the site's `unfed deploy request` wrote.
            confirm: Called with a question that gives the key's fingerprint. Nothing is signed if it says no.

        Returns:
            The site's name and kit, and the fingerprints to compare with its operator.

        Raises:
            InputError: The file is no request, or is for a site that was not invited.
            RefusedError: The site was removed or has another key, or the certificates have expired.
        """
        own, (site, text) = self._own_kit(), self._read(Path(request))
        own.require_unexpired()
        key = signing.fingerprint(text)
        if self._key_of(site) not in (None, key):
            raise RefusedError(
                f"Site {site} has a certificate for another key, which would stay valid beside this one. If its "
                f"operator did make a new key, stop the server and run `unfed deploy renew --request {request}`."
            )
        if not confirm(_question(site, text)):
            raise RefusedError("Nothing was signed.")
        self._keep(site, text)
        return Signed(site, provision.issue(self.home, site, text), key, signing.fingerprint(own.authority))

    def remove(self, site: str) -> bool:
        """Lock a site out for good. This erases nothing from the model.

        Args:
            site: The site's name.

        Returns:
            Whether the model still descends from its data.

        Raises:
            InputError: There is no such site.
        """
        if site not in (sites := self.home.roll().sites):
            raise unknown("site", site, sites)
        self.home.lock_out([site])
        member = site in self._state().members
        if not member and (self.home.project / config_file.NAME).exists():
            config_file.remove_site(self.home.project, site)
        return member

    def renew(
        self, requests: Sequence[str | PathLike[str]] = (), confirm: Callable[[str], bool] = lambda _: True
    ) -> dict[str, Path]:
        """Replace the certificate authority and every kit. Earlier kits stop working.

        Args:
            requests: New signing requests, of sites whose keys are to be replaced. The others keep theirs.
            confirm: Called for each of them, as for `sign`.

        Returns:
            The path of each new kit. A site on another machine that has never sent a request gets none.

        Raises:
            InputError: A file is no request, or is for a site that was not invited.
            RefusedError: The server is running, or a request is for a site that was removed.
        """
        roll, new = self.home.roll(), [self._read(Path(request)) for request in requests]
        if len({signing.fingerprint(text) for _, text in new}) != len(new) or len(dict(new)) != len(new):
            raise InputError(
                "Two of those requests have the same site or the same key. Give one for each site."
            )
        with holding(self.home.lock, "The server"):
            for site, text in new:
                if not confirm(_question(site, text)):
                    raise RefusedError("Nothing was changed.")
            for site, text in new:
                self._keep(site, text)
            provision.found_authority(self.home, roll.address)
            return self._issue(roll.address, roll.sites)

    def serve(self, ready: Callable[[], None] = lambda: None) -> None:
        """Run the server until this process is interrupted.

        Args:
            ready: Called once the server accepts connections.

        Raises:
            RefusedError: The server is already running or has stopped by itself, or its certificate has expired.
        """
        server.serve(self.home, ready)

    def status(self) -> Status:
        """Ask who is connected, who waits to be erased, and who has yet to confirm a purge.

        Returns:
            The server's address, whether it runs, when the certificates expire, and each site's standing.

        Raises:
            RefusedError: The server runs but does not answer.
        """
        roll, state = self.home.roll(), self._state()
        running, seen = is_held(self.home.lock) and self.home.socket.exists(), {}
        if running:
            with closing(Control(self.home)) as control:
                seen = dict(sorted(control.connected().items()))
        roles = dict.fromkeys(roll.sites, "invited") | dict.fromkeys(state.members, "member")
        roles |= dict.fromkeys(roll.removed, "removed") | dict.fromkeys(state.erased_sites, "erased")
        sites = {
            site: Standing(site in seen, roles[site], site in state.unconfirmed) for site in sorted(roles)
        }
        own, with_kit = self._own_kit(), [site for site in roll.sites if self._key_of(site)]
        made_here = [site for site in with_kit if not self.home.request(site).exists()]
        return Status(
            str(roll.address),
            running,
            own.expires.date().isoformat(),
            own.expired,
            sites,
            waiting_people={site: report.waiting_people for site, report in seen.items()},
            pending_requests={request.number: str(request.scope) for request in state.with_status("pending")},
            awaiting_approval=[site for site, report in seen.items() if report.awaits_approval],
            without_kit=[] if roll.address.on_one_machine else sorted({*roll.sites} - {*with_kit}),
            keys_held=[] if roll.address.on_one_machine else made_here,
        )

    def _invite(self, roll: Roll, sites: Sequence[str]) -> dict[str, Path]:
        reserved = ("server", "server_parent", "admin", roll.address.host, roll.address.consortium)
        taken = {name.casefold() for name in (*reserved, *roll.sites, *roll.removed)}
        for site in sites:
            kit.check_name(site)
            if site.casefold() in taken:
                raise RefusedError(f"The name {site} is taken, or was. Choose another.")
            taken.add(site.casefold())
        roll = roll.model_copy(update={"sites": (*roll.sites, *sites)})
        self.home.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self.home.exists():
            provision.found_authority(self.home, roll.address)
        kits = self._issue(roll.address, sites)
        self.home.save(roll)
        return kits

    def _issue(self, address: kit.Address, sites: Sequence[str]) -> dict[str, Path]:
        """A key is made here only for a site that must be on this machine."""
        kits = {}
        for site in sites:
            if (request := self.home.request(site)).exists():
                kits[site] = provision.issue(self.home, site, request.read_text("ascii"))
            elif address.on_one_machine:
                key, text = signing.new_request(site, self.home.folder)
                kits[site] = provision.issue(self.home, site, text, key)
        return kits

    def _read(self, request: Path) -> tuple[str, str]:
        roll, (site, text) = self.home.roll(), signing.read_request(request.expanduser())
        if site in roll.removed:
            raise RefusedError(f"{request} is for site {site}, which was removed or erased for good.")
        if site not in roll.sites:
            raise InputError(
                f"{request} is for site {site!r}, and the invited sites are {', '.join(roll.sites)}. Its operator "
                "can make a request under the right --name, or you can invite it with `unfed deploy add`."
            )
        for other in {*roll.sites} - {site}:
            if self._key_of(other) == signing.fingerprint(text):
                raise RefusedError(f"{request} has the key of site {other}. Each site must make its own.")
        return site, text

    def _keep(self, site: str, request: str) -> None:
        self.home.request(site).parent.mkdir(mode=0o700, exist_ok=True)
        write_durably(self.home.request(site), request.encode())

    def _key_of(self, site: str) -> str | None:
        """The fingerprint of the key that the authority has certified for a site, if any."""
        if (request := self.home.request(site)).exists():
            return signing.fingerprint(request.read_text("ascii"))
        if self.home.kit(site).exists():
            return signing.fingerprint(kit.Kit.load(self.home.kit(site)).certificate)
        return provision.certified_at_founding(self.home).get(site)

    def _own_kit(self) -> kit.Kit:
        self.home.roll()  # refuses a folder that holds no deployment
        return kit.Kit.load(self.home.server_kit)

    def _state(self) -> State:
        store = Store(self.home.project)
        return store.read() if store.ledger.path.exists() else State()


def _question(site: str, request: str) -> str:
    key = signing.fingerprint(request)
    return f"The request for site {site} has the fingerprint {key}. Does its operator see the same?"
