"""Grad-CAM (Selvaraju et al. 2017): where in an image a model finds evidence for a class."""

import numpy as np
import torch
from torch import Tensor, nn

from unfed.errors import InputError
from unfed.families.explanations import Heatmaps
from unfed.families.neural.architecture import Architecture
from unfed.families.neural.stack import ModuleStack
from unfed.models.feed import Feed, gather
from unfed.models.model import Model
from unfed.models.vit import VisionTransformer
from unfed.runtime.tensors import Array

_BATCH = 16


def require_convolution(architecture: Architecture) -> None:
    if not any(isinstance(layer, nn.Conv2d) for layer in architecture.template.modules()):
        raise InputError(
            f"Grad-CAM needs a model with a convolution, and {architecture.settings.kind} has none. "
            "It works with cnn, cnn-fedkper, resnet18, vit, or your own convolutional model."
        )


def heatmaps(architecture: Architecture, model: Model, images: Array, target: str | None = None) -> Heatmaps:
    """Maps for uint8 [image, height, width, channel].

    They explain `target`, or each image's predicted class where the model has no output for `target`.
    """
    require_convolution(architecture)
    maps, explains, predictions, confidence = [], [], [], []
    for start in range(0, len(images), _BATCH):
        with torch.inference_mode(False), torch.enable_grad():
            # A copy for each batch, so that no hook outlives its use.
            module = ModuleStack(architecture, torch.tensor(architecture.in_use(model))[None]).module
            logits, features = _run(module, _inputs(model, images[start : start + _BATCH]))
            probabilities = model.probabilities(logits.detach().numpy())
            predicted = model.target.foremost(model, probabilities)
            rows = np.arange(len(predicted))
            chosen = (
                np.full_like(predicted, model.classes.index(target)) if target in model.classes else predicted
            )
            coarse = _weigh(logits[rows, chosen].sum(), features, architecture.settings.kind)
        maps.append(_enlarged(coarse, module, *images.shape[1:3]))
        explains += [model.classes[at] for at in chosen]
        predictions += [model.classes[at] for at in predicted]
        confidence += probabilities[rows, predicted].tolist()
    return Heatmaps(np.concatenate(maps or [np.zeros(images.shape[:3])]), explains, predictions, confidence)


def _inputs(model: Model, images: Array) -> Tensor:
    scaled = gather([Feed(torch.tensor(images), np.arange(len(images)))], [model.scaler], len(images))
    # With a gradient of its own, frozen layers' maps get one too.
    return scaled[0].movedim(-1, 1).contiguous().requires_grad_()


def _run(module: nn.Module, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The logits, and every feature map on the way to them, as [image, channel, height, width]."""
    features: list[Tensor] = []
    widths = {layer.out_channels for layer in module.modules() if isinstance(layer, nn.Conv2d)}

    def keep(layer: nn.Module, _: object, output: object) -> Tensor | None:
        if not isinstance(output, Tensor) or output.ndim != 4 or not output.requires_grad:
            return None
        if output.shape[1] not in widths or output.shape[2:].numel() == 1:
            return None
        features.append(output)
        return output.clone()  # the next layer may work in place

    def keep_tokens(layer: nn.Module, _: object, tokens: Tensor) -> Tensor:
        # The patch embedding knows nothing of classes. The last tokens do, and lie on the same grid.
        features.append(tokens.mT.reshape(features[0].shape))
        return features[-1].flatten(2).mT

    for layer in module.modules():
        if not isinstance(layer, nn.AdaptiveAvgPool2d | nn.AdaptiveMaxPool2d):
            layer.register_forward_hook(keep)
    if isinstance(module, VisionTransformer):
        module.norm.register_forward_hook(keep_tokens)
    return module(inputs.clone()), features


def _weigh(score: Tensor, features: list[Tensor], kind: str) -> Tensor:
    """The last maps that the score depends on, each channel weighted by its mean gradient."""
    for maps in reversed(features):
        [slopes] = torch.autograd.grad(score, maps, retain_graph=True, allow_unused=True)
        if slopes is not None:
            return (slopes.mean((2, 3), keepdim=True) * maps).sum(1, keepdim=True).relu().detach()
    raise InputError(f"Grad-CAM needs a feature map larger than one pixel, and {kind} uses none.")


def _enlarged(coarse: Tensor, module: nn.Module, height: int, width: int) -> Array:
    covered = height, width
    if isinstance(module, VisionTransformer):  # it never sees a margin that is narrower than a patch
        patch = module.patches.stride[0]
        covered = coarse.shape[2] * patch, coarse.shape[3] * patch
    maps = nn.functional.interpolate(coarse.nan_to_num(0.0, 0.0), covered, mode="bilinear")[:, 0]
    maps = nn.functional.pad(maps, (0, width - covered[1], 0, height - covered[0]))
    return (maps / maps.amax((1, 2), keepdim=True).clamp_min(1e-30)).numpy()
