"""Differential privacy, from the outside: what leaves a site, what it costs, and how erasures go."""

import errno
import json
import os
import random
import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from made_up import data_file, describing, id_list, image_project, project, same, table, write

from unfed import InputError, Project, RefusedError
from unfed.families.closed_form.private.tasks import NoisyStatistics
from unfed.families.neural.tasks import PrivateTrain
from unfed.federation.local import LocalEngine
from unfed.protocol import wire
from unfed.protocol.masking import Offer
from unfed.protocol.messages import GetStatus, Purge, SiteStatus
from unfed.protocol.view import plan_of
from unfed.site.gate import Gate
from unfed.site.handlers import HANDLERS
from unfed.site.privacy import policy
from unfed.site.site import SiteSetup
from unfed.site.state.folder import SiteFolder, from_tensor

KINDS = ["mlp", "closed-form"]


@pytest.fixture(autouse=True)
def seeded_secrets(monkeypatch):
    monkeypatch.setattr("secrets.token_bytes", random.Random(0).randbytes)


def private(folder, kind="mlp", classes=2, engine=None, frames=None, **settings):
    frames = frames or {site: table(site, 1500, classes) for site in "abc"}
    settings = {
        "privacy__epsilon": 8,
        "privacy__runs": 2,
        "training__rounds": 2,
        "model__kind": kind,
    } | settings
    return project(folder, frames, engine, **settings)


def budget(made, site):
    return from_tensor(SiteFolder(made.folder / "state" / "sites" / site).read("budget")["json"])


def runs(made, sites="abc"):
    return [budget(made, site)["runs"] for site in sites]


def person(tmp_path, site, number):
    return id_list(tmp_path, [f"{site}-person-{number:04}"])


class Recording:
    def __init__(self, **setup):
        self.replies, self.setup, self.dies = [], setup, lambda task: False

    def __call__(self, setups):
        recording = self

        class Engine(LocalEngine):
            def run(self, tasks):
                for site, reply in super().run(tasks):
                    recording.replies.append((site, tasks[site], reply))
                    if recording.dies(tasks[site]):
                        raise KeyboardInterrupt
                    yield site, reply

        return Engine([replace(setup, **self.setup) for setup in setups])


@pytest.mark.parametrize("kind", KINDS)
def test_a_budget_lasts_for_its_runs_and_then_the_model_is_retired(tmp_path, kind):
    made, fresh = private(tmp_path / "p", kind, privacy__secure_sums=True), table("fresh")
    first = made.train()
    assert 4 < first.privacy.epsilon < 7 and first.privacy.runs_left == 1 and "Privacy: ε" in first.notes[-1]
    assert (made.predict(fresh)["prediction"] == fresh["label"]).mean() > 0.85 and first.holdout.auc > 0.85
    again = made.train()
    assert (again.privacy, again.holdout, again.version) == (first.privacy, first.holdout, first.version)

    erasure = made.forget(ids=person(tmp_path, "a", 1))
    receipt = json.dumps(
        json.loads((made.folder / "receipts" / "request-1.json").read_text()), ensure_ascii=False
    )
    assert erasure.exact and "in distribution" in receipt and "0 runs left" in receipt
    assert 7.8 < erasure.details["privacy"]["epsilon"] <= 8 and erasure.after.pooled.auc > 0.85
    assert "0 runs left" in made.report().path.read_text()

    assert made.forget(ids=person(tmp_path, "a", 2)).method == "retire"
    for use in (made.train, lambda: made.predict(fresh), lambda: made.export(tmp_path / "out")):
        with pytest.raises(RefusedError, match="retired"):
            use()
    assert made.forget(sites="b").method == "retire" and made.verify().ok and runs(made, "a") == [2]
    assert not list(made.folder.glob("state/sites/a/noisy*")) and "retired" in made.report().path.read_text()


def test_closed_form_erases_sites_and_classes_for_free_and_a_person_at_their_own_site(tmp_path):
    frames = {site: table(site, 2000, 3) for site in "abcd"}
    made = private(tmp_path / "p", "closed-form", frames=frames)
    made.train()
    made.forget(sites="d"), made.forget(classes="c2"), made.redefine(rename={"c0": "well"})
    assert runs(made) == [1, 1, 1] and made.model().classes == ("well", "c1")
    assert len(SiteFolder(made.folder / "state" / "sites" / "a").read("noisy-statistics")["sums"]) == 2
    fresh = table("fresh")
    assert set(made.predict(fresh, reasons=1)["reason_1"].drop_nulls()) <= {*fresh.columns}
    assert "Privacy" in made.report().path.read_text()
    made.forget(ids=id_list(tmp_path, frames["b"].filter(pl.col("label") == "c0")["person"][:1]))
    assert runs(made) == [1, 2, 1]
    assert made.forget(sites="b").details["privacy"]["epsilon"] == made.train().privacy.epsilon > 7.9


