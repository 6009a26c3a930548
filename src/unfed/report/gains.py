"""What each site gains: today's model beside one that the site trains on its own rows alone."""

from dataclasses import dataclass

from unfed.coordinator.cohort import Cohort
from unfed.coordinator.evaluation import evaluate
from unfed.coordinator.private import refuse_if_private
from unfed.coordinator.session import Session
from unfed.coordinator.survey import members, unread
from unfed.errors import RefusedError
from unfed.protocol.view import TEST_SITE, Rows
from unfed.training.comparison import alone


@dataclass(frozen=True)
class Gain:
    site: str
    rows: int
    alone: float
    together: float

    @property
    def gain(self) -> float:
        return self.together - self.alone


@dataclass(frozen=True)
class Gains:
    figure: str
    sites: list[Gain]
    """The smallest gain first."""
    everywhere: Gain | None
    """On the rows of all sites, or of the test set: the lone models' mean, and today's model."""
    unread: list[str]
    withheld: list[str]
    changed: list[str]


def trial_cohort(session: Session) -> Cohort:
    """The members, for training models only to set them beside today's."""
    refuse_if_private(session, "Training alone")
    if not (cohort := members(session)).sites:
        raise RefusedError("No site's data can be read now.")
    if cohort.incomplete:
        raise RefusedError("A member's data can't be read now, and masked sums need every member.")
    return cohort.unrecorded()


def measure(session: Session) -> Gains:
    cohort, version = trial_cohort(session), session.version
    # With two classes, accuracy would depend on a threshold that the lone models have not tuned.
    figure = "auc" if cohort.view.target.has_thresholds(len(cohort.classes)) else "accuracy"
    training = session.settings.training.model_copy(update={"rounds": version.rounds})
    model = session.load(version.model).uncalibrated()  # as the lone models are
    together = evaluate(cohort, [model], Rows("holdout"), cohort.sites, by_site=True)
    lone, gains = alone(cohort, training), []
    for site, own in lone["sites"].items():
        if (shared := together.at(site, 0)) and None not in (pair := (own[figure], getattr(shared, figure))):
            gains.append(Gain(site, shared.rows, *pair))
    if not gains:
        raise RefusedError("No site has enough holdout rows for a figure.")
    # A site's own rows can't show what its lone model never learned, such as a class that the site lacks.
    where, wide = "all sites' holdout rows", together.figures(0)
    if cohort.has_test_set:
        where, wide = "the test set", evaluate(cohort, [model], Rows("holdout"), [TEST_SITE]).figures(0)
    everywhere = None
    if wide and None not in (pair := (lone.get(f"global_{figure}"), getattr(wide, figure))):
        everywhere = Gain(where, wide.rows, *pair)
    return Gains(
        "AUC" if figure == "auc" else figure,
        sorted(gains, key=lambda gain: gain.gain),
        everywhere,
        unread=unread(session, cohort),
        withheld=sorted({*cohort.statuses} - {gain.site for gain in gains}),
        changed=[site for site, status in cohort.statuses.items() if status.changed],
    )
