"""Adding up one set of replies, one at a time, so that memory does not grow with the sites."""

from collections.abc import Callable, Mapping

from unfed.errors import RefusedError
from unfed.federation.exchange import Exchange
from unfed.protocol import signatures
from unfed.protocol.masking import Masked, TooWide
from unfed.protocol.sums import Contribution, Report, SumTask, Totals
from unfed.runtime.tensors import Array

type Disclose = Callable[[str, Contribution], None]


def no_totals(tasks: Mapping[str, SumTask]) -> Totals:
    """As if no site had answered."""
    distinct = {id(task): task for task in tasks.values()}.values()
    assert all(task.discloses or not (task.disclosed or task.figures) for task in distinct)
    totals = Totals({name: one for task in distinct for name, one in task.quantities.items()})
    totals.silent = {*tasks}
    return totals


class Addition:
    def __init__(self, exchange: Exchange, tasks: Mapping[str, SumTask], disclose: Disclose | None) -> None:
        self.totals, self.too_wide = no_totals(tasks), False
        self._exchange, self._disclose = exchange, disclose
        self._masked: dict[str, tuple[SumTask, Array]] = {}
        for site, reply in exchange.replies(tasks):
            self._add(site, tasks[site], reply)
            del reply  # before the next is worked out
        self.totals.reports = dict(sorted(self.totals.reports.items()))

    def unmasked(self) -> Totals:
        """Once every site's reply is in, the masks have cancelled."""
        for part, words in self._masked.values():
            if words[-1]:
                raise RefusedError(
                    "The sites' masks did not cancel: they were not all sent the same task and model, or a reply was "
                    "damaged. Nothing of that sum was used. Install the same version of unfed everywhere."
                )
            self.totals.add_words(part.words_in(words))
        return self.totals

    def _add(self, site: str, task: SumTask, reply: Contribution | Masked | TooWide) -> None:
        if isinstance(reply, TooWide):
            self.too_wide = True
            return self._exchange.drop(site, "Its reply held numbers that are too large to add up.")
        if isinstance(reply, Masked):
            shown, words, hashes, contributes = reply.shown, reply.words, reply.hashes, not reply.withheld
        else:
            shown, words, hashes, contributes = reply, {}, {}, bool(reply.arrays)
        hashes = hashes | {name: shown.digest(name) for name in task.recorded if name in shown.arrays}
        if not self._signed(site, task.round, hashes, shown):
            return self._exchange.drop(site, "Its update did not bear its signature.")
        try:
            self.totals.add(shown.arrays)
        except OverflowError as error:
            return self._exchange.drop(site, str(error))
        for name, own in words.items():
            if name in self._masked:
                self._masked[name][1][:] += own  # wraps round, as the masks do
            else:
                self._masked[name] = task.parts[name], own.copy()
        self.totals.silent.remove(site)
        if contributes:
            self.totals.reports[site] = Report(shown.figures, hashes, shown.signatures)
            if self._disclose is not None and task.disclosed:
                arrays = {name: shown.arrays[name] for name in task.disclosed}
                self._disclose(site, Contribution(arrays, shown.figures, shown.salt))
        return None

    def _signed(self, site: str, number: int, hashes: Mapping[str, str], reply: Contribution) -> bool:
        consent = self._exchange.consents.get(site)
        return (key := consent.public_key if consent else None) is None or all(
            signatures.holds(reply.signatures.get(name), key, site, number, digest)
            for name, digest in hashes.items()
        )
