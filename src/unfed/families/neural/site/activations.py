"""What a model's hidden channels do on a site's rows."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from unfed.families.neural.architecture import Architecture, network_of
from unfed.families.neural.stack import ModuleStack
from unfed.families.neural.tasks import Ablate, Activations, Features
from unfed.models.feed import Feed, gather
from unfed.models.model import Model
from unfed.protocol.sums import Contribution
from unfed.runtime.parallel import check_interrupt
from unfed.runtime.tensors import Array
from unfed.site.dataset import Sample
from unfed.site.handlers import answers_on_rows
from unfed.site.site import Site

_BLOCK = 64


def watch(
    architecture: Architecture, model: Model, sample: Sample, layers: list[str]
) -> Iterator[tuple[Array, Tensor, dict[str, tuple[Tensor, Tensor]]]]:
    """For each block of rows: its targets, its logits, and each named layer's input and output."""
    features, rows = sample.feed
    network = ModuleStack(architecture, torch.tensor(model.weights[None], device=features.device))
    seen: dict[str, tuple[Tensor, Tensor]] = {}

    def keep(name: str, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        seen[name] = (inputs[0], output)
        return output.clone()  # a later layer may work in place

    for name in layers:
        network.module.get_submodule(name).register_forward_hook(partial(keep, name))
    for start in range(0, len(rows), _BLOCK):
        check_interrupt()
        block = rows[start : start + _BLOCK]
        with torch.enable_grad():
            logits = network(gather([Feed(features, block)], [model.scaler], len(block)))[0].T
        yield sample.targets[start : start + _BLOCK], logits, seen


def _by_channel(architecture: Architecture, name: str, values: Tensor) -> Tensor:
    """A layer's output as [row, channel, place]."""
    linear = isinstance(architecture.template.get_submodule(name), nn.Linear)
    values = values.movedim(-1, 1) if linear else values
    return values.reshape(*values.shape[:2], -1)


@answers_on_rows(Activations)
def _class_activations(site: Site, task: Activations, sample: Sample) -> Contribution:
    [model] = task.models
    architecture = network_of(task.view, model.classes)
    # An activation of a few rows is all but those rows. These sums are by class, so each class is a group.
    sample = sample.take(sample.counts[sample.targets] >= site.setup.min_group)
    if len(sample) < task.view.min_group:
        return Contribution()
    hidden = architecture.layers[:-1]
    widths = [architecture.layout.by_name[f"{name}.weight"].shape[0] for name in hidden]
    sums = {name: np.zeros((sample.classes, width)) for name, width in zip(hidden, widths, strict=True)}
    for targets, _, seen in watch(architecture, model, sample, hidden):
        for name, (_, output) in seen.items():
            means = _by_channel(architecture, name, output.detach()).relu().mean(2)
            np.add.at(sums[name], targets, means.cpu().numpy())
    return task.contribution(len(sample), [sample.counts, *sums.values()])


@answers_on_rows(Ablate)
@torch.enable_grad()
def _ablations(site: Site, task: Ablate, sample: Sample) -> Contribution:
    """To first order, silencing a channel with output a changes the loss by −Σ a ⊙ ∂loss/∂a."""
    [model] = task.models
    architecture = network_of(task.view, model.classes)
    hidden = architecture.layers[:-1]
    sums = {name: np.zeros(architecture.layout.by_name[f"{name}.weight"].shape[0]) for name in hidden}
    for targets, logits, seen in watch(architecture, model, sample, hidden):
        labels = torch.from_numpy(model.target.encode(targets, sample.classes)).to(logits.device)
        loss = model.target.loss(model.target.log_probabilities(logits), labels)
        outputs = [output for _, output in seen.values()]
        slopes = torch.autograd.grad(loss, outputs, materialize_grads=True)
        for name, output, slope in zip(seen, outputs, slopes, strict=True):
            sums[name] -= _by_channel(architecture, name, output.detach() * slope).sum((0, 2)).cpu().numpy()
    return task.contribution(len(sample), sums.values())


@answers_on_rows(Features)
def _features(site: Site, task: Features, sample: Sample) -> Contribution:
    moments = (_feature_moments(network_of(task.view, model.classes), model, sample) for model in task.models)
    return task.contribution(len(sample), (array for pair in moments for array in pair))


def _feature_moments(architecture: Architecture, model: Model, sample: Sample) -> tuple[Array, Array]:
    head = architecture.layers[-1]
    width = architecture.width_into(head)
    sums, products = np.zeros(width), np.zeros((width, width))
    for _, _, seen in watch(architecture, model, sample, [head]):
        features = seen[head][0].detach().double()
        sums += features.sum(0).cpu().numpy()
        products += (features.T @ features).cpu().numpy()
    return sums, products
