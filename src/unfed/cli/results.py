"""Erasures, redefinitions and comparisons, as a person reads them."""

from __future__ import annotations

from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from unfed.cli.terminal import Terminal, nearby
from unfed.cli.training import MOST_SITES_SHOWN, cells, headings
from unfed.runtime.words import count
from unfed.store.flips import flips_in_words

if TYPE_CHECKING:
    from unfed.audit.evidence import Evidence
    from unfed.audit.utility import Utility
    from unfed.erasure.compare import Comparison
    from unfed.erasure.redefine import Redefinition
    from unfed.erasure.repair import Repair
    from unfed.erasure.request import Erasure

_COLOURS = {"clear": "green", "inconclusive": "yellow", "residue": "red"}
_ERASURE_COLUMNS = {
    "method": "method",
    "forget_accuracy": "forget acc.",
    "retain_accuracy": "retain acc.",
    "keep_f1": "F1",
    "keep_auc": "AUC",
    "drift": "drift",
    "mia_auc": "attack AUC",
    "probe_excess": "probe excess",
    "rounds": "rounds",
    "seconds": "seconds",
    "verdict": "verdict",
}
_STRATEGY_COLUMNS = {
    "method": "strategy",
    "global_accuracy": "global acc.",
    "mean_global_accuracy": "over rounds",
    "global_auc": "AUC",
    "mean_local_accuracy": "local acc.",
    "worst_local_accuracy": "worst site",
    "consistency": "consistency",
    "seconds": "seconds",
}


def show_plan(screen: Terminal, plan: Erasure) -> None:
    screen.say(f"Erase {plan.scope} by {plan.method} ({'exact' if plan.exact else 'approximate'}).", "bold")
    screen.say(f"Why this method: {plan.reason}")
    show_people(screen, plan)
    if plan.missing_sites:
        screen.say(
            f"It does without {', '.join(plan.missing_sites)}: a retrained model holds nothing of them."
        )
    screen.say("This purges:\n" + "\n".join(f"  - {what}" for what in plan.purged))
    screen.notes([*plan.side_effects, *plan.notes])


def show_people(screen: Terminal, plan: Erasure) -> None:
    if (people := plan.people) is not None:
        earlier = f", and {people.already_erased:,} were erased before" if people.already_erased else ""
        screen.say(f"Of {count(people.listed, 'id')} listed, {people.unmatched:,} matched nothing{earlier}.")
        if people.in_advance and people.unmatched:
            screen.say("Ids that are listed in advance are barred all the same.")
        if people.still_in_files:
            rows = ", ".join(
                f"{count(number, 'row')} at {site}" for site, number in people.still_in_files.items()
            )
            screen.say(f"They have {rows}.")
        if people.kept_elsewhere:
            screen.say(
                f"Rows at other sites stay, though {people.kept_elsewhere:,} of the ids occur there too."
            )


def show_erasure(screen: Terminal, erasure: Erasure) -> None:
    how = f"{erasure.method} ({'exact' if erasure.exact else 'approximate'})"
    if erasure.reason.startswith("The check stopped"):  # so the plan that was shown no longer holds
        screen.say(f"\n{erasure.reason} It was retrained instead.", "yellow")
    assert erasure.seconds is not None
    took = "under 0.01" if erasure.seconds < 0.01 else f"{erasure.seconds:.3g}"
    screen.say(f"\nErased {erasure.scope} by {how} in {took} s.", "bold")
    show_figures(screen, erasure)
    screen.notes([f"Overridden: {objection}." for objection in erasure.objections])
    screen.notes(erasure.notes)
    if erasure.people is not None and erasure.people.still_in_files:
        rows = ", ".join(f"{site} ({number:,})" for site, number in erasure.people.still_in_files.items())
        screen.say(f"Rows left to delete from the sites' files: {rows}")
    show_receipts(screen, erasure)


def show_receipts(screen: Terminal, erasure: Erasure) -> None:
    if len(receipts := erasure.receipts) > 1:
        screen.say(f"{len(receipts):,} receipts, from {nearby(receipts[0])} to {Path(receipts[-1]).name}")
    elif receipts:
        screen.say(f"Receipt: {nearby(receipts[0])}")


def show_repair(screen: Terminal, repaired: Repair) -> None:
    for erasure in repaired.erasures:
        show_erasure(screen, erasure)
    for need in repaired.needs:
        screen.say(need, "red")
    if repaired.ok:
        screen.say("Every erasure holds.", "green")


def show_figures(screen: Terminal, erasure: Erasure) -> None:
    before, after = erasure.before, erasure.after
    assert before is not None and after is not None and erasure.evidence is not None
    show_utility(screen, "retained rows at", before, after)
    if erasure.flips is not None:
        screen.say(flips_in_words(vars(erasure.flips)))
    if erasure.forget_accuracy is not None:
        change = _change(erasure.forget_accuracy_before, erasure.forget_accuracy)
        screen.say(f"Accuracy on held-out rows of the erased data: {change}")
    _show_evidence(screen, erasure.evidence)


def show_utility(screen: Terminal, heading: str, before: Utility, after: Utility) -> None:
    shown = [site for site in after.sites if len(after.sites) <= MOST_SITES_SHOWN or site == after.worst_site]
    groups = [
        (f"{s} (worst)" if s == after.worst_site else s, before.sites[s], after.sites[s]) for s in shown
    ]
    groups += [
        ("all sites", before.pooled, after.pooled),
        *([("test set", before.test, after.test)] if after.test else []),
    ]
    rows = [
        [name, cells(now)[0], *map(_change, cells(was)[1:], cells(now)[1:], strict=True)]
        for name, was, now in groups
    ]
    titles = headings(after.pooled)
    if (earlier := headings(before.pooled)) != titles:  # with other classes, F1 has another meaning
        titles = [new if old == new else f"{old}→{new}" for old, new in zip(earlier, titles, strict=True)]
    screen.table([heading, *titles], rows)


