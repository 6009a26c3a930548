"""The approximate methods: identities where they have one, and otherwise that they move the right way."""

import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from made_up import entries, image_project, images, table, tables, trained

from unfed import Project, RefusedError, StoppedError
from unfed.coordinator.enrolment import Accept
from unfed.coordinator.survey import members
from unfed.erasure.candidate import open_context
from unfed.erasure.context import Outcome
from unfed.erasure.methods import METHODS, de_un
from unfed.erasure.methods.federaser import _at_length_of
from unfed.erasure.methods.tfidf import _tf_idf
from unfed.erasure.toolkit import measuring
from unfed.families.neural.architecture import network_of
from unfed.families.neural.editing import with_classes
from unfed.prediction import predict
from unfed.runtime.seeding import key
from unfed.runtime.tensors import Layout, Slot
from unfed.store.events import Scope


@pytest.fixture(scope="module")
def odd_one_out(tmp_path_factory):
    """Site c calls most rows c1, whatever they hold."""
    frames = {name: table(name, 1200) for name in "abc"}
    frames["c"] = frames["c"].with_columns(
        label=pl.when(pl.col("y") > -0.5).then(pl.lit("c1")).otherwise("label")
    )
    settings = {
        "training__rounds": 12,
        "training__lr": 0.05,
        "erasure__keep": "updates",
        "training__strategy": "fedavg",
    }
    return trained(tmp_path_factory.mktemp("site") / "p", frames, **settings)


@pytest.fixture(scope="module")
def four_classes(tmp_path_factory):
    """Site d lacks class c1, and site e holds nothing else."""
    frames = {name: table(name, 900, classes=4) for name in "abcde"}
    frames |= {"d": frames["d"].filter(pl.col("label") != "c1"), "e": frames["e"].filter(label="c1")}
    settings = {"training__rounds": 12, "model__hidden": [64, 32]}
    return trained(tmp_path_factory.mktemp("class") / "p", frames, **settings)


def by_method(comparison):
    return {row["method"]: row for row in comparison.rows}


def copy(project, tmp_path):
    return Project(shutil.copytree(project.folder, tmp_path / "copy"))


@pytest.mark.parametrize("strategy", ["fedavg", "fedkper", "fedkper-prior"])
def test_footprints_and_pulls_follow_from_the_weights_that_were_applied(tmp_path, strategy):
    settings = {"training__strategy": strategy, "training__sites_per_round": 2, "erasure__keep": "updates"}
    made = trained(tmp_path / "p", training__rounds=2, **settings)
    made.train(settings={"training.rounds": 5})
    rounds = [(entry["number"], entry["lanes"]["model"]["weights"]) for entry in entries(made, "round")]
    with made._opener.session() as session:
        context, _ = open_context(session, Scope(sites=("a",)), Accept())
        start = context.network.initial_weights(key(0, 0))
        np.testing.assert_allclose(
            start + context.update_log.footprint("abc"), context.untouched.weights, atol=1e-5
        )
        pull = 0
        for number, shares in (one for one in rounds if "a" in one[1]):
            parts = {site: share * context.update_log.update(number, site) for site, share in shares.items()}
            pull += (sum(parts.values()) - parts["a"]) / (1 - shares["a"]) - sum(parts.values())
        np.testing.assert_allclose(context.update_log.pull("a"), pull, atol=1e-5)


def test_footprints_take_no_more_room_as_rounds_pass(tmp_path):
    made = trained(tmp_path / "p", training__rounds=2, training__solve_head=False)
    sizes = []
    for rounds in (3, 9):
        made.train(settings={"training.rounds": rounds})
        sizes.append(sum(path.stat().st_size for path in (made.folder / "state/tensors").iterdir()))
    assert sizes[0] == sizes[1]


def test_a_log_that_spills_to_disk_gives_the_same_footprints(tmp_path, monkeypatch):
    def subtracted(name):
        made = trained(tmp_path / name, training__rounds=3)
        return made.compare(sites="a", methods="subtract").models["subtract"].weights

    in_memory = subtracted("memory")
    monkeypatch.setattr("unfed.store.spill._MEMORY", 1000)
    assert np.array_equal(subtracted("disk"), in_memory)


def test_the_good_site_methods_remove_most_of_the_drift(odd_one_out):
    rows = by_method(odd_one_out.compare(sites="c"))
    assert rows["standby"]["drift"] == rows["retrain"]["drift"] == 0
    for name in ("finetune", "counterweight", "llmu-c", "federaser"):
        assert rows[name]["drift"] < 0.7 * rows["none"]["drift"], name


def test_negate_flips_the_first_layer_and_nothing_else_before_it_recovers(odd_one_out, monkeypatch):
    monkeypatch.setattr("unfed.erasure.toolkit.recovery.recover", lambda context, models, *how: models)
    models = odd_one_out.compare(sites="c", methods="negate").models
    first_layer = 16 * (odd_one_out.settings.data.input_shape[0] + 1)
    signs = np.where(np.arange(len(models["none"].weights)) < first_layer, -1, 1)
    assert np.array_equal(models["negate"].weights, signs * models["none"].weights)


