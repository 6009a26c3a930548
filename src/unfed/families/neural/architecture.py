"""A network's shape: how it is built, where its weights lie in a flat vector, and how they start."""

import copy
import threading
from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np
import torch
from torch import nn

from unfed.config.settings import ModelSettings
from unfed.errors import InputError
from unfed.models import networks
from unfed.models.model import Model
from unfed.models.own import Builder, build_own, find_builder
from unfed.models.resnet import resnet18
from unfed.models.vit import VisionTransformer
from unfed.protocol.view import View
from unfed.runtime.numerics import generator_states, pinned, seeded
from unfed.runtime.tensors import Array, Layout, Slot, SlotKind, digest

_IMAGE_NETWORKS = {
    "cnn": networks.cnn,
    "cnn-fedkper": networks.cnn_fedkper,
    "resnet18": resnet18,
    "vit": VisionTransformer,
}
_ELEMENTWISE = (nn.SiLU, nn.ReLU, nn.GELU, nn.Tanh, nn.ELU, nn.LeakyReLU)
# A site sends half the square of this many numbers for a solved head.
_MOST_FEATURES = 1024


class Architecture:
    def __init__(
        self, settings: ModelSettings, shape: tuple[int, ...], outputs: int, builder: Builder | None
    ) -> None:
        self.settings, self.shape, self.outputs, self._builder = settings, shape, outputs, builder
        self.template = self._build(seed=0)
        self.layout = _layout(self.template)
        self.draws_random_numbers = self._try_out()

    def initial_weights(self, seed: int) -> Array:
        state = self._build(seed).state_dict()
        return torch.cat([state[slot.name].float().flatten() for slot in self.layout.slots]).numpy()

    @cached_property
    def frozen_weights(self) -> Array:
        """As the module's own code builds them."""
        state = self.template.state_dict()
        frozen = [state[slot.name].float().flatten() for slot in self.layout.slots if slot.role == "frozen"]
        return torch.cat([torch.empty(0), *frozen]).numpy()

    @cached_property
    def frozen_digest(self) -> str:
        return digest(self.frozen_weights)

    def with_outputs(self, outputs: int) -> Architecture:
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

    @cached_property
    def solvable(self) -> list[str]:
        """The last layers of a built-in network, which a solved head replaces. It reads what the first of them does.

        That is two layers where the one before the last has the wider view, and room to carry the logits through.
        """
        if self._builder is not None:
            return []
        last = self.layers[-1:]
        if isinstance(self.template, nn.Sequential) and len(self.layers) > 2:
            match self.template[-3]:
                case nn.Linear(in_features=wide, out_features=narrow) if (
                    2 * self.outputs <= narrow < wide <= _MOST_FEATURES
                ):
                    return self.layers[-2:]
        return last if self.width_into(last[0]) <= _MOST_FEATURES else []

    def width_into(self, layer: str) -> int:
        return self.layout.by_name[f"{layer}.weight"].shape[1]

    def in_use(self, model: Model) -> Array:
        """The weights that predict: the model's, with its solved head written into the last layers."""
        if model.head is None:
            return model.weights
        weights = model.weights.copy()
        maps = [model.head]
        if len(self.solvable) == 2:
            # For SiLU as for ReLU, f(z) − f(−z) = z. So two hidden units carry each logit through unchanged.
            same = np.eye(self.outputs)
            maps = [np.vstack([model.head, -model.head]), np.column_stack([same, -same, np.zeros(len(same))])]
        for layer, affine in zip(self.solvable, maps, strict=True):
            weight, bias = (self.layout.by_name[f"{layer}.{part}"].of(weights) for part in ("weight", "bias"))
            weight[:], bias[:] = 0, 0
            weight[: len(affine), : affine.shape[1] - 1], bias[: len(affine)] = affine[:, :-1], affine[:, -1]
        return weights

    def _build(self, seed: int) -> nn.Module:
        with seeded(seed):
            if self._builder is not None:
                return _custom(self.settings.kind, self._builder, self.shape, self.outputs)
            if self.settings.kind == "mlp":
                return networks.mlp(self.shape, self.outputs, self.settings.hidden)
            return _IMAGE_NETWORKS[self.settings.kind](self.shape, self.outputs)

    def _try_out(self) -> bool:
        """Check the output's shape, and see whether training draws random numbers, as dropout does."""
        kind, expected = self.settings.kind, (2, self.outputs)
        with seeded(0), torch.no_grad():
            before = generator_states()
            try:
                logits = copy.deepcopy(self.template).train()(torch.ones(2, *self.shape))
            except Exception as error:
                raise InputError(f"{kind} fails on a batch shaped {(2, *self.shape)}: {error}") from error
            if (shape := tuple(getattr(logits, "shape", ()))) != expected:
                raise InputError(f"{kind} must return one logit a class, shaped {expected}, not {shape}.")
            return generator_states() != before


def architecture(settings: ModelSettings, shape: tuple[int, ...], outputs: int) -> Architecture:
    """The one instance for these arguments. Lanes are stacked together when they share it."""
    builder = find_builder(settings.own_code)
    with _building:
        return _shared(settings, shape, outputs, builder)


def network_of(view: View, classes: Sequence[str]) -> Architecture:
    return architecture(view.model, view.schema.input_shape, len(classes))


_building = threading.RLock()


# The builder is part of each key, since one import path can mean other code in another project.
@cache
@pinned()
def _shared(
    settings: ModelSettings, shape: tuple[int, ...], outputs: int, builder: Builder | None
) -> Architecture:
    return Architecture(settings, shape, outputs, builder)


def _custom(path: str, builder: Builder, shape: tuple[int, ...], outputs: int) -> nn.Module:
    module = build_own(path, builder, input_shape=shape, classes=outputs)
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError(f"{path} must return an nn.Module with weights to train.")
    return module


def _layout(module: nn.Module) -> Layout:
    saved = module.state_dict()
    tensors: list[tuple[str, torch.Tensor]] = [*module.named_parameters(), *module.named_buffers()]
    slots, start = [], 0
    for name, tensor in sorted(tensors, key=lambda named: not named[1].requires_grad):
        if name in saved:
            if not tensor.isfinite().all():
                raise InputError(f"The model's {name} is not finite. Register it with persistent=False.")
            role: SlotKind = "buffer" if tensor.is_floating_point() else "counter"
            if isinstance(tensor, nn.Parameter):
                role = "trainable" if tensor.requires_grad else "frozen"
            slots.append(Slot(name, tuple(tensor.shape), role, start))
            start += tensor.numel()
    return Layout(tuple(slots))
