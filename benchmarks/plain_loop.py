"""FedAvg as an ordinary PyTorch loop over preloaded tensors: what our times are measured against.

It has the same model, rows, batch size, steps and rates, and keeps no record of anything.
"""

import copy
import time

import torch
from torch.nn import functional

from unfed import Project
from unfed.data.read import read
from unfed.models.architecture import architecture
from unfed.models.feed import Feed, gather
from unfed.site.holdings import Holdings, Seen
from unfed.site.state import SiteState
from unfed.tasks import Rows
from unfed.training import strategies

Data = dict[str, tuple[torch.Tensor, torch.Tensor]]


def preload(project: Project, part: str = "train") -> Data:
    """Each site's rows of one part, scaled as the project's model scales them."""
    settings, model, data = project.settings, project.model(), {}
    with project._opener.workspace() as workspace:
        view = workspace.view()
    for site, path in settings.sites.items():
        records = read(project.folder / path, settings.data, "site")
        holdings = Holdings(records, SiteState(site, project.folder / "nowhere"), torch.device("cpu"), False)
        sample = Seen(holdings, view).sample(Rows(part), model.classes)
        inputs = gather([Feed(*sample.feed)], [model.scaler], len(sample))[0].movedim(-1, 1).contiguous()
        data[site] = inputs, torch.from_numpy(sample.targets)
    return data


def train(project: Project, data: Data, rounds: int | None = None) -> torch.nn.Module:
    settings = project.settings
    network = architecture(settings.model, settings.data.input_shape, len(settings.data.classes))
    shared, local = copy.deepcopy(network.template), copy.deepcopy(network.template)
    total = sum(len(targets) for _, targets in data.values())
    for number in range(1, (rounds or settings.training.rounds) + 1):
        recipe, start = strategies.recipe(settings.training, number), shared.state_dict()
        average = {name: torch.zeros_like(tensor) for name, tensor in start.items()}
        for inputs, targets in data.values():
            local.load_state_dict(start)
            optimiser = torch.optim.SGD(
                local.parameters(), recipe.lr, recipe.momentum, weight_decay=recipe.weight_decay
            )
            for _ in range(int(recipe.epochs)):
                for batch in torch.randperm(len(targets)).split(recipe.batch_size):
                    optimiser.zero_grad()
                    functional.cross_entropy(local(inputs[batch]), targets[batch]).backward()
                    optimiser.step()
            for name, tensor in local.state_dict().items():
                average[name].add_(tensor, alpha=len(targets) / total)
        shared.load_state_dict(average)
    return shared


def timed(project: Project, data: Data) -> tuple[float, torch.nn.Module]:
    """The seconds of a whole training, at the thread count that a short trial finds best."""
    before, trials = torch.get_num_threads(), {}
    for threads in [*range(1, before + 1)] * 2:
        torch.set_num_threads(threads)
        began = time.perf_counter()
        train(project, data, rounds=1)
        trials[threads] = time.perf_counter() - began
    torch.set_num_threads(min(trials, key=trials.get))
    began = time.perf_counter()
    module = train(project, data)
    seconds = time.perf_counter() - began
    torch.set_num_threads(before)
    return seconds, module
