"""Several labels a row. Each is a two-class problem of its own, under the sigmoid.

Targets are [row, label]: 1 for yes, 0 for no, and −1 where the row was not assessed for that label. It then has
neither outcome, and so adds nothing to that label's loss or figures. The outcomes are every no, then every yes.
"""

from __future__ import annotations

from dataclasses import replace
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from unfed.runtime.tensors import Array
from unfed.targets import calibration, metrics
from unfed.targets.base import Derivatives
from unfed.targets.metrics import Figures, MetricState
from unfed.targets.single_label import SingleLabel

if TYPE_CHECKING:
    from torch import Tensor

    from unfed.models.model import Model

_TWO_CLASSES = SingleLabel()


class MultiLabel:
    """Its `MetricState` has each label's two-class state along a first axis, with the scores of yes alone.

    The last row of a label's confusion counts the rows that were not assessed for it.
    """

    fewest_classes = 1

    def encode(self, targets: Array, classes: int) -> Array:
        return np.concatenate([targets == 0, targets == 1], -1)

    def encode_rows_last(self, targets: Array, classes: int) -> Array:
        return self.encode(np.ascontiguousarray(targets), classes).swapaxes(-1, -2).copy()

    def log_probabilities[Numbers: (Array, "Tensor")](self, logits: Numbers) -> Numbers:
        if isinstance(logits, np.ndarray):
            return -np.logaddexp(0, np.concatenate([logits, -logits], 1, dtype=np.float64))
        import torch  # slow to import, and `verify` loads this module

        return _log_sigmoid(torch.cat([-logits, logits], 1))

    def loss[Numbers: (Array, "Tensor")](self, log_probabilities: Numbers, labels: Numbers) -> Numbers:
        return _TWO_CLASSES.loss(log_probabilities, labels)

    def weights(self, labels: Tensor) -> Tensor:
        return labels + labels.roll(labels.shape[-2] // 2, -2)

    def derivatives(self, logits: Array, labels: Array) -> Derivatives:
        no, yes = np.split(labels, 2, 1)
        chances, loss = self.probabilities(logits), self.loss(self.log_probabilities(logits), labels)
        known = chances * (no | yes)
        return Derivatives(float(loss), known - yes, known * (1 - chances), np.zeros_like(chances))

    def counts(self, targets: Array, classes: int) -> Array:
        return np.asarray(self.encode(targets, classes).sum(0).reshape(2, classes))

    def as_logits(self, log_shares: Array) -> Array:
        return np.asarray(log_shares[1] - log_shares[0])

    def probabilities(self, logits: Array) -> Array:
        return calibration.sigmoid(logits.astype(np.float64))

    def calibrate(self, curves: Array, logits: Array) -> Array:
        return calibration.along(curves, logits)

    def calibrated(self, model: Model, state: MetricState) -> Model:
        curves = [metrics.calibrated(*label).calibration for label in _each_label(model, state)]
        return replace(model, calibration=np.array(curves)[:, 1])

    def has_thresholds(self, classes: int) -> bool:
        return True

    def with_thresholds(self, model: Model, state: MetricState | None) -> Model:
        if state is None:
            return replace(model, thresholds=())
        cuts = (metrics.best_threshold(*label) for label in _each_label(model, state))
        return replace(model, thresholds=tuple(cuts))

    def decide(self, model: Model, probabilities: Array) -> Array:
        return np.asarray(probabilities >= np.array([*model.label_thresholds.values()]))

    def foremost(self, model: Model, probabilities: Array) -> Array:
        """The likeliest of the predicted labels, or of all if none is predicted."""
        return np.asarray((probabilities + self.decide(model, probabilities)).argmax(1))

    def right(self, logits: Array, targets: Array) -> Array:
        credit = len(targets) / max(1, int((targets >= 0).sum()))
        return np.asarray(credit * ((logits > 0) == targets).ravel())

    def log_likelihood(self, logits: Array, targets: Array) -> Array:
        labels = self.encode(targets, logits.shape[1])
        return np.asarray((self.log_probabilities(logits) * labels).sum(1) / np.maximum(labels.sum(1), 1))

    def distribution(self, logits: Array) -> Array:
        return np.asarray(np.exp(self.log_probabilities(logits)) / logits.shape[1])

    def empty_state(self, classes: int) -> MetricState:
        return _stacked([metrics.empty_state(2)] * classes)

    def measure(self, model: Model, logits: Array, targets: Array) -> MetricState:
        states = []
        for at, (scores, answers) in enumerate(zip(logits.T, targets.T, strict=True)):
            known = answers >= 0
            pairs = np.column_stack([np.zeros(known.sum()), scores[known]])
            states.append(_TWO_CLASSES.measure(_one_label(model, at), pairs, answers[known].astype(np.int64)))
            states[-1].confusion[-1, 0] = np.count_nonzero(~known)
        return _stacked(states)

    def figures(self, model: Model, state: MetricState) -> Figures:
        """Accuracy is over all decisions. The rest are means over the labels that some row has."""
        by_label = {
            name: metrics.figures(one, counts)
            for name, (one, counts) in zip(model.classes, _each_label(model, state), strict=True)
            if counts.confusion.any()
        }
        judged = [label for label in by_label.values() if label.positive_rate] or [*by_label.values()]
        aucs = [(one.auc, one.chance_auc) for one in judged if one.auc is not None and one.chance_auc]
        decided = state.confusion[:, :2].sum(0)
        return Figures(
            rows=int(state.confusion[0].sum()),
            accuracy=float(decided.trace() / max(1, decided.sum())),
            f1=fmean([label.f1 for label in judged] or [0.0]),
            auc=fmean(auc for auc, _ in aucs) if aucs else None,
            loss=float(state.loss.sum() / max(1, decided.sum())),
            calibration_error=fmean([label.calibration_error or 0.0 for label in judged] or [0.0]),
            # As if the labels were independent.
            chance_auc=0.5 + float(np.linalg.norm([c - 0.5 for _, c in aucs])) / len(aucs) if aucs else None,
            labels=by_label,
        )

    def forget_accuracy(self, model: Model, state: MetricState, erased: tuple[str, ...]) -> float:
        """For erased labels, the share of their yeses that the model still finds."""
        if not erased:
            return self.figures(model, state).accuracy
        missed, caught = state.confusion[np.isin(model.classes, erased), 1].sum(0)
        return float(caught / max(1, missed + caught))


def _log_sigmoid(logits: Tensor) -> Tensor:
    """As a softmax against zero, each number's last bits follow from its own row, wherever its lane lies."""
    import torch

    return torch.stack([logits, torch.zeros_like(logits)], -2).log_softmax(-2).select(-2, 0)


def _one_label(model: Model, at: int) -> Model:
    """A two-class stand-in for one of the labels, for the metrics. Its weights mean nothing."""
    curves = None if model.calibration is None else calibration.with_mirror(model.calibration[at])
    name = model.classes[at]
    threshold = model.thresholds[at] if model.thresholds else 0.5
    return type(model)(model.weights, model.scaler, (f"no {name}", name), threshold, calibration=curves)


def _stacked(states: list[MetricState]) -> MetricState:
    return MetricState(*map(np.stack, zip(*(s._replace(scores=s.scores[1]) for s in states), strict=True)))


def _each_label(model: Model, state: MetricState) -> list[tuple[Model, MetricState]]:
    """Each label's stand-in, with its two-class state on the rows that were assessed for it."""
    assessed = np.array([[1], [1], [0]])
    return [
        (
            _one_label(model, at),
            MetricState(confusion * assessed, loss, np.stack([scores[::-1, ::-1], scores]), by_confidence),
        )
        for at, (confusion, loss, scores, by_confidence) in enumerate(zip(*state, strict=True))
    ]
