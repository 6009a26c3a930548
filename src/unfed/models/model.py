"""A model: everything that was learned from data, and so everything that an erasure must reach."""

import json
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import safetensors.numpy

from unfed.tensors import Array


@dataclass(frozen=True, eq=False)
class Model:
    weights: Array
    scaler: Array
    """Two rows: what is taken from each input (or image channel), and what it is then multiplied by."""
    classes: tuple[str, ...]
    threshold: float = 0.5
    """With two classes, the probability from which the second is predicted."""
    offset: Array | None = None
    """Added to the logits. A personal model holds its site's class prior here."""

    def with_weights(self, weights: Array) -> Self:
        return replace(self, weights=weights.astype(np.float32, copy=False))

    def moved(self, step: Array) -> Self:
        """With `step` added to the leading weights, which are the trainable ones."""
        weights = self.weights.copy()
        weights[: len(step)] += step
        return self.with_weights(weights)

    def zeroed(self, mask: Array) -> Self:
        return self.moved(-self.weights[: len(mask)] * mask)

    def decide(self, probabilities: Array) -> Array:
        """The predicted class of each row, as an index into `classes`."""
        if len(self.classes) == 2:
            return (probabilities[:, 1] >= self.threshold).astype(np.int64)
        return np.asarray(probabilities.argmax(1))

    def to_bytes(self) -> bytes:
        tensors = {
            "weights": self.weights,
            "scaler": self.scaler,
            "classes": np.frombuffer(json.dumps(self.classes).encode(), np.uint8),
            "threshold": np.array([self.threshold], np.float64),
        }
        if self.offset is not None:
            tensors["offset"] = self.offset
        contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
        return safetensors.numpy.save(contiguous, metadata={"unfed.model": "1"})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        tensors = safetensors.numpy.load(content)
        classes = tuple(json.loads(tensors["classes"].tobytes()))
        threshold = float(tensors["threshold"][0])
        return cls(tensors["weights"], tensors["scaler"], classes, threshold, tensors.get("offset"))