def _show_evidence(screen: Terminal, evidence: Evidence) -> None:
    if evidence.tests:
        rows = [
            [
                t.name,
                t.untouched,
                t.result,
                f"{min(t.retrains):.3f} to {max(t.retrains):.3f}" if t.retrains else None,
                t.verdict,
            ]
            for t in evidence.tests
        ]
        screen.table(["test", "untouched", "result", count(evidence.references, "retrain"), "verdict"], rows)
        skipped = [test for test in evidence.tests if test.result is None]
        for why in dict.fromkeys(test.why for test in skipped):
            screen.say(f"Not run: {', '.join(test.name for test in skipped if test.why == why)}. {why}")
    screen.say(f"Verdict: {evidence.verdict}. {evidence.why}", _COLOURS[evidence.verdict])
    if evidence.detectable is not None:
        screen.say(
            f"This audit would find residue of {evidence.detectable:.1f} standard deviations about four times in five."
        )


def show_new_classes(screen: Terminal, plan: Redefinition) -> None:
    screen.table(
        ["class", "comes from"], [[name, ", ".join(olds) or "(new)"] for name, olds in plan.sources.items()]
    )
    how = {
        "rename": "keeps its weights",
        "adapt": "is adapted in a few rounds",
        "retrain": "is trained from round zero",
    }
    screen.say(f"The model {how[plan.method]}.")
    if plan.changed_sites:
        screen.say(
            f"The files of {', '.join(plan.changed_sites)} have changed, and are used as they now are."
        )
    screen.notes(f"{site} has not updated its labels: {effect}." for site, effect in plan.not_updated.items())


def show_redefinition(screen: Terminal, done: Redefinition) -> None:
    screen.say(
        f"\nRedefined in {count(done.rounds or 0, 'round')}, {done.seconds:.3g} s. Classes: {', '.join(done.classes)}",
        "bold",
    )
    assert done.after is not None
    groups = [("all sites", done.after.pooled), *([("test set", done.after.test)] if done.after.test else [])]
    screen.table(
        ["held out at", *headings(done.after.pooled)], [[name, *cells(figures)] for name, figures in groups]
    )
    screen.notes(done.notes)


def show_comparison(screen: Terminal, comparison: Comparison) -> None:
    screen.say(
        f"Rehearsal of erasing {comparison.scope}{_seeds(comparison)}. `none` is the untouched model.", "bold"
    )
    _table(screen, _ERASURE_COLUMNS, comparison.rows)
    if comparison.noise_floor is not None:
        screen.say(
            f"Drift is from the retrain with the same seed. One with another seed is {comparison.noise_floor:.3f} away."
        )
    _show_skipped(screen, comparison)


def show_each_class(screen: Terminal, comparison: Comparison) -> None:
    classes = list(dict.fromkeys(row["class"] for row in comparison.rows))
    rows = []
    for name in dict.fromkeys(row["method"] for row in comparison.rows):
        own = {row["class"]: row for row in comparison.rows if row["method"] == name}
        cost = [
            round(fmean(row["rounds"] for row in own.values())),
            fmean(row["seconds"] for row in own.values()),
        ]
        rows.append([name, "forget", *(own.get(c, {}).get("forget_accuracy") for c in classes), *cost])
        rows.append(["", "retain", *(own.get(c, {}).get("retain_accuracy") for c in classes), "", ""])
    screen.say(f"Accuracy after erasing each class in turn{_seeds(comparison)}.", "bold")
    screen.table(["method", "", *classes, "rounds", "seconds"], rows)
    _show_skipped(screen, comparison)


def show_strategies(screen: Terminal, comparison: Comparison) -> None:
    screen.say(f"Each strategy, trained from nothing{_seeds(comparison)}.", "bold")
    _table(screen, _STRATEGY_COLUMNS, comparison.rows)
    sites = list(dict.fromkeys(site for row in comparison.rows for site in row["sites"]))[:MOST_SITES_SHOWN]
    for figure, title in (
        ("accuracy", "Accuracy of the shared model"),
        ("personal_accuracy", "Accuracy of the personal model"),
        ("auc", "AUC of the shared model"),
    ):
        screen.say(f"{title} on each site's own holdout rows (`alone`: of the site's own model):")
        rows = [
            [site, *(row["sites"].get(site, {}).get(figure) for row in comparison.rows)] for site in sites
        ]
        screen.table(["site", *(row["method"] for row in comparison.rows)], rows)
    _show_skipped(screen, comparison)


def _show_skipped(screen: Terminal, comparison: Comparison) -> None:
    screen.notes(f"Left out {name}: {why.rstrip('.')}." for name, why in comparison.skipped.items())


def _table(screen: Terminal, columns: dict[str, str], rows: list[dict[str, Any]]) -> None:
    keys = [key for key in columns if any(key in row for row in rows)]
    shown = [[round(row[key]) if key == "rounds" else row.get(key) for key in keys] for row in rows]
    if rows and (positive := rows[0].get("positive")):
        columns = columns | {"keep_f1": f"F1 of {positive}"}
    screen.table([columns[key] for key in keys], shown)


def _seeds(comparison: Comparison) -> str:
    return f", mean of {comparison.seeds} seeds" if comparison.seeds > 1 else ""


def _change(before: object, after: object) -> str | None:
    return None if before is None or after is None else f"{before:.3f}→{after:.3f}"
