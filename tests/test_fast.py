"""The default strategy: its optimiser and its solved head against the libraries', and when it is the default."""

import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from made_up import entries, image_project, project, same, table, tables, trained
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from unfed import Project
from unfed.config import file as config_file
from unfed.config.settings import ModelSettings
from unfed.coordinator.survey import members
from unfed.families.neural import head
from unfed.families.neural.architecture import architecture
from unfed.families.neural.editing import with_classes
from unfed.families.neural.site import muon
from unfed.families.neural.stack import ModuleStack
from unfed.families.neural.tasks import LocalTraining
from unfed.federation.local import LocalEngine
from unfed.models.model import Model
from unfed.protocol import wire
from unfed.protocol.measures import Evaluate
from unfed.protocol.view import Rows

SHAPES = {"mlp": (7,), "cnn": (3, 40, 40), "cnn-fedkper": (1, 28, 28), "vit": (1, 16, 16)}


def network(kind, classes=3):
    return architecture(ModelSettings(kind=kind), SHAPES[kind], classes)


@given(st.integers(1, 30), st.integers(1, 30), st.integers(-2, 3))
def test_orthogonalising_keeps_the_singular_vectors_and_evens_out_the_values(rows, columns, exponent):
    matrix = torch.randn(rows, columns, generator=torch.Generator().manual_seed(rows)) * 10.0**exponent
    left, values, right = torch.linalg.svd(matrix, full_matrices=False)
    found = left.T @ muon.orthogonalised(matrix) @ right.T
    torch.testing.assert_close(found, found.diag().diag(), atol=1e-3, rtol=0)
    large = found.diag()[values > 0.05 * (values.norm() + 1)]
    assert (large > 0.65).all() and found.diag().max() < 1.25


def test_a_step_is_muon_on_the_hidden_layers_and_torchs_adam_on_the_rest():
    cnn, local = network("cnn"), LocalTraining(1, 32, lr=0.03, momentum=0.8, optimiser="muon")
    ours = torch.tensor(cnn.initial_weights(0))[None]
    optimiser = muon.BatchedMuon(ours, local, None, cnn, [muon._USUAL_STEPS])
    plain = {slot: torch.tensor(slot.of(cnn.initial_weights(0))) for slot in cnn.layout.slots}
    hidden = {slot: 0 for slot in plain if slot.name in {f"{name}.weight" for name in cnn.layers[:-1]}}
    rest = [tensor for slot, tensor in plain.items() if slot not in hidden]
    adam = torch.optim.Adam(rest, local.lr * muon._ADAM_RATE, (0.8, muon._SQUARES_DECAY), muon._ADAM_EPSILON)
    for seed in range(3):
        gradient = torch.randn(cnn.layout.size, generator=torch.Generator().manual_seed(seed))
        optimiser.gradient[0] = gradient
        optimiser.step()
        for slot, tensor in plain.items():
            tensor.grad = gradient[slot.span].view(slot.shape)
            if slot in hidden:
                hidden[slot] = 0.8 * hidden[slot] + tensor.grad
                ahead = (tensor.grad + 0.8 * hidden[slot]).flatten(1)
                tensor -= local.lr * muon.orthogonalised(ahead).view(slot.shape)
        adam.step()
    assert len(hidden) == 4
    torch.testing.assert_close(ours[0], torch.cat([tensor.flatten() for tensor in plain.values()]))


@given(st.integers(3, 6), st.integers(1, 8))
def test_the_head_is_scikit_learns_discriminant_where_rows_abound(classes, width):
    random = np.random.default_rng([classes, width])
    labels = random.choice(classes, 20_000, p=random.dirichlet([5] * classes))
    features = 3 + random.normal(size=(classes, width))[labels] / 2 + random.normal(size=(20_000, width))
    onehot = np.eye(classes)[labels]
    found = head.discriminant(
        onehot.sum(0), onehot.T @ features, (features.T @ features)[np.triu_indices(width)]
    )
    ours = torch.tensor(features @ found[:, :-1].T + found[:, -1]).softmax(1)
    theirs = LinearDiscriminantAnalysis().fit(features, labels).predict_proba(features)
    np.testing.assert_allclose(ours, theirs, atol=0.003)


