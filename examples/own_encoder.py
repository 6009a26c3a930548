"""A pretrained backbone as a closed-form model's frozen encoder. It needs `pip install transformers`.

Copy this file into the project's folder, or run from beside it:

    unfed init DIR --site ... --set model.kind=closed-form --set model.encoder=own_encoder:resnet50
"""

import torch
from torch import Tensor, nn
from transformers import AutoModel


class Backbone(nn.Module):
    def __init__(self, name: str, side: int) -> None:
        super().__init__()
        self.network, self.side = AutoModel.from_pretrained(name), side
        # ImageNet's statistics, which the backbone was trained with. Nothing here may be fitted to the sites' data.
        self.mean = nn.Buffer(torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.spread = nn.Buffer(torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        """Images come as [row, channel, height, width], from 0 to 1. Grey ones broadcast to three channels."""
        images = nn.functional.interpolate(images, self.side, mode="bilinear")
        return self.network((images - self.mean) / self.spread).pooler_output


def resnet50(input_shape: tuple[int, ...]) -> nn.Module:
    """Microsoft's ResNet-50 (He et al. 2016), trained on ImageNet; Apache 2.0."""
    return Backbone("microsoft/resnet-50", side=128)
