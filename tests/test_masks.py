"""Masked sums: the same models as without, nothing unmasked on the wire, and sites that hold the coordinator to it."""

import logging
from dataclasses import replace
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from consortium import Consortium, Restarting
from hypothesis import given
from hypothesis import strategies as st
from made_up import data_file, entries, id_list, interrupted, project, same, table, tables, trained, write

from unfed import InputError, Project, RefusedError
from unfed.config import file as config_file
from unfed.families.neural.tasks import Train
from unfed.protocol.fixed_point import FINE, UPDATE, WHOLE, WIDE
from unfed.protocol.masking import AgreeKeys, Masked, OfferKey
from unfed.protocol.sums import Contribution, Masking, Quantity, SumTask, Totals
from unfed.protocol.view import Rows
from unfed.site import shares
from unfed.site.masks import stream
from unfed.site.masks.peers import Peers
from unfed.site.state.folder import SiteFolder


def in_round(number, victim):
    return lambda site, task: site == victim and isinstance(task, Train) and task.round == number


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("plain") / "p")


class Numbers(SumTask):
    quantities = None


@given(
    st.sampled_from([WHOLE, UPDATE, FINE, WIDE]),
    st.lists(st.lists(st.floats(-1e11, 1e11), min_size=3, max_size=3), min_size=1, max_size=5),
)
def test_masks_cancel_to_the_very_total_of_a_plain_sum(precision, rows):
    part = Numbers(None, masking=Masking(1, {}, wide=True))
    vars(part)["quantities"] = quantities = {"x": Quantity((3,), precision)}
    sites = [str(at) for at in range(len(rows))]
    shared = {pair: bytes([at]) * 32 for at, pair in enumerate(combinations(sites, 2))}
    summed, expected, totals = np.zeros(part.masked_length, np.int64), Totals(quantities), Totals(quantities)
    for site, row in zip(sites, rows, strict=True):
        bare = stream.quantised(part, {"x": np.array(row)})
        own = {peer: shared[min(site, peer), max(site, peer)] for peer in sites if peer != site}
        stream.add_masks(words := bare.copy(), site, own, b"one sum")
        assert not own or (words != bare).all()
        summed += words
        expected.add({"x": np.array(row)})
    totals.add_words(part.words_in(summed))
    assert summed[-1] == 0 and totals["x"].tobytes() == expected["x"].tobytes()


@pytest.mark.parametrize("kind", ["mlp", "closed-form", "own_models:with_dropout_and_batch_norm"])
def test_masked_training_and_erasures_equal_plain_ones_and_nothing_is_sent_unmasked(tmp_path, kind):
    frames = tables("abcd", 3)
    frames["d"] = frames["d"].filter(pl.col("label") != "c1")
    sites, settings = Consortium(), {"model__kind": kind, "training__rounds": 2}
    masked = project(tmp_path / "masked", frames, sites, **settings)
    bare = project(tmp_path / "bare", frames, erasure__standbys=False, **settings)
    assert masked.train().privacy.secure_sums and not bare.train().privacy.secure_sums
    assert same(masked, bare)
    for request in ({"sites": "a"}, {"ids": id_list(tmp_path, ["b-person-0001"])}, {"classes": "c2"}):
        assert "masks do not hide" in " ".join(masked.forget(**request).notes)
        bare.forget(**request)
        assert same(masked, bare)
    assert masked.verify().ok and masked.verify().signatures
    assert not any(isinstance(reply, Contribution) for reply in sites.replies)
    sent = [reply for reply in sites.replies if isinstance(reply, Masked)]
    assert not any(reply.shown.arrays or reply.shown.salt for reply in sent)
    # Unmasked, no word is beyond 2⁵¹.
    words = np.concatenate([words for reply in sent for words in reply.words.values() if not reply.withheld])
    assert (np.abs(words.astype(float)) > 2**52).mean() > 0.998


def test_one_process_can_rehearse_them(tmp_path, plain):
    made = project(tmp_path / "p", privacy__secure_sums=True)
    result = made.train()
    assert result.privacy.secure_sums and not result.standbys and same(made, plain)
    with pytest.raises(RefusedError, match="not every site allows them"):
        made.forget(sites="a", method="llmu-c")
    allowed = trained(tmp_path / "q", privacy__secure_sums=True, privacy__allow="standbys")
    assert allowed.forget(sites="a").method == "standby" and made.forget(sites="a").method == "retrain"
    assert same(made, allowed)


