"""The trees as a module, for the ONNX and safetensors exports."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from unfed.families.trees import onnx_nodes
from unfed.families.trees.forest import Forest

_OPERATOR = "TreeEnsembleRegressor"


class Trees(nn.Module):
    """Walks all trees at once, a level at a time. In ONNX one operator takes that place, and is checked against it."""

    def __init__(self, forest: Forest) -> None:
        super().__init__()
        bins = forest.bins
        self.outputs, self.depth, self.spans = forest.outputs, len(forest.levels) - 1, bins.spans.tolist()
        distinct, places = np.unique(forest.sets, axis=0, return_inverse=True)
        self.edges = nn.Buffer(torch.tensor(bins.edges))
        self.groups = nn.Buffer(torch.tensor(bins.groups, dtype=torch.float32))
        self.roots, self.first_children, self.columns, self.sets = (
            nn.Buffer(torch.tensor(part))
            for part in (forest.roots, forest.children, np.maximum(forest.columns, 0), places.ravel())
        )
        self.members = nn.Buffer(torch.tensor(np.unpackbits(distinct, axis=1, bitorder="little")))
        self.values = nn.Buffer(torch.tensor(forest.means, dtype=torch.float32))
        self._forest = forest

    def onnx_attributes(self) -> dict[str, dict[str, Any]]:
        """By operator, what the export adds after tracing, which would be slow over such long lists."""
        return {_OPERATOR: onnx_nodes.attributes(self._forest)}

    def forward(self, inputs: Tensor) -> Tensor:
        numbers, groups = inputs[:, : len(self.edges)], self._groups(inputs)
        if torch.onnx.is_in_onnx_export():
            scores = torch.onnx.ops.symbolic(
                f"ai.onnx.ml::{_OPERATOR}",
                [torch.cat([numbers, *groups], 1)],
                dtype=torch.float32,
                shape=(inputs.shape[0], self.outputs),
                version=2,
            )
        else:
            bins = (numbers[..., None] >= self.edges).sum(2) + ~numbers.isnan()
            scores = self._walk(torch.cat([bins, *groups], 1).long())
        return torch.cat([torch.zeros_like(scores), scores], 1) if self.outputs == 1 else scores

    def _groups(self, inputs: Tensor) -> list[Tensor]:
        """Each category column's bin."""
        first = self.spans[0]
        return [
            ((inputs[:, start:end] == 1) * self.groups[start - first : end - first]).sum(1, keepdim=True)
            for start, end in pairwise(self.spans)
        ]

    def _walk(self, codes: Tensor) -> Tensor:
        nodes = self.roots.expand(len(codes), -1)
        for _ in range(self.depth):
            nodes = (
                self.first_children[nodes]
                + self.members[self.sets[nodes], codes.gather(1, self.columns[nodes])]
            )
        return self.values[nodes].reshape(len(codes), -1, self.outputs).sum(1)
