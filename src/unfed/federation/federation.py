"""Asking the sites: `sum` for all that is learned from their rows, and `each` for control messages."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

from unfed.config.permissions import DISCLOSES, Permission
from unfed.config.settings import DeploymentSettings, PrivacySettings
from unfed.errors import RefusedError
from unfed.federation.adding import Addition, Disclose
from unfed.federation.exchange import Engine, Exchange
from unfed.federation.secure import SecureSums
from unfed.protocol.masking import Roster
from unfed.protocol.sums import SumTask, Totals
from unfed.protocol.tasks import Task
from unfed.protocol.view import TEST_SITE, View

__all__ = ["Engine", "Federation"]

_UNMASKED_QUORUM = 0.5


class Federation:
    """With `everyone`, a site without a good reply stops the step."""

    def __init__(
        self,
        engine: Engine,
        privacy: PrivacySettings = PrivacySettings(),  # noqa: B008  frozen
        deployment: DeploymentSettings = DeploymentSettings(),  # noqa: B008
        roster: Callable[[], Roster] = Roster,
    ) -> None:
        self._exchange = exchange = Exchange(engine)
        self.faults, self.fault, self.unanswered = exchange.faults, exchange.fault, exchange.unanswered
        self._privacy, self._deployment, self._ledgers_roster = privacy, deployment, roster
        self._secure = SecureSums(exchange, self._roster, deployment.timeout)
        self._independent = False
        self.rehearsing = False
        """Whether a site that a view sets apart is only tried without, and not being erased."""

    @property
    def masked(self) -> bool:
        """By default, as soon as some site has an operator of its own."""
        return self._independent if self._privacy.secure_sums == "auto" else self._privacy.secure_sums

    @property
    def quorum(self) -> float:
        given = self._deployment.quorum
        return given if given != "auto" else 1.0 if self.masked else _UNMASKED_QUORUM

    def refusing(self, permission: Permission, sites: Iterable[str] | None = None) -> list[str]:
        """Those of `sites` that do not allow that. Without `sites`, of all that have given their status."""
        consents = self._exchange.consents
        asked = {*(consents if sites is None else sites)} & consents.keys() - {TEST_SITE}
        return sorted(site for site in asked if permission not in consents[site].allows)

    def lacks(self, permission: Permission, sites: Iterable[str] | None = None) -> str | None:
        """Who must give what, if anyone must. It follows the name of what needs it."""
        if not (refusing := self.refusing(permission, sites)):
            return None
        how = (
            f"The operator{'s' * (len(refusing) > 1)} of {', '.join(refusing)} can agree, with "
            f"`unfed deploy site --allow {permission}`"
            if self._independent
            else f'In one process, privacy.allow = ["{permission}"] stands for every operator\'s consent'
        )
        return f"needs a site to send {DISCLOSES[permission]}. {how}"

    def require(self, permission: Permission, what: str, sites: Iterable[str] | None = None) -> None:
        if (lacking := self.lacks(permission, sites)) is not None:
            raise RefusedError(f"{what} {lacking}.")

    def sum(
        self,
        tasks: Mapping[str, SumTask],
        *,
        everyone: bool = False,
        disclose: Disclose | None = None,
        again: bool = True,
    ) -> Totals:
        """The sites' contributions, added up. `disclose` gets the arrays that a task declares as `disclosed`.

        Under masks and a quorum below 1, a site that drops out spoils the sum. The others are then asked `again`,
        or else the totals are void.
        """
        if not self.masked or tasks.keys() <= {TEST_SITE}:
            if self._independent:
                self.require(Permission.PLAIN, "privacy.secure_sums = false", tasks)
            totals = Addition(self._exchange, tasks, disclose).totals
        elif everyone or self.quorum == 1 or self.refusing(Permission.ABSENCES, tasks):
            totals = self._secure.of_all(tasks, disclose)
        else:
            totals = self._secure.of_those_present(tasks, disclose, again=again)
        self._require(totals.silent if everyone else ())
        return totals

    def each[R](self, tasks: Mapping[str, Task[R]], *, everyone: bool = False) -> dict[str, R]:
        """Each site's own reply, in the order of the sites' names."""
        assert not any(isinstance(task, SumTask) or task.discloses is None for task in tasks.values())
        replies = dict(sorted(self._exchange.replies(tasks)))
        self._independent |= any(consent.public_key for consent in self._exchange.consents.values())
        self._require(tasks.keys() - replies.keys() if everyone else ())
        return replies

    def close(self) -> None:
        self._exchange.engine.close()

    def _roster(self, view: View) -> Roster:
        roster = self._ledgers_roster()
        return (
            roster
            if self.rehearsing
            else replace(roster, left=tuple(sorted({*roster.left, *view.forgotten_sites})))
        )

    def _require(self, silent: Collection[str]) -> None:
        if silent:
            raise self.unanswered(silent, "This step needs every site.")