def test_strength_zero_changes_no_weight_and_fedmask_is_a_share_of_subtract(odd_one_out):
    methods = ["llmu-c", "fedmask", "subtract"]
    models = odd_one_out.compare(sites="c", methods=methods, settings={"erasure.tau": 0}).models
    untouched = models["none"].weights
    assert np.array_equal(models["llmu-c"].weights, untouched)
    np.testing.assert_allclose(
        models["fedmask"].weights - untouched, 0.3 * (models["subtract"].weights - untouched), atol=1e-6
    )


def test_a_tighter_drift_budget_gets_a_weaker_tau(odd_one_out):
    def tau(budget):
        found = odd_one_out.compare(sites="c", methods="llmu-c", settings={"erasure.drift_budget": budget})
        return by_method(found)["llmu-c"]["details"]["tau"] if not found.skipped else None

    assert tau(0.0) is None
    assert tau(0.05) < tau(0.5)


def test_an_approximate_result_has_the_retained_rows_scaler(tmp_path):
    made = trained(tmp_path / "p", {"a": table("a"), "c": table("c", shift=10)})
    models = made.compare(sites="c", methods="subtract").models
    assert np.array_equal(models["subtract"].scaler, models["retrain"].scaler)
    assert not np.array_equal(models["subtract"].scaler, models["none"].scaler)


@pytest.mark.parametrize(
    ("keep", "skipped"),
    [
        ("footprints", {"federaser"}),
        ("aggregates", {"federaser", "llmu-c", "counterweight", "subtract", "fedmask"}),
    ],
)
def test_each_level_of_keeping_allows_its_methods(tmp_path, keep, skipped):
    made = trained(tmp_path / "p", erasure__keep=keep)
    assert set(made.compare(sites="a").skipped) == skipped
    with pytest.raises(RefusedError, match=r"erasure\.keep = 'updates'.*These can: standby, retrain"):
        made.forget(sites="a", method="federaser")


def test_a_later_request_uses_what_was_logged_since(tmp_path):
    made = trained(tmp_path / "p", tables("abcd"))
    made.forget(sites="a", method="finetune")
    with pytest.raises(RefusedError, match="earlier request purged"):
        made.forget(sites="b", method="fedmask")
    made.train(settings={"training.rounds": 6})
    assert entries(made, "version")[-1]["kept"]["first_round"] == 5
    assert made.forget(sites="b", method="fedmask").status == "done"


def test_federaser_keeps_direction_and_logged_length_and_survives_a_zero():
    layout = Layout((Slot("w", (2,), "trainable", 0), Slot("b", (1,), "trainable", 2)))
    assert _at_length_of(np.array([6.0, 8, 1]), np.array([0.0, -2, 0]), layout).tolist() == [0, -10, 0]


def test_tf_idf_on_paper():
    found = _tf_idf(np.array([[3.0, 1.0], [1.0, 1.0]]))
    np.testing.assert_allclose(found[0], [0.75 * np.log(3 / 3), 0.25 * np.log(3 / 2)])


def test_the_class_methods_forget_a_class_of_a_table(four_classes):
    rows = by_method(four_classes.compare(classes="c1"))
    assert rows["none"]["forget_accuracy"] > 0.7
    assert rows["drop-output"]["forget_accuracy"] == rows["retrain"]["forget_accuracy"] == 0
    assert rows["shapley"]["forget_accuracy"] <= 0.02 and rows["shapley"]["rounds"] == 1
    assert rows["shapley"]["retain_accuracy"] > rows["retrain"]["retain_accuracy"] - 0.03
    for name in ("shapley-paper", "tfidf", "de-un", "salun", "negate", "finetune"):
        assert rows[name]["forget_accuracy"] < rows["none"]["forget_accuracy"] - 0.1, name


def moved_by(method, made, monkeypatch):
    """The context, the sums that the method asked for first, and which weights it changed."""
    asked, means = [], measuring.means
    spy = lambda *args: asked.append(means(*args)) or asked[-1]  # noqa: E731
    for module in (measuring, de_un):
        monkeypatch.setattr(module, "means", spy)
    with made._opener.session() as session:
        context, _ = open_context(session, Scope(classes=("c1",)), Accept())
        return context, asked, METHODS[method].run(context).model.weights != context.start.weights


def test_salun_moves_just_the_half_of_the_weights_with_the_largest_gradient(four_classes, monkeypatch):
    _, [[gradient]], moved = moved_by("salun", four_classes, monkeypatch)
    assert moved.mean() == pytest.approx(0.5, abs=0.01)
    assert np.abs(gradient[moved]).min() >= np.median(np.abs(gradient))