@pytest.mark.parametrize(
    ("setting", "permission"),
    [
        ({"erasure.standbys": True}, "standbys"),
        ({"erasure.keep": "footprints"}, "footprints"),
        ({"training.sites_per_round": 2}, "sampling"),
        ({"deployment.quorum": 0.5}, "absences"),
        ({"privacy.secure_sums": False}, "plain"),
    ],
)
def test_what_would_undo_the_masks_needs_every_operator(tmp_path, monkeypatch, setting, permission):
    sites, setting = Consortium(permission, b=()), setting | {"training.rounds": 2}
    made = project(tmp_path / "p", engine=sites)
    with pytest.raises(RefusedError, match=f"operator of b can agree.*--allow {permission}`"):
        made.train(settings=setting)
    if permission != "absences":  # the site refuses by itself, too
        with (
            monkeypatch.context() as patch,
            pytest.raises(RefusedError, match="Site b: It has not agreed to send"),
        ):
            patch.setattr("unfed.federation.federation.Federation.refusing", lambda *_: [])
            made.train(settings=setting)
    sites.by_site = {}
    made.train(settings=setting)
    bare = project(tmp_path / "bare")
    bare.train(settings=setting)
    assert same(made, bare)


def test_a_round_waits_for_a_site_and_asks_the_same_sites_again(tmp_path, plain, caplog):
    sites = Restarting()
    made = project(tmp_path / "p", engine=sites)
    sites.loses = in_round(2, "b")
    with caplog.at_level(logging.WARNING, "unfed"):
        made.train()
    assert same(made, plain) and "Waiting for b" in caplog.text
    asked = [task.masking for _, task in sites.tasks if isinstance(task, Train) and task.round == 2]
    assert {masking.groups["0"] for masking in asked} == {("a", "b", "c")}
    assert len({masking.counter for masking in asked}) == 2


def test_a_site_that_comes_back_with_other_data_stops_the_run(tmp_path):
    sites = Restarting()
    made = project(tmp_path / "p", engine=sites)

    def edits_and_dies(site, task):
        if dies := in_round(2, "b")(site, task):
            table("b")[1:].write_csv(data_file(made, "b"))
        return dies

    sites.loses = edits_and_dies
    with pytest.raises(RefusedError, match="data of b changed"):
        made.train()


def test_a_run_that_gave_up_waiting_resumes(tmp_path, plain):
    sites = Consortium()
    made = project(tmp_path / "p", engine=sites)
    sites.loses = in_round(3, "b")
    with pytest.raises(RefusedError, match="needs every site"):
        made.train()
    sites.dead, sites.loses = set(), lambda site, task: False
    made.train()
    assert same(made, plain)


def test_under_a_quorum_a_spoiled_round_is_skipped_and_replayed_without_new_consent(tmp_path):
    models = []
    for method in ("standby", "retrain"):
        sites = Consortium("absences", "standbys")
        made = project(tmp_path / method, tables("abcd"), sites, deployment__quorum=0.5)
        sites.loses = in_round(2, "b")
        made.train()
        assert [one.get("void") for one in entries(made, "round")] == [None, True, None, None]
        assert sum(isinstance(task, Train) and task.round == 2 for _, task in sites.tasks) == 4
        sites.dead, sites.loses, sites.allows = set(), lambda site, task: False, ()
        made.forget(sites="d", method=method)
        models.append(made)
    assert same(*models)


def test_a_dead_site_blocks_no_erasure(tmp_path):
    sites = Consortium()
    made = trained(tmp_path / "p", tables("abcd", 3), engine=sites)
    sites.dead = {"c", "d"}
    with pytest.raises(InputError, match="--accept-missing"):
        made.forget(sites="d")
    with pytest.raises(RefusedError, match=r"without c .*operators of a, b can agree.*--allow absences"):
        made.forget(sites="d", accept_missing=True)
    sites.allows = ("absences",)
    assert "and what c did" in " ".join(made.forget(sites="d", accept_missing=True).notes)
    sites.allows = ()
    made.forget(sites="c")
    assert same(made, trained(tmp_path / "q", tables("ab", 3)))


def test_a_replay_uses_the_cohorts_from_before_a_join(tmp_path):
    both = [trained(tmp_path / name, engine=engine) for name, engine in (("p", Consortium()), ("q", None))]
    for made in both:
        made.join(write(tmp_path / "late", {"d": table("d")}))
        made.train(settings={"training.rounds": 6})
        made.forget(sites="a", method="retrain")
    assert same(*both)


def test_a_round_without_a_site_whose_request_was_withdrawn_can_be_replayed(tmp_path):
    made = trained(tmp_path / "p", tables("abcd"), engine=(sites := Consortium()), training__rounds=1)
    interrupted(made, sites, sites="c")
    made.train(settings={"training.rounds": 2})
    made.withdraw(1)
    assert made.forget(sites="a").exact


def test_neither_a_leaver_with_a_new_key_nor_lack_of_consent_to_sampling_holds_up_an_erasure(tmp_path):
    sites = Consortium("sampling")
    made = trained(tmp_path / "p", tables("abcd"), engine=sites, training__sites_per_round=2)
    sites.allows = ()
    sites.lose_state("d")
    assert "every site in each round" in " ".join(made.forget(sites="d", dry_run=True).notes)
    made.forget(sites="d")
    assert same(made, trained(tmp_path / "q", training__strategy="fedavg"))


