"""A replay resumes from the last checkpoint that it would pass through, and ends on the same bits as one from zero."""

import itertools
import json
import random
import shutil
from pathlib import Path

import polars as pl
import pytest
import safetensors.numpy
from consortium import Consortium
from made_up import data_file, entries, interrupted, release_0_1, same, table, tables, trained, write

from unfed import Project
from unfed.families.neural.tasks import Train

NO_STANDBYS = {"erasure__standbys": False}
PEOPLE = [f"a-person-{at:04}" for at in range(15)]
_copies = itertools.count()


def version(made):
    return entries(made, "version")[-1]


def held(made):
    return [(one["rounds"], "".join(one["model"]["sites"])) for one in version(made)["checkpoints"]]


def tensor(made, file):
    return made.folder / "state" / "tensors" / f"{file}.safetensors"


def train_on(made, rounds=2, **how):
    settings = {"training.rounds": version(made)["rounds"] + rounds, **how.pop("settings", {})}
    return made.train(settings=settings, **how)


def join(made, names, classes=2, rounds=2, **how):
    made.join(write(made.folder.with_name(f"{made.folder.name}-data"), tables(names, classes)))
    return train_on(made, rounds, **how)


def grown(folder, founders="ab", later="cd", classes=2, **settings):
    """Two rounds of the founders, and two more after each join."""
    made = trained(folder, tables(founders, classes), training__rounds=2, **NO_STANDBYS | settings)
    for site in later:
        join(made, site, classes)
    return made


def without_checkpoints(made):
    copy = Project(shutil.copytree(made.folder, made.folder.with_name(f"copy-{next(_copies)}")))
    for one in version(copy)["checkpoints"]:
        tensor(copy, one["model"]["file"]).unlink()
    return copy


def log_of(made):
    kept = version(made)["kept"]
    bundles = [safetensors.numpy.load_file(tensor(made, file)) for file in kept["files"]]
    return kept["first_round"], {name: held.tobytes() for one in bundles for name, held in one.items()}


def resumed_after(made, **request):
    """Retrains, holds the result against a replay from round zero, and says which rounds it skipped."""
    from_zero = without_checkpoints(made)
    whole, erasure = (one.forget(method="retrain", **request) for one in (from_zero, made))
    assert whole.resumed_after is None and same(made, from_zero) and made.verify().ok
    assert erasure.rounds == whole.rounds - (erasure.resumed_after or 0)
    return erasure.resumed_after


def replayed(made, purpose):
    return [entry["number"] for entry in entries(made, "round") if entry["purpose"] == purpose]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"training__strategy": "fedkper", "training__sites_per_round": 2},
        {"model__kind": "own_models:with_dropout_and_batch_norm"},
        {"privacy__secure_sums": True},
    ],
    ids=["default", "sampled", "own module", "masked"],
)
def test_a_late_joiner_leaves_and_only_its_rounds_are_replayed(tmp_path, settings):
    made = grown(tmp_path / "p", "abc", "d", **settings)
    assert held(made) == [(2, "abc")]
    assert made.forget(sites="d").resumed_after == 2 and replayed(made, "retrain") == [3, 4]
    assert same(made, trained(tmp_path / "never", tables("abc"), training__rounds=4, **settings))
    assert held(made) == [] and made.verify().ok


def test_a_late_joiners_standby_is_the_model(tmp_path):
    made = trained(tmp_path / "p", tables("ab"), training__rounds=2)
    assert join(made, "cd").standbys == [*"abcd"] and not replayed(made, "standbys")
    assert made.forget(sites="c").method == "standby"
    never = trained(tmp_path / "never", tables("ab"), training__rounds=2, **NO_STANDBYS)
    join(never, "d")
    assert same(made, never)


def test_standbys_are_rebuilt_from_checkpoints_and_renew_those_that_were_purged(tmp_path):
    made = grown(tmp_path / "p", "ab", "cd", erasure__standbys=True)
    never = grown(tmp_path / "never", "b", "c")
    train_on(never)
    assert made.forget(sites="a").method == "standby" and held(made) == []
    made.train()
    assert held(made) == [(2, "b"), (4, "bc")]
    tensor(made, version(made)["standbys"]["d"]["file"]).unlink()
    before = len(replayed(made, "standbys"))
    made.train()
    assert replayed(made, "standbys")[before:] == [5, 6]
    assert made.forget(sites="d").method == "standby" and same(made, never)


