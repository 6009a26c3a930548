"""A custom model. Each site has its own copy, which misbehaves in training as the files beside it say."""

import time
from pathlib import Path

import torch
from torch import nn

HERE = Path(__file__).parent


class Moody(nn.Linear):
    def forward(self, inputs):
        if not (self.training and torch.is_grad_enabled()):
            return super().forward(inputs)
        (HERE / "reached").touch()
        while (HERE / "hang").exists():
            time.sleep(0.1)
        if (HERE / "slow").exists():
            time.sleep(3)
        return super().forward(inputs) * (torch.nan if (HERE / "nan").exists() else 1)


def build(shape, classes):
    return Moody(shape[0], classes)