def test_a_sites_few_rows_of_a_class_are_in_none_of_the_sums(tmp_path, monkeypatch):
    seen, solve = [], head.discriminant
    monkeypatch.setattr(head, "discriminant", lambda *sums: seen.append(sums) or solve(*sums))
    frames = one_class_each()
    frames["a"] = pl.concat([frames["a"], table("few", 30, classes=3).filter(label="c2")[:8]])
    made = trained(tmp_path / "p", frames, erasure__standbys=False)
    with made._opener.session() as session:
        counts = members(session).class_counts("abc", made.model().classes)
    assert counts[0, 2] and seen[0][0].tolist() == np.diag(counts).tolist()
    assert trained(tmp_path / "q", {name: frames[name] for name in "ab"}).model().head is None


@pytest.mark.parametrize(("kind", "classes", "layers"), [
    ("mlp", 3, 2), ("mlp", 17, 1), ("cnn", 32, 2), ("cnn", 33, 1), ("cnn-fedkper", 3, 2), ("vit", 3, 1)
])  # fmt: skip
def test_a_head_that_is_written_into_the_last_layers_gives_its_own_logits(kind, classes, layers):
    built, random = network(kind, classes), np.random.default_rng(0)
    solved = random.normal(size=(classes, built.width_into(built.solvable[0]) + 1)).astype(np.float32)
    model = Model(built.initial_weights(0), np.empty((2, 0)), ("",) * classes, head=solved)
    module, seen = ModuleStack(built, torch.tensor(built.in_use(model))[None]).module, []
    module.get_submodule(built.solvable[0]).register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    logits = module(torch.tensor(random.normal(size=(5, *built.shape)), dtype=torch.float32)).detach()
    assert len(built.solvable) == layers
    np.testing.assert_allclose(logits, seen[0].detach().numpy() @ solved[:, :-1].T + solved[:, -1], atol=1e-3)


def one_class_each(names="abc"):
    return {name: table(name, 900, classes=3).filter(label=f"c{at % 3}") for at, name in enumerate(names)}


def test_the_head_saves_a_model_that_averaging_fails_and_is_erased_exactly(tmp_path):
    settings = {"training__rounds": 1, "training__seed": 1}
    made = project(tmp_path / "p", one_class_each("abcd"), **settings)
    without = project(tmp_path / "q", one_class_each("abcd"), training__solve_head=False, **settings)
    assert made.train().holdout.accuracy > max(0.85, without.train().holdout.accuracy)
    assert np.array_equal(made.model().weights, without.model().weights) and without.model().head is None
    retrained = Project(shutil.copytree(made.folder, tmp_path / "copy"))
    assert made.forget(sites="d").method == "standby"
    retrained.forget(sites="d", method="retrain")
    never = trained(tmp_path / "never", one_class_each(), **settings)
    assert never.model().head is not None and same(made, never) and same(retrained, never)


def test_one_site_that_sends_no_statistics_means_no_head_and_a_note(tmp_path):
    def engine(setups):
        return LocalEngine([replace(setup, allows_statistics=setup.name != "b") for setup in setups])

    made = project(tmp_path / "p", one_class_each(), engine, training__rounds=1)
    assert any("--statistics" in note and ": b." in note for note in made.train().notes)
    assert made.model().head is None
    agreed = Project(made.folder)
    assert agreed.train().new_rounds == 0 and agreed.model().head is not None
    assert same(agreed, trained(tmp_path / "from the start", one_class_each(), training__rounds=1))

    solved = trained(tmp_path / "q", one_class_each("abcd"), training__rounds=1, training__seed=1)
    erasure = Project(solved.folder, engine=engine).forget(sites="d", method="retrain")
    assert "loses its solved head" in erasure.side_effects[0] and solved.model().head is None


def test_more_rounds_go_on_from_the_momentum_and_never_from_the_head(tmp_path):
    at_once, in_steps = (image_project(tmp_path / name, training__rounds=3) for name in ("once", "steps"))
    at_once.train()
    for rounds in (1, 2, 3):
        in_steps.train(settings={"training.rounds": rounds})
    assert same(at_once, in_steps)
    still = image_project(tmp_path / "still", training__server_momentum=0)
    still.train()
    assert still.model().velocity is None and not np.array_equal(
        still.model().weights, at_once.model().weights
    )


