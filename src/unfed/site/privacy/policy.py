"""What a site lets out under differential privacy. A task that is not named here, or marked private, is refused."""

from dataclasses import replace
from typing import Any

from unfed.config.budget import Plan, objection_to_noise
from unfed.errors import InputError, RefusedError
from unfed.protocol import wire
from unfed.protocol.entries import FindEntries, ListEntries
from unfed.protocol.masking import AgreeKeys, Offer, OfferKey
from unfed.protocol.messages import (
    CheckLists,
    CountRepeats,
    Describe,
    Doubt,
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
from unfed.protocol.view import TEST_SITE, View
from unfed.runtime.tensors import digest
from unfed.site.privacy import kept, profile
from unfed.site.privacy.budget import NO_BUDGET, Budget
from unfed.site.site import Site

# They are about requests to erase, which are declared public, or about keys. None reads a row's values.
WITHOUT_DATA = (CheckLists, CountRepeats, ListPeople, Purge, AgreeKeys)
# Their replies are empty, are about a request, or are rebuilt in `release` from the noisy counts.
CONTROL = (Describe, GetStatus, OfferKey, Enrol, KeepPersonalModel, FindPeople, FindEntries, ListEntries)
_NOT_READING = {"ids", "exact_ids", "often_missing", "seldom_missing", "positive", "exclude"}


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
    budget = Budget(site.state.folder)
    if (
        isinstance(task, Describe)
        and not budget.exists
        and (not task.opens or site.state.manifest() is not None)
    ):
        raise RefusedError(NO_BUDGET)
    if isinstance(task, DataTask) and (task.private or isinstance(task, Enrol)):
        _hold_to_budget(site, task.view, plan, fix=True)
    elif isinstance(task, OfferKey):
        _hold_to_budget(site, task.view, plan, fix=False)


def _hold_to_budget(site: Site, view: View, plan: Plan, *, fix: bool) -> None:
    """Who is a person, what a row holds and which part it is in must not change under one budget."""
    budget, schema = Budget(site.state.folder), view.schema.at(site.name)
    profile.check_id(budget.counts(plan), schema)
    # Left open, these would be settled from the rows, so that one person's could change everyone's.
    if not (schema.pixel_range if schema.kind == "images" else schema.decimal and schema.date_order):
        raise RefusedError(
            "Under privacy.epsilon, the decimal mark and date order, or the pixel range, must be stated."
        )
    budget.hold_reading(plan, schema.model_dump(mode="json", exclude=_NOT_READING), fix=fix)


def release(site: Site, task: Any, reply: object) -> object:
    """Replies are built anew from what may leave, so that a field which is added later stays at the site."""
    if site.name == TEST_SITE:
        return reply
    if isinstance(reply, Purged) and (task.erased or Budget(site.state.folder).exists):
        return Purged(reply.personal_model, reply.row_hashes and task.erased)
    if (plan := plan_in(task)) is None:
        return reply
    if isinstance(reply, Offer):  # its hash of the rows must not be comparable between two views
        return Offer(
            trains=site.name not in task.view.forgotten_sites,
            data=digest(salt=reply.data + wire.digest(task.view).hex()),
        )
    return _status(site, task, reply, plan) if isinstance(reply, SiteStatus) else reply


def _status(site: Site, task: GetStatus, true: SiteStatus, plan: Plan) -> SiteStatus:
    budget, view = Budget(site.state.folder), task.view
    try:
        _hold_to_budget(site, view, plan, fix=False)
    except RefusedError as error:  # as a problem, it keeps this site out and holds up no erasure
        return SiteStatus(problem=str(error))
    if true.problem is not None:
        return SiteStatus(problem=true.problem)
    try:
        visible = site.see(view)
    except InputError:  # its file is gone, along with all that it trained on
        visible = None
    free = visible is not None and kept.reusable(visible) is not None
    status = SiteStatus(
        changed=true.changed,
        unknown_lists=true.unknown_lists,
        doubt=true.doubt and Doubt(0, 0, true.doubt.same_id),
        content_hash=true.content_hash and digest(salt=true.content_hash + site.state.folder.key.hex())[:16],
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
