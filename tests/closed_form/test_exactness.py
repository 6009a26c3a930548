"""Whatever is erased from a closed-form model, it is the fresh fit of what remains."""

import re
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import data_file, entries, id_list, image_project, images, same, table, tables, trained, write

from unfed import Project, RefusedError
from unfed.families.closed_form.tasks import Calibrate, Statistics
from unfed.federation.local import LocalEngine

CLOSED = {"model__kind": "closed-form"}
PROBE = table("probe", 200, 4).drop("label")


def probabilities(project, rows=PROBE):
    return project.predict(rows).select(pl.selectors.starts_with("p_"))


def close(one, other, rows=PROBE):
    ours, theirs = probabilities(one, rows), probabilities(other, rows)
    assert sorted(ours.columns) == sorted(theirs.columns)
    np.testing.assert_allclose(ours.to_numpy(), theirs[ours.columns].to_numpy(), atol=1e-6, rtol=0)


def contents(project):
    files = map(safetensors.numpy.load_file, (project.folder / "state" / "tensors").iterdir())
    return sorted(b"".join(file[name].tobytes() for name in sorted(file)) for file in files)


class Asking:
    """An engine that notes which statistics are asked for. `mute` falls silent at its second task of a kind."""

    def __init__(self, mute=None, at=Statistics):
        self.asked, self.mute, self.at, self.heard = [], mute, at, 0

    def __call__(self, setups):
        outer = self

        class Noting(LocalEngine):
            def run(self, tasks):
                outer.asked += [(site, t.of) for site, t in tasks.items() if isinstance(t, Statistics)]
                outer.heard += isinstance(tasks.get(outer.mute), outer.at)
                return super().run({s: t for s, t in tasks.items() if s != outer.mute or outer.heard < 2})

        return Noting(setups)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(["site", "people", "class", "merge", "split"]), min_size=1, max_size=4),
    st.randoms(use_true_random=False),
    st.sampled_from(["footprints", "aggregates"]),
)
def test_any_sequence_of_erasures_gives_the_fresh_fit(steps, random, keep):
    with tempfile.TemporaryDirectory() as name:
        folder, frames = Path(name), tables("abcd", classes=4)
        made = trained(folder / "made", frames, **CLOSED, erasure__keep=keep)
        for number, step in enumerate(steps):
            classes, sites = made.model().classes, sorted(frames)
            label, names = pl.col("label"), [f"n{number}", f"m{number}"]
            if step == "site" and len(sites) > 1:
                made.forget(sites=(site := random.choice(sites)))
                del frames[site]
            elif step == "people":
                ids = random.sample(pl.concat(frames.values())["person"].to_list(), 25)
                made.forget(ids=id_list(folder, ids))
                frames = {site: rows.filter(~pl.col("person").is_in(ids)) for site, rows in frames.items()}
            elif step == "class" and len(classes) > 2:
                made.forget(classes=(gone := random.choice(classes)))
                frames = {site: rows.filter(label != gone) for site, rows in frames.items()}
            elif step == "merge" and len(classes) > 2:
                made.redefine(merge={names[0]: (pair := random.sample(classes, 2))})
                frames = {s: rows.with_columns(label.replace(pair, names[0])) for s, rows in frames.items()}
            elif step == "split":
                old = random.choice(classes)
                halves = pl.when(pl.col("colour") == "red").then(pl.lit(names[0])).otherwise(pl.lit(names[1]))
                for site in sites:
                    frames[site] = frames[site].with_columns(
                        label=pl.when(label == old).then(halves).otherwise(label)
                    )
                    frames[site].write_csv(data_file(made, site))
                made.redefine(split={old: names})
        fresh = trained(folder / "fresh", frames, **CLOSED, data__classes=list(made.model().classes))
        close(made, fresh)
        assert made.model().threshold == fresh.model().threshold
        assert all(entry["exact"] for entry in entries(made, "erasure")) and made.verify().ok


def test_an_image_model_without_a_class_and_a_site_is_the_fresh_fit(tmp_path):
    made = image_project(tmp_path / "made", "ab", **CLOSED)
    assert made.train().test.accuracy > 0.95
    made.forget(classes="2")
    made.forget(sites="b")
    pixels, labels = images("a", 160)
    fresh = Project.init(
        tmp_path / "fresh",
        {"a": (pixels[labels < 2], labels[labels < 2])},
        settings={"model.kind": "closed-form"},
    )
    fresh.train()
    close(made, fresh, images("probe", 20)[0])


def test_it_does_not_matter_how_the_rows_are_spread(tmp_path):
    rows = table("all", 1500, classes=4)
    by_class = {label: some for (label,), some in rows.group_by("label")}
    close(trained(tmp_path / "one", {"a": rows}, **CLOSED), trained(tmp_path / "apart", by_class, **CLOSED))


def test_a_wide_table_keeps_no_products_and_is_still_erased_exactly_and_explained(tmp_path, monkeypatch):
    def wide(site):
        noise = np.random.default_rng([*site.encode()]).normal(size=(200, 70))
        return table(site, 200).hstack(pl.DataFrame(noise, schema=[f"n{at}" for at in range(70)]))

    def explained(project):
        return project.predict(probe, reasons=3)

    frames, probe = {site: wide(site) for site in "abc"}, wide("probe")
    made = trained(tmp_path / "made", frames, **CLOSED)
    assert sum(map(len, contents(made))) < 2**20
    made.forget(sites="c")
    del frames["c"]
    # The fresh fit keeps all its products, and solves its ridges the other way.
    monkeypatch.setattr("unfed.families.closed_form.pooling._ALWAYS_KEPT", 8192)
    monkeypatch.setattr("unfed.families.closed_form.solving._SIDE_BY_SIDE", 0)
    fresh = trained(tmp_path / "fresh", frames, **CLOSED)
    assert sum(map(len, contents(fresh))) > 2**24
    assert same(made, fresh) and explained(made).equals(explained(fresh))


