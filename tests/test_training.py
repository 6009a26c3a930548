import shutil
import tracemalloc

import made_up
import numpy as np
import pandas
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import data_file, entries, project, same, table, tables, trained

from unfed import InputError, Project, RefusedError
from unfed.families.neural.average import Average
from unfed.families.neural.rounds import sample
from unfed.families.neural.site.trainer import train
from unfed.runtime.tensors import Layout, Slot
from unfed.site import hashing


def test_it_learns_and_predicts_one_row_for_each(tmp_path):
    made = trained(tmp_path / "p", tables(classes=3))
    fresh = table("fresh", 200, classes=3)
    predicted = made.predict(fresh.drop("label"))
    assert predicted.columns == ["person", "prediction", "p_c0", "p_c1", "p_c2"]
    assert predicted["person"].equals(fresh["person"])
    assert (predicted["prediction"] == fresh["label"]).mean() > 0.85


def test_resumed_training_equals_one_run(tmp_path):
    whole = trained(tmp_path / "whole", training__sites_per_round=2)
    parts = trained(tmp_path / "parts", training__sites_per_round=2, training__rounds=1)
    assert parts.train(settings={"training.rounds": 4}).new_rounds == 3
    assert same(whole, parts)
    assert whole.history() == parts.history()
    assert parts.train().new_rounds == 0


def test_the_order_of_sites_and_of_rows_makes_no_difference(tmp_path):
    shuffled = {
        name: frame.sample(fraction=1, shuffle=True, seed=1) for name, frame in reversed(tables().items())
    }
    assert same(trained(tmp_path / "one"), trained(tmp_path / "other", shuffled))
    assert not same(trained(tmp_path / "reseeded", training__seed=1), Project(tmp_path / "one"))


def test_a_project_can_be_copied_and_trained_on(tmp_path):
    made = trained(tmp_path / "p")
    copy = Project(shutil.copytree(made.folder, tmp_path / "elsewhere" / "copy"))
    for one in (made, copy):
        one.train(settings={"training.rounds": 6})
    assert same(made, copy) and copy.verify().ok


def test_the_ledger_has_each_rounds_sites_weights_and_hashes(tmp_path):
    rounds = entries(
        trained(tmp_path / "p", training__sites_per_round=2, training__strategy="fedavg"), "round"
    )
    assert [entry["number"] for entry in rounds] == [1, 2, 3, 4]
    for lane in (entry["lanes"]["model"] for entry in rounds):
        assert len(lane["weights"]) == 2 and lane["hashes"].keys() == lane["weights"].keys()
        assert sum(lane["weights"].values()) == pytest.approx(1)


def test_the_scaler_pools_sites_whose_means_are_0_and_10(tmp_path):
    frames = {"a": table("a", 2000), "b": table("b", 2000, shift=10)}
    made = trained(tmp_path / "p", frames, training__rounds=1)
    mean, scale = made.model().scaler[:, made.settings.data.numbers.index("x")]
    assert mean == pytest.approx(5, abs=1.5)
    assert 1 / scale == pytest.approx(np.sqrt(25 + 4 + 1), rel=0.2)


def test_the_threshold_moves_towards_a_rare_class(tmp_path):
    random = np.random.default_rng(0)
    rare = table("a", 4000).with_columns(pl.col("x") + random.normal(0, 3, 4000))
    rare = rare.filter((pl.col("label") == "c0") | pl.Series(random.random(4000) < 0.15))
    made = trained(tmp_path / "p", {"a": rare})
    predicted, threshold = made.predict(rare), made.model().threshold
    assert 0.1 < threshold < 0.45
    assert ((predicted["prediction"] == "c1") == (predicted["p_c1"] >= threshold)).all()


def test_batch_norm_statistics_pool_as_one_population():
    roles = [
        ("w", "trainable"),
        ("n.running_mean", "fixed"),
        ("n.running_var", "fixed"),
        ("n.count", "counter"),
    ]
    average = Average(Layout(tuple(Slot(name, (1,), role, at) for at, (name, role) in enumerate(roles))))
    average.add(np.array([1, 0, 0, 3], np.float32), weight=1)
    average.add(np.array([5, 10, 0, 8], np.float32), weight=3)
    assert average.delta().tolist() == [4, 7.5, 18.75, 7]


@given(
    st.sets(st.text("abcdef", min_size=1, max_size=3), min_size=3, max_size=12),
    st.integers(1, 4),
    st.integers(0, 99),
)
def test_a_site_that_leaves_unseats_nobody(sites, count, seed):
    leaver, *others = sorted(sites)
    assert set(sample([leaver, *others], count, seed)) - {leaver} <= set(sample(others, count, seed))


def test_row_hashes_never_change():
    """Stored projects depend on these: they decide each person's part."""
    known = [4300155810866799469, 1028382976019068536, 6621580794835806926]
    ids = pl.Series(["007", "7", "Ångström-" * 3])
    assert hashing.hash_ids(ids).tolist() == known
    assert hashing.hash_ids(ids[:1])[0] == known[0]
    shares = np.bincount(hashing.parts(hashing.hash_ids(pl.Series(np.arange(50_000).astype(str))))) / 50_000
    np.testing.assert_allclose(shares, [0.7, 0.1, 0.2], atol=0.01)


