"""What a site does with bytes from a coordinator that it does not trust. No process is started."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import pytest
from made_up import data_file, describing, id_list, project, tables, trained

from unfed import InputError, RefusedError
from unfed.config.settings import ModelSettings
from unfed.families.closed_form.tasks import FeaturesInUse, Statistics
from unfed.families.neural.tasks import Activations, LaneTask, LocalTraining, Moments, Personalise, Train
from unfed.models import grid
from unfed.protocol import wire
from unfed.protocol.measures import Evaluate, FindCategories, Histograms
from unfed.protocol.messages import Done, Enrol, FindPeople, GetStatus, ListPeople, Purge, Purged
from unfed.protocol.sums import Contribution
from unfed.protocol.view import Rows, View
from unfed.site.gate import Gate
from unfed.site.site import SiteSetup


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("gate") / "p", training__rounds=1)


@pytest.fixture
def view(made):
    return View(made.settings.data, made.settings.model, 1, {"c0": "c0", "c1": "c1"})


@pytest.fixture
def ask(made, tmp_path):
    def ask(task, source=None, **policy):
        setup = SiteSetup("a", source or data_file(made, "a"), tmp_path / "state", independent=True, **policy)
        gate = Gate(setup, tmp_path / "log", tmp_path / "erased")
        sent = [
            one if isinstance(one, bytes) else wire.encode(one)
            for one in (task if isinstance(task, list) else [task])
        ]
        return [wire.decode(gate.answer(content)) for content in sent][-1]

    return ask


def test_the_sites_own_minimum_group_holds_whatever_the_task_says(made, view, ask):
    few = Evaluate(view, (made.model(),), Rows("validation", limit=5))
    assert 10 < ask(few).arrays["rows"] < 50 and not ask(few, min_group=50).arrays
    ask(Enrol(view))
    train = Train(view, (LaneTask(made.model(), LocalTraining(1, 32, 0.1), 0),))
    assert ask(train, min_group=10).arrays["weight 0"] > 100
    assert not any(array.any() for array in ask(train, min_group=500).arrays.values())
    assert not ask(Moments(view), min_group=500).arrays["sums"].any()


def test_a_model_that_the_site_has_not_named_is_not_imported(view, ask, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    for model in (
        ModelSettings(kind="planted:build"),
        ModelSettings(kind="closed-form", encoder="planted:build"),
    ):
        reply = ask(
            Statistics(replace(view, model=model), "c0", np.empty(0), np.empty(0)), own_model="ours:build"
        )
        assert "has not agreed to run planted:build" in str(reply) and not (tmp_path / "ran").exists()


def test_tokens_and_hashes_can_not_name_other_files(made, view, ask, tmp_path):
    lane = LaneTask(made.model(), LocalTraining(1, 32, 0.1), 0)
    for task in (
        FindPeople(view, "../out"),
        ListPeople("../out", {}, False, True),
        Personalise(view, lane, "../out"),
        Purge(False, (), ("../out",), ()),
        Moments(replace(view, absent_people=("../out",))),
    ):
        assert "malformed" in str(ask(task))
    assert [path.name for path in tmp_path.iterdir()] == ["log"]


def test_what_is_no_task_is_refused(view, ask):
    sound = wire.encode(Moments(view))
    mistyped = sound.replace(b'"min_group":1,"classes_of":{', b'"min_group":1,"classes_of":[')
    assert mistyped != sound
    for content in (b"", b"not a message", Done(), Contribution({"rows": np.zeros(2)}), mistyped):
        assert "does not know that task" in str(ask(content))


def test_a_cell_in_an_error_stays_in_the_sites_log(view, ask, tmp_path):
    tables("a")["a"].with_columns(label=pl.lit("Jo-the-patient")).write_csv(source := tmp_path / "a.csv")
    replies = [ask(GetStatus(view), source).problem, str(ask(Moments(view), source))]
    assert all("stays at the site" in reply and "Jo-the" not in reply for reply in replies)
    log = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert [(entry["task"], "Jo-the" in entry["problem"]) for entry in log] == [
        ("GetStatus", True),
        ("Moments", True),
    ]


def test_a_crash_crosses_without_its_traceback(made, view, ask):
    short = replace(made.model(), weights=np.zeros(3, np.float32))
    assert "stays at the site" in str(ask(Evaluate(view, (short,), Rows())))


def test_an_erased_site_only_confirms_its_erasure(view, ask, tmp_path):
    ask(Enrol(view))
    order = Purge(True, (), (), ())
    assert type(ask(order)) is type(ask(order)) is Purged and not (tmp_path / "state").exists()
    assert "was erased" in str(ask(Enrol(view)))


def test_a_site_says_only_of_agreed_categories_whether_it_has_them(view, ask):
    ask(Enrol(view))
    assert ask(FindCategories(view)).arrays["held"].tolist() == [1, 1]
    guess = view.schema.model_copy(update={"categories": {"colour": ("green", "mauve")}})
    assert "other categories" in str(ask(FindCategories(replace(view, schema=guess))))


def test_no_task_brings_back_the_people_erased_at_a_site(made, view, ask, tmp_path):
    token = "a" * 16
    ask(Enrol(view))
    for people in (tables()["a"]["person"][:100], ["nobody"]):
        find = FindPeople(view, token)
        keep = ListPeople(token, {"a": np.ones(len(people), bool)}, False, True)
        assert ask([find, keep], id_list=id_list(tmp_path, people)).copies
        ask(Purge(False, (), (token,), ()))
    assert ask(GetStatus(view)).rows == 140
    without_ids = replace(view, schema=view.schema.model_copy(update={"id": None}))
    for task in (
        Enrol(without_ids),
        Moments(without_ids),
        describing("colour", "person", {}),
    ):
        assert str(ask(task)) == "It agreed to other label and id columns, and keeps to them."


def test_a_sparse_column_and_a_rare_class_give_away_no_single_row(made, view, ask, tmp_path):
    first = pl.int_range(pl.len()) < 5
    sparse = tables()["a"].with_columns(
        x=pl.when(first).then("x"), label=pl.when(first).then(pl.lit("c0")).otherwise(pl.lit("c1"))
    )
    sparse.write_csv(source := tmp_path / "sparse.csv")
    moments, x = ask(Moments(view), source, min_group=10), view.schema.numbers.index("x")
    assert (moments.arrays["counts"][x], moments.arrays["sums"][x]) == (0, 0) and moments.arrays["counts"][
        x + 1
    ] > 100
    _, counts, sums = ask(Activations(view, (made.model(),), Rows()), source, min_group=10).arrays.values()
    assert counts[0] == 0 and not sums[0].any() and sums[1].any()


def with_rare_cells(frame):
    """Three rows of the class c2, and seven of the colour mauve."""
    row = pl.int_range(pl.len())
    return frame.with_columns(
        label=pl.when(row < 3).then(pl.lit("c2")).otherwise("label"),
        colour=pl.when(row < 7).then(pl.lit("mauve")).otherwise("colour"),
    )


def test_a_column_that_tells_rows_apart_is_no_label(view, ask, tmp_path):
    (frame := tables()["a"].head(20)).write_csv(source := tmp_path / "few.csv")
    people = frame["person"].to_list()
    as_label = view.schema.model_copy(update={"label": "person", "id": None})
    survey = GetStatus(replace(view, schema=as_label, classes_of={name: name for name in people}))
    assert "a-person-0003" in ask(describing("person", None, {people[3]: people[3]}), source).label_counts
    for task in (
        describing("person", None, {}),
        describing("x", None, {}),
        describing("person", None, dict.fromkeys(people[:15], "guessed")),
        survey,
        Enrol(survey.view),
    ):
        assert "fewer than 10 share" in str(ask(task, source, min_group=10))


def test_an_operator_can_fix_the_columns(ask, tmp_path):
    visits = tables()["a"].with_columns(person=pl.format("patient-{}", pl.int_range(pl.len()) // 12))
    visits.write_csv(source := tmp_path / "visits.csv")
    policy = {"source": source, "label": "Label", "id": "person", "min_group": 10}
    assert "only 'Label' as the label" in str(ask(describing("person", None, {}), **policy))
    assert "only 'person' as the id" in str(ask(describing("label", None, {}), **policy))
    assert ask(describing("label", "person", {}), **policy | {"min_group": 200}).rows == 240


def test_a_row_can_not_be_passed_off_as_the_header(ask, tmp_path):
    frame = tables()["a"].select("person", "x", "colour", "label")
    frame.write_csv(source := tmp_path / "a.csv")
    _, _, colour, label = frame.row(0)
    assert "has no column" in str(ask(describing(label, colour, {}), source, min_group=10))


def test_a_profile_names_nothing_that_few_rows_hold(ask, tmp_path):
    frame = with_rare_cells(tables()["a"])
    frame = frame.with_columns(frame["x"].cast(str).scatter(50, "typo"))
    frame.write_csv(source := tmp_path / "a.csv")
    bare, guarded = (
        ask(describing("label", "person", {}), source, min_group=least).model_dump_json() for least in (1, 10)
    )
    assert "c2" not in bare and "mauve" in bare
    assert "c2" not in guarded and "mauve" not in guarded and "c1" in guarded and "red" in guarded
    assert '"words":1,"first_word_row":null' in guarded


def test_a_status_does_not_say_which_rare_label_a_site_has(view, ask, tmp_path):
    frame = with_rare_cells(tables()["a"])
    for classes in ({"c2": "c2", "c3": "c3"}, {"c2": None, "c3": None}):
        found = []
        for rare in ("c2", "c3"):
            frame.with_columns(pl.col("label").replace("c2", rare)).write_csv(source := tmp_path / "a.csv")
            survey = GetStatus(replace(view, classes_of=view.classes_of | classes))
            found.append([ask(survey, source, min_group=least) for least in (1, 10)])
        (bare, guarded), (other_bare, other_guarded) = found
        assert bare != other_bare and guarded == other_guarded
        for counts in ("training_rows", "left_out"):
            assert sum(getattr(guarded, counts).values()) == sum(getattr(bare, counts).values())


def test_moments_do_not_count_the_rows_of_a_guessed_value(view, ask):
    guess = view.schema.model_copy(update={"id": None, "categories": {"person": ("a-person-0003",)}})
    moments = ask(Moments(replace(view, schema=guess)), min_group=10)
    assert len(moments.arrays["sums"]) == len(guess.numbers) < guess.input_shape[0]


def test_histograms_show_no_flag_no_sparse_column_and_no_single_value(made, view, ask, tmp_path):
    guess = view.schema.model_copy(update={"id": None, "categories": {"person": ("a-person-0003",)}})
    flag = Histograms(replace(view, schema=guess), (guess.input_shape[0] - 1,), (0,), grid.COARSEST)
    assert isinstance(ask(flag, min_group=10), RefusedError)

    x = view.schema.numbers.index("x")
    coarse = Histograms(view, (x,), (0,), grid.COARSEST)
    tables()["a"].with_columns(x=pl.when(pl.int_range(pl.len()) < 5).then("x")).write_csv(tmp_path / "a.csv")
    assert ask(coarse, min_group=10).arrays["counts"].any()
    assert not ask(coarse, tmp_path / "a.csv", min_group=10).arrays["counts"].any()

    places = grid.places(tables()["a"]["x"][:10].to_numpy()).tolist()
    exact = [Histograms(view, (x,), (place,), 0) for place in places]
    shown = [sum(ask(task, min_group=least).arrays["counts"][0, 0] for task in exact) for least in (1, 10)]
    assert shown[0] > 3 and shown[1] == 0


class Gated:
    """An engine whose sites stand behind their gates."""

    def __init__(self, setups, **policy):
        self.faults, self.gates = {}, {}
        for setup in setups:
            setup.folder.parent.mkdir(parents=True, exist_ok=True)
            log, erased = (setup.folder.with_suffix(suffix) for suffix in (".log", ".erased"))
            self.gates[setup.name] = Gate(
                replace(setup, independent=True, min_group=10, **policy), log, erased
            )

    def run(self, asked):
        for site in sorted(asked):
            yield site, wire.decode(self.gates[site].answer(wire.encode(asked[site])))

    def wait_for(self, sites, seconds):
        return True

    def close(self):
        pass


def test_a_class_that_is_rare_at_every_site_trains_once_named_and_is_not_taken_for_a_new_one(tmp_path):
    frames = {site: with_rare_cells(frame) for site, frame in tables("ab").items()}
    with pytest.raises(InputError, match=r"too few of its rows.*data\.labels"):
        project(tmp_path / "unnamed", frames, Gated)
    named = project(tmp_path / "named", frames, Gated, data__labels__c2="c2")
    named.train()
    assert named.model().classes == ("c0", "c1", "c2")
    with pytest.raises(RefusedError, match="No site has training rows labelled 'c3'"):
        named.redefine(add="c3")


def test_statistics_leave_only_with_consent_and_never_for_a_class_below_the_minimum(view, ask, tmp_path):
    view = replace(view, model=ModelSettings(kind="closed-form"))
    used = np.flatnonzero(ask(FeaturesInUse(view, "c0")).arrays["used"])
    assert ask(Statistics(view, "c0", used, np.empty(0))).arrays["gram"][0] > 50
    for task in (FeaturesInUse(view, "c0"), Statistics(view, "c0", used, np.empty(0))):
        assert "not agreed" in str(ask(task, allows_statistics=False))
        assert not ask(task, label="label", min_group=500).arrays

    frames = {site: with_rare_cells(frame) for site, frame in tables("ab").items()}
    unwilling = partial(Gated, allows_statistics=False)
    made = project(tmp_path / "p", frames, unwilling, model__kind="closed-form", data__labels__c2="c2")
    with pytest.raises(RefusedError, match=r"agreed to send them: a, b\. .*--statistics"):
        made.train()
    network = project(tmp_path / "q", engine=unwilling, training__rounds=1)
    assert "--statistics" in network.compare_strategies().skipped["closed-form"]
    willing = type(made)(made.folder, engine=Gated)
    assert "sat out" in " ".join(willing.train().notes)
    assert willing.verify().signatures == 4


@pytest.mark.parametrize(
    "spoil",
    [
        lambda gram: gram[:-1],
        lambda gram: -gram,
        lambda gram: np.append(gram[:-1], np.nan),
        lambda gram: 2 * gram,  # no longer what was signed
    ],
)
def test_a_site_whose_statistics_are_spoiled_is_left_out_whole(tmp_path, spoil):
    class Spoiling(Gated):
        def run(self, asked):
            for site, reply in super().run(asked):
                bad = site == "b" and isinstance(asked[site], Statistics) and asked[site].of == "c1"
                yield site, replace(reply, arrays={"gram": spoil(reply.arrays["gram"])}) if bad else reply

    made = trained(
        tmp_path / "p", tables("abc"), engine=Spoiling, model__kind="closed-form", privacy__secure_sums=False
    )
    without = trained(tmp_path / "q", tables("ac"), model__kind="closed-form")
    assert made.model().to_bytes() == without.model().to_bytes()