@pytest.mark.parametrize("kind", KINDS)
def test_with_the_secrets_fixed_an_erasure_is_the_same_whatever_the_erased_rows_held(
    tmp_path, monkeypatch, kind
):
    one = private(tmp_path / "one" / "p", kind)
    shutil.copytree(tmp_path / "one", tmp_path / "other")
    settings = tmp_path / "other" / "p" / "unfed.toml"
    settings.write_text(settings.read_text().replace(str(tmp_path / "one"), str(tmp_path / "other")))
    other, ids = Project(settings.parent), [f"a-person-{number:04}" for number in range(20)]
    frame = pl.read_csv(data_file(other, "a"))
    frame.with_columns(x=pl.when(pl.col("person").is_in(ids)).then(1e6).otherwise("x")).write_csv(
        data_file(other, "a")
    )
    one.train(), other.train()
    assert not same(one, other)
    monkeypatch.setattr("secrets.token_hex", lambda size: "ab" * size)
    for made in (one, other):
        made.forget(ids=id_list(tmp_path, ids))
    assert same(one, other)


@pytest.mark.parametrize("kind", KINDS)
def test_queued_requests_share_a_run_and_a_refresh_takes_one(tmp_path, kind):
    made = private(tmp_path / "p", kind, privacy__runs=3, decision__sensitivity=0.99)
    fresh = table("fresh", 1000).filter(pl.col("label") == made.train().positive)
    assert (made.predict(fresh)["prediction"] == fresh["label"]).mean() > 0.93
    for number in (1, 2):
        made.forget(ids=person(tmp_path, "a", number), later=True)
    made.forget(sites="c", later=True)
    assert len(made.forget(pending=True).receipts) == 3 and runs(made, "a") == [2]
    table("a", 1600).write_csv(data_file(made, "a"))
    refreshed = made.refresh()
    assert (
        not any(refreshed.changes.values()) and refreshed.after.pooled.auc > 0.85 and runs(made, "a") == [3]
    )
    assert made.train(settings={"decision.sensitivity": None, "decision.threshold": 0.7}).threshold == 0.7
    table("a", 1700).write_csv(data_file(made, "a"))
    with pytest.raises(RefusedError, match="no run left"):
        made.refresh()


def test_a_crash_never_undercharges_and_resuming_is_free(tmp_path):
    engine = Recording()
    made = private(tmp_path / "p", engine=engine)
    engine.dies = lambda task: isinstance(task, PrivateTrain) and task.round == 2
    with pytest.raises(KeyboardInterrupt):
        made.train()
    assert runs(made) == [1, 1, 1]
    lost, engine.dies = engine.replies[-1][2], lambda task: False
    made.train()
    [resent] = [r for site, t, r in engine.replies if site == "a" and getattr(t, "round", 0) == 2][1:]
    assert runs(made) == [1, 1, 1] and (resent.arrays["update 0"] == lost.arrays["update 0"]).all()


def test_a_reply_that_comes_out_otherwise_gets_new_noise_and_is_charged(tmp_path, monkeypatch):
    engine = Recording()
    made = private(tmp_path / "p", engine=engine, training__rounds=1)
    engine.dies = lambda task: isinstance(task, PrivateTrain)
    with pytest.raises(KeyboardInterrupt):
        made.train()
    monkeypatch.setattr("unfed.families.neural.site.private_sgd._RATE_FACTOR", 0.1399)
    with pytest.raises(KeyboardInterrupt):
        made.train()
    first, second = (r.arrays["update 0"] for _, task, r in engine.replies if isinstance(task, PrivateTrain))
    assert runs(made, "a") == [2] and np.corrcoef(first, second)[0, 1] < 0.9


def test_the_noise_of_two_runs_is_unrelated_and_the_secret_is_replaced(tmp_path):
    engine = Recording()
    made = private(tmp_path / "p", "closed-form", engine=engine, privacy__runs=3)
    made.train()
    secret = budget(made, "a")["secret"]
    made.forget(ids=person(tmp_path, "a", 1))
    assert budget(made, "a")["secret"] != secret and not budget(made, "a")["sent"]
    before, after = (
        r.arrays["grams"] for s, t, r in engine.replies if s == "a" and isinstance(t, NoisyStatistics)
    )
    # One row adds at most 1 to an entry.
    assert np.abs(before - after)[:, :-1].mean() > 3


