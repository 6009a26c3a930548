"""A site's folder on its own machine, and what its operator can do with it."""

from __future__ import annotations

import json
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

from pydantic import Field, ValidationError, field_validator

from unfed.config import file as config_file
from unfed.config.migration import migrate
from unfed.config.permissions import Permission
from unfed.config.settings import IMPORT_PATH, AuditSettings, Count, Device
from unfed.deploy.kit import Kit, Record
from unfed.errors import InputError, RefusedError

if TYPE_CHECKING:
    import polars as pl

    from unfed.site.gate import Gate
    from unfed.site.state.site_state import SiteState

ENDED = "ended"
"""A file that marks a job's folder as no longer needed."""


class Policy(Record):
    """What the site's operator has decided. No task can change it."""

    data: Path
    label: str | tuple[str, ...] | None = None
    id: str | None = None
    min_group: Count = AuditSettings().min_group
    standbys: bool = False
    statistics: bool = False
    model: Annotated[str, Field(pattern=f"^{IMPORT_PATH.pattern}$")] | None = None
    device: Device = "auto"
    proxy: str = ""

    @field_validator("proxy")
    @classmethod
    def _is_http_proxy(cls, proxy: str) -> str:
        url = urlsplit(proxy)
        if proxy and not (url.scheme == "http" and url.hostname and url.port):
            raise ValueError("write it as http://HOST:PORT or http://USER:PASSWORD@HOST:PORT")
        return proxy


def job_folders(workspace: Path) -> list[Path]:
    return sorted(workspace.glob("????????-????-????-????-????????????"))


class Station:
    """A site's folder on its own machine, for its operator.

    Args:
        folder: Where the site keeps its kit, policy, state and log. Until `configure` has stored a kit
            there, the other methods raise `InputError`.
    """

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = folder = Path(folder).expanduser().absolute()
        self.workspace, self.erased = folder / "flare", folder / "erased"
        self._kit, self._policy, self._log = folder / "site.kit", folder / "site.json", folder / "log.jsonl"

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

    def configure(self, kit: Path | None = None, **choices: Any) -> None:
        """Store a kit and the site's policy. What is not given stays as it was.

        Args:
            kit: The file from the coordinator. It is needed the first time.
            **choices: `data` is the path of the site's data, and is needed the first time. `label` and `id`
                are the only columns allowed as such. `min_group` is the fewest rows to train or report on.
                `standbys` and `statistics` agree to standbys and to sending a closed-form model's statistics.
                `model` is the one `module:function` that may run here. `device` is auto, cpu, cuda or cuda:N.
                `proxy` is the URL of an HTTP proxy to connect through, or "" for none.

        Raises:
            InputError: The kit or the data is missing, or a choice is not valid.
            RefusedError: The kit is for another site or consortium than this folder.
        """
        new = self.kit if kit is None else Kit.load(kit)
        old = self.kit if self._kit.exists() else new
        if (new.address.consortium, new.name) != (old.address.consortium, old.name):
            raise RefusedError(
                f"{kit} is for another site or consortium than {self.folder}. Use a new folder."
            )
        chosen = self.policy.model_dump() if self._policy.exists() else {}
        chosen |= {name: value for name, value in choices.items() if value is not None}
        if "data" not in chosen:
            raise InputError("Say where this site's data is: --data PATH.")
        try:
            policy = Policy.model_validate(chosen | {"data": Path(chosen["data"]).expanduser().absolute()})
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(f"{fault['input']!r} won't do as {fault['loc'][0]}: {fault['msg']}.") from None
        if choices.get("data") is not None and not policy.data.exists():
            raise InputError(f"There is no data at {policy.data}.")
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        policy.save(self._policy)
        new.save(self._kit)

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
            label=policy.label,
            id=policy.id,
            min_group=policy.min_group,
            allows=frozenset([Permission.STANDBYS] * policy.standbys),
            allows_statistics=policy.statistics,
            independent=True,
        )
        return Gate(setup, self._log, self.erased)

    def log(self) -> list[dict[str, Any]]:
        """Read the site's own log.

        Returns:
            What the site was asked and what it sent, oldest first.
        """
        self.kit  # noqa: B018  refuses a folder that is no site's
        lines = self._log.read_text(encoding="utf-8").splitlines() if self._log.exists() else []
        return [json.loads(line) for line in lines if line.endswith("}")]

    def public_key(self) -> str | None:
        """Look up the key with which this site signs its updates.

        Returns:
            The key that the coordinator's ledger should hold, or `None` if the site has sent none yet.
        """
        keys = [entry["public_key"] for entry in self.log() if entry.get("public_key")]
        return keys[-1] if keys else None

    def erase(self, ids: Path | None) -> dict[str, int]:
        """Enter people for the coordinator's next `forget --waiting`. Their ids stay here.

        Args:
            ids: A file with one id a line. `None` takes back all who are waiting.

        Returns:
            How many of the ids were trained on here (`known`), and how many wait in all (`waiting`).

        Raises:
            InputError: The file can't be read.
            RefusedError: The site has not trained.
        """
        from unfed.site.people import enter_people

        state = self._state()
        if state.manifest() is None:
            raise RefusedError(
                "This site has not trained. Deleting those people's rows from its file is enough."
            )
        if ids is None:
            state.lists.clear_waiting()
        known = 0 if ids is None else enter_people(state, ids)
        return {"known": known, "waiting": len(state.lists.waiting())}

    def predict(
        self, data: Path, out: Path, note: Callable[[str], None], *, accept_missing: bool = False
    ) -> pl.DataFrame:
        """Classify rows or images with the site's personal model, which never leaves it.

        Args:
            data: The file or folder to classify.
            out: The CSV file to write the predictions to.
            note: Called with each remark on the data.
            accept_missing: Go on although columns are blank that hardly were in training.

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
        if (model := state.latest_personal_model()) is None:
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
            frame = predict(settings, model, data, note, accept_missing=accept_missing)
        write_csv(frame, out)
        return frame

    def _state(self) -> SiteState:
        from unfed.site.state.site_state import SiteState

        return SiteState(self.kit.name, self.folder / "state")