@pytest.mark.parametrize(
    ("leavers", "skipped", "left"),
    [
        ("e", 6, [(2, "ab"), (4, "abc")]),
        ("d", 4, [(2, "ab"), (6, "abc")]),
        ("ce", 2, [(4, "ab")]),
        ("a", None, [(2, "b"), (4, "bc"), (6, "bcd")]),
        ("ab", None, [(4, "c"), (6, "cd")]),
    ],
)
def test_of_several_joins_it_takes_the_last_that_is_clean(tmp_path, leavers, skipped, left):
    made = grown(tmp_path / "p", "ab", "cde")
    before = {one["model"]["file"]: one for one in version(made)["checkpoints"]}
    assert resumed_after(made, sites=[*leavers]) == skipped and held(made) == left
    for one in before.values():
        if {*leavers} & {*one["model"]["sites"]}:
            assert not any(
                tensor(made, file).exists() for file in (one["model"]["file"], *one["kept"]["files"])
            )
    # Those that it made as it passed serve the next request.
    last = max({*"cde"} - {*leavers})
    assert resumed_after(made, sites=last) == left[-1][0]


@pytest.mark.parametrize("request_", [{"ids": PEOPLE}, {"classes": "c2"}], ids=["people", "class"])
@pytest.mark.parametrize("method", ["retrain", "finetune"])
def test_people_and_classes_taint_every_checkpoint(tmp_path, request_, method):
    made = grown(tmp_path / "p", classes=3)
    files = [
        file for one in version(made)["checkpoints"] for file in (one["model"]["file"], *one["kept"]["files"])
    ]
    plan = made.forget(**request_, method=method, dry_run=True)
    erasure = made.forget(**request_, method=method, override="a test")
    assert "the checkpoints after rounds 2, 4" in {*plan.purged} & {*erasure.purged}
    assert erasure.resumed_after is None and not any(tensor(made, file).exists() for file in files)
    assert resumed_after(made, sites="d") == (4 if method == "retrain" else None)


def test_one_label_of_several_is_erased(tmp_path):
    def rows(site):
        frame = table(site)
        return frame.drop("label").with_columns(p=pl.col("x") > 0, q=pl.col("y") > 0, r=pl.col("noise") > 0)

    paths = write(tmp_path / "data", {site: rows(site) for site in "abc"})
    late, settings = {"c": paths.pop("c")}, {"training.rounds": 2, "erasure.standbys": False}
    made = Project.init(tmp_path / "p", paths, label=[*"pqr"], id="person", settings=settings)
    made.train()
    made.join(late)
    train_on(made)
    made.forget(classes="q", method="retrain")
    assert resumed_after(made, sites="c") == 2


def test_an_approximate_erasure_is_made_exact_from_the_checkpoint_before_the_join(tmp_path):
    made = grown(tmp_path / "p")
    made.forget(sites="c", method="finetune", override="a test")
    join(made, "e")
    assert held(made) == [(2, "ab")]
    assert resumed_after(made, sites="c") == 2 and version(made)["model"]["residue"] == []


def away(made, site):
    path = data_file(made, site)
    return lambda moved=path.rename(path.with_suffix(".away")): moved.rename(path)  # noqa: B008


def rewrite(made, site, edit):
    edit(pl.read_csv(data_file(made, site))).write_csv(data_file(made, site))


def new_rows(frame):
    return pl.concat([frame, table(f"new{len(frame)}", 30)])


def corrected(frame):
    """As many rows of each class as before."""
    return frame.with_columns(x=pl.when(pl.int_range(pl.len()) < 40).then(pl.col("x") + 1).otherwise("x"))


def an_absence(made):
    back = away(made, "a")
    train_on(made, accept_missing=True)
    back()


def a_request_that_is_withdrawn(made):
    made.forget(ids=PEOPLE, later=True)
    train_on(made)
    made.withdraw(1)


def data_that_was_accepted(made):
    rewrite(made, "a", corrected)
    train_on(made, accept_changed=True)


def data_that_was_replayed(made):
    rewrite(made, "a", corrected)
    train_on(made, 0, accept_changed=True)


def a_refresh(made):
    data_that_was_accepted(made)
    rewrite(made, "b", corrected)
    made.refresh(settings={"training.rounds": 3})


@pytest.mark.parametrize(
    ("event", "skipped"),
    [
        (an_absence, 6),
        (lambda made: train_on(made, settings={"training.lr": 0.01}), 6),
        (lambda made: train_on(made, 0, settings={"decision.threshold": 0.3}), 4),
        (data_that_was_replayed, 4),
        (a_refresh, 3),
        (a_request_that_is_withdrawn, 2),
        (data_that_was_accepted, None),
        (lambda made: made.redefine(rename={"c0": "none"}), None),
        (lambda made: made.redefine(rename={"c0": "none"}, retrain=True), 4),
    ],
)
def test_what_happened_before_the_join_counts_only_if_a_replay_repeats_it(tmp_path, event, skipped):
    made = grown(tmp_path / "p", "ab", "c")
    event(made)
    join(made, "d")
    assert resumed_after(made, sites="d") == skipped