def test_nothing_that_a_site_sends_without_noise_depends_on_a_persons_rows(tmp_path):
    """Two sites with the same noisy counts, of which one has a further person with many rows."""
    replies = []
    made = private(tmp_path / "one" / "p")
    shutil.copytree(made.folder, tmp_path / "copy")
    for extra in (0, 40):
        frame = table("a", 1500)
        pl.concat([frame, frame[:extra].with_columns(person=pl.lit("stranger"))]).write_csv(
            data_file(made, "a")
        )
        shutil.rmtree(made.folder), shutil.copytree(tmp_path / "copy", made.folder)
        opened = Project(made.folder, engine=(engine := Recording(independent=True, min_group=10)))
        opened.train(), opened.understood, opened.forget(sites="c")
        # A keyed hash of the rows tells nothing to someone without the key.
        sent = [(site, reply) for site, task, reply in engine.replies if not task.private]
        replies.append([(s, (r.trains, r.forgets) if isinstance(r, Offer) else r) for s, r in sent])
    assert replies[0] == replies[1] and any(isinstance(reply, SiteStatus) for _, reply in replies[0])


def test_every_task_is_private_or_is_about_no_rows_or_is_refused(tmp_path):
    assert {task.__name__ for task in HANDLERS if task.private} == {
        "PrivateTrain",
        "NoisyStatistics",
        "NoisyScores",
    }
    made = private(tmp_path / "p")
    with made._opener.session() as session:
        site, view = session.federation._exchange.engine._sites["a"].site, session.view()
    others = [
        task for task in HANDLERS if not (task.private or task in (*policy.CONTROL, *policy.WITHOUT_DATA))
    ]
    assert len(others) > 12
    for kind in others:
        object.__setattr__(task := object.__new__(kind), "view", view)
        with pytest.raises(RefusedError, match="has none"):
            policy.admit(site, task)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"training__strategy": "fedkper"}, "DP-SGD"),
        ({"erasure__standbys": True}, "standby"),
        ({"model__kind": "trees"}, "no private form"),
        ({"model__kind": "own_models:with_dropout_and_batch_norm"}, "BatchNorm"),
        ({"model__kind": "closed-form", "model__encoder": "own_models:as_they_are"}, "own encoder"),
    ],
)
def test_what_has_no_private_form_is_refused_at_init(tmp_path, settings, reason):
    with pytest.raises(InputError, match=reason):
        private(tmp_path / "p", **settings)
    assert private(tmp_path / "p", privacy__epsilon=5).train().privacy.limit == 5


def test_a_plan_can_not_be_changed_dropped_or_added_later(tmp_path):
    made = private(tmp_path / "p")
    made.train()
    for change, message in (
        ({"privacy.epsilon": 9}, "fixed at"),
        ({"privacy.epsilon": None}, "only under differential privacy"),
        ({"privacy.runs": 9}, "planned for"),
        ({"training.rounds": 3}, "planned for"),
    ):
        with pytest.raises((RefusedError, InputError), match=message):
            made.train(settings=change)
    for refused in (
        lambda: made.forget(sites="a", method="finetune"),
        lambda: made.forget(sites="a", audit="full"),
        lambda: made.compare(sites="a"),
        made.compare_strategies,
        made.evaluate,
    ):
        with pytest.raises(RefusedError, match="no private form"):
            refused()
    assert made.evaluate(table("fresh")).pooled.auc > 0.85 and runs(made) == [1, 1, 1]
    with pytest.raises((RefusedError, InputError), match="described without noise"):
        project(tmp_path / "q").train(settings={"privacy.epsilon": 8, "training.strategy": "fedavg"})


def test_a_site_that_has_lost_its_budget_gets_no_new_one_and_blocks_no_erasure(tmp_path):
    made = private(tmp_path / "p")
    made.train()
    (made.folder / "state" / "sites" / "c" / "budget.safetensors").unlink()
    with pytest.raises(RefusedError, match="no privacy budget"):
        _ = Project(made.folder).understood
    with pytest.raises(InputError, match=r"(?s)Site c .*no privacy budget.*--accept-missing"):
        made.forget(ids=person(tmp_path, "a", 1))
    assert made.forget(ids=person(tmp_path, "a", 1), accept_missing=True).method == "retrain"
    assert made.forget(sites="b", method="retire").exact


def test_a_site_that_never_trained_leaves_for_free_and_an_erased_one_can_not_return(tmp_path):
    made = private(tmp_path / "p", privacy__runs=1)
    made.train()
    made.join(write(tmp_path / "late", {"d": table("d", 1500)}))
    assert "nothing of d yet" in " ".join(made.train().notes)
    assert made.forget(sites="d").method == "standby" and made.train().holdout.auc > 0.8
    with pytest.raises((RefusedError, InputError), match="erased"):
        made.join(write(tmp_path / "again", {"z": table("d", 1500)}))