def test_one_nan_update_among_many_is_dropped_and_recorded(tmp_path, monkeypatch):
    def poisoned(jobs):
        for job, result in zip(jobs, train(jobs), strict=True):
            result.delta[3] = np.nan if (job.site, job.lane.number) == ("b", 0) else result.delta[3]
            yield result

    monkeypatch.setattr("unfed.families.neural.site.updates.train", poisoned)
    made = project(tmp_path / "p")
    result = made.train()
    assert result.holdout.accuracy > 0.9 and "came from b" in result.notes[0]
    assert all(list(entry["lanes"]["model"]["weights"]) == ["a", "c"] for entry in entries(made, "round"))


def test_a_run_that_diverges_says_so_and_keeps_the_last_good_model(tmp_path):
    made = trained(tmp_path / "p")
    good = made.model().to_bytes()
    with pytest.raises(RefusedError, match=r"diverged.*training\.lr"):
        made.train(settings={"training.rounds": 9, "training.lr": 1e9})
    assert made.model().to_bytes() == good and made.verify().ok


def test_memory_does_not_grow_with_the_sites(tmp_path, monkeypatch):
    """With the budgets scaled down, a model of 1 MB stands in for a large one."""
    monkeypatch.setattr("unfed.site.serving._WAVE_NUMBERS", 2**19)
    monkeypatch.setattr("unfed.site.serving.cores", lambda: 2)
    monkeypatch.setattr("unfed.store.spill._MEMORY", 2**22)
    peaks = []
    for count in (10, 50):
        frames = {f"s{at}": table(f"s{at}", 40) for at in range(count)}
        made = project(
            tmp_path / str(count), frames, model__hidden=[500, 500], training__rounds=1, training__lr=0.01
        )
        tracemalloc.start()
        made.train()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 15e6  # 40 more updates would be 40 MB, and their footprints twice that


def test_a_changed_file_stops_training_until_it_is_accepted(tmp_path):
    made = trained(tmp_path / "p")
    tables()["b"].with_columns(pl.col("x") + 0.001).write_csv(data_file(made, "b"))
    with pytest.raises(RefusedError, match="data of b is no longer"):
        made.train(settings={"training.rounds": 5})
    made.train(settings={"training.rounds": 5}, accept_changed=True)
    assert entries(made, "acceptance")[0]["changed"] == ["b"]
    assert made.train(settings={"training.rounds": 6}).new_rounds == 1


@pytest.mark.parametrize(
    "edit",
    [lambda f: f[1:], lambda f: pl.concat([f, f[:1]]), lambda f: f.with_columns(pl.col("label").reverse())],
)
def test_a_dropped_added_or_relabelled_row_is_a_change(tmp_path, edit):
    made = trained(tmp_path / "p", training__rounds=1)
    edit(tables()["a"]).write_csv(data_file(made, "a"))
    with pytest.raises(RefusedError, match="data of a"):
        made.train()


def test_the_schema_is_fixed_once_training_has_begun(tmp_path):
    made = trained(tmp_path / "p")
    path = made.folder / "unfed.toml"
    path.write_text(path.read_text().replace("hidden = [16]", "hidden = [8]"))
    for command in (made.train, made.model):
        with pytest.raises(InputError, match=r"model\.hidden .* has changed"):
            command()


def test_a_second_writer_is_refused_at_once(tmp_path):
    made, refusals = project(tmp_path / "p"), []

    def intrude(what, done, total):
        with pytest.raises(RefusedError, match="Another unfed command") as refusal:
            made.train()
        refusals.append(refusal)

    Project(made.folder, progress=intrude).train()
    assert refusals and made.verify().ok


def test_frames_in_memory_give_the_model_of_their_files(tmp_path):
    frames = tables() | {"c": pandas.DataFrame(tables()["c"].to_dict(as_series=False))}
    in_memory = Project.init(tmp_path / "m", frames, label="label", id="person", settings=made_up.QUICK)
    in_memory.train()
    assert same(in_memory, trained(tmp_path / "f", training__solve_head=False))


@pytest.mark.parametrize("kind", ["cnn", "cnn-fedkper", "vit", "mlp", "own_models:Viewing"])
def test_image_models_learn(tmp_path, kind):
    made = made_up.image_project(tmp_path / "p", model__kind=kind, training__local_epochs=3)
    assert made.train().test.accuracy > 0.9


def test_an_own_model_with_the_wrong_output_is_refused_at_init(tmp_path):
    with pytest.raises(InputError, match="one logit a class"):
        project(tmp_path / "p", model__kind="own_models:one_output")
    assert not (tmp_path / "p").exists()


def test_a_device_that_is_not_there_is_not_blamed_on_the_data(tmp_path):
    made = trained(tmp_path / "p")
    with pytest.raises(InputError, match=r"^device = 'cuda:99', but"):
        made.forget(sites="a", settings={"device": "cuda:99"})
    assert not entries(made, "request")
