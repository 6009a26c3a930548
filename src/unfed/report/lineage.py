"""How today's model came to be: the ledger's events, in order."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from unfed.config.decision import DecisionRule
from unfed.report.words import listed, numbered
from unfed.runtime.words import count
from unfed.store.events import Round, Version
from unfed.store.flips import flips_in_words
from unfed.store.ledger import Entry
from unfed.store.state import State
from unfed.training.absence import absences

_REDEFINED_BY = {
    "rename": "Only names changed.",
    "adapt": "The model was adapted, not trained afresh.",
    "retrain": "The model was trained afresh.",
}


@dataclass(frozen=True)
class Step:
    time: str
    title: str
    text: str
    version: Version | None = None
    """The model that the step made, if it made one."""
    erasures: tuple[Entry, ...] = ()


def steps(state: State) -> list[Step]:
    story: list[Step] = []
    cause, trained, began = state.entries[0], 0, 0
    rounds: list[Round] = []
    met: list[Entry] = []
    for entry in state.entries:
        if entry.kind == "erasure":
            met.append(entry)
        elif entry.kind in ("redefinition", "refresh"):
            cause, rounds = entry, [] if entry.kind == "refresh" else rounds
        elif isinstance(entry.event, Round) and entry.event.purpose == "train":
            rounds.append(entry.event)
        elif isinstance(version := entry.event, Version):
            if version.reason.startswith("request"):
                # A year has many erasures of people. Those in a row make one step.
                if story and _of_people(state, story[-1].erasures) and _of_people(state, met):
                    met = [*story.pop().erasures, *met]
                story.append(_erased(state, entry.time, tuple(met), version))
                met = []
            elif version.reason == "redefinition":
                story.append(Step(entry.time, "Redefined the classes", _redefined(cause.body), version))
            elif version.reason == "refresh":
                story.append(Step(entry.time, "Refreshed", _refreshed(cause.body), version))
            elif version.reason == "replay":
                text = "On data that had changed, or that an earlier retrain had left out."
                story.append(Step(entry.time, "Trained afresh", text, version))
            elif version.reason == "decision":
                text = f"The threshold is now {DecisionRule(**version.decision or {}).origin}."
                story.append(Step(entry.time, "Changed the decision rule", text, version))
            else:
                # The saves of one run make one step.
                if story and story[-1].title == "Trained":
                    story.pop()
                else:
                    began = trained
                missed = "".join(f" Site {phrase}." for phrase in absences(rounds[began : version.rounds]))
                story.append(Step(entry.time, "Trained", _rounds(began, version.rounds) + missed, version))
            trained = version.rounds
        elif (event := _event(entry)) is not None:
            story.append(Step(entry.time, *event))
    return story


def marks(state: State) -> dict[int, str]:
    """What replaced the model between training rounds, by the round that it came after."""
    reasons: dict[int, list[str]] = defaultdict(list)
    causes: list[str] = []
    for entry in state.entries:
        if entry.kind == "refresh":  # the rounds are counted from 1 again
            reasons.clear()
        elif entry.kind in ("erasure", "redefinition"):
            causes.append(str(entry.body.get("request", entry.kind)))
        elif causes and isinstance(entry.event, Version):
            reasons[entry.event.rounds] += causes
            causes = []
    labels = {}
    for after, causes in reasons.items():
        numbers = [reason for reason in causes if reason != "redefinition"]
        parts = [numbered("request", numbers, 4)] if numbers else []
        labels[after] = ", ".join(parts + ["new classes"] * ("redefinition" in causes))
    return labels


def _rounds(after: int, last: int) -> str:
    if last == after:
        return "Standbys were rebuilt, with no new rounds."
    return f"Round {last:,}." if last == after + 1 else f"Rounds {after + 1:,} to {last:,}."


def _of_people(state: State, erasures: Sequence[Entry]) -> bool:
    """Whether there are any, and all erased people exactly."""
    return {(state.requests[e.body["request"]].scope.kind, e.body["exact"]) for e in erasures} == {
        ("people", True)
    }


def _erased(state: State, time: str, erasures: tuple[Entry, ...], version: Version) -> Step:
    numbers = [entry.body["request"] for entry in erasures]
    scopes = [state.requests[number].scope for number in numbers]
    people = count(sum(scope.people for scope in scopes), "person", "people")
    what = people if len(scopes) > 1 and _of_people(state, erasures) else listed(scopes, 4)
    ways = {f"{e.body['method']} ({'exact' if e.body['exact'] else 'approximate'})": None for e in erasures}
    text = f"{numbered('Request', numbers, 6)}, by {listed(ways)}."
    return Step(time, f"Erased {what}", text, version, erasures)


def _refreshed(body: dict[str, Any]) -> str:
    kinds = ("added", "removed", "corrected")
    totals = {kind: sum(site[kind] for site in body["changes"].values()) for kind in kinds}
    rows = listed(f"{number:,} {kind}" for kind, number in totals.items() if number)
    flips = f" {flips_in_words(body['flips'])}" if body.get("flips") else ""
    return f"Trained afresh on that day's data. Rows changed: {rows}.{flips}"


def _redefined(body: dict[str, Any]) -> str:
    changes = [
        f"{new} from {listed(olds)}" if olds else f"{new} added"
        for new, olds in body["sources"].items()
        if olds != [new]
    ]
    lagging = f" Not yet relabelled at {listed(body['not_updated'])}." if body["not_updated"] else ""
    return f"Now {'; '.join(changes)}. {_REDEFINED_BY[body['method']]}{lagging}"


def _event(entry: Entry) -> tuple[str, str] | None:
    body = entry.body
    match entry.kind:
        case "join":
            rows = count(sum(body["sites"].values()), "row")
            return f"{count(len(body['sites']), 'site')} joined", f"{listed(body['sites'])}, with {rows}."
        case "acceptance":
            kinds = {"changed": "Changed data at", "missing": "No data from"}
            text = " ".join(f"{words} {listed(body[kind])}." for kind, words in kinds.items() if body[kind])
            return "The operator accepted a change", text
        case "export":
            return "Exported", f"A copy of version {body['version']} went to “{body['to']}”."
    return None