def test_the_way_of_reading_is_fixed_and_a_rare_label_or_a_row_of_data_shows_nowhere(tmp_path):
    frames = {site: table(site, 1500) for site in "ab"}
    frames["a"][7, "label"] = "rare"
    made = private(tmp_path / "p", frames=frames)
    assert made.train().holdout.auc > 0.8 and made.train().new_rounds == 0
    made.forget(ids=person(tmp_path, "a", 7))
    assert b"rare" not in (made.folder / "state" / "sites" / "a" / "roster.safetensors").read_bytes()
    settings = made.folder / "unfed.toml"
    settings.write_text(settings.read_text().replace("[data]", '[data]\nmissing = ["0.5"]'))
    with pytest.raises(InputError, match=r"data\.missing is fixed"):
        made.train()

    setup = SiteSetup("a", data_file(made, "a"), tmp_path / "own", independent=True, max_epsilon=8)
    cells = [*map(str, frames["a"].row(0))]
    asked = replace(describing(label=cells[-1], id=cells[0]), privacy=plan_of(made.settings))
    reply = wire.decode(Gate(setup, tmp_path / "log", tmp_path / "erased").answer(wire.encode(asked)))
    assert isinstance(reply, RefusedError) and "has no column" in str(reply)


def test_no_status_shows_whether_somebody_has_a_guessed_label(tmp_path):
    frames = {site: table(site, 1500) for site in "ab"}
    frames["a"][7, "label"] = "rare"
    made = private(tmp_path / "p", "closed-form", frames=frames, privacy__runs=1)
    made.train()
    with made._opener.session() as session:
        view = session.view()
        views = [
            replace(view, classes_of=view.classes_of | {guess: to})
            for to in (None, "c0")
            for guess in ("rare", "other")
        ]
        statuses = [session.federation.each({"a": GetStatus(one)})["a"] for one in views]
    assert statuses[0] == statuses[1] and statuses[2] == statuses[3] and statuses[0].spent.can_run


def test_too_few_people_are_told_so(tmp_path):
    with pytest.raises(RefusedError, match="too few people"):
        private(tmp_path / "p", frames={"a": table("a", 150)}, privacy__epsilon=1)


def test_an_operator_caps_the_budget(tmp_path):
    with pytest.raises(RefusedError, match="at most 3"):
        private(tmp_path / "p", engine=Recording(max_epsilon=3))
    with pytest.raises(RefusedError, match="only under differential privacy"):
        project(tmp_path / "q", engine=Recording(max_epsilon=3))


def test_a_value_that_one_person_has_in_many_rows_is_not_named(tmp_path):
    frames = {
        site: table(site, 1500).with_columns(town=pl.lit(" Leeds"), x=pl.col("x").round(2)) for site in "ab"
    }
    regular = frames["a"][:1000].with_columns(person=pl.lit("regular"), town=pl.lit("Little Snoring"))
    frames["a"] = pl.concat([frames["a"], regular])
    frames["b"] = frames["b"].with_columns(
        pl.col(pl.Float64).cast(pl.String).str.replace(".", ",", literal=True)
    )
    frames["b"] = frames["b"].with_columns(
        town=pl.when(pl.int_range(1500) < 700).then(pl.lit("York")).otherwise("town")
    )
    made = private(tmp_path / "p", frames=frames)
    schema = made.settings.data
    assert (
        schema.categories["town"] == ("Leeds", "York") and abs(made.understood.sites["a"]["rows"] - 1501) < 50
    )
    assert (schema.sites["a"].decimal, schema.sites["b"].decimal) == (".", ",") and "x" in schema.histograms


@pytest.mark.parametrize("kind", ["cnn", "closed-form"])
def test_images(tmp_path, kind):
    settings = {"privacy__epsilon": 30, "privacy__runs": 1, "training__rounds": 1, "model__kind": kind}
    assert image_project(tmp_path / "p", rows=600, **settings).train().holdout.accuracy > 0.5


def test_a_site_that_can_not_see_its_budget_sends_nothing_and_confirms_no_purge(tmp_path, monkeypatch):
    made, stat = private(tmp_path / "p"), os.stat
    folder = made.folder / "state" / "sites" / "a"
    gate = Gate(SiteSetup("a", data_file(made, "a"), folder), tmp_path / "log", tmp_path / "erased")

    def failing(path, **options):
        if str(path).startswith(str(folder)):
            raise OSError(errno.EIO, "Input/output error")
        return stat(path, **options)

    monkeypatch.setattr(os, "stat", failing)
    for task in (describing("label", "person"), Purge(True, (), (), ())):
        assert isinstance(wire.decode(gate.answer(wire.encode(task))), RefusedError)
