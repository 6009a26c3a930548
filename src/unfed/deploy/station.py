"""A site's folder on its own machine, and what its operator can do with it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from datetime import date
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

from pydantic import Field, ValidationError, field_validator

from unfed.config import file as config_file
from unfed.config.budget import Epsilon
from unfed.config.migration import migrate
from unfed.config.permissions import Permission, implied
from unfed.config.settings import IMPORT_PATH, AuditSettings, Count, Device
from unfed.deploy import signing
from unfed.deploy.kit import Kit, Record, check_name
from unfed.deploy.reports import Report
from unfed.errors import InputError, RefusedError, UnfedError, unknown
from unfed.runtime.durable import write_durably
from unfed.site.masks.peers import Peers
from unfed.site.state.approvals import Approvals, Change
from unfed.site.state.folder import SiteFolder
from unfed.site.state.lists import Lists

if TYPE_CHECKING:
    import polars as pl

    from unfed.site.gate import Gate
    from unfed.site.state.site_state import SiteState


class Policy(Record):
    """What the site's operator has decided. No task can change it."""

    data: Path
    label: str | tuple[str, ...] | None = None
    id: str | None = None
    min_group: Count = AuditSettings().min_group
    standbys: bool = False
    allow: tuple[Permission, ...] = ()
    """What else may undo its masks."""
    statistics: bool = False
    require_approval: bool = False
    max_epsilon: Epsilon | None = None
    model: Annotated[str, Field(pattern=f"^{IMPORT_PATH.pattern}$")] | None = None
    encoders: tuple[str, ...] = ()
    device: Device = "auto"
    proxy: str = ""

    @property
    def allows(self) -> frozenset[Permission]:
        return frozenset([*self.allow, *[Permission.STANDBYS] * self.standbys])

    @field_validator("proxy")
    @classmethod
    def _is_http_proxy(cls, proxy: str) -> str:
        url = urlsplit(proxy)
        if proxy and not (url.scheme == "http" and url.hostname and url.port):
            raise ValueError("write it as http://HOST:PORT or http://USER:PASSWORD@HOST:PORT")
        return proxy


class PendingKey(Record):
    """A key that the site has made, until a kit comes back for it."""

    name: str
    key: Annotated[str, Field(repr=False)]
    request: str


