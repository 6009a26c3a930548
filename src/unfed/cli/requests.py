"""Requests that leave the model as it is, and the queue, as a person reads them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from unfed.cli import results
from unfed.cli.terminal import Terminal
from unfed.runtime.words import count
from unfed.store.due import Due
from unfed.store.statements import requests_named

if TYPE_CHECKING:
    from unfed.erasure.request import Erasure


def show_plan(screen: Terminal, plan: Erasure) -> None:
    if plan.method != "none":
        return results.show_plan(screen, plan)
    if plan.due:
        screen.say(f"Record a request to erase {plan.scope}, due by {plan.due}.", "bold")
    screen.say(plan.reason, None if plan.due else "bold")
    results.show_people(screen, plan)
    return screen.notes(plan.notes)


def show_outcome(screen: Terminal, erasure: Erasure) -> None:
    if erasure.method != "none":
        return results.show_erasure(screen, erasure)
    if erasure.status == "queued":
        screen.say(
            f"Recorded {requests_named(erasure.requests)}: erase {erasure.scope} by {erasure.due}.", "bold"
        )
        results.show_people(screen, erasure)
    elif erasure.requests:
        screen.say(f"Closed {requests_named(erasure.requests)}.", "bold")
    if erasure.status == "queued" or not erasure.requests:
        screen.say(erasure.reason)
    screen.notes(erasure.notes)
    return results.show_receipts(screen, erasure)


def show_queue(screen: Terminal, queue: Sequence[Due]) -> None:
    for one in queue:
        about = ", ".join(filter(None, [one.scope, one.reference, f"received {one.received}"]))
        left = (
            f"overdue by {count(-one.days_left, 'day')}"
            if one.overdue
            else f"{count(one.days_left, 'day')} left"
        )
        screen.say(
            f"Request {one.request} is pending. It is due {one.due}, {left} ({about}).",
            "red" if one.overdue else None,
        )
    if queue:
        screen.hint("`unfed forget DIR --pending` meets all that are pending.")
