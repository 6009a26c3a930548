"""Masked sums: agree on keys, ask the whole cohort, and when a site drops out, wait and ask the same cohort again."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from unfed.errors import RefusedError
from unfed.federation.adding import Addition, Disclose, no_totals
from unfed.federation.exchange import Exchange
from unfed.protocol.masking import AgreeKeys, OfferKey, Roster
from unfed.protocol.sums import Contribution, Masking, SumTask, Totals
from unfed.protocol.view import TEST_SITE, View

_log = logging.getLogger(__name__)
_MOST_TRIES = 3


class SecureSums:
    def __init__(self, exchange: Exchange, roster: Callable[[View], Roster], patience: float) -> None:
        """`patience` is how many seconds a site may be away."""
        self._exchange, self._roster, self._patience = exchange, roster, patience
        self._view: View | None = None
        self._agreed: set[str] = set()
        self._joining: set[str] = set()
        """The sites that have taken part in this command, and that the ledger did not have then."""
        self._data: dict[str, str] = {}
        self._counter, self._wide = 0, False

    def of_all(self, tasks: Mapping[str, SumTask], disclose: Disclose | None) -> Totals:
        """Asking again shows nothing new, since the same sites give the same sum."""
        disclose = disclose and _once_a_site(disclose)
        for tries_left in reversed(range(_MOST_TRIES)):
            began = time.monotonic()
            if not (lost := self._agree(tasks) or (totals := self._ask(tasks, disclose)).silent):
                return totals
            self._agreed = set()
            if not tries_left or time.monotonic() - began >= self._patience or not self._wait_for(lost):
                break
        raise self._exchange.unanswered(lost, "This step needs every site. What was saved before it is kept.")

    def of_those_present(
        self, tasks: Mapping[str, SumTask], disclose: Disclose | None, *, again: bool
    ) -> Totals:
        """Without the sites that are away. If one drops out in the middle, the rest are asked `again` or not at all."""
        present, disclose = dict(tasks), disclose and _once_a_site(disclose)
        while present:
            if not (lost := self._agree(present)):
                if not (lost := (totals := self._ask(present, disclose)).silent):
                    totals.silent = tasks.keys() - present.keys()
                    return totals
                if not again:
                    void = no_totals(tasks)
                    void.silent, void.void = lost | (tasks.keys() - present.keys()), True
                    self._agreed = set()
                    return void
            present, self._agreed = {site: task for site, task in present.items() if site not in lost}, set()
            for site in lost:
                self._exchange.consents.pop(site, None)
        return no_totals(tasks)

    def _agree(self, tasks: Mapping[str, SumTask]) -> set[str]:
        """Have keys for these sites under their view. Returns the sites that stood in the way."""
        view, exchange = next(iter(tasks.values())).view, self._exchange
        if not (view is self._view or view == self._view):
            self._view, self._agreed, self._data = view, set(), {}
        if self._agreed.issuperset(tasks):
            return set()
        roster = self._roster(view)
        # A member that is not in this sum is asked too: only its own word excuses it. One that leaves needs none.
        asked = {*tasks} | exchange.consents.keys() - {TEST_SITE, *roster.left}
        self._joining |= asked - {*roster.members, *roster.left}
        roster = replace(roster, members=tuple(sorted({*roster.members, *self._joining})))
        offers = dict(exchange.replies(dict.fromkeys(sorted(asked), OfferKey(view, roster))))
        if lost := asked - offers.keys():
            return lost
        if changed := sorted(
            site for site, o in offers.items() if self._data.setdefault(site, o.data) != o.data
        ):
            raise RefusedError(
                f"The data of {', '.join(changed)} changed while this command ran. Run the command again."
            )
        agree = AgreeKeys({site: replace(offer, data="") for site, offer in sorted(offers.items())})
        self._agreed = {site for site, _ in exchange.replies(dict.fromkeys(offers, agree))}
        return tasks.keys() - self._agreed

    def _ask(self, tasks: Mapping[str, SumTask], disclose: Disclose | None) -> Totals:
        """Where a site is silent, the totals hold nothing of what was masked."""
        groups = defaultdict(list)
        for site, task in sorted(tasks.items()):
            for name in (name for name, part in task.parts.items() if not part.disclosed):
                groups[name].append(site)
        self._counter += 1
        masking = Masking(self._counter, {name: tuple(sites) for name, sites in groups.items()}, self._wide)
        masked = {
            at: replace(task, masking=masking) for at, task in {id(t): t for t in tasks.values()}.items()
        }
        addition = Addition(
            self._exchange, {site: masked[id(task)] for site, task in tasks.items()}, disclose
        )
        if addition.too_wide and not self._wide:
            self._wide = True
            return self._ask(tasks, disclose)
        return addition.totals if addition.totals.silent else addition.unmasked()

    def _wait_for(self, sites: Collection[str]) -> bool:
        engine, names = self._exchange.engine, ", ".join(sorted(sites))
        if engine.wait_for(sites, 0):
            return True
        _log.warning("Waiting for %s, for up to %g s (deployment.timeout).", names, self._patience)
        if back := engine.wait_for(sites, self._patience):
            _log.warning("Going on: %s is back.", names)
        return back


def _once_a_site(disclose: Disclose) -> Disclose:
    seen = set()

    def first_time(site: str, reply: Contribution) -> None:
        if site not in seen:
            seen.add(site)
            disclose(site, reply)

    return first_time
