"""Data that changes: `refresh` takes it in, and an erasure does not."""

import shutil
from collections import Counter

import numpy as np
import polars as pl
import pytest
from changing import (
    every_family,
    here_and_deployed,
    new_project,
    own_engines_are_deployments,  # noqa: F401
    receipts,
)
from hypothesis import given
from hypothesis import strategies as st
from made_up import QUICK, data_file, entries, interrupt, same, table, tables, trained, write

from unfed import InputError, Project, RefusedError
from unfed.erasure import purge
from unfed.protocol.messages import Changes
from unfed.site.changes import RowHashes, compare

ROW = pl.int_range(pl.len())


def edited(frame):
    """5 rows removed, 20 labels and 3 numbers corrected, and 12 new cases."""
    other_label = pl.when(pl.col("label") == "c0").then(pl.lit("c1")).otherwise(pl.lit("c0"))
    frame = frame.with_columns(
        label=pl.when(ROW.is_between(5, 24)).then(other_label).otherwise("label"),
        x=pl.when(ROW.is_between(25, 27)).then(pl.col("x") + 1).otherwise("x"),
    )
    return pl.concat([frame.slice(5), table("new", 12)])


def row_hashes(rows):
    """Of (person, input, label) triples."""
    person, cell, label = np.array(rows, np.uint64).reshape(-1, 3).T
    return RowHashes(100 * person + 10 * cell + label, 10 * person + cell, person)


ROWS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2), st.integers(0, 1)), max_size=12)


@given(ROWS, ROWS)
def test_the_rows_kept_are_those_that_both_files_have(today, then):
    untrained, changes = compare(row_hashes(today), row_hashes(then))
    shared = Counter(today) & Counter(then)
    assert Counter(row for row, new in zip(today, untrained, strict=True) if not new) == shared
    assert changes.added + changes.corrected == len(today) - shared.total()
    assert changes.removed + changes.corrected == len(then) - shared.total()
    assert compare(row_hashes(then), row_hashes(today))[1] == Changes(
        changes.removed, changes.added, changes.corrected
    )


def test_without_an_id_only_a_new_label_is_a_correction():
    then = [(0, 1, 0), (0, 2, 0), (1, 1, 0), (2, 1, 0), (2, 1, 0)]
    today = [(0, 1, 1), (0, 3, 0), (1, 2, 0), (2, 1, 0), (3, 1, 0)]
    assert compare(row_hashes(today), row_hashes(then))[1] == Changes(added=2, removed=2, corrected=2)


@here_and_deployed
@every_family
def test_a_refresh_equals_a_new_project_without_all_that_was_erased(tmp_path, family, engine):
    frames = tables("abc")
    made = trained(tmp_path / "p", frames, engine=engine, **family)
    made.forget(sites="c")
    made.forget(ids=frames["b"]["person"][:10])
    made.join(write(tmp_path / "later", tables("d")))
    edited(frames["a"]).write_csv(data_file(made, "a"))

    plan, before = made.refresh(dry_run=True), made.log()
    assert plan.changes == {"a": Changes(12, 5, 23), "b": Changes(), "d": Changes(added=360)}
    with pytest.raises(RefusedError, match="Nothing was changed"):
        made.refresh(confirm=lambda plan: False)
    assert made.log() == before

    done = made.refresh()
    today = {"a": edited(frames["a"]), "b": frames["b"].slice(10), **tables("d")}
    fresh = new_project(made, tmp_path / "q", today)
    assert same(made, fresh) and made.history().rounds == fresh.history().rounds
    assert done.after.pooled == fresh.train().holdout != done.before.pooled
    assert made.train().new_rounds == 0 and made.verify().ok
    assert not any(made.refresh(dry_run=True).changes.values())

    # Later erasures replay the refresh's record, not the older one.
    for one in (made, fresh):
        one.forget(sites="b", method="retrain")
    assert same(made, fresh)


def test_a_refresh_makes_an_approximate_erasure_exact_and_renews_the_standbys(tmp_path):
    made = trained(tmp_path / "p", tables("abc"))
    made.forget(sites="c", method="finetune", override="a test")
    plan = made.refresh(dry_run=True, settings={"training.rounds": 2})
    assert "rounds 4 → 2" in " ".join(plan.notes) and "request 1, erased approximately" in " ".join(
        plan.notes
    )
    assert made.refresh().standbys == ["a", "b"]
    assert entries(made, "version")[-1]["model"]["residue"] == []
    assert made.forget(sites="b").method == "standby"
    assert same(made, new_project(made, tmp_path / "q", tables("a")))


@here_and_deployed
def test_a_refresh_leaves_out_pending_data_until_it_is_withdrawn(tmp_path, engine):
    made = trained(tmp_path / "p", tables("abc"), engine=engine)
    whole = made.model().to_bytes()
    made.forget(sites="c", later=True)
    made.refresh()
    assert same(made, new_project(made, tmp_path / "q", tables("ab")))
    made.withdraw(1)
    made.train()
    assert made.model().to_bytes() == whole


def test_a_refresh_needs_every_member_unless_that_is_accepted(tmp_path):
    made = trained(tmp_path / "p", tables("abc"))
    data_file(made, "c").unlink()
    with pytest.raises(InputError, match="--accept-missing"):
        made.refresh()
    assert made.refresh(accept_missing=True).missing_sites == ["c"]
    assert same(made, new_project(made, tmp_path / "q", tables("ab")))


