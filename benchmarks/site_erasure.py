"""Our Table 1: a site leaves, by every method.

python benchmarks/site_erasure.py [credit] [default_strategy] [exactness]
"""

from functools import partial
from statistics import fmean

import polars as pl
from setups import FEDAVG, banks, hospitals, run, scratch, table

from unfed import Project
from unfed.erasure.compare import summarise

SEEDS = range(5)
EVERY_UPDATE = {"erasure.keep": "updates"}


def _leaver(title: str, make, site: str, settings: dict = FEDAVG) -> None:
    runs, floors, aucs = [], [], []
    for seed in SEEDS:
        with scratch() as folder:
            project = make(folder, seed, settings | EVERY_UPDATE)
            aucs.append(project.train().holdout.auc)
            found = project.compare(sites=site)
            [fixed] = project.compare(sites=site, methods="llmu-c", settings={"erasure.tau": 0.1}).rows[1:2]
            runs.append([*found.rows, fixed | {"method": "llmu-c, τ = 0.1"}])
            floors.append(found.noise_floor)
    rows = summarise(runs)
    table(
        f"{title}. Mean of {len(SEEDS)} seeds. Holdout AUC at all sites before: {fmean(aucs):.3f}. "
        f"Drift between retrains with different seeds: {fmean(floors):.3f}.",
        ["Method", "F1", "AUC", "Drift", "Share of `none`'s", "Attack AUC", "Seconds"],
        [
            [
                f"`{row['method']}`",
                *(row[key] for key in ("keep_f1", "keep_auc", "drift")),
                f"{row['drift'] / rows[0]['drift']:.2f}",
                row.get("mia_auc"),
                f"{row['seconds']:.2f}",
            ]
            for row in rows
        ],
    )


def credit() -> None:
    _leaver("The bank with 39% defaults leaves", banks, "site-3")
    _leaver("The bank with 27% defaults leaves", partial(banks, rates=(0.17, 0.22, 0.27, 0.22)), "site-3")
    _leaver("Cleveland leaves the four hospitals", hospitals, "cleveland")


def default_strategy() -> None:
    _leaver("The bank with 39% defaults leaves, under `fast`", banks, "site-3", {})


def exactness() -> None:
    """Scramble the erased rows, erase them, and see whether a single bit of the model differs."""
    rows = []
    for name, make, site in (("credit", banks, "site-3"), ("heart", hospitals, "switzerland")):
        sites_alike, people_alike, drifts = 0, 0, []
        for seed in SEEDS:
            with scratch() as folder:
                agreed = make(folder / "agreed", seed)
                variant = partial(_variant, agreed, site)
                tame, wild, never = (variant(folder / kind, kind) for kind in ("tame", "wild", "never"))
                assert tame.forget(sites=site).method == wild.forget(sites=site).method == "standby"
                sites_alike += tame.model().to_bytes() == wild.model().to_bytes()
                rows_of = agreed.folder / next(iter(agreed.settings.sites.values()))
                drifts.append((tame.predict(rows_of)["p_1"] - never.predict(rows_of)["p_1"]).abs().mean())

                (ids := folder / "ids.txt").write_text("\n".join(f"{site}-{at}" for at in range(50)))
                tame, wild = (
                    variant(folder / f"people-{kind}", kind, scrambled=50) for kind in ("tame", "wild")
                )
                tame.forget(ids=ids), wild.forget(ids=ids)
                people_alike += tame.model().to_bytes() == wild.model().to_bytes()
        rows.append(
            [name, f"{sites_alike} of {len(SEEDS)}", f"{max(drifts):.1g}", f"{people_alike} of {len(SEEDS)}"]
        )
    headings = [
        "Data",
        "Standby bit-identical",
        "Largest drift from a fresh training",
        "50 people: bit-identical",
    ]
    table("Whatever the erased rows held", headings, rows)


def _variant(agreed: Project, site: str, folder, kind: str, scrambled: int = 10**9) -> Project:
    """A trained project under the agreed schema, with the site as it is, scrambled, or never there."""
    schema, frames = agreed.settings.data, {}
    for name, path in agreed.settings.sites.items():
        frame = pl.read_csv(agreed.folder / path, null_values="?", infer_schema_length=None)
        frame = frame.with_columns(ID=pl.format(f"{name}-{{}}", pl.int_range(pl.len())))
        if name == site and kind == "wild":
            hit = pl.int_range(pl.len()) < scrambled
            numbers = [
                pl.when(hit).then(pl.col(c).reverse() * -977 + 5).otherwise(c).alias(c)
                for c in schema.numbers
            ]
            frame = frame.with_columns(
                *numbers, pl.when(hit).then(0).otherwise(schema.label).alias(schema.label)
            )
        if name != site or kind != "never":
            frames[name] = frame
    given = {f"data.{key}": value for key, value in schema.model_dump().items() if key != "id"}
    project = Project.init(
        folder, frames, id="ID", settings=given | {"training.seed": agreed.settings.training.seed}
    )
    project.train()
    return project


if __name__ == "__main__":
    run(credit, default_strategy, exactness)
