"""A small vision transformer (Dosovitskiy et al. 2021): at most 7×7 patches, four blocks, mean pooling."""

import torch
from torch import Tensor, nn

_WIDTH, _DEPTH, _HEADS, _GRID = 64, 4, 4, 7


class VisionTransformer(nn.Module):
    def __init__(self, shape: tuple[int, ...], classes: int) -> None:
        super().__init__()
        channels, height, width = shape
        patch = min(-(-max(height, width) // _GRID), height, width)
        self.patches = nn.Conv2d(channels, _WIDTH, patch, stride=patch)
        self.positions = nn.Parameter(0.02 * torch.randn((height // patch) * (width // patch), _WIDTH))
        self.blocks = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    _WIDTH, _HEADS, 2 * _WIDTH, 0.0, "gelu", batch_first=True, norm_first=True
                )
                for _ in range(_DEPTH)
            )
        )
        self.norm = nn.LayerNorm(_WIDTH)
        self.head = nn.Linear(_WIDTH, classes)

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.patches(images).flatten(2).mT + self.positions
        logits: Tensor = self.head(self.norm(self.blocks(tokens)).mean(1))
        return logits
