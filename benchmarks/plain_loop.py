"""FedAvg and FedKPer as PyTorch loops that an expert has tuned: what our times are measured against.

They have the project's model, starting weights, rows and training settings, and keep no record of anything. Rows
are indexed from preloaded tensors, images are laid out channels last, and the optimiser is the fused one.
"""

import copy
import time
from collections.abc import Iterable
from math import ceil, log

import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn import functional

from unfed import Project
from unfed.config.settings import TrainingSettings
from unfed.data.read import read
from unfed.families.neural.architecture import architecture
from unfed.families.neural.strategies import STRATEGIES
from unfed.models.feed import Feed, gather
from unfed.protocol.view import Rows
from unfed.runtime.seeding import key
from unfed.site.dataset import SiteDataset, VisibleRows
from unfed.site.state.site_state import SiteState

Data = dict[str, tuple[torch.Tensor, torch.Tensor]]


def preload(project: Project, part: str = "train") -> Data:
    """Each site's rows of one part, scaled as the project's model scales them."""
    settings, model, data = project.settings, project.model(), {}
    with project._opener.session() as session:
        view = session.view()
    for site, path in settings.sites.items():
        records = read(project.folder / path, settings.data, "site")
        dataset = SiteDataset(
            records, SiteState(site, project.folder / "nowhere"), torch.device("cpu"), False
        )
        sample = VisibleRows(dataset, view).sample(Rows(part), model.classes)
        inputs = gather([Feed(*sample.feed)], [model.scaler], len(sample))[0].movedim(-1, 1)
        data[site] = inputs, torch.from_numpy(sample.targets)
    return data


def template(project: Project) -> nn.Module:
    settings = project.settings
    network = architecture(settings.model, settings.data.input_shape, len(settings.data.classes))
    module = copy.deepcopy(network.template)
    weights = torch.from_numpy(network.initial_weights(key(settings.training.seed, 0)))
    nn.utils.vector_to_parameters(weights, module.parameters())
    return module


def batches(inputs: torch.Tensor, targets: torch.Tensor, size: int) -> Iterable[tuple[torch.Tensor, ...]]:
    """Of nearly equal size, as ours are: a last batch of a few rows would cost the loop accuracy."""
    picks = torch.randperm(len(targets)).tensor_split(ceil(len(targets) / size))
    return ((inputs[some], targets[some]) for some in picks)


def train(project: Project, data: Data, settings: TrainingSettings) -> nn.Module:
    shared, local = (template(project).to(memory_format=torch.channels_last) for _ in range(2))
    fedkper = settings.strategy == "fedkper"
    torch.manual_seed(settings.seed)

    def visit(inputs: torch.Tensor, targets: torch.Tensor, number: int) -> None:
        recipe = STRATEGIES[settings.strategy].local_training(settings, number)
        local.load_state_dict(shared.state_dict())
        optimiser = torch.optim.SGD(
            local.parameters(), recipe.lr, recipe.momentum, weight_decay=recipe.weight_decay, fused=True
        )
        for _ in range(int(recipe.epochs)):
            for some, labels in batches(inputs, targets, recipe.batch_size):
                optimiser.zero_grad()
                loss = functional.cross_entropy(logits := local(some), labels)
                (loss + distillation(shared, some, labels, logits) if fedkper else loss).backward()
                if fedkper:
                    nn.utils.clip_grad_norm_(local.parameters(), recipe.clip)
                optimiser.step()

    for number in range(1, settings.rounds + 1):
        sums, total = (
            {name: torch.zeros_like(t, dtype=torch.float) for name, t in shared.state_dict().items()},
            0.0,
        )
        for inputs, targets in data.values():
            visit(inputs, targets, number)
            total += (weight := merit(local, inputs, targets) if fedkper else len(targets))
            for name, tensor in local.state_dict().items():
                sums[name].add_(tensor, alpha=weight)
        shared.load_state_dict({name: tensor / total for name, tensor in sums.items()})
    for inputs, targets in data.values() if fedkper else ():  # the personal models, which our time includes
        visit(inputs, targets, number + 1)
    return shared


def distillation(
    teacher: nn.Module, inputs: torch.Tensor, labels: torch.Tensor, logits: torch.Tensor
) -> torch.Tensor:
    with torch.no_grad():
        taught = teacher(inputs).log_softmax(1)
        trust = (1 / (functional.nll_loss(taught, labels) + 1e-8)).clamp(max=10)
    return trust * functional.kl_div(logits.log_softmax(1), taught, reduction="batchmean", log_target=True)


@torch.no_grad()
def predictions(module: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    return torch.cat([module(some) for some in inputs.split(128)])


def merit(module: nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> float:
    logits, shares = predictions(module, inputs), targets.bincount() / len(targets)
    entropy = float(torch.special.entr(shares).sum()) / log(logits.shape[1])
    return float((logits.argmax(1) == targets).float().mean()) * (1e-6 + entropy)


def score(module: nn.Module, data: Data) -> float:
    """The AUC with two classes, and otherwise the accuracy."""
    inputs, targets = map(torch.cat, zip(*data.values(), strict=True))
    p = predictions(module, inputs).softmax(1)
    return (
        roc_auc_score(targets, p[:, 1]) if p.shape[1] == 2 else float((p.argmax(1) == targets).float().mean())
    )


def timed(project: Project, data: Data, settings: TrainingSettings | None = None) -> tuple[float, nn.Module]:
    """The seconds of a whole training, at the thread count that a short trial finds best."""
    settings, before, trials = settings or project.settings.training, torch.get_num_threads(), {}
    some = dict([*data.items()][: max(1, len(data) // 4)])
    for threads in [1, before] * 2:
        torch.set_num_threads(threads)
        began = time.perf_counter()
        train(project, some, settings.model_copy(update={"rounds": 1}))
        trials[threads] = time.perf_counter() - began
    torch.set_num_threads(min(trials, key=trials.get))
    began = time.perf_counter()
    module = train(project, data, settings)
    seconds = time.perf_counter() - began
    torch.set_num_threads(before)
    return seconds, module
