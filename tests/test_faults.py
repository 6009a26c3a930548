"""Sites that fall silent or answer badly, played by an engine in this process."""

import json
import sqlite3
from dataclasses import replace
from functools import partial

import made_up
import numpy as np
import polars as pl
import pytest
from made_up import entries, id_list, same, tables

from unfed import InputError, Project, RefusedError
from unfed.config.permissions import Permission
from unfed.families.neural.tasks import Train
from unfed.federation.local import LocalEngine
from unfed.protocol.measures import Evaluate, Histograms
from unfed.protocol.messages import Done, Purge
from unfed.protocol.sums import Contribution
from unfed.site.id_hashes import id_hashes
from unfed.site.state.site_state import SiteState
from unfed.store.ledger import Ledger

# test_masks.py has the same for masked sums.
project = partial(made_up.project, privacy__secure_sums=False)


class Weather:
    """Makes engines whose sites sign, and are down or have their replies spoiled as the test says."""

    def __init__(self, **setup):
        self.down = lambda site, task: False
        self.spoil = lambda site, task, reply: reply
        self.setup, self.heard = setup, []

    def __call__(self, setups):
        weather = self

        class Faulty(LocalEngine):
            def run(self, tasks):
                tasks = {site: task for site, task in tasks.items() if not weather.down(site, task)}
                weather.heard += [(site, type(task)) for site, task in tasks.items()]
                for site, reply in super().run(tasks):
                    yield site, weather.spoil(site, tasks[site], reply)

        return Faulty([replace(one, independent=True, **self.setup.get(one.name, {})) for one in setups])

    def outage(self, victim, first, last):
        """From the task of round `first`, which is lost, until round `last` has been played."""
        now = [0]

        def down(site, task):
            now[0] = task.round if isinstance(task, Train) else now[0]
            return site == victim and first <= now[0] < last + isinstance(task, Train)

        self.down = down

    def cut(self, *victims):
        self.down = lambda site, task: site in victims


@pytest.fixture
def weather():
    return Weather()


def attendance(made):
    return [(one["absent"], one.get("silent", [])) for one in entries(made, "round") if "absent" in one]


@pytest.mark.parametrize("sampled", [0, 3])
def test_standby_and_retrain_agree_after_an_outage(tmp_path, sampled):
    models = []
    for method in ("standby", "retrain"):
        weather = Weather()
        settings = {"training__rounds": 6, "training__sites_per_round": sampled}
        made = project(tmp_path / method, tables("abcde"), weather, **settings)
        weather.outage("b", 2, 4)
        assert "Site b missed 3 of these rounds" in " ".join(made.train().notes)
        assert attendance(made) == [([], []), ([], ["b"]), (["b"], []), (["b"], []), ([], []), ([], [])]
        weather.cut()
        made.forget(sites="d", method=method)
        models.append(made)
    assert same(*models)


def test_a_silent_site_keeps_its_place_in_the_sample(tmp_path, weather):
    settings = {"training__sites_per_round": 2, "erasure__standbys": False}
    made = project(tmp_path / "p", tables("abcd"), weather, **settings)
    weather.down = lambda site, task: site == "b" and isinstance(task, Train)
    made.train(settings={"training.rounds": 8})
    sizes = {(len(one["lanes"]["model"]["weights"]), "silent" in one) for one in entries(made, "round")}
    assert sizes == {(1, True), (2, False)}


def test_training_stops_without_a_quorum_and_resumes_to_the_same_model(tmp_path, weather):
    made, calm = project(tmp_path / "p", engine=weather), project(tmp_path / "calm")
    weather.down = lambda site, task: site != "a" and getattr(task, "round", 0) == 3
    with pytest.raises(RefusedError, match=r"(?s)Site b.*Site c.*Round 3 has no quorum"):
        made.train()
    weather.cut()
    made.train(), calm.train()
    assert same(made, calm)


def changed(field, name, how):
    def spoil(reply):
        held = getattr(reply, field)
        return replace(reply, **{field: held | {name: how(held[name])}})

    return spoil


SPOILERS = {
    "type": lambda reply: Done(),
    "empty": lambda reply: Contribution(),
    "lanes": lambda reply: replace(reply, arrays=dict([*reply.arrays.items()][2:])),
    "shape": changed("arrays", "update 1", lambda update: update[1:]),
    "forged": changed("arrays", "update 1", lambda update: update * 2),
    "weight": changed("arrays", "weight 1", lambda weight: weight * 100),
    "negative": changed("figures", "weight", lambda weights: -weights),
    "accuracy": changed("figures", "holdout_accuracy", lambda shares: shares + 1),
    "unsigned": lambda reply: replace(reply, signatures={}),
}


@pytest.mark.parametrize("how", SPOILERS)
def test_a_bad_reply_counts_for_as_much_as_none(tmp_path, how):
    def hit(site, task):
        return site == "b" and getattr(task, "round", 0) == 2

    spoiled, silent = Weather(), Weather()
    spoiled.spoil = lambda site, task, reply: SPOILERS[how](reply) if hit(site, task) else reply
    silent.down = hit
    both = [project(tmp_path / n, engine=w, training__rounds=2) for n, w in (("x", spoiled), ("y", silent))]
    for made in both:
        made.train()
    assert attendance(both[0]) == [([], []), ([], ["b"])] and same(*both)


def test_figures_that_are_not_finite_are_left_out(tmp_path, weather):
    def spoil(site, task, reply):
        hit = site == "b" and isinstance(task, Evaluate)
        return changed("arrays", "loss 0", lambda loss: loss * np.inf)(reply) if hit else reply

    weather.spoil = spoil
    trained = project(tmp_path / "p", engine=weather).train()
    assert trained.sites["b"] is None and np.isfinite(trained.holdout.loss)


