"""A model: everything that was learned from data, and so everything that an erasure must reach."""

import json
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import safetensors.numpy

from unfed.errors import RefusedError
from unfed.runtime.tensors import Array
from unfed.targets.base import Target
from unfed.targets.choice import target_for

RETIRED = "The model is retired: it was deleted for an erasure, and the privacy budget paid for no other."


@dataclass(frozen=True, eq=False)
class Model:
    weights: Array
    scaler: Array
    """Two rows: what is taken from each input (or image channel), and what it is then multiplied by."""
    classes: tuple[str, ...]
    threshold: float = 0.5
    """With two classes, the probability from which the positive one is predicted."""
    offset: Array | None = None
    """Added to the logits. A personal model holds its site's class prior here."""
    positive: int = 1
    """With two classes, the index of the one that figures and the threshold speak of."""
    calibration: Array | None = None
    """The curves that the logits pass through last. Training never sees them."""
    frozen: str | None = None
    """Only on the way to a site: the hash of the frozen weights that `weights` leaves out."""
    multi_label: bool = False
    """Whether a row can have any number of the classes, which are then called labels."""
    thresholds: tuple[float, ...] = ()
    """With several labels, the probability from which each is predicted. Until they are chosen, each is ½."""
    velocity: Array | None = None
    """Under server momentum: the running sum of the rounds' updates, which the next round goes on from."""
    wants_head: bool = False
    """Whether a network's last layers are to be solved for, once its weights are trained or edited."""
    head: Array | None = None
    """That solution, [class, feature and bias]. It predicts in place of those layers; training never sees it."""

    @property
    def target(self) -> Target:
        return target_for(self.multi_label)

    @property
    def retired(self) -> bool:
        """Whether it only stands in for a model that was erased, where no other could be trained."""
        return not len(self.weights)

    def in_use(self) -> Self:
        if self.retired:
            raise RefusedError(RETIRED)
        return self

    @property
    def positive_class(self) -> str | None:
        return self.classes[self.positive] if len(self.classes) == 2 and not self.multi_label else None

    @property
    def label_thresholds(self) -> dict[str, float]:
        """By label. It is empty where a row has one class."""
        labels = self.classes if self.multi_label else ()
        return dict(zip(labels, self.thresholds or [0.5] * len(labels), strict=True))

    def uncalibrated(self) -> Self:
        return replace(self, calibration=None)

    def with_weights(self, weights: Array) -> Self:
        """The calibration, head and velocity hold only for the weights that they came with, so the result has none."""
        weights = weights.astype(np.float32, copy=False)
        return replace(self, weights=weights, calibration=None, head=None, velocity=None)

    def bare(self) -> Self:
        """The weights alone, as training sees them."""
        return self.with_weights(self.weights)

    def with_outputs(self, weights: Array, classes: tuple[str, ...]) -> Self:
        """With the weights for other outputs, and so without the labels' thresholds."""
        return replace(self.with_weights(weights), classes=classes, thresholds=())

    def moved(self, step: Array) -> Self:
        """With `step` added to the leading weights, which are the trainable ones."""
        weights = self.weights.copy()
        weights[: len(step)] += step
        return self.with_weights(weights)

    def zeroed(self, mask: Array) -> Self:
        return self.moved(-self.weights[: len(mask)] * mask)

    def decide(self, probabilities: Array) -> Array:
        """The predicted class of each row, as an index into `classes`; or whether it has each label."""
        return self.target.decide(self, probabilities)

    def adjusted(self, raw: Array) -> Array:
        """The logits that the weights gave, with the offset and the calibration."""
        raw = raw if self.offset is None else raw + self.offset
        return raw if self.calibration is None else self.target.calibrate(self.calibration, raw)

    def probabilities(self, raw: Array) -> Array:
        return self.target.probabilities(self.adjusted(raw))

    def to_bytes(self) -> bytes:
        tensors = {
            "weights": self.weights,
            "scaler": self.scaler,
            "classes": np.frombuffer(json.dumps(self.classes).encode(), np.uint8),
            "threshold": np.array([self.threshold], np.float64),
        }
        optional = {
            "offset": self.offset,
            "positive": None if self.positive == 1 else np.array([self.positive], np.int64),
            "calibration": self.calibration,
            "thresholds": np.array([*self.label_thresholds.values()]) if self.multi_label else None,
            "velocity": self.velocity,
            "wants_head": np.ones(1, bool) if self.wants_head else None,
            "head": self.head,
        }
        tensors |= {name: tensor for name, tensor in optional.items() if tensor is not None}
        contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
        return safetensors.numpy.save(contiguous, metadata={"unfed.model": "1"})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        tensors = safetensors.numpy.load(content)
        classes = tuple(json.loads(tensors["classes"].tobytes()))
        return cls(
            tensors["weights"],
            tensors["scaler"],
            classes,
            threshold=float(tensors["threshold"][0]),
            offset=tensors.get("offset"),
            positive=int(tensors["positive"][0]) if "positive" in tensors else 1,
            calibration=tensors.get("calibration"),
            multi_label="thresholds" in tensors,
            thresholds=tuple(tensors["thresholds"].tolist()) if "thresholds" in tensors else (),
            velocity=tensors.get("velocity"),
            wants_head="wants_head" in tensors,
            head=tensors.get("head"),
        )
