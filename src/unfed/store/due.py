"""The queue as a data protection officer asks for it: which requests are pending, and by when each must be met."""

from dataclasses import dataclass
from datetime import date

from unfed.store.state import State


@dataclass(frozen=True)
class Due:
    request: int
    scope: str
    reference: str | None
    received: str
    due: str
    days_left: int
    """Negative once it is overdue."""
    overdue: bool


def queue(state: State, days: int, today: date | None = None) -> list[Due]:
    """The pending requests, soonest first. Each is due `days` after it was received."""
    today = today or date.today()
    return [
        Due(
            request.number,
            str(request.scope),
            request.reference,
            request.received[:10],
            request.due(days).isoformat(),
            (request.due(days) - today).days,
            request.overdue(days, today),
        )
        for request in sorted(state.with_status("pending"), key=lambda request: request.due(days))
    ]