def test_a_founder_that_is_left_alone_is_named(tmp_path):
    made = trained(tmp_path / "p", tables("ab"), engine=Consortium(), training__rounds=1)
    made.join(write(tmp_path / "late", {"c": table("c")}))
    made.train(settings={"training.rounds": 2})
    assert "only b was left" in " ".join(made.forget(sites="a").notes)


def test_a_site_that_never_finished_joining_can_be_dropped_with_consent(tmp_path):
    sites = Consortium()
    made = project(tmp_path / "p", engine=sites)
    sites.loses = in_round(1, "c")
    with pytest.raises(RefusedError, match="needs every site"):
        made.train()
    config_file.remove_site(made.folder, "c")
    with pytest.raises(RefusedError, match=r"leaves out c.*--allow absences"):
        made.train()
    sites.allows = ("absences",)
    assert made.train().rounds == 4


def test_what_one_site_alone_would_show_needs_its_consent(tmp_path):
    sites = Consortium()
    made = trained(tmp_path / "p", engine=sites, training__rounds=1, audit__references=2)
    with pytest.raises(RefusedError, match=r"rehearsal.*operators of a, b, c .*--allow alone"):
        made.compare(sites="c", methods=["finetune"])
    erasure = made.forget(sites="c", audit="full")
    assert erasure.forget_accuracy is None and "--allow alone" in erasure.evidence.tests[-1].why
    sites.allows = ("alone",)
    assert made.compare(sites="b", methods=["finetune"]).rows[0]["mia_auc"] > 0


def test_weights_too_large_for_one_word_are_sent_in_two(tmp_path, monkeypatch):
    monkeypatch.setattr("unfed.families.neural.strategies.fedavg.FedAvg.weight", lambda *_: 2.0**40)
    sites = Consortium()
    assert same(trained(tmp_path / "p", engine=sites), trained(tmp_path / "q"))
    assert {task.masking.wide for _, task in sites.tasks if isinstance(task, Train)} == {False, True}


def smaller_cohort(site, task):
    if not isinstance(task, Train) or site == "c":
        return task
    return replace(task, masking=replace(task.masking, groups={"0": ("a", "b")}))


def smaller_roster(site, task):
    if not isinstance(task, OfferKey):
        return task
    return replace(task, roster=replace(task.roster, left=("c",) * (site == "a")))


def reused_counter(site, task):
    if not isinstance(task, SumTask):
        return task
    return replace(task, masking=replace(task.masking, counter=0))


def swapped_key(site, task):
    if not isinstance(task, AgreeKeys) or site == "c":
        return task
    return AgreeKeys(task.offers | {"c": replace(task.offers["c"], key=task.offers["a"].key)})


def differing_model(site, task):
    if not isinstance(task, Train) or site != "c":
        return task
    [lane] = task.lanes
    return replace(task, lanes=(replace(lane, model=lane.model.moved(np.array([1e-3]))),))


@pytest.mark.parametrize(
    ("alter", "message"),
    [
        (smaller_cohort, "not agreed to send sums that leave out one site"),
        (smaller_roster, "has not signed for this roster"),
        (reused_counter, "refused to use a mask again"),
        (swapped_key, "a key that c has not signed"),
        (differing_model, "masks did not cancel"),
    ],
)
def test_sites_notice_a_coordinator_that_departs_from_the_protocol(tmp_path, alter, message):
    sites = Consortium()
    made = trained(tmp_path / "p", engine=sites, training__rounds=1)
    before, sites.alter = made.model().weights, alter
    with pytest.raises(RefusedError, match=message):
        made.train(settings={"training.rounds": 2})
    assert (Project(made.folder).model().weights == before).all()


def test_a_member_can_not_be_dropped_or_impersonated(tmp_path):
    sites = Consortium()
    made = trained(tmp_path / "p", engine=sites, training__rounds=1)
    peers = [Peers(SiteFolder(sites.setups[site].folder)) for site in "abc"]
    assert len({one.fingerprint for one in peers}) == 1
    roster = next(task.roster for _, task in sites.tasks if isinstance(task, OfferKey))
    with pytest.raises(RefusedError, match="leaves out c"):
        peers[0].accept(replace(roster, members=("a", "b")), {})

    sites.lose_state("c")
    with pytest.raises(RefusedError, match=r"knows c by another key.*--new-key c"):
        made.train(accept_changed=True)
    for one in peers[:2]:
        one.expect_new_key("c")
    made.train(settings={"training.rounds": 2})
    assert Peers(SiteFolder(sites.setups["a"].folder)).fingerprint != peers[2].fingerprint


@given(
    st.integers(20, 3000),
    st.lists(st.tuples(st.integers(1, 3000), st.integers(0, 9)), min_size=2, max_size=2),
)
def test_no_two_shares_of_rows_differ_by_less_than_a_group(count, asks):
    hashes = np.random.default_rng(count).integers(2**63, size=count).astype(np.uint64)
    one, other = ({*shares.of(hashes, Rows(limit=limit, page=page), 10)} for limit, page in asks)
    for group in (one, one - other, one & other, {*range(count)} - one):
        assert not 0 < len(group) < 10
