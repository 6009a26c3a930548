import base64
import io
import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from publishing import made_up

from unfed.cli.terminal import plain
from unfed.errors import InputError, RefusedError, StoppedError
from unfed.report import gradcam, page
from unfed.store.events import Exported

MARKUP = '"><script>alert(1)</script>'


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.tags, self.links, self.parts, self.section = set(), [], {}, ""
        self.folds, self.shown = [], []
        self.feed(report.path.read_text(encoding="utf-8"))
        self.text = {name: " ".join(" ".join(parts).split()) for name, parts in self.parts.items()}

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "srcset", "href")]
        if tag == "section":
            self.section = dict(attributes)["id"]
        if tag in ("details", "style"):
            self.folds.append("open" not in dict(attributes))
        elif tag == "summary":
            self.folded, self.folds[-1] = self.folds[-1], False

    def handle_endtag(self, tag):
        if tag in ("details", "style"):
            self.folds.pop()
        elif tag == "summary":
            self.folds[-1] = self.folded

    def handle_data(self, text):
        self.parts.setdefault(self.section, []).append(text)
        self.shown += [] if any(self.folds) else text.split()

    def pictures(self, kind):
        return [base64.b64decode(link.partition(",")[2]) for link in self.links if f"image/{kind}" in link]


def write(project, *arguments, out="report.html", **options):
    with made_up.session(project) as session:
        return page.write(session, project.folder / out, *arguments, **options)


@pytest.fixture
def project(tmp_path):
    return made_up.table_project(tmp_path / "project", (300, 300, 300, 20), classes=made_up.CLASSES)


def test_before_any_erasure(project):
    before, found = project.log(), Page(write(project))
    assert "No erasure has been asked for." in found.text[""]
    assert (
        f"was {project.history().rounds[-1]['global_accuracy']:.3f} after round 6" in found.text["training"]
    )
    own = project.settings.training.strategy
    alone, shared = project.compare_strategies(["alone", own]).rows
    at_site = [f"{row['sites']['bank-1']['accuracy']:.3f}" for row in (alone, shared)]
    assert " ".join(at_site) in found.text["gains"]
    overall = f"has {shared['global_accuracy']:.3f}, and the lone models have {alone['global_accuracy']:.3f}"
    assert overall in found.text["gains"]
    assert "Withheld for too few rows or classes: bank-3." in found.text["gains"]
    assert before[-1]["hash"] in found.text["record"] and project.log() == before


def test_an_erasure_shows_its_figures_and_its_audit(project):
    with made_up.session(project) as session:
        session.commit(
            Exported(**{"model": session.version.model.file, "version": 1, "to": MARKUP, "files": {}})
        )
    done = project.forget(sites="bank-0", audit="full", reference=MARKUP)
    project.redefine(rename={"plain": "simple"})
    project.train(settings={"training.rounds": 8})
    found = Page(write(project, gains=False))
    assert "1 erasure request, met exactly." in found.text[""]
    assert re.search(f"need recalling.* 1 site bank-0 .* exact .* {done.verdict}", found.text["summary"])
    evidence, was, now = found.text["requests"], done.before.pooled, done.after.pooled
    assert f"Reference: “{MARKUP}”" in evidence and f"exact by standby {done.reason}" in evidence
    assert (
        f"{done.verdict} by a full audit" in evidence and f"{done.flips.rows} holdout decisions" in evidence
    )
    assert f"All sites {now.rows} {was.accuracy:.3f} → {now.accuracy:.3f}" in evidence
    assert f"{done.after.worst_site} worst" in evidence and "bank-3 withheld: fewer than 10 rows" in evidence
    assert f"residue of {done.evidence.detectable:.1f} standard deviations" in evidence
    assert re.search(
        "Rounds 1 to 6.*deleted.*Erased site bank-0.*simple from plain.*Rounds 7 to 8", found.text["lineage"]
    )
    *tests, _, _, _, _, curves = (picture.decode() for picture in found.pictures("svg"))
    assert ">request 1, new classes<" in curves
    for test, picture in zip(done.evidence.tests, tests, strict=True):
        assert f">{test.untouched:.3f}<" in picture and f">{test.result:.3f}<" in picture
    assert all(what in evidence for what in done.purged) and made_up.CLASSES[1] in found.text["kept"]
    assert "script" not in found.tags and all(link.startswith(("#", "data:")) for link in found.links)
    assert not re.search("complian|anonym", str(found.text), re.IGNORECASE)


def test_requests_that_did_not_end_well(project, monkeypatch):
    monkeypatch.setattr("unfed.erasure.check.over_budget", lambda *_: "it costs too much")
    project.forget(sites="bank-2", method="finetune", override=MARKUP)
    for site in ("bank-0", "bank-1"):
        with pytest.raises(StoppedError):
            project.forget(sites=site, method="finetune")
    project.withdraw(2)
    found = Page(write(project))
    assert "3 erasure requests: 1 met approximately, 1 still pending and 1 withdrawn." in found.text[""]
    summary = found.text["summary"] + found.text["requests"]
    assert "has not forgotten the data of request 3" in summary and f"reason: “{MARKUP}”" in summary
    assert "still descends from the data of request 1" in summary and "inconclusive not tested" in summary
    assert summary.count("The check stopped finetune: it costs too much.") == 2
    assert found.text["requests"].count("thrown away") == 2 and "script" not in found.tags
    project.forget(sites="bank-1", method="retrain")
    summary = str(Page(write(project, gains=False)).text)
    assert "since trained afresh" in summary and "still descends" not in summary


