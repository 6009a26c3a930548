"""Sites that run only what their operators have approved. No process is started."""

import json
from dataclasses import replace

import pytest
from deployment.test_gate import Gated
from made_up import describing, project, tables

from unfed import Project, RefusedError, UnfedError
from unfed.config.schema import ERASED_CATEGORY
from unfed.config.settings import ModelSettings
from unfed.protocol.masking import OfferKey, Roster
from unfed.protocol.messages import CheckLists, Describe, Enrol, GetStatus, Purge
from unfed.protocol.view import View
from unfed.site.state.approvals import Approvals, Change
from unfed.site.study import StudyCheck


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    settings = project(tmp_path_factory.mktemp("study") / "p", tables("ab")).settings
    return View(settings.data, settings.model, 1, {"c0": "c0", "c1": "c1"})


@pytest.fixture
def approvals(tmp_path):
    return Approvals(tmp_path)


@pytest.fixture
def refusal(tmp_path):
    def refusal(*tasks):
        """Of one command."""
        check, reason = StudyCheck("a", tmp_path, required=True), None
        for task in tasks:
            try:
                check.admit(task)
            except RefusedError as error:
                reason = str(error)
        return reason

    return refusal


@pytest.fixture
def approved(view, approvals, refusal):
    assert "approve the study, with `unfed deploy approve`" in refusal(GetStatus(view))
    approvals.approve(approvals.asked())
    assert refusal(GetStatus(view)) is None
    return view


def with_schema(view, **changes):
    return replace(view, schema=view.schema.model_copy(update=changes))


def test_even_a_profile_needs_approval_and_only_for_those_columns(approvals, refusal):
    assert "describes its data" in refusal(describing("label", "person", {}))
    approvals.approve(approvals.asked())
    assert refusal(describing("label", "person", {})) is None
    assert refusal(describing("colour", "person", {}))
    draft = describing("label", "person", {}).draft
    assert refusal(Describe(draft.model_copy(update={"label_columns": ("colour",)})))


def test_a_change_is_refused_and_shown_alone_beside_what_was_approved(approved, approvals, refusal):
    wider = replace(with_schema(approved, missing=("none",)), model=ModelSettings(kind="mlp", hidden=(8,)))
    assert "the change to data.missing, model.hidden" in refusal(Enrol(wider))
    assert approvals.changes(approvals.asked()) == [
        Change("data.missing", None, ["none"]),
        Change("model.hidden", [*approved.model.hidden], [8]),
    ]
    approvals.approve(approvals.asked())
    assert refusal(Enrol(wider)) is None and not approvals.asked()
    assert "the change to data.missing," in refusal(Enrol(approved))
    merged = replace(wider, classes_of={"c0": "c0", "c1": "c0"})
    assert "classes.c1" in refusal(Enrol(merged))


def test_a_new_member_needs_approval_and_one_that_leaves_does_not(approved, approvals, refusal):
    refusal(GetStatus(approved, ("a", "b", "c")))
    approvals.approve(approvals.asked())
    assert refusal(OfferKey(approved, Roster(("a", "b"), left=("c",)))) is None
    assert "the change to roster.d," in refusal(Enrol(approved), OfferKey(approved, Roster(("a", "b", "d"))))
    assert "audit.min_group" in refusal(Enrol(replace(approved, min_group=200)))


def test_only_what_was_shown_is_approved(approved, approvals, refusal):
    shown, later = (with_schema(approved, missing=(word,)) for word in ("shown", "later"))
    refusal(Enrol(shown))
    study = approvals.asked()
    refusal(Enrol(later))
    approvals.approve(study)
    assert refusal(Enrol(later)) and refusal(Enrol(shown)) is None


def test_a_request_outlasts_its_command_and_lapses_with_the_next(approved, approvals, refusal):
    other = replace(approved, model=ModelSettings(kind="closed-form"))
    refusal(Enrol(other), Enrol(approved))
    assert approvals.asked()
    refusal(Enrol(approved))
    assert not approvals.asked()
    approvals.withdraw()
    assert refusal(Enrol(approved))


def test_nothing_that_an_erasure_does_waits_for_approval(view, approvals, refusal, tmp_path):
    assert refusal(Purge(True, (), (), ()), CheckLists((), (), 1)) is None
    refusal(Enrol(view))
    approvals.approve(approvals.asked())
    first, second = view.schema.categories["colour"]
    after = with_schema(view, categories={"colour": (ERASED_CATEGORY, second)}, yes_no=(), ids="local")
    assert refusal(Enrol(replace(after, classes_of={"c0": "c0", "c1": None}, erasures=2))) is None

    refusal(Enrol(with_schema(view, missing=("none",))))
    refusal(Purge(False, (), (), (), erased_categories={"colour": (0,)}))
    texts = [path.read_text() for path in tmp_path.glob("study-*")]
    assert len(texts) == 2 and all(json.dumps(first) not in text and second in text for text in texts)
    assert refusal(Enrol(after)) is None and "data.categories.colour" in refusal(Enrol(view))


class Refusing(Gated):
    """As in a deployment, a site's refusal becomes its fault."""

    def run(self, asked):
        for site, reply in super().run(asked):
            if isinstance(reply, RefusedError):
                self.faults[site] = str(reply)
            else:
                yield site, reply


def test_a_study_runs_from_agreement_to_erasure_on_two_approvals(tmp_path):
    folders = {site: tmp_path / "sites" / site for site in "abc"}

    def careful(setups):
        setups = [replace(setup, folder=folders[setup.name]) for setup in setups if setup.name in folders]
        return Refusing(setups, requires_approval=True)

    for asked in ("that it describes its data", "the study"):
        with pytest.raises(UnfedError, match=rf"(?s)Site a: .* approve {asked}.*Site c: .* approve {asked}"):
            project(tmp_path / "p", tables("abc"), careful, training__rounds=2)
        for folder in folders.values():
            Approvals(folder).approve(Approvals(folder).asked())
    project(tmp_path / "p", tables("abc"), careful, training__rounds=2).train()
    study = Project(tmp_path / "p", engine=careful)
    Approvals(folders["c"]).withdraw()
    assert study.forget(sites="c").exact and not folders["c"].exists()
    Approvals(folders["b"]).withdraw()
    with pytest.raises(UnfedError, match=r"b\b.*Its operator must first approve the study"):
        study.train(settings={"training.rounds": 3})
