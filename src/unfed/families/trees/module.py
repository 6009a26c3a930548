"""The trees as a module, for the ONNX and safetensors exports."""

import numpy as np
import torch
from torch import Tensor, nn

from unfed.families.trees.forest import Forest
from unfed.families.trees.units import MOST_BINS


class Trees(nn.Module):
    """Walks all trees at once, a level at a time."""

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

    def forward(self, inputs: Tensor) -> Tensor:
        codes = self._codes(inputs)
        nodes = self.roots.expand(inputs.shape[0], -1)
        for _ in range(max(1, self.depth)):
            code = codes.gather(1, self.columns[nodes])
            nodes = (
                self.first_children[nodes]
                + self.members.flatten()[self.sets[nodes] * MOST_BINS + code].long()
            )
        scores = self.values[nodes].unflatten(1, (-1, self.outputs)).sum(1)
        return torch.cat([torch.zeros_like(scores), scores], 1) if self.outputs == 1 else scores

    def _codes(self, inputs: Tensor) -> Tensor:
        parts = []
        if len(self.edges):
            numbers = inputs[:, : len(self.edges)]
            parts.append((numbers[..., None] >= self.edges).float().sum(2) + (~numbers.isnan()).float())
        first = self.spans[0]
        for start, end in zip(self.spans, self.spans[1:], strict=False):
            flags = (inputs[:, start:end] == 1).float()
            parts.append((flags * self.groups[start - first : end - first]).sum(1, keepdim=True))
        return torch.cat(parts, 1).long()
