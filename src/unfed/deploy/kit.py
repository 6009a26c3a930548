"""A kit: one participant's TLS identity and the server's address. It holds no code and no policy."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal, Self

from cryptography import x509
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from unfed.errors import InputError, RefusedError
from unfed.runtime.durable import write_durably

NAME = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$"
HOST = r"^[A-Za-z0-9]([A-Za-z0-9.-]{0,61}[A-Za-z0-9])?$"


def check_name(site: str) -> None:
    if not re.fullmatch(NAME, site):
        raise InputError(f"{site!r} can't name a deployed site: use letters, digits, - and _.")


class Record(BaseModel):
    """A small JSON file that only its owner can read."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    format: Literal[1] = 1

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except OSError as error:
            raise InputError(f"Can't read {path}: {error.strerror}.") from None
        except ValidationError:
            raise InputError(
                f"{path} is damaged, or is no {cls.__name__.lower()} file of this unfed."
            ) from None

    def save(self, path: Path) -> None:
        write_durably(path, self.model_dump_json(indent=2).encode())


class Address(Record):
    consortium: Annotated[str, Field(pattern=NAME)]
    host: Annotated[str, Field(pattern=HOST)]
    port: Annotated[int, Field(ge=1, le=65535)]

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def on_one_machine(self) -> bool:
        """Whether no other machine can reach it."""
        return bool(re.fullmatch(r"localhost|127(\.\d+){3}", self.host.lower()))


class Kit(Record):
    address: Address
    name: Annotated[str, Field(pattern=NAME)]
    authority: str
    certificate: str
    key: Annotated[str, Field(repr=False)] = ""
    """Empty in a kit that answers a signing request, until its site has put its own key in."""

    @field_validator("authority", "certificate")
    @classmethod
    def _is_a_certificate(cls, text: str) -> str:
        x509.load_pem_x509_certificate(text.encode())
        return text

    @property
    def expires(self) -> datetime:
        return x509.load_pem_x509_certificate(self.certificate.encode()).not_valid_after_utc

    @property
    def expired(self) -> bool:
        return datetime.now(UTC) >= self.expires

    def require_unexpired(self) -> None:
        """NVFlare gives no reason when a certificate has expired: its server exits, and its sites keep trying."""
        if not self.expired:
            return
        step = (
            "Stop the server if it runs, run `unfed deploy renew`, and send each site its new kit."
            if self.name == "server"
            else "Ask the coordinator to run `unfed deploy renew`, and pass your new kit with --kit."
        )
        raise RefusedError(f"The certificate expired on {self.expires.date()}. {step}")
