"""Taking up another decision rule. The rule belongs to a version, so an erasure never changes it."""

from collections.abc import Sequence
from dataclasses import replace

from unfed.config.decision import DecisionRule
from unfed.config.settings import Settings
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.evaluation import tuned
from unfed.coordinator.private import refuse_if_private
from unfed.coordinator.session import Session
from unfed.coordinator.thresholds import at_threshold
from unfed.errors import InputError, RefusedError
from unfed.models.model import Model
from unfed.store.events import Stored, Version
from unfed.targets.choice import target_for


def adopt(session: Session, cohort: Cohort) -> Cohort:
    """The cohort under the settings' rule. A model under another gets a new version, with the same weights."""
    rule, old = session.settings.decision, session.state.version
    if old is None:
        check_applies(session.settings, cohort.classes)
    elif rule != session.decision:

        def retuned(stored: Stored) -> Stored:
            return replace(
                stored, file=session.store.files.put(under_rule(session, cohort, stored).to_bytes())
            )

        standbys = {site: retuned(stored) for site, stored in old.standbys.items()}
        new = replace(old, number=old.number + 1, reason="decision", decision=rule.stated or None)
        new = replace(new, details={key: value for key, value in old.details.items() if key != "holdout"})
        session.commit(replace(new, model=retuned(old.model), standbys=standbys))
        session.store.sweep(session.state)
    return replace(cohort, decision=rule)


def under_rule(session: Session, cohort: Cohort, stored: Stored) -> Model:
    """A stored model with the threshold that the settings ask for."""
    model, rule, state = session.load(stored), session.settings.decision, session.state
    check_applies(session.settings, model.classes)
    if (fixed := rule.threshold) is not None:
        return at_threshold(model, lambda output: fixed)
    refuse_if_private(session, "Choosing a threshold again")
    if away := sorted({*stored.sites} & {*state.members} - {*cohort.statuses} - state.pending_sites):
        raise RefusedError(
            f"Choosing a threshold takes every site's validation rows, and {', '.join(away)} can't take part now."
        )
    return tuned(replace(cohort, decision=rule), model, stored.sites, solve=False)


def check_applies(settings: Settings, classes: Sequence[str]) -> None:
    rule = settings.decision
    if rule.stated and not target_for(settings.data.multi_label).has_thresholds(len(classes)):
        raise InputError(
            f"{rule} needs two classes, and there are {len(classes)}: the likeliest of them is predicted. "
            "Take it out, or merge classes first."
        )


def require_adopted(rule: DecisionRule, version: Version) -> None:
    """Or decisions would follow another rule than the one that the user has written down."""
    if rule.stated and rule.stated != version.decision:
        raise RefusedError(
            f"unfed.toml has {rule}, but model version {version.number} decides by "
            f"{DecisionRule(**version.decision or {})}. Run `unfed train`: it takes up the rule without new rounds."
        )
