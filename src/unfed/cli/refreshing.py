"""`unfed refresh`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from unfed.cli import options, results
from unfed.cli.command import command
from unfed.cli.options import AcceptMissing, DryRun, Folder, Set, Yes
from unfed.cli.terminal import Terminal
from unfed.project import Project
from unfed.runtime.words import count
from unfed.store.flips import flips_in_words

if TYPE_CHECKING:
    from unfed.erasure.refresh import Refresh


@command
def refresh(
    screen: Terminal,
    folder: Folder,
    dry_run: DryRun = False,
    yes: Yes = False,
    changes: Set = None,
    accept_missing: AcceptMissing = False,
) -> None:
    """Train today's members on today's data from round zero, with every erasure kept."""

    def confirm(plan: Refresh) -> bool:
        _show_plan(screen, plan)
        return screen.confirm("The present model will be replaced. Go ahead?", yes)

    done = Project(folder, progress=screen.progress).refresh(
        dry_run=dry_run, confirm=confirm, settings=options.settings(changes), accept_missing=accept_missing
    )
    screen.result(done, _show_plan if dry_run else _show_refresh)


def _show_plan(screen: Terminal, plan: Refresh) -> None:
    screen.say(f"Train a new model on today's data, in {count(plan.rounds, 'round')}.", "bold")
    rows = [
        [
            f"{site} (joins)" if site in plan.joining else site,
            one.added,
            one.removed,
            one.corrected,
            plan.rows[site],
        ]
        for site, one in plan.changes.items()
    ]
    screen.table(["rows at", "added", "removed", "corrected", "today"], rows)
    if plan.missing_sites:
        screen.say(f"It does without {', '.join(plan.missing_sites)}: the new model holds nothing of them.")
    screen.notes(plan.notes)


def _show_refresh(screen: Terminal, done: Refresh) -> None:
    assert done.before is not None and done.after is not None
    screen.say(
        f"\nTrained model version {done.version} in {done.seconds:.3g} s. From the old model to it:", "bold"
    )
    results.show_utility(screen, "held out today at", done.before, done.after)
    if done.flips is not None:
        screen.say(flips_in_words(vars(done.flips)))
    if done.threshold is not None:
        screen.say(f"Decision threshold: {done.threshold_before:.3f}→{done.threshold:.3f}")
    screen.notes(done.notes)