def log_entries(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """A power cut or a full disk can leave a line unfinished, and the next entry then goes on in that line."""
    for line in lines:
        with suppress(ValueError):
            yield json.loads(line[line.rindex(b'{"time": ') :])


class Station:
    """A site's folder on its own machine, for its operator.

    Args:
        folder: Where the site keeps its kit, policy, state and log. Until `configure` has stored a kit
            there, the other methods raise `InputError`.
    """

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = folder = Path(folder).expanduser().absolute()
        self.workspace, self.erased = folder / "flare", folder / "erased"
        self.lock, self.socket = folder / "site.lock", folder / "worker.socket"
        self._pending_key, self._approvals = folder / "request.key", Approvals(folder / "state")
        self._kit, self._policy, self.log_file = (
            folder / "site.kit",
            folder / "site.json",
            folder / "log.jsonl",
        )

    @property
    def kit(self) -> Kit:
        """The site's TLS identity and the server's address."""
        if not self._kit.exists():
            raise InputError(
                f"{self.folder} is no site's folder yet. Run `unfed deploy site` with --kit and --data."
            )
        return Kit.load(self._kit)

    @property
    def policy(self) -> Policy:
        """What the operator has allowed."""
        return Policy.load(self._policy)

    def request(self, name: str) -> dict[str, Any]:
        """Make the site's private key, and a request for the coordinator to sign. The key stays in this folder.

        Until a kit has come back, another call gives the same request. After that it makes a new key, and
        the old one goes on serving until the kit for the new one is given.

        Args:
            name: The name under which the coordinator has invited this site.

        Returns:
            The path of the `request`, which holds no secret, and the fingerprint of its `key`.

        Raises:
            InputError: The name is not valid.
            RefusedError: The folder is another site's.
        """
        check_name(name)
        if self._kit.exists() and self.kit.name != name:
            raise RefusedError(f"{self.folder} is the folder of site {self.kit.name}. Use a new folder.")
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        pending = PendingKey.load(self._pending_key) if self._pending_key.exists() else None
        if pending is None or pending.name != name:
            key, request = signing.new_request(name, self.folder)
            (pending := PendingKey(name=name, key=key, request=request)).save(self._pending_key)
        write_durably(path := self.folder / f"{name}.csr", pending.request.encode(), 0o644)
        return {"request": path, "key": signing.fingerprint(pending.key)}

    def configure(
        self,
        kit: Path | None = None,
        *,
        allow: Collection[str] = (),
        disallow: Collection[str] = (),
        **choices: Any,
    ) -> None:
        """Store a kit and the site's policy. What is not given stays as it was.

        Args:
            kit: The file from the coordinator. It is needed the first time.
            allow, disallow: Names of things that would undo the masks, to consent to or to stop consenting to.
            **choices: `data` is the path of the site's data, and is needed the first time. `label` and `id`
                are the only columns allowed as such. `min_group` is the fewest rows to train or report on.
                `standbys` and `statistics` agree to standbys and to sending a closed-form model's statistics.
                `require_approval` holds every task to what `approve` has approved.
                `max_epsilon` has it answer only under differential privacy, with at most that budget.
                `model` is the one `module:function` that may run here. `encoders` are the pretrained encoders that
                may, as Hugging Face names or folders. `device` is auto, cpu, cuda or cuda:N.
                `proxy` is the URL of an HTTP proxy to connect through, or "" for none.

        Raises:
            InputError: The kit or the data is missing, or a choice is not valid.
            RefusedError: The kit is for another site, consortium or key than this folder's.
        """
        new = self.kit if kit is None else Kit.load(kit)
        old = self.kit if self._kit.exists() else new
        if (new.address.consortium, new.name) != (old.address.consortium, old.name):
            raise RefusedError(
                f"{kit} is for another site or consortium than {self.folder}. Use a new folder."
            )
        if kit is not None and not (new.key and self._takes_a_key()):
            new = self._with_own_key(new, kit)
        chosen = self.policy.model_dump() if self._policy.exists() else {}
        chosen |= {name: value for name, value in choices.items() if value is not None}
        for name in {*allow, *disallow} - {*Permission}:
            raise unknown("permission", name, [*map(str, Permission)])
        if both := {*allow} & {*disallow}:
            raise InputError(f"{both.pop()} can't be both allowed and disallowed.")
        allowed = {*chosen.get("allow", ()), *allow} - {*disallow}
        if Permission.STANDBYS in {*allow, *disallow}:
            chosen["standbys"] = Permission.STANDBYS in allowed
        chosen["allow"] = sorted(allowed - {Permission.STANDBYS})
        if Permission.PLAIN in allowed and (kept := {*disallow} & implied([Permission.PLAIN])):
            raise InputError(f"While plain is allowed, so is {kept.pop()}. Disallow plain too.")
        if choices.get("encoders") is not None:
            from unfed.encoders.pins import as_source

            chosen["encoders"] = [as_source(name) for name in choices["encoders"] if name]
        if "data" not in chosen:
            raise InputError("Say where this site's data is: --data PATH.")
        try:
            policy = Policy.model_validate(chosen | {"data": Path(chosen["data"]).expanduser().absolute()})
        except ValidationError as error:
            fault = error.errors()[0]
            given = "That" if fault["loc"][0] == "proxy" else repr(fault["input"])  # it may hold a password
            raise InputError(f"{given} won't do as {fault['loc'][0]}: {fault['msg']}.") from None
        if choices.get("data") is not None and not policy.data.exists():
            raise InputError(f"There is no data at {policy.data}.")
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        policy.save(self._policy)
        new.save(self._kit)
        if self._pending_key.exists() and PendingKey.load(self._pending_key).key == new.key:
            self._pending_key.unlink()
            (self.folder / f"{new.name}.csr").unlink(missing_ok=True)

    def asked(self) -> list[Change]:
        """Look up what waits for the operator's approval.

        Returns:
            Each setting that the coordinator has asked for and that is not approved, beside its approved value.
        """
        self.kit  # noqa: B018  refuses a folder that is no site's
        return self._approvals.changes(self._approvals.asked())

    def approve(self, confirm: Callable[[list[Change]], bool] = lambda _: True) -> list[Change]:
        """Approve what the coordinator has asked for. It holds at once, also while the site runs.

        Args:
            confirm: Called with the changes. Only those are approved, whatever is asked for meanwhile.

        Returns:
            The changes that were approved. There are none if nothing was waiting.

        Raises:
            RefusedError: `confirm` said no.
        """
        self.kit  # noqa: B018  refuses a folder that is no site's
        if changes := self._approvals.changes(study := self._approvals.asked()):
            if not confirm(changes):
                raise RefusedError("Nothing was approved.")
            self._approvals.approve(study)
        return changes

    def withdraw_approval(self) -> None:
        """Take back every approval, from the coordinator's next command on."""
        self.kit  # noqa: B018  refuses a folder that is no site's
        self._approvals.withdraw()

    def report(self) -> Report:
        """Gather what the site tells the server between tasks. A damaged file counts as empty here.

        Returns:
            How many people wait to be erased, and whether a study waits for approval.
        """
        waiting, asked = 0, False
        with suppress(UnfedError, OSError):
            waiting = len(Lists("", SiteFolder(self.folder / "state")).waiting())
            asked = self.policy.require_approval and bool(self._approvals.asked())
        return Report(waiting_people=waiting, awaits_approval=asked)

    def roster(self, new_key: str | None = None) -> dict[str, Any]:
        """Look up the members with which this site masks its sums.

        Args:
            new_key: A member whose operator has confirmed having a new signing key. The next one is taken on trust.

        Returns:
            The `members`, each with its key, and the `fingerprint` to compare with the other operators. That
            is `None` until the site has taken part in a masked sum.

        Raises:
            InputError: This site knows no key of `new_key`.
        """
        self.kit  # noqa: B018  refuses a folder that is no site's
        peers = Peers(SiteFolder(self.folder / "state"))
        if new_key is not None:
            peers.expect_new_key(new_key)
        members = {site: peers.keys.get(site) for site in peers.members}
        return {"members": members, "fingerprint": peers.fingerprint if members else None}

    def gate(self) -> Gate:
        """Build the gate through which tasks reach the site.

        Returns:
            The gate, which holds encoded tasks to the policy, answers them and logs them.
        """
        from unfed.site.gate import Gate
        from unfed.site.site import SiteSetup

        policy = self.policy
        setup = SiteSetup(
            self.kit.name,
            policy.data,
            self.folder / "state",
            policy.device,
            own_model=policy.model,
            encoders=policy.encoders,
            label=policy.label,
            id=policy.id,
            min_group=policy.min_group,
            allows=policy.allows,
            allows_statistics=policy.statistics,
            requires_approval=policy.require_approval,
            max_epsilon=policy.max_epsilon,
            independent=True,
        )
        return Gate(setup, self.log_file, self.erased)

    def log(self) -> list[dict[str, Any]]:
        """Read the site's own log.

        Returns:
            What the site was asked and what it sent, oldest first.
        """
        self.kit  # noqa: B018  refuses a folder that is no site's
        return [*log_entries(self.log_file.read_bytes().splitlines())] if self.log_file.exists() else []

    def public_key(self) -> str | None:
        """Look up the key with which this site signs its updates.

        Returns:
            The key that the coordinator's ledger should hold, or `None` if the site has sent none yet.
        """
        keys = [entry["public_key"] for entry in self.log() if entry.get("public_key")]
        return keys[-1] if keys else None

    def erase(
        self,
        ids: Path | None,
        *,
        reference: str | None = None,
        received: date | None = None,
        in_advance: bool = False,
    ) -> dict[str, Any]:
        """Enter people for the coordinator's next `forget --waiting`. Their ids stay here.

        Args:
            ids: A file with one id a line. `None` takes back all who are waiting.
            reference: Your case number, for this entry's receipt. By default one is drawn.
            received: The day on which the request came in. By default today.
            in_advance: Also bar the ids that match nobody yet, even if the site has not trained.

        Returns:
            How many of the ids were trained on here (`known`), how many wait in all (`waiting`), and the
            entry's `reference`.

        Raises:
            InputError: The file can't be read.
            RefusedError: The site has not trained, or the ids are only near those that it knows.
        """
        from unfed.site.entries import enter_people

        state = self._state()
        if ids is None:
            state.lists.clear_waiting()
            return {"known": 0, "waiting": 0, "reference": None}
        known, reference = enter_people(
            state, ids, self.policy.id, reference=reference, received=received, in_advance=in_advance
        )
        return {"known": known, "waiting": len(state.lists.waiting()), "reference": reference}

    def predict(
        self,
        data: Path,
        out: Path,
        note: Callable[[str], None],
        *,
        accept_missing: bool = False,
        used: Callable[[dict[str, str]], None] = lambda hashes: None,
    ) -> pl.DataFrame:
        """Classify rows or images with the site's personal model, which never leaves it.

        Args:
            data: The file or folder to classify.
            out: The CSV file to write the predictions to.
            note: Called with each remark on the data.
            accept_missing: Go on although columns are blank that hardly were in training.
            used: Called with the hashes of the `personal_model`, and of the `model` that it descends from.

        Returns:
            One row for each row of `data`: its id if it has one, `prediction`, and `p_<class>`.

        Raises:
            InputError: The data does not fit the schema, or `out` would overwrite other data.
            RefusedError: There is no personal model yet, or the policy no longer allows its code.
        """
        from unfed.data.write import check_replaceable, write_csv
        from unfed.models.importing import importing_from
        from unfed.prediction import predict

        state, policy = self._state(), self.policy
        parent = state.latest_personal_parent()
        if parent is None or (model := state.personal_model(parent)) is None:
            raise RefusedError(
                "This site has no personal model. It gets one when the coordinator next trains."
            )
        if out.resolve() in (data.resolve(), policy.data.resolve()):
            raise InputError(f"Writing to {out} would destroy data. Choose another name.")
        check_replaceable(out)
        settings = config_file.parse(migrate(state.terms()) | {"sites": {}, "device": policy.device})
        if settings.model.own_code not in (None, policy.model):
            raise RefusedError(f"This site no longer agrees to run {settings.model.own_code}. See --model.")
        with importing_from(self.folder, settings):
            frame = predict(
                settings, model, data, note, accept_missing=accept_missing, encoders=policy.encoders
            )
        used({"model": parent, "personal_model": hashlib.sha256(model.to_bytes()).hexdigest()})
        write_csv(frame, out)
        return frame

    def _takes_a_key(self) -> bool:
        """Whether a kit may bring its key: on one machine, or as a first kit from release 0.1."""
        return not self._pending_key.exists() and (not self._kit.exists() or self.kit.address.on_one_machine)

    def _with_own_key(self, kit: Kit, path: Path | None) -> Kit:
        keys = [PendingKey.load(self._pending_key).key] if self._pending_key.exists() else []
        keys += [self.kit.key] if self._kit.exists() else []
        wanted = signing.fingerprint(kit.certificate)
        for key in keys:
            if signing.fingerprint(key) == wanted:
                return kit.model_copy(update={"key": key})
        own = (
            f"the key in {self.folder} has {signing.fingerprint(keys[0])}"
            if keys
            else f"{self.folder} has none"
        )
        raise RefusedError(
            f"{path} is site {kit.name}'s kit for the key with the fingerprint {wanted}, and {own}. Use the folder "
            "in which `unfed deploy request` was run, or ask the coordinator which request was signed."
        )

    def _state(self) -> SiteState:
        from unfed.site.state.site_state import SiteState

        return SiteState(self.kit.name, self.folder / "state")
