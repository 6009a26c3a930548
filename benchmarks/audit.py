"""Does the full audit find residue where there is some, and only there?

python benchmarks/audit.py [memorising] [credit] [blood]
"""

from collections import Counter

import polars as pl
from setups import CREDIT, CREDIT_COLUMNS, banks, clinics, run, scratch, table

from unfed import Project
from unfed.audit import full
from unfed.erasure.attempt import open_case
from unfed.store.state import Scope
from unfed.training.rounds import Learner, play

MEMORISING = {
    "model.hidden": [256],
    "training.rounds": 20,
    "training.local_epochs": 5,
    "training.lr_decay": 1.0,
    "erasure.standbys": False,
}
VERDICTS = ("residue", "clear", "inconclusive")


def memorising() -> None:
    """Four alike sites of 200 credit rows, so that only memory can tell the leaver's rows."""
    everyone = pl.read_csv(CREDIT, infer_schema_length=None)
    counts = {"untouched": Counter(), "independent retrain": Counter()}
    for seed in range(40):
        rows = everyone.sample(800, shuffle=True, seed=seed)
        sites = {f"site-{at + 1}": part for at, part in enumerate(rows.iter_slices(200))}
        with scratch() as folder:
            project = Project.init(
                folder, sites, **CREDIT_COLUMNS, settings=MEMORISING | {"training.seed": seed}
            )
            project.train()
            with project._opener.workspace() as workspace:
                case, _ = open_case(workspace, Scope(sites=("site-3",)))
                play(
                    case.consortium,
                    [independent := Learner("independent", variant=-1)],
                    case.plans,
                    "retrain",
                )
                references = full.train_references(case.consortium, case.plans, case.settings.audit)
                results = [case.untouched, independent.trained()]
                found = full.examine(
                    case.consortium, case.untouched, results, references, case.settings.audit
                )
        for counter, evidence in zip(counts.values(), found, strict=True):
            counter[evidence.verdict] += 1
    table(
        "Verdicts over 40 seeds",
        ["Model", *VERDICTS],
        [[name, *(c[v] for v in VERDICTS)] for name, c in counts.items()],
    )


def _tests(title: str, rows: list[dict]) -> None:
    tests = [test for test in rows[0]["evidence"].tests if test.retrains]
    lines = [["retrains", *(f"{min(t.retrains):.3f} to {max(t.retrains):.3f}" for t in tests), ""]]
    for row in rows:
        cells = [f"{test.result:.3f} {test.verdict}" for test in row["evidence"].tests if test.retrains]
        lines.append([f"`{row['method']}`", *cells, row["verdict"]])
    evidence = rows[0]["evidence"]
    title += f". {evidence.references} references; detectable residue: {evidence.detectable:.1f} standard deviations"
    table(title, ["Model", *(test.name for test in tests), "Overall"], lines)


def credit() -> None:
    with scratch() as folder:
        project = banks(folder, 0)
        project.train()
        methods = ["standby", "finetune", "counterweight", "llmu-c", "subtract"]
        _tests(
            "The bank with 39% defaults leaves",
            project.compare(sites="site-3", methods=methods, audit="full").rows,
        )


def blood() -> None:
    with scratch() as folder:
        project = clinics(folder, "blood_cells", 0)
        project.train()
        found = project.compare(
            classes="eosinophil", methods=["drop-output", "shapley", "negate"], audit="full"
        )
        _tests("Eosinophils are erased", found.rows)


if __name__ == "__main__":
    run(memorising, credit, blood)
