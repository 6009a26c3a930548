"""The sites as an algorithm sees them: who can take part, and how many must."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from unfed.config.decision import DecisionRule
from unfed.config.permissions import Permission
from unfed.families.base import Family
from unfed.federation.federation import Federation
from unfed.protocol.messages import Changes, SiteStatus
from unfed.protocol.sums import SumTask, Totals
from unfed.protocol.view import Rows, View
from unfed.runtime.progress import Progress
from unfed.runtime.tensors import Array
from unfed.store.events import Event


@dataclass(frozen=True)
class Cohort:
    federation: Federation
    view: View
    classes: tuple[str, ...]
    """The outputs of a model that starts from nothing."""
    statuses: dict[str, SiteStatus]
    """The members whose data can be used."""
    has_test_set: bool
    progress: Progress
    offline: tuple[str, ...] = ()
    """The members that do not answer."""
    quorum: float | None = None
    """The share of the sites with which training goes on. Without one, every step needs every site."""
    incomplete: bool = False
    """Whether a member is missing, and the others do not allow sums without it."""
    decision: DecisionRule = field(default_factory=DecisionRule)
    spent: float = 0.0
    """The most ε that the ledger has of any site, erased ones included."""
    revisions: Mapping[str, int] = field(default_factory=dict)
    """The ledger's count for each site. See `State.revisions`."""
    journal: list[Event] = field(default_factory=list)
    """What has happened and is not yet in the ledger."""
    _known: dict[Hashable, Any] = field(default_factory=dict)

    @cached_property
    def family(self) -> Family:
        return self.view.family

    @property
    def offers(self) -> tuple[str, ...]:
        """What methods and audits can work on. Under differential privacy, all that reads rows would cost a run."""
        return tuple(
            offer for offer in self.family.offers if self.view.privacy is None or offer == "standbys"
        )

    @cached_property
    def sites(self) -> tuple[str, ...]:
        """Those with retained rows to train on."""
        return tuple(sorted(site for site, status in self.statuses.items() if status.training_rows))

    @cached_property
    def holders(self) -> tuple[str, ...]:
        """Those with rows that the request under way covers."""
        return tuple(sorted(site for site, status in self.statuses.items() if status.forgotten_rows))

    @property
    def changes(self) -> dict[str, Changes]:
        """Of the sites whose retained rows are not those that they trained on."""
        staying = (pair for pair in self.statuses.items() if pair[0] not in self.view.forgotten_sites)
        return {site: status.changes for site, status in staying if status.changes}

    def holding(self, rows: Rows) -> list[str]:
        """The sites to ask about such rows."""
        if self.incomplete:
            return []
        retained = [
            site for site, status in self.statuses.items() if status.rows and rows.side != "forgotten"
        ]
        return sorted({*retained, *(() if rows.side == "retained" else self.holders)})

    def sole_holder(self) -> str | None:
        """If only one site has enough of the rows under erasure, and does not allow sums of its own: what is needed."""
        least = self.view.min_group
        holders = [site for site, status in self.statuses.items() if status.forgotten_training_rows >= least]
        lacking = self.federation.lacks(Permission.ALONE, holders) if len(holders) == 1 else None
        return lacking and f"only {holders[0]} has enough of the erased rows, so using them {lacking}"

    def refusing_statistics(self, sites: Iterable[str]) -> list[str]:
        return [site for site in sites if not self.statuses[site].consent.statistics]

    def class_counts(self, sites: Iterable[str], classes: Sequence[str]) -> Array:
        """[site, class]: retained training rows that have the class."""
        counts = self.outcome_counts(sites, classes)
        return counts[:, 1] if self.view.schema.multi_label else counts

    def outcome_counts(self, sites: Iterable[str], classes: Sequence[str]) -> Array:
        """Each site's `Target.counts` of its retained training rows."""
        if self.view.schema.multi_label:
            answers = [[self.statuses[site].answers.get(name, (0, 0)) for name in classes] for site in sites]
            return np.array(answers, float).reshape(len(answers), len(classes), 2).swapaxes(1, 2)
        rows = [self.statuses[site].training_rows for site in sites]
        return np.array([[counts.get(name, 0) for name in classes] for counts in rows], float)

    def unrecorded(self) -> Cohort:
        """The same sites, for rounds that belong to no model of the project."""
        return replace(self, journal=[], _known={})

    def once[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """For what follows from the sites' data alone, such as a scaler."""
        if key not in self._known:
            self._known[key] = compute()
        return cast(T, self._known[key])

    def sum(self, task: SumTask, sites: Iterable[str]) -> Totals:
        return self.federation.sum(dict.fromkeys(sites, task), everyone=self.quorum is None)

    def require_quorum(self, asked: int, silent: set[str], what: str, *, everyone: bool) -> None:
        """Stop unless enough of the sites that were asked have answered, and enough of all sites are there."""
        if everyone or self.quorum is None:
            if silent:
                raise self.federation.unanswered(silent, f"{what} needs every site that it samples.")
            return
        lost, expected = {*silent, *self.offline}, len(self.sites) + len(self.offline)
        if asked - len(silent) < self.quorum * asked or expected - len(lost) < self.quorum * expected:
            stake = f"{what} has no quorum: {self.quorum:.0%} of the sites must answer (deployment.quorum)."
            raise self.federation.unanswered(lost, stake)
