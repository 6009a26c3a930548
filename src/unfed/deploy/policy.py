"""What a site's operator has decided, and changing it."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import Field, ValidationError, field_validator

from unfed.config.budget import Epsilon
from unfed.config.permissions import Permission, implied
from unfed.config.settings import IMPORT_PATH, AuditSettings, Count, Device
from unfed.deploy.kit import Record
from unfed.errors import InputError, unknown


class Policy(Record):
    """No task can change it."""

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


def amended(
    old: Policy | None, choices: Mapping[str, Any], allow: Collection[str], disallow: Collection[str]
) -> Policy:
    """A choice of None leaves that setting as it was."""
    new = {name: value for name, value in choices.items() if value is not None}
    chosen = (old.model_dump() if old else {}) | new
    chosen |= _permissions(chosen.get("allow", ()), {*allow}, {*disallow})
    if "encoders" in new:
        from unfed.encoders.pins import as_source

        chosen["encoders"] = [as_source(name) for name in new["encoders"] if name]
    if "data" not in chosen:
        raise InputError("Say where this site's data is: --data PATH.")
    try:
        policy = Policy.model_validate(chosen | {"data": Path(chosen["data"]).expanduser().absolute()})
    except ValidationError as error:
        fault = error.errors()[0]
        given = "That" if fault["loc"][0] == "proxy" else repr(fault["input"])  # it may hold a password
        raise InputError(f"{given} won't do as {fault['loc'][0]}: {fault['msg']}.") from None
    if "data" in new and not policy.data.exists():
        raise InputError(f"There is no data at {policy.data}.")
    return policy


def _permissions(before: Collection[str], allow: set[str], disallow: set[str]) -> dict[str, Any]:
    """The setting `allow`; and `standbys`, which has an option of its own, if it is named."""
    for name in (allow | disallow) - {*Permission}:
        raise unknown("permission", name, [*map(str, Permission)])
    if both := allow & disallow:
        raise InputError(f"{both.pop()} can't be both allowed and disallowed.")
    allowed = {*before, *allow} - disallow
    if Permission.PLAIN in allowed and (kept := disallow & implied([Permission.PLAIN])):
        raise InputError(f"While plain is allowed, so is {kept.pop()}. Disallow plain too.")
    standbys = {"standbys": Permission.STANDBYS in allowed} if Permission.STANDBYS in allow | disallow else {}
    return {"allow": sorted(allowed - {Permission.STANDBYS}), **standbys}