@pytest.mark.parametrize("kind", [Histograms, Train])
def test_a_retrain_that_misses_a_site_stops(tmp_path, weather, kind):
    made = project(tmp_path / "p", engine=weather)
    made.train()
    before = made.model().to_bytes()
    weather.down = lambda site, task: site == "b" and isinstance(task, kind)
    with pytest.raises(RefusedError, match=r"(?s)Site b.*needs every site"):
        made.forget(sites="c", method="retrain")
    weather.cut("b")
    with pytest.raises(InputError, match="Site b can't take part"):
        made.forget(sites="c", method="retrain")
    assert made.model().to_bytes() == before


def test_standbys_are_not_rebuilt_while_a_site_is_away(tmp_path, weather):
    made = project(tmp_path / "p", tables("abcd"), weather)
    made.train(), made.forget(sites="d")
    weather.cut("b")
    assert made.train(settings={"training.rounds": 5}).standbys == []
    weather.cut()
    assert made.train().standbys == ["a", "b", "c"]


def test_sites_that_miss_an_erasure_are_unconfirmed_and_purge_before_anything_else(tmp_path, weather):
    made = project(tmp_path / "p", tables("abcd"), weather)
    made.train()
    sites = made.folder / "state" / "sites"
    [stale] = (sites / "b").glob("personal-*")
    weather.cut("b", "d")
    erasure = made.forget(sites="d")

    def stated():
        purge = json.loads((made.folder / "receipts" / "request-1.json").read_text())["receipt"]["purge"]
        return purge["confirmed_by"], [*purge["confirmed_late"]], purge["unconfirmed"]

    assert stated() == (["a", "c"], [], ["b", "d"]) and "unconfirmed at b, d" in " ".join(erasure.notes)
    assert "b has not confirmed it" in made.report(gains=False).path.read_text()
    weather.down, weather.heard = lambda site, task: site in "bd" and isinstance(task, Purge), []
    made.train(settings={"training.rounds": 5})
    assert {site for site, _ in weather.heard} == {"a", "c"} and stale.exists()

    weather.cut()
    weather.heard = []
    made.train(settings={"training.rounds": 6})
    assert [kind for site, kind in weather.heard if site == "d"] == [Purge]
    assert next(kind for site, kind in weather.heard if site == "b") is Purge
    assert not stale.exists() and not (sites / "d").exists()
    assert stated() == (["a", "c"], ["b", "d"], []) and made.verify().ok


def test_a_redefinition_reaches_a_site_that_was_away(tmp_path, weather):
    made = project(tmp_path / "p", engine=weather)
    made.train()
    weather.cut("b")
    made.redefine(rename={"c0": "well"})
    assert entries(made, "unreached")[0]["sites"] == ["b"]
    weather.cut()
    weather.heard = []
    made.train()
    assert weather.heard[0] == ("b", Purge) and made.model("b").classes == ("well", "c1")


def test_one_site_that_has_not_agreed_turns_standbys_off(tmp_path):
    made = project(tmp_path / "p", engine=Weather(b={"allows": frozenset([Permission.PLAIN])}))
    assert made.train().standbys == []
    assert {lane for one in entries(made, "round") for lane in one["lanes"]} == {"model"}


def test_verify_catches_an_update_that_its_site_did_not_sign(tmp_path, weather):
    made = project(tmp_path / "p", engine=weather, erasure__standbys=False)
    made.train()
    assert (made.verify().ok, made.verify().signatures) == (True, 12)
    ledger = Ledger(made.folder / "state" / "ledger.sqlite")
    events = [entry.event for entry in ledger.entries()]
    next(event for event in events if event.kind == "round").main.hashes["b"] = "0" * 64
    with sqlite3.connect(ledger.path) as database:
        database.execute("DELETE FROM entries")
    ledger.append(events)
    assert made.verify().problems == ["Ledger entry 5 holds an update that b did not sign."]


def test_people_entered_at_different_sites_are_erased_as_one_list_would_erase_them(tmp_path, weather):
    made, listed = project(tmp_path / "p", engine=weather), project(tmp_path / "listed")
    made.train(), listed.train()
    people = {"a": ["a-person-0001", "a-person-0002", "nobody"], "c": ["c-person-0003"]}
    for site, ids in people.items():
        state = SiteState(site, made.folder / "state" / "sites" / site)
        state.lists.add_waiting(id_hashes(pl.Series(ids), state.folder.key))
    assert "People wait to be erased at a, c" in " ".join(made.train().notes)
    erasure = made.forget(waiting=True)
    listed.forget(ids=id_list(tmp_path, [*people["a"], *people["c"]]))
    assert (erasure.scope, erasure.people.unmatched) == ("3 people", 1) and same(made, listed)
    with pytest.raises(RefusedError, match="has people waiting"):
        made.forget(waiting=True)


def test_a_list_for_all_sites_must_reach_them_all(tmp_path, weather):
    made = project(tmp_path / "p", engine=weather)
    made.train()
    weather.cut("b")
    with pytest.raises(RefusedError, match="may hold people on the list"):
        Project(made.folder, engine=weather).forget(
            ids=id_list(tmp_path, ["a-person-0001"]), accept_missing=True
        )


def test_the_first_train_after_a_site_is_back_erases_the_categories_that_waited_for_it(tmp_path, weather):
    frames = tables()
    frames["c"] = frames["c"].with_columns(pl.col("colour").replace("red", "mauve"))
    made = project(tmp_path / "p", frames, weather)
    made.train()
    weather.cut("b")
    made.forget(sites="c")
    assert "mauve" in (made.folder / "unfed.toml").read_text()
    weather.cut()
    made.train()
    assert "mauve" not in (made.folder / "unfed.toml").read_text()
