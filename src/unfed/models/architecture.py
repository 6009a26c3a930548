"""A network's shape: how it is built, where its weights lie in a flat vector, and how they start."""

import copy
import importlib
import threading
from functools import cache, cached_property

import numpy as np
import torch
from torch import nn

from unfed.config import ModelSettings
from unfed.errors import InputError
from unfed.models import networks
from unfed.models.fixed.base import FixedFeatures
from unfed.models.fixed.encoder import Encoder
from unfed.models.fixed.filters import Filters
from unfed.models.fixed.head import Head
from unfed.models.fixed.scorecard import Scorecard
from unfed.models.resnet import resnet18
from unfed.models.vit import VisionTransformer
from unfed.tensors import Array, Layout, Role, Slot

# PyTorch draws initial weights and dropout masks from one generator that all threads share.
global_generator = threading.RLock()

_IMAGE_NETWORKS = {
    "cnn": networks.cnn,
    "cnn-fedkper": networks.cnn_fedkper,
    "resnet18": resnet18,
    "vit": VisionTransformer,
}
_ELEMENTWISE = (nn.SiLU, nn.ReLU, nn.GELU, nn.Tanh, nn.ELU, nn.LeakyReLU)


class Architecture:
    def __init__(self, settings: ModelSettings, shape: tuple[int, ...], outputs: int) -> None:
        self.settings, self.shape, self.outputs = settings, shape, outputs
        self.features = fixed_features(settings, shape) if settings.closed_form else None
        """A closed-form model has these, and its template is only the head that reads them."""
        self.template = self._build(seed=0)
        self.layout = _layout(self.template)
        self.draws_random_numbers = self.features is None and self._try_out()

    def initial_weights(self, seed: int) -> Array:
        state = self._build(seed).state_dict()
        return torch.cat([state[slot.name].float().flatten() for slot in self.layout.slots]).numpy()

    def with_outputs(self, outputs: int) -> "Architecture":
        return architecture(self.settings, self.shape, outputs)

    def remix_outputs(self, weights: Array, mix: Array) -> Array:
        """Weights for a network whose output `i` is Σⱼ mix[i, j] × this network's output `j`.

        The tensors that serve the outputs are those whose shape follows the number of classes,
        so this works on a user's own module too.
        """
        wider, parts = self.with_outputs(self.outputs + 1).layout, []
        for slot in self.layout.slots:
            tensor = slot.of(weights)
            for axis, (size, grown) in enumerate(
                zip(slot.shape, wider.by_name[slot.name].shape, strict=True)
            ):
                if grown == size + 1 and size == self.outputs:
                    tensor = np.moveaxis(np.tensordot(mix, tensor, (1, axis)), 0, axis)
                elif grown != size:
                    raise InputError(
                        f"The size of {slot.name} in {self.settings.kind} depends on the number of classes "
                        "in a way that can't be edited. Use --method retrain."
                    )
            parts.append(tensor.ravel())
        return np.concatenate(parts, dtype=np.float32)

    @cached_property
    def stackable(self) -> bool:
        """Whether copies of it can run as batched matrix products."""
        layers = list(self.template) if type(self.template) is nn.Sequential else [self.template]
        linear = [layer for layer in layers if type(layer) is nn.Linear and layer.bias is not None]
        others = [layer for layer in layers if type(layer) in (nn.Flatten, *_ELEMENTWISE)]
        return (
            type(self.template) is nn.Sequential
            and len(linear) + len(others) == len(layers)
            and [slot.role for slot in self.layout.slots] == ["trainable"] * 2 * len(linear)
        )

    @cached_property
    def layers(self) -> list[str]:
        """The names of the trainable convolutions and linear layers. The last is taken as the head."""
        return [
            name
            for name, layer in self.template.named_modules()
            if type(layer) in (nn.Linear, nn.Conv1d, nn.Conv2d)
            and f"{name}.weight" in self.layout.by_name
            and all(parameter.requires_grad for parameter in layer.parameters())
        ]

    @cached_property
    def head(self) -> tuple[Slot, Slot] | None:
        """The weight and bias of the last layer, if it is an ordinary linear one."""
        slots = [
            self.layout.by_name.get(f"{name}.{part}")
            for name in self.layers[-1:]
            for part in ("weight", "bias")
        ]
        match slots:
            case [Slot(shape=(self.outputs, _)) as weight, Slot() as bias]:
                return weight, bias
        return None

    def _build(self, seed: int) -> nn.Module:
        if self.features is not None:
            return Head(self.features, self.outputs)
        with global_generator, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            if self.settings.kind == "mlp":
                return networks.mlp(self.shape, self.outputs, self.settings.hidden)
            if self.settings.kind in _IMAGE_NETWORKS:
                return _IMAGE_NETWORKS[self.settings.kind](self.shape, self.outputs)
            return _custom(self.settings.kind, self.shape, self.outputs)

    def _try_out(self) -> bool:
        """Check the output's shape, and see whether training draws random numbers, as dropout does."""
        kind, expected = self.settings.kind, (2, self.outputs)
        with global_generator, torch.random.fork_rng(devices=[]), torch.no_grad():
            before = torch.get_rng_state()
            try:
                logits = copy.deepcopy(self.template).train()(torch.ones(2, *self.shape))
            except Exception as error:
                raise InputError(f"{kind} fails on a batch shaped {(2, *self.shape)}: {error}") from error
            if (shape := tuple(getattr(logits, "shape", ()))) != expected:
                raise InputError(f"{kind} must return one logit a class, shaped {expected}, not {shape}.")
            return not torch.equal(before, torch.get_rng_state())