def test_only_statistics_that_have_changed_are_asked_for(tmp_path):
    frames, engine = tables("abc", classes=3), Asking()
    made = trained(tmp_path / "p", frames, engine=engine, **CLOSED)
    assert len(engine.asked) == 9
    engine.asked.clear()
    assert made.train().new_rounds == 0
    made.forget(sites="c")
    made.redefine(rename={"c0": "nought"})
    made.forget(classes="c2")
    assert engine.asked == []
    made.forget(ids=id_list(tmp_path, frames["b"].filter(label="c1")["person"][:10]))
    assert len(engine.asked) == 4, (
        "asking only for theirs would put the people's site and class on the record"
    )
    engine.asked.clear()
    made.join(write(tmp_path / "late", {"d": table("d")}))
    assert made.train().new_rounds == 1
    assert engine.asked == [("d", "nought"), ("d", "c1")]


@pytest.mark.parametrize("what", ["site", "class", "people"])
def test_no_file_that_is_left_owes_anything_to_the_erased_rows(tmp_path, what):
    ids = [f"b-person-{at:04}" for at in range(40)]
    erased, request = {
        "site": (pl.col("person").str.starts_with("b"), {"sites": "b"}),
        "class": (pl.col("label") == "c2", {"classes": "c2"}),
        "people": (pl.col("person").is_in(ids), {"ids": id_list(tmp_path, ids)}),
    }[what]
    found = []
    for name, factor in (("plain", 1), ("scrambled", -7)):
        scrambled = pl.when(erased).then(pl.col("x") * factor).otherwise("x")
        frames = {site: rows.with_columns(x=scrambled) for site, rows in tables("abc", 3).items()}
        made = trained(tmp_path / name, frames, **CLOSED)
        before = contents(made)
        made.forget(**request)
        found.append((before, contents(made)))
    (plain_before, plain_after), (other_before, other_after) = found
    assert plain_before != other_before and plain_after == other_after


def test_no_hash_in_the_ledger_can_be_had_again_by_guessing_the_rows(tmp_path):
    made = trained(tmp_path / "p", **CLOSED)
    before = str([entries(made, "round"), entries(made, "version")[0]["kept"]])
    # The same rows under the same site keys.
    for path in (made.folder / "state" / "ledger.sqlite", *(made.folder / "state" / "tensors").iterdir()):
        path.unlink()
    made._store.create()
    made.train()
    hashes = re.findall("[0-9a-f]{32,}", before)
    assert len(hashes) > 12 and not any(found in str(made.log()) for found in hashes)


def test_a_personal_model_takes_no_neighbours_unaccepted_change(tmp_path):
    made = trained(tmp_path / "p", **CLOSED)
    table("a", seed=1).write_csv(data_file(made, "a"))
    with pytest.raises(RefusedError, match="data of a is missing or has changed"):
        made.model("b")
    made.train(accept_changed=True)
    assert made.model("b").classes == ("c0", "c1")


def test_aggregates_keeps_no_sites_own_statistics(tmp_path):
    made = trained(tmp_path / "p", tables("abc", 3), **CLOSED, erasure__keep="aggregates")
    assert (
        len(list((made.folder / "state" / "tensors").iterdir())) == 1 + 1 + 3
    )  # the model, the categories' names, the sums


@pytest.mark.parametrize("at", [Statistics, Calibrate])
def test_a_site_that_falls_silent_halfway_is_left_out_whole_and_comes_back(tmp_path, at):
    made = trained(tmp_path / "p", tables("abc", 4), engine=Asking("b", at), **CLOSED)
    assert same(made, trained(tmp_path / "without", tables("ac", 4), **CLOSED))
    assert entries(made, "round")[-1]["silent"] == ["b"]
    back = Project(made.folder)
    back.train()
    assert same(back, trained(tmp_path / "all", tables("abc", 4), **CLOSED))


def test_the_full_audit_holds_the_result_against_a_fit_from_fresh_statistics(tmp_path):
    made = trained(tmp_path / "p", tables("abc", 3), **CLOSED)
    rows = {row["method"]: row for row in made.compare(sites="c", audit="full").rows}
    assert {name: row["verdict"] for name, row in rows.items()} == {
        "none": "residue",
        "refit": "clear",
        "retrain": "clear",
    }
    assert rows["refit"]["drift"] == 0 < rows["none"]["drift"]
    assert made.forget(classes="c1", audit="full").verdict == "clear"
    assert "can be told from a retrain, and the result can" in made.report().path.read_text()


def test_methods_of_the_other_family_refuse_and_change_nothing(tmp_path):
    made = trained(tmp_path / "p", tables("abc", 3), **CLOSED)
    with pytest.raises(RefusedError, match=r"trained by gradients.*These can: refit, retrain\."):
        made.forget(classes="c1", method="shapley")
    with pytest.raises(RefusedError, match="this model is a network"):
        trained(tmp_path / "network").forget(sites="a", method="refit")
    assert not entries(made, "request")
