"""What a user orders, and what they get back."""

from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal

from unfed.audit.evidence import Evidence, Verdict
from unfed.audit.flips import Flips
from unfed.audit.utility import Utility
from unfed.coordinator.enrolment import Accept
from unfed.erasure.people import People
from unfed.errors import InputError
from unfed.protocol.messages import Changes
from unfed.runtime.notebook import Shown

type Depth = Literal["quick", "full"]


@dataclass(frozen=True)
class ForgetOptions:
    """How the user wants a request carried out."""

    method: str = "auto"
    audit: Depth = "quick"
    accept: Accept = field(default_factory=Accept)
    override: str | None = None
    """The reason for going ahead whatever the check says."""
    fallback: bool = False
    """If the check stops the result, erase exactly instead."""
    reference: str | None = None
    received: str | None = None
    dry_run: bool = False
    later: bool = False
    """Only record the request."""

    def __post_init__(self) -> None:
        if self.later and (self.method != "auto" or self.audit != "quick" or self.override or self.fallback):
            raise InputError(
                "--later only records the request. Give --method, --audit, --override and --fallback to "
                "`unfed forget DIR --pending`."
            )
        if self.override is not None and not (isinstance(self.override, str) and self.override.strip()):
            raise InputError("--override needs a reason, which goes on the record.")
        if self.received is not None and self.received > date.today().isoformat():
            raise InputError(f"--received {self.received} lies in the future.")


@dataclass(frozen=True)
class Erasure(Shown):
    """What one command did for its requests, or would do."""

    status: Literal["planned", "queued", "stopped", "done"]
    scope: str
    method: str
    """It is "none" where the model stays as it is."""
    exact: bool
    reason: str
    purged: list[str]
    """What goes, or has gone, in words."""
    people: People | None = None
    missing_sites: list[str] = field(default_factory=list)
    """Members that the method had to do without. A retrain then holds nothing of them either."""
    changes: dict[str, Changes] = field(default_factory=dict)
    """The rows that changed since training, by site. The method leaves them out, unless they were accepted."""
    side_effects: list[str] = field(default_factory=list)
    """All that it changes beside what it erases."""
    resumed_after: int | None = None
    """The rounds that a retrain takes from a checkpoint. It replays only the later ones, and `rounds` counts those."""
    request: int | None = None
    """The first of `requests`."""
    requests: list[int] = field(default_factory=list)
    due: str | None = None
    """The day by which the requests that it queued must be met."""
    seconds: float | None = None
    rounds: int | None = None
    details: dict[str, Any] = field(default_factory=dict)
    verdict: Verdict | None = None
    evidence: Evidence | None = None
    before: Utility | None = None
    after: Utility | None = None
    flips: Flips | None = None
    """The holdout decisions that it changed."""
    forget_accuracy_before: float | None = None
    forget_accuracy: float | None = None
    objections: list[str] = field(default_factory=list)
    """Why the check stopped the result, or would have but for the override."""
    receipt: str | None = None
    """The first of `receipts`."""
    receipts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
