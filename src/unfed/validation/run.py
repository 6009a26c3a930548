"""One evaluation of today's model, on the sites' holdout rows or on a labelled file. It records nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from unfed.config.permissions import Permission
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.private import refuse_if_private
from unfed.coordinator.session import Session
from unfed.coordinator.survey import members, unread
from unfed.errors import RefusedError
from unfed.federation.federation import Federation
from unfed.models.model import Model
from unfed.protocol.view import TEST_SITE, View
from unfed.training.decision import under_rule
from unfed.validation.groups import by_column
from unfed.validation.measuring import HOLDOUT, Panel, curve, measure
from unfed.validation.results import Evaluated, Performance
from unfed.validation.stability import stability


@dataclass(frozen=True)
class LabelledFile:
    """Rows that the user holds, served as a site that never trains."""

    name: str
    federation: Federation
    view: View
    notes: Sequence[str]


def evaluate(session: Session, by: Sequence[str] = (), file: LabelledFile | None = None) -> Evaluated:
    """Under the rule that the settings ask for, so that one can be tried before it is taken up."""
    stored, rule, cohort = session.version.model, session.settings.decision, members(session)
    if not rule.stated or rule == session.decision:
        return evaluate_model(session, cohort, session.load(stored), by, file)
    tried = evaluate_model(session, cohort, under_rule(session, cohort, stored), by, file)
    note = f"This tries {rule}. Predictions follow that rule only once `unfed train` has taken it up."
    return replace(tried, notes=[note, *tried.notes])


def evaluate_model(
    session: Session, cohort: Cohort, model: Model, by: Sequence[str], file: LabelledFile | None = None
) -> Evaluated:
    version, notes = session.version, list[str]()
    if file is None:
        refuse_if_private(session, "Evaluating on the sites' rows, and not on a labelled file,")
        _require_all(session, cohort)
        panel = Panel(cohort.federation, cohort.view, tuple(cohort.holding(HOLDOUT)), model)
    else:
        panel = Panel(file.federation, file.view, (TEST_SITE,), model)
    measured = measure(panel)
    [pooled], [tally] = measured.groups, measured.tallies
    assert pooled is not None

    groups = {}
    for column in dict.fromkeys(by):
        groups[column], remarks = by_column(panel, column)
        notes += remarks
    try:
        refuse_if_private(session, "That")
        _require_all(session, cohort)
        shifts = stability(_trained_on(session, cohort, model), panel)
    except RefusedError as error:
        shifts = None
        notes.append(f"Stability is left out, since it needs the training rows. {error}")
    curves = zip(model.classes, (curve(scores, panel.view.min_group) for scores in tally.scores), strict=True)
    return Evaluated(
        version=version.number,
        model=version.model.file,
        source=None if file is None else file.name,
        positive=model.positive_class,
        threshold=None if model.positive_class is None else model.threshold,
        thresholds=model.label_thresholds,
        pooled=pooled if file is None else measured.sites[TEST_SITE],
        sites={} if file else {site: measured.sites.get(site) for site in panel.sites},
        test=_on_test_set(panel) if cohort.has_test_set and file is None else None,
        groups=groups,
        curves={name: one for name, one in curves if one is not None},
        stability=shifts,
        notes=[
            *(file.notes if file else ()),
            *_on_sites(session, cohort, file is None),
            *dict.fromkeys(notes),
        ],
    )


def _trained_on(session: Session, cohort: Cohort, model: Model) -> Panel:
    """Without the rows that have been added or corrected since."""
    if any(status.changed for status in cohort.statuses.values()):
        cohort = members(session, as_trained=True)
    return Panel(cohort.federation, cohort.view, cohort.sites, model)


def _require_all(session: Session, cohort: Cohort) -> None:
    if cohort.incomplete:
        lacking = cohort.federation.lacks(Permission.ABSENCES, cohort.statuses)
        raise RefusedError(
            f"{', '.join(unread(session, cohort))} can't take part now, and a sum without that {lacking}."
        )


def _on_test_set(panel: Panel) -> Performance | None:
    try:
        return measure(replace(panel, sites=(TEST_SITE,))).sites[TEST_SITE]
    except RefusedError:  # it is smaller than the minimum group
        return None


def _on_sites(session: Session, cohort: Cohort, on_holdout: bool) -> list[str]:
    notes, state = [], session.state
    if (missing := unread(session, cohort)) and not cohort.incomplete:
        what = "The figures leave" if on_holdout else "Stability leaves"
        notes.append(f"{what} out {', '.join(missing)}, whose data can't be read now.")
    if on_holdout and (changed := [site for site, status in cohort.statuses.items() if status.changed]):
        notes.append(
            f"The data of {', '.join(changed)} has changed since training, and is evaluated as it now is."
        )
    if on_holdout and (pending := len(state.with_status("pending"))):
        notes.append(f"The data of {pending:,} pending request(s) is left out.")
    return notes