def test_de_un_moves_just_the_fifth_of_the_channels_that_the_class_needs_most(four_classes, monkeypatch):
    context, [harms], moved = moved_by("de-un", four_classes, monkeypatch)
    network = context.network
    for layer, harm in zip(network.layers[:-1], harms, strict=True):
        neediest = sorted(np.argsort(-harm)[: round(len(harm) / 5)])
        assert np.flatnonzero(network.layout.by_name[f"{layer}.weight"].of(moved).any(1)).tolist() == neediest
    assert not any(slot.of(moved).any() for slot in network.head)


@pytest.fixture(scope="module")
def one_common_class(tmp_path_factory):
    """Nine rows in ten are c0, and the other classes lie among them, so the model calls nearly every row c0."""
    frames = {}
    for name in "abc":
        rows = table(name, 3000, classes=3)
        rare = pl.format("r{}", pl.col("label"))
        frames[name] = rows.with_columns(
            label=pl.when(pl.int_range(3000) < 300).then(rare).otherwise(pl.lit("c0"))
        )
    return trained(
        tmp_path_factory.mktemp("common") / "p", frames, model__hidden=[64, 32], training__rounds=8
    )


def test_the_check_holds_a_class_method_to_the_model_less_that_output(
    one_common_class, tmp_path, monkeypatch
):
    def guessing(context):
        return Outcome(replace(context.start.with_weights(0 * context.start.weights), wants_head=False))

    monkeypatch.setitem(METHODS, "finetune", replace(METHODS["finetune"], run=guessing))
    with pytest.raises(StoppedError, match=r"would fall from 0\.[89]") as stopped:
        copy(one_common_class, tmp_path).forget(classes="c0", method="finetune")
    erasure = stopped.value.erasure
    assert erasure.after.pooled.accuracy > erasure.before.pooled.accuracy


def test_shapley_spares_the_other_classes_where_the_erased_one_was_most_rows(one_common_class):
    rows = by_method(one_common_class.compare(classes="c0", methods=["shapley", "drop-output"]))
    assert rows["none"]["retain_accuracy"] < 0.1
    assert rows["shapley"]["retain_accuracy"] > rows["drop-output"]["retain_accuracy"] - 0.04


def test_ssd_only_ever_shrinks_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("unfed.erasure.methods.ssd._SELECTIVITIES", (2.0,))
    made = image_project(tmp_path / "p", training__rounds=1)
    made.train()
    models = made.compare(classes="1", methods="ssd").models
    factors = models["ssd"].weights / models["none"].weights
    assert factors.min() >= 0 and factors.max() == 1 and (factors < 1).any()


def test_two_classes_go_at_once_and_are_never_predicted(four_classes, tmp_path):
    made = copy(four_classes, tmp_path)
    erasure = made.forget(classes=["c1", "c2"], method="shapley")
    assert erasure.forget_accuracy < 0.05 and erasure.verdict == "inconclusive" and not erasure.exact
    predicted = made.predict(table("fresh", classes=4))
    assert set(predicted["prediction"]) == {"c0", "c3"} and predicted.columns[2:] == ["p_c0", "p_c3"]
    assert made.train(settings={"training.rounds": 13}).holdout.accuracy > 0.85


def test_dropping_an_output_of_an_own_module_leaves_the_other_logits(tmp_path):
    made = image_project(tmp_path / "p", model__kind="own_models:Viewing")
    made.train()
    with made._opener.session() as session:
        old = made.model().uncalibrated()
        new = with_classes(members(session), old, {"0": ["0"], "2": ["2"]})
        settings = session.settings
    before, after = (predict(settings, model, images("x", 20)[0], print) for model in (old, new))
    np.testing.assert_allclose(after["p_0"], before["p_0"] / (before["p_0"] + before["p_2"]), atol=1e-5)


def test_batch_norm_statistics_are_refreshed_on_the_retained_rows(tmp_path):
    frames = {"a": table("a", 600), "b": table("b", 600, shift=30)}
    made = trained(
        tmp_path / "p", frames, model__kind="own_models:with_dropout_and_batch_norm", training__lr=0.05
    )
    made.forget(sites="b", method="fedmask", override="only the statistics matter here")
    model = made.model()
    with made._opener.session() as session:
        slots = network_of(session.view(), model.classes).layout.by_name
    # The numbers' centres are rounded, so their scaled means are only near zero.
    numbers = frames["a"].select(made.settings.data.numbers).mean().to_numpy()[0]
    means = np.r_[(numbers - model.scaler[0, :3]) * model.scaler[1, :3], 0.2, 0.5, 0.5]
    expected = slots["0.weight"].of(model.weights) @ means + slots["0.bias"].of(model.weights)
    np.testing.assert_allclose(slots["1.running_mean"].of(model.weights), expected, atol=0.05)


def test_resnet18_trains_and_loses_a_class(tmp_path):
    made = image_project(
        tmp_path / "p", rows=40, model__kind="resnet18", training__rounds=1, erasure__keep="aggregates"
    )
    made.train()
    assert len(made.model().weights) == pytest.approx(11.18e6, rel=1e-3)
    made.forget(classes="1", method="drop-output", override="one round is too few to be any good")
    assert made.predict(images("x", 4)[0]).columns == ["prediction", "p_0", "p_2"]
