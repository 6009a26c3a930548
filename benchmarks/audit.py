"""Does the full audit find residue where there is some, and only there?

python benchmarks/audit.py [memorising] [errors] [credit] [blood]
"""

from collections import Counter

import numpy as np
import polars as pl
from setups import CREDIT, CREDIT_COLUMNS, FEDAVG, banks, clinics, run, scratch, sized, table

from unfed import Project
from unfed.audit import full
from unfed.audit.drift import drift, measured
from unfed.audit.evidence import Measurement, weigh
from unfed.coordinator.lanes import Lane
from unfed.erasure.candidate import open_context
from unfed.store.events import Scope
from unfed.training.rounds import replay

MEMORISING = FEDAVG | {
    "model.hidden": [256],
    "training.rounds": 20,
    "training.local_epochs": 5,
    "training.lr_decay": 1.0,
    "erasure.standbys": False,
}
POOL, AUDITS = 200, 2000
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
            with project._opener.session() as session:
                context, _ = open_context(session, Scope(sites=("site-3",)))
                replay(
                    context.cohort,
                    [independent := Lane("independent", variant=-1)],
                    context.specs,
                    "retrain",
                )
                references = full.train_references(context.cohort, context.specs, context.settings.audit)
                results = [context.untouched, independent.trained()]
                found = full.examine(
                    context.cohort, context.untouched, results, references, context.settings.audit
                )
        for counter, evidence in zip(counts.values(), found, strict=True):
            counter[evidence.verdict] += 1
    table(
        "Verdicts over 40 seeds",
        ["Model", *VERDICTS],
        [[name, *(c[v] for v in VERDICTS)] for name, c in counts.items()],
    )


def errors() -> None:
    """False alarms and power, in audits put together from a pool of true retrains."""
    with scratch() as folder:
        project = sized(folder, [1500] * 4, FEDAVG | {"training.seed": 1, "erasure.standbys": False})
        project.train()
        with project._opener.session({"audit.references": POOL}) as session:
            context, _ = open_context(session, Scope(sites=("site-2",)))
            retrains = full.train_references(context.cohort, context.specs, context.settings.audit)
            real = [test.distances for test in drift(context.cohort, retrains, POOL)]
    random, lines = np.random.default_rng(0), []
    pools = {"credit retrains": real}
    for dimensions in (1, 100):
        points = random.normal(size=(2, POOL, dimensions))
        pools[f"normal points in {dimensions}-D"] = np.abs(points[:, None] - points[:, :, None]).mean(-1)
    for name, pool in pools.items():
        for references in (3, 5, 19):
            outcomes = np.mean([_audit(pool, references, random) for _ in range(AUDITS)], 0)
            lines.append(
                [name, references, f"{outcomes[0]:.1f}", *(f"{share:.1%}" for share in outcomes[1:])]
            )
    headings = [
        "Stated residue",
        "False alarms, drift",
        "False alarms, overall",
        "Power, drift",
        "Power, attack",
    ]
    table(f"{AUDITS:,} audits a line, from {POOL} models", ["Pool", "References", *headings], lines)


def _audit(pool: list[np.ndarray], references: int, random: np.random.Generator) -> tuple[float, ...]:
    """Both drifts, and normal draws for the attacks. The stated residue is then added to one test at a time."""
    group = random.choice(POOL, 1 + references, replace=False)
    retained, erased = (distances[np.ix_(group, group)] for distances in pool)
    attacks, first = random.normal(size=(2, len(group))), np.eye(1, len(group))[0]

    def evidence(retained: np.ndarray, attacks: np.ndarray):
        tests = [measured("", distances, references) for distances in (retained, erased)]
        tests += [Measurement("", "", values, both_ways=True) for values in attacks]
        return weigh(tests, 0, references, 0.05)

    clean = evidence(retained, attacks)
    # The standard deviation of a fresh retrain's mean log distance from these references.
    spread = np.log(np.delete(pool[0], group[1:], 0)[:, group[1:]]).mean(1).std()
    farther = retained * np.exp(clean.detectable * spread * (first + first[:, None]))
    louder = attacks + clean.detectable * np.outer([1, 0], first)
    audits = (clean.tests[0], clean, evidence(farther, attacks), evidence(retained, louder))
    return clean.detectable, *(audit.p_result <= 0.05 for audit in audits)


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
        project = banks(folder, 0, FEDAVG)
        project.train()
        methods = ["standby", "finetune", "counterweight", "llmu-c", "subtract"]
        _tests(
            "The bank with 39% defaults leaves",
            project.compare(sites="site-3", methods=methods, audit="full").rows,
        )


def blood() -> None:
    with scratch() as folder:
        project = clinics(folder, "blood_cells", 0, FEDAVG)
        project.train()
        found = project.compare(
            classes="eosinophil", methods=["drop-output", "shapley", "negate"], audit="full"
        )
        _tests("Eosinophils are erased", found.rows)


if __name__ == "__main__":
    run(memorising, errors, credit, blood)
