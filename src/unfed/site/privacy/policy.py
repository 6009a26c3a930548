"""What a site lets out under differential privacy. A task that is not named here, or marked private, is refused."""

from dataclasses import replace
from typing import Any

from unfed.config.budget import Plan, objection_to_noise
from unfed.errors import InputError, RefusedError
from unfed.protocol.entries import FindEntries, ListEntries
from unfed.protocol.masking import AgreeKeys, Offer, OfferKey
from unfed.protocol.messages import (
    CheckLists,
    Describe,
    Enrol,
    FindPeople,
    GetStatus,
    KeepPersonalModel,
    ListPeople,
    Purge,
    Purged,
    SiteStatus,
)
from unfed.protocol.tasks import DataTask, Task
from unfed.protocol.view import TEST_SITE
from unfed.site.privacy import kept, profile
from unfed.site.privacy.budget import Budget
from unfed.site.site import Site

# They are about requests to erase, which are declared public, or about keys. None reads a row's values.
WITHOUT_DATA = (CheckLists, ListPeople, Purge, AgreeKeys)
# Their replies are empty, are about a request, or are rebuilt in `release` from the noisy counts.
CONTROL = (Describe, GetStatus, OfferKey, Enrol, KeepPersonalModel, FindPeople, FindEntries, ListEntries)


def admit(site: Site, task: Task[Any]) -> None:
    if site.name == TEST_SITE or isinstance(task, WITHOUT_DATA):
        return
    plan, cap = plan_in(task), site.setup.max_epsilon
    if plan is None:
        if task.private or cap is not None or Budget(site.state.folder).exists:
            within = "" if cap is None else f" of at most {cap:g}"
            raise RefusedError(f"It answers only under differential privacy. Set privacy.epsilon{within}.")
        return
    if cap is not None and plan.epsilon > cap:
        raise RefusedError(f"Its operator allows a privacy.epsilon of at most {cap:g}.")
    if not (task.private or type(task) in CONTROL):
        raise RefusedError(
            f"Under privacy.epsilon a site sends only what has a private form, and {type(task).__name__} has none."
        )
    schema = (
        task.draft if isinstance(task, Describe) else task.view.schema if isinstance(task, DataTask) else None
    )
    if schema is not None and (objection := objection_to_noise(schema)) is not None:
        raise RefusedError(f"It refused the task: {objection}.")
    if isinstance(task, DataTask):
        profile.check_id(Budget(site.state.folder).counts(plan), task.view.schema)


def release(site: Site, task: Any, reply: object) -> object:
    """Replies are built anew from what may leave, so that a field which is added later stays at the site."""
    if site.name == TEST_SITE:
        return reply
    budget = Budget(site.state.folder)
    if isinstance(task, Purge) and budget.exists:
        budget.after_erasure()
        kept.purge(site.state, task)
    if isinstance(reply, Purged) and (budget.exists or task.erased):
        return Purged(reply.personal_model, reply.row_hashes and task.erased)
    if (plan := plan_in(task)) is None:
        return reply
    if isinstance(reply, Offer):
        return Offer(trains=site.name not in task.view.forgotten_sites, data=reply.data)
    return _status(site, task, reply, plan) if isinstance(reply, SiteStatus) else reply


def _status(site: Site, task: GetStatus, true: SiteStatus, plan: Plan) -> SiteStatus:
    if true.problem is not None:
        return SiteStatus(problem=true.problem)
    budget, view = Budget(site.state.folder), task.view
    try:
        visible = site.see(view)
    except InputError:  # its file is gone, along with all that it trained on
        visible = None
    free = visible is not None and kept.reusable(visible) is not None
    status = SiteStatus(
        changed=true.changed,
        unknown_lists=true.unknown_lists,
        doubt=true.doubt,
        waiting_people=true.waiting_people,
        consent=true.consent,
        spent=budget.spent(visible, plan, free=free),
    )
    if visible is None or site.name in view.forgotten_sites:
        return status
    people = profile.training_people(budget.counts(plan), view)
    return replace(status, training_rows=people, rows=round(sum(people.values()) / profile.TRAINING_SHARE))


def plan_in(task: Task[Any]) -> Plan | None:
    return (
        task.view.privacy
        if isinstance(task, DataTask)
        else task.privacy
        if isinstance(task, Describe)
        else None
    )
