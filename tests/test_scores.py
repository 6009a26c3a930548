"""Figures pooled from sites' counts, against scikit-learn on the pooled rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from unfed.models.model import Model
from unfed.targets import metrics as scores
from unfed.targets.single_label import SingleLabel

log_softmax = SingleLabel().log_probabilities


def predictions(seed, classes, rows=600):
    random = np.random.default_rng(seed)
    targets = random.integers(classes, size=rows)
    logits = random.normal(size=(rows, classes)) + 1.5 * np.eye(classes)[targets]
    return Model(np.zeros(1), np.zeros(1), tuple("abcde"[:classes])), log_softmax(logits), targets


@given(st.integers(0, 999), st.integers(2, 5), st.integers(1, 599))
def test_pooled_counts_give_the_figures_of_the_pooled_rows(seed, classes, cut):
    model, logs, targets = predictions(seed, classes)
    parts = [
        model.target.measure(model, logs[part], targets[part]) for part in (slice(cut), slice(cut, None))
    ]
    found, chances, two = (
        scores.figures(model, scores.MetricState(*map(np.add, *parts, strict=True))),
        np.exp(logs),
        classes == 2,
    )
    assert found.accuracy == pytest.approx(metrics.accuracy_score(targets, logs.argmax(1)))
    assert found.f1 == pytest.approx(
        metrics.f1_score(targets, logs.argmax(1), average="binary" if two else "macro")
    )
    assert found.loss == pytest.approx(metrics.log_loss(targets, chances))
    assert found.auc == pytest.approx(
        metrics.roc_auc_score(targets, chances[:, 1] if two else chances, multi_class="ovr"), abs=1e-3
    )


def test_the_threshold_is_as_good_as_any():
    model, logs, targets = predictions(0, 2, 3000)
    logs = log_softmax(logs + np.array([2, 0]))
    chosen = scores.best_threshold(model, model.target.measure(model, logs, targets))
    quality = [
        metrics.f1_score(targets, np.exp(logs[:, 1]) >= cut, average="macro")
        for cut in (chosen, *np.linspace(0.02, 0.9, 45))
    ]
    assert chosen < 0.25 and quality[0] >= max(quality) - 2e-3


def test_one_lucky_row_does_not_move_the_threshold():
    chances = np.array([0.1] * 20 + [0.2] + [0.9] * 20)
    targets = np.array([0] * 20 + [1] * 21)
    model = Model(np.zeros(1), np.zeros(1), ("no", "yes"))
    counts = model.target.measure(model, np.log(np.c_[1 - chances, chances]), targets)
    assert scores.best_threshold(model, counts) == pytest.approx(0.5)


def test_calibration_error_on_paper():
    model = Model(np.zeros(1), np.zeros(1), ("no", "yes"))
    logs = np.log([[0.75, 0.25]] * 4 + [[0.15, 0.85]] * 4)
    counts = model.target.measure(model, logs, np.array([0, 0, 0, 1, 0, 0, 1, 1]))
    assert scores.figures(model, counts).calibration_error == pytest.approx(4 * 0.35 / (2 * 3))
