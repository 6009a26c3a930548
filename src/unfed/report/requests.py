"""What the ledger says of each request, and of all of them together."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date
from typing import Any

from unfed.report.words import listed, numbered
from unfed.runtime.words import count
from unfed.store import statements
from unfed.store.ledger import Entry
from unfed.store.state import Request, State


@dataclass(frozen=True)
class Dossier:
    request: Request
    policy: dict[str, Any] | None
    stops: list[dict[str, Any]]
    """The attempts that the check stopped."""
    erasure: dict[str, Any] | None
    closing: Entry | None
    """The purge or the withdrawal."""
    lingers: bool
    """Whether today's model still descends from the request's data, having met it only approximately."""
    left_out: bool
    """Whether today's model was trained afresh while the request was pending, and so without its data."""
    exports: list[Entry]
    """Copies of older models, which the erasure could not reach."""
    statements: list[str]
    """The sentences of its receipt."""
    due: date
    closed: str | None
    """When it was met or withdrawn."""
    unconfirmed: list[str]
    """The sites that have yet to confirm its purge."""
    confirmations: list[Entry]

    @property
    def late(self) -> bool:
        day = self.closed[:10] if self.closed else date.today().isoformat()
        return self.request.status != "withdrawn" and day > self.due.isoformat()

    @property
    def standing(self) -> str:
        if self.request.status == "pending":
            return "overdue" if self.late else "pending"
        if self.erasure:
            return "exact" if self.erasure["exact"] else "approximate"
        return "withdrawn" if self.request.status == "withdrawn" else "no match"

    @property
    def urgency(self) -> tuple[date, int]:
        """Pending requests sort first, the soonest due at the top, and then the others from the latest back."""
        number = self.request.number
        return (self.due, number) if self.request.status == "pending" else (date.max, -number)

    @property
    def leader(self) -> int:
        """The first of the requests that were met together with it, and so share their figures."""
        return int(min((self.erasure or {}).get("requests") or [self.request.number]))

    @property
    def routine(self) -> bool:
        """Whether its row in the table of requests says all that a reader of the printed report needs."""
        tested = self.erasure and self.erasure["evidence"]["references"]
        return not (self.standing == "approximate" or self.stops or self.unconfirmed or tested)


def dossiers(state: State, due_days: int) -> list[Dossier]:
    own: dict[tuple[int, str], list[Entry]] = defaultdict(list)
    for entry in state.entries:
        if "request" in entry.body:
            own[entry.body["request"], entry.kind].append(entry)
        elif entry.kind == "confirmation":
            for number in entry.body["requests"]:
                own[number, entry.kind].append(entry)
    gathered = []
    for number, request in state.requests.items():
        policy, erasure, nothing = (_last(own[number, kind]) for kind in ("policy", "erasure", "no-erasure"))
        closing = _last(own[number, "purge"] + own[number, "withdrawal"])
        record, said, end = None, [], erasure or nothing or closing
        if erasure is not None:
            record = erasure.body | {
                "purged": statements.purged(erasure.body, closing.body if closing else {})
            }
            said = statements.statements(state, request, erasure.body)
        elif nothing is not None:
            said = statements.of_nothing_erased(request, nothing.body)
        gathered.append(
            Dossier(
                request=request,
                policy=policy.body if policy else None,
                stops=[entry.body for entry in own[number, "stop"]],
                erasure=record,
                closing=closing,
                lingers=state.version is not None and number in state.version.model.residue,
                left_out=number in state.left_out,
                exports=state.exports_to_recall(number),
                statements=said,
                due=request.due(due_days),
                closed=end.time if end else None,
                unconfirmed=[site for site, missed in state.unconfirmed.items() if number in missed],
                confirmations=own[number, "confirmation"],
            )
        )
    return gathered


def headline(dossiers: list[Dossier]) -> str:
    if not dossiers:
        return "No erasure has been asked for."
    erasures = [dossier.erasure for dossier in dossiers if dossier.erasure]
    statuses = [dossier.request.status for dossier in dossiers]
    outcomes = {
        "met exactly": sum(erasure["exact"] for erasure in erasures),
        "met approximately": sum(not erasure["exact"] for erasure in erasures),
        "with nothing to erase": [dossier.standing for dossier in dossiers].count("no match"),
        "still pending": statuses.count("pending"),
        "withdrawn": statuses.count("withdrawn"),
    }
    parts = [f"{number:,} {outcome}" for outcome, number in outcomes.items() if number]
    whole = next(outcome for outcome, number in outcomes.items() if number)
    return f"{count(len(dossiers), 'erasure request')}{f': {listed(parts)}' if len(parts) > 1 else f', {whole}'}."


def cautions(dossiers: list[Dossier]) -> list[str]:
    """What a reader who reads nothing else must know."""
    done = [(dossier, dossier.erasure) for dossier in dossiers if dossier.erasure]
    pending = [dossier for dossier in dossiers if dossier.request.status == "pending"]
    groups = {
        "The time to meet {} has run out.": [
            dossier for dossier in dossiers if dossier.standing == "overdue"
        ],
        "Today's model has not forgotten the data of {}, still pending.": [
            dossier for dossier in pending if not dossier.left_out
        ],
        "Today's model was trained without the data of {}, but the purge is still pending.": [
            dossier for dossier in pending if dossier.left_out
        ],
        "Today's model still descends from the data of {}, which it met only approximately.": [
            dossier for dossier in dossiers if dossier.lingers
        ],
        "The due date had passed before {} could be closed.": [
            one for one in dossiers if one.closed and one.late
        ],
        "The audit found residue for {}.": [d for d, erasure in done if erasure["verdict"] == "residue"],
        "The operator overrode the check for {}.": [
            d for d, erasure in done if erasure["override"] is not None
        ],
        "Not every site has confirmed the purge for {}.": [one for one in dossiers if one.unconfirmed],
        "Copies that were exported before {} lie outside the project, and need recalling.": [
            dossier for dossier in dossiers if dossier.exports
        ],
    }
    return [
        sentence.format(numbered("request", [dossier.request.number for dossier in named], 5))
        for sentence, named in groups.items()
        if named
    ]


def _last(entries: list[Entry]) -> Entry | None:
    return entries[-1] if entries else None
