"""What the operator is told before and after an erasure. The receipt's own sentences are in `store/statements.py`."""

from collections.abc import Sequence, Set

from unfed.coordinator.session import Session
from unfed.coordinator.survey import too_small
from unfed.erasure.candidate import checkpoints_left, descends, untouched_by
from unfed.erasure.categories import Places
from unfed.erasure.context import Context, Method
from unfed.erasure.request import Erasure
from unfed.protocol.messages import SiteStatus
from unfed.store.events import Scope, Version
from unfed.store.statements import requests_named, sat_out
from unfed.training.rounds import founders, sampled_without_consent


def gone(version: Version, files: Set[str]) -> list[str]:
    """Those files of a version, in words."""
    what = []
    if version.model.file in files:
        what.append(f"model version {version.number}, with its scaler and threshold")
    if (kept := version.kept) and not files.isdisjoint(kept.files):
        whole_log = f"the logged {kept.what} of every site, since their sum is that model"
        what.append(
            whole_log if kept.first_round else f"all kept {kept.what} that sum any of the erased rows"
        )
    if standbys := [site for site, stored in version.standbys.items() if stored.file in files]:
        what.append(f"the standbys for {', '.join(standbys)}")
    if rounds := [str(one.rounds) for one in version.checkpoints if one.model.file in files]:
        s = "s" * (len(rounds) > 1)
        what.append(f"the checkpoint{s} after round{s} {', '.join(rounds)}")
    return what


def doomed(session: Session, context: Context, method: Method) -> list[str]:
    """What the plan expects to purge."""
    version, scope = session.version, context.scope
    promoted = untouched_by(scope, session) if method.name == "standby" else None
    files = {kept.file for kept in version.standbys.values() if descends(kept, scope) and kept != promoted}
    if promoted != version.model:
        files |= {version.model.file, *(version.kept.files if version.kept else ())}
    left = {one.model.file for one in checkpoints_left(session, context, method)}
    files |= {one.model.file for one in version.checkpoints} - left
    rows_stay = scope.classes and session.settings.data.multi_label
    at_sites = "record of the erased labels" if rows_stay else "hashes of the erased rows"
    return [*gone(version, files), f"any personal models, and the sites' own {at_sites}"]


def emptied_classes(context: Context) -> list[str]:
    cohort = context.cohort
    if not cohort.sites or cohort.offline:
        return []
    rows = cohort.class_counts(cohort.sites, cohort.classes).sum(0)
    waiting = {*cohort.classes} - {*cohort.view.classes_of.values()}
    return [
        name for name, count in zip(cohort.classes, rows, strict=True) if not count and name not in waiting
    ]


def notes_before(context: Context, method: Method, unheld: Places | None, alone: Sequence[str]) -> list[str]:
    """What else follows from the loss of the erased data. `alone` are the sites that will have no mask."""
    cohort, notes = context.cohort, []
    skipped, sites = founders(context.specs, cohort.sites)
    if resumed := context.rounds_skipped(method):
        notes.append(
            f"The retrain resumes from the checkpoint after round {resumed:,}, "
            f"and replays {len(context.specs) - resumed:,} of the {len(context.specs):,} rounds."
        )
    elif skipped and sites and method.exact and method.uses_data:
        notes.append(
            f"No remaining site took part in the first {skipped} round(s). {', '.join(sites)} will play those too."
        )
    if (
        method.exact
        and method.uses_data
        and cohort.family.incremental
        and sampled_without_consent(cohort, context.specs)
    ):
        notes.append("Not every site allows sampling, so the retrain takes every site in each round.")
    if method.uses_data and alone:
        notes.append(f"In some rounds only {' or '.join(alone)} is left, and so has no mask.")
    notes += too_small(sorted({*cohort.statuses} - {*cohort.sites, *context.scope.sites}))
    if emptied := emptied_classes(context):
        notes.append(f"No remaining training row has the class {', '.join(emptied)}. Retire it with --class.")
    for column, places in (unheld or {}).items():
        notes.append(
            f"No remaining row has {len(places):,} of the categories of {column!r}. Their names go too."
        )
    return notes


def way_forward(erasure: Erasure, has_result: bool) -> str:
    override = ", or with --override REASON to accept this result" if has_result else ""
    stopped = f"The check stopped {erasure.method}: {'; '.join(erasure.objections)}.\n"
    if len(erasure.requests) > 1:
        return (
            f"{stopped}The data of {requests_named(erasure.requests)} sits out of training, and they stay pending. "
            f"Run `unfed forget DIR --pending` with --method retrain to erase exactly{override}."
        )
    return (
        f"{stopped}"
        f"Request {erasure.request} stays pending, and its data sits out of training. Run it again with "
        f"--method retrain to erase exactly{override}. `unfed withdraw DIR {erasure.request}` withdraws it."
    )


def notes_after(
    session: Session, scope: Scope, erasure: Erasure, statuses: dict[str, SiteStatus]
) -> list[str]:
    notes = []
    if not erasure.exact and erasure.after is not None and erasure.after.pooled is None:
        notes.append("The utility budget could not be checked: no site has audit.min_group holdout rows.")
    if exports := [entry.body["to"] for entry in session.state.exports_to_recall(erasure.request or 0)]:
        notes.append(
            f"No erasure reaches an earlier export. Recall those that went to: {', '.join(exports)}."
        )
    notes += sat_out(session.state.with_status("pending"))
    if unheard := [site for site, status in statuses.items() if status.problem and site not in scope.sites]:
        notes.append(f"The figures leave out {', '.join(unheard)}, whose data could not be read.")
    if unconfirmed := sorted(session.state.unconfirmed):
        notes.append(
            f"The purge is unconfirmed at {', '.join(unconfirmed)}. "
            "Each purges before it does anything else, and the receipt is then renewed."
        )
    return notes