def test_the_momentum_never_goes_to_a_site(tmp_path):
    made = trained(tmp_path / "p")
    with made._opener.session() as session:
        sent = wire.decode(wire.encode(Evaluate(session.view(), (made.model(),), Rows())))
    assert made.model().velocity is not None and sent.models[0].velocity is None


def settings(**changes):
    raw = {"sites": {}, "data": {"kind": "table", "classes": ["0", "1"]}}
    return config_file.parse(
        config_file.overridden(raw, {k.replace("__", "."): v for k, v in changes.items()})
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"training__lr": 0.1},
        {"training__momentum": 0.5},
        {"training__sites_per_round": 2},
        {"model__kind": "own:network"},
        {"privacy__epsilon": 3},
    ],
)
def test_what_was_set_with_sgd_in_mind_keeps_fedavg(changes):
    assert settings(training__rounds=3, training__batch_size=8).training.strategy == "fast"
    kept = settings(**changes).training
    assert kept == settings(training__strategy="fedavg", **changes).training
    assert (kept.strategy, kept.rounds, kept.server_momentum, kept.solve_head) == ("fedavg", 30, 0, False)


def test_another_strategy_brings_its_own_defaults_and_keeps_what_was_chosen(tmp_path):
    made = Project.init(
        tmp_path / "p", tables(), label="label", id="person", settings={"training.batch_size": 50}
    )
    made.train(settings={"training.strategy": "fedprox", "training.rounds": 1})
    [recorded] = entries(made, "settings")
    expected = settings(training__strategy="fedprox", training__batch_size=50, training__rounds=1).training
    assert {name: recorded[name] for name in dict(expected)} == dict(expected)

    file = made.folder / "unfed.toml"
    file.write_text(file.read_text().replace('strategy = "fast"', 'strategy = "fedprox"'))
    assert dict(Project(made.folder).settings.training) == dict(expected) | {"rounds": 12}


def test_a_head_that_is_too_sure_of_itself_is_tempered(tmp_path, monkeypatch):
    def loss(name):
        made = project(tmp_path / name, one_class_each(), training__rounds=1, model__calibrate=False)
        return made.train().holdout.loss

    usual, solve = loss("usual"), head.discriminant
    monkeypatch.setattr(head, "discriminant", lambda *sums: 4 * solve(*sums))
    assert loss("tempered") < 1.1 * usual
    monkeypatch.setattr(head, "_TEMPERATURES", (1,))
    assert loss("as it is") > 1.5 * usual


def test_the_audit_sees_through_the_head(tmp_path):
    def evidence(solve_head):
        settings = {"training__rounds": 1, "training__solve_head": solve_head, "audit__references": 3}
        made = trained(tmp_path / f"{solve_head}", one_class_each("abcd"), training__seed=1, **settings)
        erasure = made.forget(sites="d", method="subtract", audit="full", override="only the tests matter")
        return erasure.evidence, erasure.forget_accuracy, made.model().head is not None

    (with_head, on_leaver, has_head), (without, on_leaver_without, _) = evidence(True), evidence(False)
    assert has_head and with_head == without and on_leaver != on_leaver_without


def test_a_head_is_dropped_where_other_outputs_would_have_it_in_other_layers(tmp_path):
    made = trained(tmp_path / "p", tables(classes=5), model__hidden=[16, 8], training__rounds=1)
    model = replace(made.model(), head=np.ones((5, 9), np.float32))
    with made._opener.session() as session:
        renamed, fewer = (
            with_classes(members(session), model, {name: [name] for name in names})
            for names in (model.classes[::-1], model.classes[1:])
        )
    assert renamed.head.shape == (5, 9) and fewer.head is None


def test_a_personal_model_has_its_own_calibration(tmp_path):
    made = trained(tmp_path / "p")
    made.predict(table("x"), site="a")
    personal = made.model("a")
    assert personal.calibration is not None and personal.velocity is None
    assert not np.array_equal(personal.calibration, made.model().calibration)