@cache
def _shared(settings: ModelSettings, shape: tuple[int, ...], outputs: int) -> Architecture:
    return Architecture(settings, shape, outputs)


def architecture(settings: ModelSettings, shape: tuple[int, ...], outputs: int) -> Architecture:
    """The one instance for these arguments. Lanes are stacked together when they share it."""
    with _building:
        return _shared(settings, shape, outputs)


def fixed_features(settings: ModelSettings, shape: tuple[int, ...]) -> FixedFeatures:
    with _building:
        return _features(settings.encoder, shape)


_building = threading.RLock()


@cache
def _features(encoder: str | None, shape: tuple[int, ...]) -> FixedFeatures:
    if encoder is None:
        return Filters(shape) if len(shape) > 1 else Scorecard(shape[0])
    with global_generator, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return Encoder(encoder, _own(encoder, input_shape=shape), shape)


def _custom(path: str, shape: tuple[int, ...], outputs: int) -> nn.Module:
    module = _own(path, input_shape=shape, classes=outputs)
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError(f"{path} must return an nn.Module with weights to train.")
    return module


def _own(path: str, input_shape: tuple[int, ...], **more: int) -> nn.Module:
    module_name, _, function = path.partition(":")
    call = f"{function}({', '.join(['input_shape', *more])})"
    try:
        module = getattr(importlib.import_module(module_name), function)(input_shape, *more.values())
    except Exception as error:
        raise InputError(
            f"Can't build the model {path}: {error}. It must be importable from the project's folder, "
            f"and {call} must return an nn.Module."
        ) from error
    if not isinstance(module, nn.Module):
        raise InputError(f"In {path}, {call} must return an nn.Module, not a {type(module).__name__}.")
    if any(map(nn.parameter.is_lazy, module.parameters())):
        with torch.no_grad():
            module.eval()(torch.zeros(2, *input_shape))
    return module.float().cpu()


def _layout(module: nn.Module) -> Layout:
    saved = module.state_dict()
    tensors: list[tuple[str, torch.Tensor]] = [*module.named_parameters(), *module.named_buffers()]
    slots, start = [], 0
    for name, tensor in sorted(tensors, key=lambda named: not named[1].requires_grad):
        if name in saved:
            if not tensor.isfinite().all():
                raise InputError(f"The model's {name} is not finite. Register it with persistent=False.")
            fixed: Role = "fixed" if tensor.is_floating_point() else "counter"
            slots.append(
                Slot(name, tuple(tensor.shape), "trainable" if tensor.requires_grad else fixed, start)
            )
            start += tensor.numel()
    return Layout(tuple(slots))
