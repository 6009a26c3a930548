"""One class a row, under the softmax and cross-entropy."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from unfed.runtime.tensors import Array
from unfed.targets import calibration, metrics
from unfed.targets.base import Derivatives
from unfed.targets.metrics import MetricState

if TYPE_CHECKING:
    from torch import Tensor

    from unfed.models.model import Model


class SingleLabel:
    fewest_classes = 2
    calibrated = staticmethod(metrics.calibrated)
    empty_state = staticmethod(metrics.empty_state)
    figures = staticmethod(metrics.figures)

    def encode(self, targets: Array, classes: int) -> Array:
        return np.asarray(targets[..., None] == np.arange(classes))

    def encode_rows_last(self, targets: Array, classes: int) -> Array:
        return np.asarray(targets[..., None, :] == np.arange(classes)[:, None])

    def log_probabilities[Numbers: (Array, "Tensor")](self, logits: Numbers) -> Numbers:
        if not isinstance(logits, np.ndarray):
            return logits.log_softmax(1)
        import torch  # slow to import, and `verify` loads this module

        # With the rows last, a softmax over few classes is vectorised.
        return torch.from_numpy(np.ascontiguousarray(logits.T, np.float64)).log_softmax(0).numpy().T

    def loss[Numbers: (Array, "Tensor")](self, log_probabilities: Numbers, labels: Numbers) -> Numbers:
        return -(log_probabilities * labels).sum()  # type: ignore[no-any-return]

    def weights(self, labels: Tensor) -> Tensor:
        return labels.sum(-2, keepdim=True)

    def derivatives(self, logits: Array, labels: Array) -> Derivatives:
        log_probabilities = self.log_probabilities(logits)
        chances = np.exp(log_probabilities)
        return Derivatives(float(self.loss(log_probabilities, labels)), chances - labels, chances, chances)

    def counts(self, targets: Array, classes: int) -> Array:
        return np.bincount(targets[targets >= 0], minlength=classes)

    def as_logits(self, log_shares: Array) -> Array:
        return log_shares

    def probabilities(self, logits: Array) -> Array:
        return np.asarray(np.exp(self.log_probabilities(logits)))

    distribution = probabilities

    def calibrate(self, curves: Array, logits: Array) -> Array:
        return calibration.apply(curves, self.log_probabilities(logits))

    def has_thresholds(self, classes: int) -> bool:
        return classes == 2

    def with_thresholds(self, model: Model, state: MetricState | None) -> Model:
        if state is None or len(model.classes) != 2:
            return replace(model, threshold=0.5)
        return replace(model, threshold=metrics.best_threshold(model, state))

    def decide(self, model: Model, probabilities: Array) -> Array:
        if len(model.classes) > 2:
            return np.asarray(probabilities.argmax(1))
        return np.where(
            probabilities[:, model.positive] >= model.threshold, model.positive, 1 - model.positive
        )

    foremost = decide

    def right(self, logits: Array, targets: Array) -> Array:
        return np.asarray(logits.argmax(1) == targets)

    def log_likelihood(self, logits: Array, targets: Array) -> Array:
        return np.asarray(self.log_probabilities(logits)[np.arange(len(targets)), targets])

    def measure(self, model: Model, logits: Array, targets: Array) -> MetricState:
        classes = len(model.classes)
        # A model that has diverged scores badly, but in numbers that add up.
        log_probabilities = np.nan_to_num(self.log_probabilities(logits), nan=-np.log(classes), neginf=-1e38)
        loss = self.loss(log_probabilities, self.encode(targets, classes))
        return metrics.count(model, log_probabilities, targets, float(loss))

    def forget_accuracy(self, model: Model, state: MetricState, erased: tuple[str, ...]) -> float:
        return metrics.figures(model, state).accuracy
