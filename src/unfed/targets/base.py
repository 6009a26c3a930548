"""What a model predicts: how labels are encoded, the loss, the metrics and the decision rule."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Protocol

from unfed.runtime.tensors import Array
from unfed.targets.metrics import Figures, MetricState

if TYPE_CHECKING:
    from torch import Tensor

    from unfed.models.model import Model


class Derivatives(NamedTuple):
    """Of each row's loss in its logits, [row, class]. A row's Hessian is diag(diagonal) − outer · outerᵀ."""

    loss: float
    gradient: Array
    diagonal: Array
    outer: Array


class Target(Protocol):
    """Logits have their classes on axis 1. `targets` are a site's labels, and `labels` their encoding.

    Labels and log-probabilities are by outcome. Where a row has one class, the outcomes are the classes.
    Where it has several labels, each label has two: no and yes.
    """

    fewest_classes: int

    # Training

    def encode(self, targets: Array, classes: int) -> Array:
        """1 for each outcome that a row has and 0 for the others: [..., row, outcome]."""

    def encode_rows_last(self, targets: Array, classes: int) -> Array:
        """The same as [..., outcome, row]."""

    def log_probabilities[Numbers: (Array, "Tensor")](self, logits: Numbers) -> Numbers: ...

    def loss[Numbers: (Array, "Tensor")](self, log_probabilities: Numbers, labels: Numbers) -> Numbers:
        """Summed. It is linear in `labels`, which may so carry each row's weight, or a teacher's probabilities."""

    def weights(self, labels: Tensor) -> Tensor:
        """For [..., outcome, row] labels: the weight with which each outcome's question is put to each row."""

    def derivatives(self, logits: Array, labels: Array) -> Derivatives: ...

    def counts(self, targets: Array, classes: int) -> Array:
        """Rows by outcome. Outcomes that exclude each other lie along axis 0: [class], or [no or yes, label]."""

    def as_logits(self, log_shares: Array) -> Array:
        """From a logarithm for each outcome, laid out like `counts`."""

    # Deciding

    def probabilities(self, logits: Array) -> Array:
        """[row, class]."""

    def calibrate(self, curves: Array, logits: Array) -> Array: ...

    def calibrated(self, model: Model, state: MetricState) -> Model:
        """`model` with the curves that suit `state`, which was measured without any."""

    def has_thresholds(self, classes: int) -> bool: ...

    def with_thresholds(self, model: Model, state: MetricState | None) -> Model:
        """`model` with the thresholds that suit `state`, which was measured without a calibration; or with ½."""

    def decide(self, model: Model, probabilities: Array) -> Array:
        """Each row's class as an index, or whether it has each label: [row, label]."""

    def foremost(self, model: Model, probabilities: Array) -> Array:
        """For each row, the one output that a picture should explain."""

    # Measuring

    def right(self, logits: Array, targets: Array) -> Array:
        """Each decision's credit, whatever the threshold. It is 0 if wrong, and all right ones sum to the rows."""

    def log_likelihood(self, logits: Array, targets: Array) -> Array:
        """Of each row's own outcome, or the mean over its outcomes."""

    def distribution(self, logits: Array) -> Array:
        """[row, outcome], summing to 1. Two models' drift is the total variation between theirs."""

    def empty_state(self, classes: int) -> MetricState: ...

    def measure(self, model: Model, logits: Array, targets: Array) -> MetricState:
        """Counts and sums that add up across sites."""

    def figures(self, model: Model, state: MetricState, /) -> Figures: ...

    def forget_accuracy(self, model: Model, state: MetricState, erased: tuple[str, ...]) -> float:
        """On rows that a request covers, which may be those of the `erased` classes."""