@pytest.mark.parametrize(
    ("site", "edit", "how", "skipped"),
    [
        ("a", new_rows, {}, 4),
        ("a", new_rows, {"accept_changed": True}, None),
        ("a", corrected, {}, None),
        ("c", corrected, {}, 2),
        ("c", lambda frame: frame[5:], {}, 2),
        ("c", corrected, {"accept_changed": True}, 2),
        ("a", None, {"accept_missing": True}, None),
        ("c", None, {"accept_missing": True}, 2),
        ("a", lambda frame: frame, {"settings": {"audit.min_group": 25}}, None),
    ],
)
def test_it_goes_back_as_far_as_the_data_differs_today(tmp_path, site, edit, how, skipped):
    made = grown(tmp_path / "p")
    rewrite(made, site, edit) if edit else away(made, site)
    assert resumed_after(made, sites="d", **how) == skipped


def test_a_checkpoint_of_data_that_was_accepted_with_it_holds_until_the_next_change(tmp_path):
    made = grown(tmp_path / "p", "ab", "cde")
    rewrite(made, "a", corrected)
    assert resumed_after(made, sites="e", accept_changed=True) is None
    assert resumed_after(made, sites="d") == 4
    rewrite(made, "a", corrected)
    assert resumed_after(made, sites="c", accept_changed=True) is None


def test_a_checkpoint_without_rows_that_went_unrecorded_is_not_kept(tmp_path):
    made = grown(tmp_path / "p")
    rewrite(made, "a", lambda frame: frame[20:])
    made.forget(sites="d")
    tables()["a"].write_csv(data_file(made, "a"))
    assert resumed_after(made, sites="c") is None


def test_another_request_that_is_pending_taints_what_its_data_trained(tmp_path):
    made = grown(tmp_path / "p", "ab", "cde")
    interrupted(made, sites="d")
    assert resumed_after(made, sites="e") == 4
    made.forget(ids=PEOPLE, later=True)
    assert resumed_after(made, sites="d") is None


def test_a_site_that_was_missing_comes_back_from_its_checkpoint(tmp_path):
    made, never = grown(tmp_path / "p"), grown(tmp_path / "never", "b", "cd")
    back = away(made, "d")
    made.forget(sites="a", accept_missing=True)
    back()
    made.train()
    assert replayed(made, "replay") == [3, 4, 5, 6] and same(made, never)


@pytest.mark.parametrize("allows", [("absences", "sampling"), ("absences",)], ids=["consent", "withdrawn"])
def test_under_masks_with_a_dropout_and_sampling(tmp_path, allows):
    settings = {"training__sites_per_round": 3, "deployment__quorum": 0.5, "training__rounds": 3}
    projects = []
    for name in ("joined", "never"):
        sites = Consortium("absences", "sampling")
        sites.loses = lambda site, task: site == "a" and isinstance(task, Train) and task.round == 2
        made = trained(tmp_path / name, tables("abcd"), engine=sites, **settings)
        assert any(entry.get("void") for entry in entries(made, "round"))
        sites.dead, sites.loses = set(), lambda site, task: False
        join(made, "e") if name == "joined" else train_on(made)
        projects.append((made, sites))
    [(made, sites), (never, others)] = projects
    sites.allows = others.allows = allows
    erasure = made.forget(sites="e")
    if "sampling" in allows:
        assert erasure.resumed_after == 3 and same(made, never)
    else:
        assert erasure.resumed_after is None and not same(made, never)


def test_a_founder_that_played_alone_is_not_said_to_do_so_again(tmp_path):
    made = trained(tmp_path / "p", tables("a"), training__rounds=2, privacy__secure_sums=True)
    for site in "bc":
        join(made, site)
    quick, full = (made.forget(sites="c", audit=depth, dry_run=True).notes for depth in ("quick", "full"))
    assert "no mask" in " ".join(full) and "no mask" not in " ".join(quick)


@pytest.mark.parametrize(
    "settings", [{"model__kind": "closed-form"}, {"privacy__epsilon": 8.0, "privacy__runs": 3}], ids=str
)
def test_fits_from_nothing_and_private_runs_have_none(tmp_path, settings):
    made = trained(tmp_path / "p", tables("ab"), training__rounds=2, **settings)
    made.join(write(tmp_path / "late", tables("c")))
    made.train()
    made.forget(sites="a")
    assert not any(one["checkpoints"] or "trail" in one["model"] for one in entries(made, "version"))


def test_a_model_of_release_0_1_is_no_checkpoint(tmp_path):
    made = release_0_1(tmp_path, "network")
    made.join(
        write(
            tmp_path / "late",
            {"z": pl.read_csv(made.folder / "c.csv").with_columns(person=pl.format("z{}", "person"))},
        )
    )
    train_on(made, settings={"erasure.standbys": False})
    assert made.forget(sites="z").resumed_after is None


