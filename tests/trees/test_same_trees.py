"""The rows alone decide the model: not how they are split, nor who was erased, nor a site's restart."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from consortium import Consortium, Restarting
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import entries, interrupt, same, write
from trees.lending import FEW_TREES, loans, project, thirds, trained

from unfed import InputError, Project, RefusedError
from unfed.families.trees import fit_state
from unfed.families.trees.tasks import Grow
from unfed.federation.local import LocalEngine
from unfed.site.guard import Guard

LOANS, THREE = loans(), loans(classes=3)


@pytest.fixture(scope="module")
def pooled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pooled")
    return {
        "default": trained(folder / "two", {"all": LOANS}),
        "few": trained(folder / "few", {"all": THREE}, **FEW_TREES),
    }


def test_the_default_fit_is_the_pooled_one_at_skewed_sites(tmp_path, pooled):
    by_risk = LOANS.sort("label", "income")
    sites = {"z": by_risk[:300], "y": by_risk[300:950], "x": by_risk[950:]}
    assert same(trained(tmp_path / "p", sites), pooled["default"])


@settings(max_examples=5)
@given(
    st.lists(st.sampled_from(THREE.columns), min_size=1, max_size=2, unique=True),
    st.integers(2, 4),
    st.randoms(),
)
def test_any_split_gives_the_same_bits(tmp_path_factory, pooled, order, sites, random):
    ends = [0, *(at * 1200 // sites + random.randint(-30, 30) for at in range(1, sites)), 1200]
    rows = THREE.sort(order)
    parts = {f"{random.randrange(100)}-{at}": rows[ends[at] : ends[at + 1]] for at in range(sites)}
    agreed = {
        f"data__{key}": value for key, value in pooled["few"].settings.data.model_dump().items() if value
    }
    assert same(trained(tmp_path_factory.mktemp("split") / "p", parts, **FEW_TREES | agreed), pooled["few"])


def test_repeated_rows_without_ids_at_very_uneven_sites_change_no_bit(tmp_path):
    rows = THREE.drop("person", "risk")
    rows = pl.concat([rows, rows[:300], rows[:100].with_columns(label=pl.lit("bad")), *[rows[:1]] * 30])
    ordered = rows.sort("label", "noise")
    splits = {"pooled": {"all": rows}, "uneven": {"z": ordered[:170], "y": ordered[170:]}}
    settings = {"model.kind": "trees", "model.depth": 2}
    lenders = [
        Project.init(tmp_path / name, sites, label="label", settings=settings)
        for name, sites in splits.items()
    ]
    assert [lender.train().version for lender in lenders] == [1, 1] and same(*lenders)


@pytest.mark.parametrize("masked", [False, True])
def test_the_report_claims_the_pooled_model_only_if_every_site_could_validate(tmp_path, masked):
    for first, words in ((60, "1 of the sites had fewer validation rows"), (600, "does not depend on how")):
        sites = {"a": LOANS[:first], "b": LOANS[first:]}
        lender = trained(tmp_path / str(first), sites, privacy__secure_sums=masked, **FEW_TREES)
        with lender._opener.session() as session:
            assert words in session.family.summary(session.version)


def test_shards_and_threads_change_no_bit(tmp_path, pooled, monkeypatch):
    monkeypatch.setattr(fit_state, "MOST_ROWS", 100)
    assert same(trained(tmp_path / "p", {"all": THREE}, **FEW_TREES), pooled["few"])


@pytest.mark.parametrize("scope", ["site", "people", "class"])
def test_an_erasure_gives_the_model_that_never_saw_the_data(tmp_path, scope):
    sites = thirds(THREE)
    people = THREE.top_k(25, by="income")["person"].to_list()  # so that the bins must move too
    request, kept = {
        "site": ({"sites": "c"}, ~pl.col("person").is_in(sites["c"]["person"].to_list())),
        "people": ({"ids": people}, ~pl.col("person").is_in(people)),
        "class": ({"classes": "early"}, pl.col("label") != "early"),
    }[scope]
    rest = {name: rows for name, frame in sites.items() if len(rows := frame.filter(kept))}
    shape = FEW_TREES if scope != "people" else {"model__depth": 3}
    never, lender = trained(tmp_path / "never", rest, **shape), trained(tmp_path / "p", sites, **shape)
    assert not same(lender, never)
    erasure = lender.forget(**request, audit="full" if scope == "site" else "quick")
    assert (erasure.method, erasure.exact, erasure.verdict) == ("retrain", True, "clear")
    assert same(lender, never) and lender.verify().ok


def test_merged_classes_give_the_model_of_merged_labels(tmp_path):
    lender = trained(tmp_path / "p", thirds(THREE), **FEW_TREES)
    lender.redefine(merge={"good": ["good", "early"]})
    assert same(
        lender,
        trained(
            tmp_path / "merged",
            thirds(THREE.with_columns(label=THREE["label"].replace("early", "good"))),
            **FEW_TREES,
        ),
    )


def test_masks_change_no_bit_and_each_site_signs(tmp_path, pooled):
    lender = trained(tmp_path / "p", write(tmp_path / "data", thirds(THREE)), Consortium(), **FEW_TREES)
    assert same(lender, pooled["few"]) and lender.verify().ok
    assert [*entries(lender, "round")[-1]["lanes"]["model"]["signatures"]] == ["a", "b", "c"]
    lender.forget(sites="c")
    assert same(lender, trained(tmp_path / "never", {"a": THREE[0::3], "b": THREE[1::3]}, **FEW_TREES))


def test_an_interrupted_fit_leaves_nothing_and_can_be_run_again(tmp_path, pooled):
    lender = project(tmp_path / "p", write(tmp_path / "data", thirds(THREE)), **FEW_TREES)
    with pytest.raises(KeyboardInterrupt):
        Project(lender.folder, progress=interrupt).train()
    assert lender.train().version == 1 and same(lender, pooled["few"])
    assert lender.train().new_rounds == 0


class Unsteady(LocalEngine):
    """Site b restarts now and then, and every site gets some tasks twice."""

    exchanges = 0

    def run(self, tasks):
        self.exchanges += 1
        if self.exchanges % 4 == 0:
            self._sites["b"] = Guard(self._sites["b"].site.setup)
        elif isinstance(tasks.get("a"), Grow):
            list(super().run(tasks))
        return super().run(tasks)


def test_restarts_and_repeated_tasks_change_no_bit(tmp_path, pooled):
    assert same(trained(tmp_path / "p", thirds(THREE), Unsteady, **FEW_TREES), pooled["few"])


@pytest.mark.parametrize("away", ["for a moment", "for good"])
def test_a_site_that_drops_out_of_a_masked_fit(tmp_path, pooled, away):
    engine, sites = Restarting() if away == "for a moment" else Consortium("absences"), thirds(THREE)
    engine.loses = lambda site, task: site == "b" and isinstance(task, Grow) and task.done == 7
    quorum = {} if away == "for a moment" else {"deployment__quorum": 0.5}
    lender = trained(tmp_path / "p", write(tmp_path / "data", sites), engine, **FEW_TREES, **quorum)
    del sites["b"]
    assert same(lender, trained(tmp_path / "rest", sites, **FEW_TREES) if quorum else pooled["few"])


def test_a_site_must_consent(tmp_path):
    def unwilling(setups):
        return LocalEngine([replace(setup, allows_statistics=setup.name != "b") for setup in setups])

    with pytest.raises((RefusedError, InputError), match="not agreed to send"):
        trained(tmp_path / "p", thirds(LOANS), unwilling, **FEW_TREES)


@pytest.mark.parametrize(
    "garbled",
    [
        lambda task: replace(task, asked=task.asked + np.int32(1000)),
        lambda task: replace(task, asked=task.asked.astype(float)),
        lambda task: replace(task, bins=task.bins - 1),
        lambda task: replace(
            task, steps=(replace(task.steps[0], splits=task.steps[0].splits - np.int32(9)),)
        ),
        lambda task: replace(task, steps=(replace(task.steps[0], sets=task.steps[0].sets[:, :4]),)),
    ],
)
def test_a_site_refuses_a_task_that_points_outside_its_arrays(tmp_path, garbled):
    class Garbling(LocalEngine):
        def run(self, tasks):
            return super().run({site: garbled(t) if isinstance(t, Grow) else t for site, t in tasks.items()})

    with pytest.raises(RefusedError, match="malformed"):
        trained(tmp_path / "p", {"all": LOANS[:300]}, Garbling, **FEW_TREES)
