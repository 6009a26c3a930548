"""A site's folder on its own machine, and what its operator can do with it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from datetime import date
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unfed.config import file as config_file
from unfed.config.migration import migrate
from unfed.deploy.identity import Identity
from unfed.deploy.kit import Kit
from unfed.deploy.policy import Policy, amended
from unfed.deploy.reports import Report
from unfed.errors import InputError, RefusedError, UnfedError
from unfed.runtime.durable import exists
from unfed.site.masks.peers import Peers
from unfed.site.state.approvals import Approvals, Change
from unfed.site.state.folder import SiteFolder
from unfed.site.state.lists import Lists

if TYPE_CHECKING:
    import polars as pl

    from unfed.site.gate import Gate
    from unfed.site.state.site_state import SiteState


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
        self._policy, self.log_file = folder / "site.json", folder / "log.jsonl"
        self._identity, self._state_folder = Identity(folder), folder / "state"
        self._approvals = Approvals(self._state_folder)

    @property
    def kit(self) -> Kit:
        """The site's TLS identity and the server's address."""
        return self._identity.kit()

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
        path, key = self._identity.request(name)
        return {"request": path, "key": key}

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
        new = self.kit if kit is None else self._identity.completed(kit)
        policy = amended(self.policy if exists(self._policy) else None, choices, allow, disallow)
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        policy.save(self._policy)
        self._identity.keep(new)

    def asked(self) -> list[Change]:
        """Look up what waits for the operator's approval.

        Returns:
            Each setting that the coordinator has asked for and that is not approved, beside its approved value.
        """
        self._require_site()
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
        self._require_site()
        if changes := self._approvals.changes(study := self._approvals.asked()):
            if not confirm(changes):
                raise RefusedError("Nothing was approved.")
            self._approvals.approve(study)
        return changes

    def withdraw_approval(self) -> None:
        """Take back every approval, from the coordinator's next command on."""
        self._require_site()
        self._approvals.withdraw()

    def report(self) -> Report:
        """Gather what the site tells the server between tasks. A damaged file counts as empty here.

        Returns:
            How many people wait to be erased, and whether a study waits for approval.
        """
        waiting, asked = 0, False
        with suppress(UnfedError, OSError):
            waiting = len(Lists("", SiteFolder(self._state_folder)).waiting())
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
        self._require_site()
        peers = Peers(SiteFolder(self._state_folder))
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
            self._state_folder,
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
        self._require_site()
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

    def _require_site(self) -> None:
        self._identity.kit()

    def _state(self) -> SiteState:
        from unfed.site.state.site_state import SiteState

        return SiteState(self.kit.name, self._state_folder)