def test_the_validators_page(tmp_path):
    project = made_up.table_project(tmp_path, settings={"decision.threshold": 0.3})
    found, result = Page(write(project, by=["region"], gains=False)), project.evaluate(by="region")
    figures, south = found.text["figures"], result.groups["region"]["south"]
    low, high = result.pooled.intervals["pr_auc"]
    assert f"PR-AUC {result.pooled.pr_auc:.3f} {low:.3f}–{high:.3f}" in figures
    assert (
        f"south {south.rows} {south.auc:.3f}" in figures and "0.300 on, a threshold that was fixed" in figures
    )
    labels = b">1 \xe2\x88\x92 specificity<", b">sensitivity (recall)<", b">true rate<"
    assert all(label in chart for label, chart in zip(labels, found.pictures("svg"), strict=False))
    with pytest.raises(InputError, match="holds ids"):
        write(project, by=["person"])


def test_many_requests_open_on_one_screen_with_what_is_due(tmp_path):
    project = made_up.table_project(
        tmp_path, (300, 300), settings={"model.kind": "closed-form", "data.exact_ids": True}
    )
    for person in range(12):
        project.forget(ids=[f"P0-{person}"], later=True)
    project.forget(pending=True)
    made_up.table(400, 1).write_csv(tmp_path / "bank-1.csv")
    flips = project.refresh().flips
    project.forget(ids=["nobody"])
    project.forget(ids=["P0-20"], later=True, reference="recent")
    project.forget(ids=["P0-21"], later=True, reference="old", received="2020-01-01")
    found = Page(write(project, gains=False))
    shown = " ".join(found.shown)
    assert len(found.shown) < 220 and "The time to meet request 15 has run out." in shown
    assert re.search(
        "15 1 person old 2020-01-01 overdue due 2020-01-31.* recent .* no match .* 10 earlier", shown
    )
    assert found.text["requests"].count("before → after") == 1 and "matched nobody" in found.text["requests"]
    assert re.search(
        f"Erased 12 people.*Refreshed.* of {flips.rows} holdout decisions", found.text["lineage"]
    )


def test_a_method_that_gave_up_has_no_figures(project, monkeypatch):
    def give_up(*_):
        raise RefusedError("it found no way")

    monkeypatch.setattr("unfed.erasure.check.attempt", give_up)
    with pytest.raises(StoppedError):
        project.forget(sites="bank-0", method="finetune")
    found = Page(write(project, gains=False))
    assert "stopped finetune: it found no way." in found.text["requests"]
    assert "there are no figures" in found.text["requests"]


def test_it_says_what_it_leaves_out(project, monkeypatch):
    (project.folder / "bank-0.csv").unlink()
    assert "can't be read now: bank-0." in Page(write(project)).text["gains"]
    for file in project.folder.glob("*.csv"):
        file.unlink()
    assert write(project).left_out == [
        "Today's figures: left out. No site whose data can be read now has enough holdout rows.",
        "Each site's gain: left out. No site's data can be read now.",
    ]
    monkeypatch.setattr(page, "QUICK_TRAINING_SECONDS", 0)
    assert "--gains adds it" in Page(write(project)).text["gains"]


def test_comparisons_come_as_objects_or_files(project, tmp_path):
    compared = project.compare(sites="bank-0", methods=["finetune"], seeds=2)
    (saved := tmp_path / "saved.json").write_text(json.dumps(plain(compared)), encoding="utf-16")
    text, row = Page(write(project, [compared, saved], gains=False)).text["rehearsals"], compared.rows[1]
    assert text.count(f"finetune no {row['forget_accuracy']:.3f}") == 2
    assert text.count(f"{row['drift']:.3f} ± {row['spread']['drift']:.3f}") >= 2
    saved.write_text('{"error": "no"}')
    with pytest.raises(InputError, match="is not a comparison"):
        write(project, [saved])


@pytest.mark.parametrize("out", ["bank-0.csv", "state/report.html"])
def test_it_never_lands_on_the_projects_files(project, out):
    with pytest.raises(InputError):
        write(project, out=out)


def test_gradcam_shows_no_image_of_an_erased_class(tmp_path, monkeypatch):
    project, shown, show = made_up.image_project(tmp_path, {"training.rounds": 1}), [], gradcam._show
    project.forget(classes=made_up.CLASSES[1], method="retrain")
    monkeypatch.setattr(gradcam, "_show", lambda *given: (shown.append(given[1]), show(*given)))
    [picture] = Page(write(project, (), tmp_path / "test.npz", gains=False)).pictures("png")
    assert Image.open(io.BytesIO(picture)).format == "PNG"
    np.testing.assert_array_equal(shown[::2], made_up.images(90, 2)[0][[0, 2]])
    assert "can't be read" in Page(write(project, (), tmp_path / "gone.npz", gains=False)).text["gradcam"]