@here_and_deployed
@every_family
def test_an_erasure_leaves_out_and_counts_the_rows_that_changed(tmp_path, family, engine):
    frames = tables("ab")
    made = trained(tmp_path / "p", frames, engine=engine, **family)
    edited(frames["a"]).write_csv(data_file(made, "a"))
    plans = []
    erasure = made.forget(ids=["b-person-0000"], confirm=lambda plan: plans.append(plan) or True)
    assert plans[0].changes == {"a": Changes(12, 5, 23)}
    assert "12 new, 5 removed and 23 corrected" in plans[0].side_effects[0]
    assert receipts(erasure)[0]["changes"] == {"a": {"added": 12, "removed": 5, "corrected": 23}}
    assert plans[0].side_effects[0] in receipts(erasure)[0]["statements"]
    assert same(
        made, new_project(made, tmp_path / "q", {"a": frames["a"].slice(28), "b": frames["b"].slice(1)})
    )
    assert made.refresh(dry_run=True).changes["a"] == Changes(12, 5, 23)
    if engine:
        assert list(made.folder.glob("state/sites/a/personal-*"))


@pytest.mark.parametrize(
    "fault",
    [{}, {"label": pl.lit("unheard of")}, {"x": pl.lit("see notes")}, {"person": pl.lit("B-PERSON-0")}],
    ids=["sound", "label", "cell", "near an erased id"],
)
def test_new_cases_at_one_site_change_nothing_in_anothers_erasure(tmp_path, fault):
    frames = tables("ab")
    made = trained(tmp_path / "p", frames, data__ids="shared", data__exact_ids=False, training__rounds=1)
    made.forget(ids=["b-person-0000"], later=True)
    undisturbed = Project(shutil.copytree(made.folder, tmp_path / "q"))
    undisturbed.forget(pending=True)
    grown = pl.concat([frames["a"], table("new", 12).with_columns(**fault)], how="vertical_relaxed")
    grown.write_csv(data_file(made, "a"))
    assert made.forget(pending=True).changes == {"a": Changes(added=12)}
    assert same(made, undisturbed)


def test_several_labels_change_and_queue_as_one_does(tmp_path):
    def labelled(frame):
        return frame.with_columns(
            label=pl.col("label") == "c1", high=pl.col("y") > 0, wide=pl.col("y").abs() > 1
        )

    frames = tables("ab")
    paths = write(tmp_path / "data", {site: labelled(frame) for site, frame in frames.items()})
    made = Project.init(tmp_path / "p", paths, label=["label", "high", "wide"], id="person", settings=QUICK)
    made.train()
    labelled(edited(frames["a"])).write_csv(paths["a"])
    made.forget(classes="wide", later=True)
    made.forget(ids=["b-person-0000"], later=True)
    assert made.forget(pending=True).changes == {"a": Changes(12, 5, 23)}
    made.refresh()
    fresh = new_project(
        made, tmp_path / "q", {"a": labelled(edited(frames["a"])), "b": labelled(frames["b"].slice(1))}
    )
    fresh.forget(classes="wide", method="retrain")
    assert same(made, fresh)


def test_accepted_changes_reach_the_model_at_once_or_are_announced(tmp_path):
    frames = tables("abc")
    today = frames | {"a": edited(frames["a"])}
    finished, longer = (trained(tmp_path / name, frames) for name in "pq")
    for made in (finished, longer):
        today["a"].write_csv(data_file(made, "a"))
    assert (
        "as the operator accepted: 12 new"
        in longer.forget(sites="c", method="retrain", accept_changed=True, dry_run=True).side_effects[0]
    )

    finished.train(accept_changed=True)
    assert same(finished, fresh := new_project(finished, tmp_path / "r", today))
    assert finished.forget(ids=["b-person-0000"], dry_run=True).side_effects == []
    assert [one.forget(sites="c").method for one in (finished, fresh)] == ["standby"] * 2 and same(
        finished, fresh
    )

    longer.train(accept_changed=True, settings={"training.rounds": 5})
    said = receipts(longer.forget(ids=["b-person-0000"]))[0]["statements"]
    assert "also takes in the changed data of a" in " ".join(said)
    assert longer.forget(ids=["b-person-0001"], dry_run=True).side_effects == []


def test_a_refresh_that_is_cut_short_leaves_the_old_state_or_the_new(tmp_path, monkeypatch):
    frames = tables("ab")
    made = trained(tmp_path / "p", frames)
    old = made.model().to_bytes()
    edited(frames["a"]).write_csv(data_file(made, "a"))
    with pytest.raises(KeyboardInterrupt):
        Project(made.folder, progress=interrupt).refresh()
    assert made.model().to_bytes() == old
    assert made.forget(ids=["b-person-0000"]).changes == {"a": Changes(12, 5, 23)}
    assert not list(made.folder.glob("state/sites/*/staged-*"))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(purge, "purge_sites", lambda session: interrupt(0, 0, 0))
        made.refresh()
    assert made.forget(ids=["b-person-0001"]).changes == {}
    assert same(
        made, new_project(made, tmp_path / "q", {"a": edited(frames["a"]), "b": frames["b"].slice(2)})
    )


def test_a_leaving_sites_rows_do_not_count_as_changed_data(tmp_path):
    erasure = trained(tmp_path / "p").forget(sites="c", method="retrain")
    assert not erasure.changes and not erasure.side_effects
