import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import data_file, entries, same, table, tables, trained, write

from unfed import InputError, RefusedError
from unfed.erasure.taxonomy import Change, new_classes
from unfed.store.classes import ClassBook

FINE = tables(classes=4)
LONGER = {"training__rounds": 10}


def relabelled(frames, **names):
    return {site: frame.with_columns(pl.col("label").replace(names)) for site, frame in frames.items()}


def accuracy(made, frame):
    return (made.predict(frame)["prediction"] == frame["label"]).mean()


def test_a_rename_keeps_the_weights_and_the_standbys_and_needs_no_file(tmp_path):
    made = trained(tmp_path / "p", FINE)
    before = made.predict(FINE["a"])
    away = data_file(made, "c").rename(tmp_path / "away.csv")
    assert made.redefine(rename={"C1": "new"}).method == "rename"
    assert made.predict(FINE["a"])["p_new"].equals(before["p_c1"])
    away.rename(data_file(made, "c"))
    assert made.forget(sites="b").method == "standby"
    assert made.model().classes == ("c0", "new", "c2", "c3")


def test_a_merge_needs_no_edit_and_later_retraining_follows_it(tmp_path):
    made = trained(tmp_path / "p", FINE, **LONGER)
    done = made.redefine(merge={"c0": ["c0", "c1"]})
    assert (done.classes, done.rounds, done.exact) == (["c0", "c2", "c3"], 2, False)
    coarse = relabelled(FINE, c1="c0")
    assert accuracy(made, relabelled({"x": table("x", classes=4)}, c1="c0")["x"]) > 0.8
    assert len(entries(made, "redefinition")) == 1 and not entries(made, "version")[-1]["standbys"]

    coarse["a"].write_csv(data_file(made, "a"))  # a site that edits its labels anyway has changed nothing
    made.train()
    made.forget(sites="b")
    assert same(made, trained(tmp_path / "never", {site: coarse[site] for site in "ac"}, **LONGER))


def test_a_split_uses_updated_labels_and_names_the_site_that_lags(tmp_path):
    made = trained(tmp_path / "p", relabelled(FINE, c0="old", c1="old"), **LONGER)
    with pytest.raises(RefusedError, match="No site has training rows labelled 'c0'"):
        made.redefine(split={"old": ["c0", "c1"]})
    write(tmp_path / "p-data", {site: FINE[site] for site in "ab"})
    with pytest.raises(InputError, match="unfed redefine"):
        made.train()
    done = made.redefine(split={"old": ["c0", "c1"]})
    assert list(done.not_updated) == ["c"] and done.changed_sites == ["a", "b"]
    assert accuracy(made, table("x", classes=4)) > 0.75
    assert made.train(settings={"training.rounds": 11}).new_rounds == 1 and made.verify().ok


def test_an_added_class_is_learned_in_one_change_with_a_rename(tmp_path):
    made = trained(
        tmp_path / "p",
        {site: frame.filter(pl.col("label") != "c3") for site, frame in FINE.items()},
        **LONGER,
    )
    write(tmp_path / "p-data", {site: FINE[site] for site in "ab"})
    done = made.redefine(add="c3", rename={"c0": "first"}, settings={"erasure.recovery_rounds": 5})
    assert done.classes == ["first", "c1", "c2", "c3"] and list(done.not_updated) == ["c"]
    assert accuracy(made, table("x", classes=4).filter(label="c3")) > 0.6


def test_a_retrained_merge_is_exact_and_erasing_it_erases_its_parts(tmp_path):
    made = trained(tmp_path / "p", FINE)
    made.redefine(merge={"both": ["c0", "c1"]}, retrain=True)
    assert same(made, trained(tmp_path / "coarse", relabelled(FINE, c0="both", c1="both")))
    made.forget(classes="both")
    rest = {site: frame.filter(pl.col("label").is_in(["c2", "c3"])) for site, frame in FINE.items()}
    assert same(made, trained(tmp_path / "rest", rest))
    with pytest.raises(RefusedError, match="'c1' was erased"):
        made.redefine(add="c1")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (Change(), "Say what changes"),
        (Change(rename={"a": "b"}), "already has a meaning"),
        (Change(split={"a": ["a", "x"]}), "already has a meaning"),
        (Change(merge={"x": ["a", "b", "c"]}), "one class"),
        (Change(merge={"x": ["a", "b"]}, rename={"a": "y"}), "named twice"),
        (Change(rename={"a": "x"}, add=["X"]), "name of its own"),
    ],
)
def test_an_ambiguous_change_is_refused(change, message):
    with pytest.raises((InputError, RefusedError), match=message):
        new_classes(ClassBook.of("abc"), change)


@given(
    st.lists(
        st.tuples(st.sampled_from(["merge", "split", "rename", "add", "erase"]), st.integers(0, 99)),
        max_size=8,
    )
)
def test_through_any_history_labels_lead_to_a_class_of_today_and_erased_ones_to_none(steps):
    book = ClassBook.of("abcdef")
    for at, (kind, pick) in enumerate(steps):
        one, other = (book.classes[(pick + shift) % len(book.classes)] for shift in (0, 1))
        changes = {
            "merge": Change(merge={f"m{at}": [one, other]}),
            "split": Change(split={one: [f"x{at}", f"y{at}"]}),
            "rename": Change(rename={one: f"r{at}"}),
            "add": Change(add=[f"n{at}"]),
        }
        if len(book.classes) > 2:
            book = (
                book.without([one]) if kind == "erase" else book.redefined(new_classes(book, changes[kind]))
            )
    assert set(book.classes_of.values()) - {None} == set(book.classes)
    assert all(book.classes_of[label] is None for label in book.erased)