@pytest.mark.parametrize("keep", ["footprints", "updates"])
def test_the_log_of_a_resumed_retrain_is_whole(tmp_path, keep):
    made, never = (
        grown(tmp_path / "p", erasure__keep=keep),
        grown(tmp_path / "never", later="c", erasure__keep=keep),
    )
    train_on(never)
    assert made.forget(sites="d").resumed_after == 4 and log_of(made) == log_of(never)


def test_a_retrain_renews_a_log_of_updates_that_a_checkpoint_lacks(tmp_path):
    made = grown(tmp_path / "p", later="c")
    made.forget(sites="c", settings={"erasure.keep": "updates"})
    assert log_of(made)[0] == 1 and "update/1/a" in log_of(made)[1]


def test_keeping_less_reaches_the_checkpoints_logs(tmp_path):
    made = grown(tmp_path / "p")
    made.train(settings={"erasure.keep": "aggregates"})
    assert len([*tensor(made, "").parent.iterdir()]) == 4  # the model, two checkpoints and the categories
    assert resumed_after(made, sites="d") == 4


@pytest.mark.parametrize("part", ["model", "kept"])
def test_verify_finds_a_damaged_checkpoint_and_nothing_else_stops_at_it(tmp_path, part):
    made = grown(tmp_path / "p")
    last = version(made)["checkpoints"][-1]
    path = tensor(made, last["model"]["file"] if part == "model" else last["kept"]["files"][0])
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    assert str(path) in " ".join(made.verify().problems)
    made.train()
    assert made.verify().ok
    assert resumed_after(made, sites="d") == (2 if part == "model" else 4)


def test_the_budget_counts_only_the_rounds_to_replay_and_plan_and_receipt_name_them(tmp_path):
    made = grown(tmp_path / "p")
    seconds = [entry["seconds"] for entry in entries(made, "round")]
    budget = {"erasure.exact_budget": sum(seconds[3:])}
    assert not made.forget(sites="c", settings=budget, dry_run=True).exact
    plan = made.forget(sites="d", settings=budget, dry_run=True)
    assert plan.method == "retrain" and "after round 4, and replays 2 of the 6" in " ".join(plan.notes)
    assert "the checkpoint after round 4" in plan.purged
    receipt = json.loads(Path(made.forget(sites="d", settings=budget).receipt).read_text())["receipt"]
    assert (receipt["method"]["resumed_after"], receipt["method"]["rounds"]) == (4, 2)
    assert "checkpoint after round 4" in " ".join(receipt["statements"])
    assert "the checkpoint after round 4" in receipt["purge"]["what"]


def test_a_rehearsal_resumes_under_every_seed(tmp_path):
    comparison = grown(tmp_path / "p").compare(sites="d", methods=["retrain"], seeds=2)
    assert [run[-1]["rounds"] for run in comparison.runs] == [2, 2]


@pytest.mark.parametrize("seed", range(4))
def test_random_histories_resume_to_the_bits_of_a_replay_from_zero(tmp_path, seed):
    draw, newcomers = random.Random(seed), iter("defghijklmnopq")
    made = grown(tmp_path / "p", "ab", "c", erasure__standbys=bool(seed % 2))
    late, skipped, changed = ["c"], [], {"accept_changed": True}

    def people():
        return [f"a-person-{at:04}" for at in draw.sample(range(240), 5)]

    def pending():
        request = made.forget(ids=people(), later=True).request
        train_on(made, 1, **changed)
        made.withdraw(request) if draw.random() < 0.5 else made.forget(pending=True, **changed)

    def absence():
        back = away(made, "b")
        train_on(made, 1, accept_missing=True, **changed)
        back()

    events = [
        pending,
        absence,
        lambda: made.forget(ids=people(), method=draw.choice(["auto", "finetune"]), override="a test"),
        lambda: rewrite(made, draw.choice(["b", *late]), draw.choice([new_rows, corrected])),
        lambda: made.forget(sites=late.pop(0), method=draw.choice(["auto", "finetune"]), override="a test"),
        lambda: made.refresh(settings={"training.rounds": 2}),
    ]
    for _ in range(5):
        for _ in range(2):
            late.append(next(newcomers))
            join(made, late[-1], rounds=1, **changed)
            if draw.random() < 0.4:
                draw.choice(events)()
        if late:
            leavers = draw.sample(late, min(len(late), draw.choice([1, 1, 2])))
            late[:] = [site for site in late if site not in leavers]
            skipped.append(resumed_after(made, sites=leavers, accept_changed=draw.random() < 0.3))
    assert any(skipped)
