"""Differential privacy: what it costs in accuracy and time, and whether it holds against two attacks.

Figures are of the true holdout rows, worked out here beside the files. The project itself sees only noisy ones.
Needs Opacus, which the `dev` extra has.
"""

import os
import time
import warnings
from statistics import fmean, median, stdev

import numpy as np
import polars as pl
import torch
from opacus import GradSampleModule, PrivacyEngine
from opacus.accountants.utils import get_noise_multiplier
from opacus.optimizers import DPOptimizer
from scipy import stats
from setups import CREDIT, CREDIT_COLUMNS, DATA, FEDAVG, banks, clinics, run, scratch, table
from sklearn.metrics import roc_auc_score

from unfed import Project
from unfed.config.settings import ModelSettings
from unfed.families.closed_form.private.basis import basis_of
from unfed.families.closed_form.private.tasks import NoisyStatistics
from unfed.families.closed_form.tasks import Statistics
from unfed.families.neural.architecture import architecture
from unfed.families.neural.site.clipping import clipped_sum
from unfed.families.neural.site.private_sgd import descend
from unfed.federation.local import LocalEngine
from unfed.models import networks
from unfed.models.feed import Feed
from unfed.runtime.seeding import key
from unfed.site import hashing
from unfed.site.dataset import Sample
from unfed.site.privacy import accounting
from unfed.site.privacy.noise import Noise, People

DELTA = 1e-5
warnings.simplefilter("ignore")


def budget(epsilon, kind, runs=1):
    noise = {"privacy.epsilon": epsilon, "privacy.delta": DELTA, "privacy.runs": runs} if epsilon else {}
    return FEDAVG | {"model.kind": kind, **noise}


def part(frame, id, name):
    return frame.filter(
        hashing.parts(hashing.hash_ids(frame[id].cast(pl.String))) == hashing.PARTS.index(name)
    )


def auc(project, rows, label):
    positive = project.model().positive_class
    scores = project.predict(rows, accept_missing=True)[f"p_{positive}"]
    return roc_auc_score(rows[label].cast(pl.String) == positive, scores)


def spread(values):
    return f"{fmean(values):.3f} ± {stdev(values):.3f}" if len(values) > 1 else f"{values[0]:.3f}"


def credit():
    frame, label = pl.read_csv(CREDIT, infer_schema_length=None), CREDIT_COLUMNS["label"]
    holdout, lines = part(frame, "ID", "holdout"), []
    for kind, runs in (("mlp", 1), ("closed-form", 1), ("mlp", 4), ("closed-form", 4)):
        lines.append([kind, runs])
        for epsilon in (1, 8):
            aucs = []
            for seed in range(5):
                with scratch() as folder:
                    (project := banks(folder, seed, budget(epsilon, kind, runs), by="iid")).train()
                    aucs.append(auc(project, holdout, label))
            lines[-1].append(spread(aucs))
    lines.append(
        ["Opacus", 1, *(spread([_opacus(frame, epsilon, seed) for seed in range(3)]) for epsilon in (1, 8))]
    )
    table("Credit, 4 sites: holdout AUC", ["model", "runs", "ε = 1", "ε = 8"], lines)


def _opacus(frame, epsilon, seed):
    """The same network, sites, steps and sampling rate. It has all of ε, and its scaler for free."""
    torch.manual_seed(seed)
    label, training, holdout = (
        CREDIT_COLUMNS["label"],
        part(frame, "ID", "train"),
        part(frame, "ID", "holdout"),
    )
    x, test = (
        torch.tensor(one.drop("ID", label).to_numpy(), dtype=torch.float32) for one in (training, holdout)
    )
    x, test = (((one - x.mean(0)) / x.std(0)).clamp(-10, 10) for one in (x, test))
    y, shared, peak = (
        torch.tensor(training[label].to_numpy()),
        networks.mlp((23,), 2, (64, 32)),
        {1: 1, 8: 4}[epsilon],
    )
    sigma = get_noise_multiplier(
        target_epsilon=epsilon, target_delta=DELTA, sample_rate=0.05, steps=600, accountant="prv"
    )
    local = GradSampleModule(networks.mlp((23,), 2, (64, 32)))
    for number in range(30):
        results = []
        for site in range(4):
            local._module.load_state_dict(shared.state_dict())
            rows, targets = x[site::4], y[site::4]
            inner = torch.optim.SGD(local.parameters(), peak * (1 - 0.9 * number / 29))
            optimiser = DPOptimizer(
                inner, noise_multiplier=sigma, max_grad_norm=1, expected_batch_size=int(0.05 * len(rows))
            )
            for _ in range(20):
                batch = torch.rand(len(rows)) < 0.05
                optimiser.zero_grad()
                torch.nn.functional.cross_entropy(local(rows[batch]), targets[batch]).backward()
                optimiser.step()
            results.append(torch.nn.utils.parameters_to_vector(local.parameters()).detach())
        torch.nn.utils.vector_to_parameters(torch.stack(results).mean(0), shared.parameters())
    return roc_auc_score(holdout[label], shared(test).softmax(1)[:, 1].detach())


def diabetes():
    frame = pl.read_csv(DATA / "diabetes_readmission" / "diabetic_data.csv", infer_schema_length=0)
    frame = frame.with_columns(readmitted=(pl.col("readmitted") == "<30").cast(pl.Int8)).drop("encounter_id")
    sites = {
        f"site-{at}": frame.filter(pl.col("patient_nbr").cast(pl.Int64) % 7 % 4 == at) for at in range(4)
    }
    holdout, lines = part(frame, "patient_nbr", "holdout"), []
    for kind in ("mlp", "closed-form"):
        lines.append([kind])
        for epsilon in (3, 8):
            with scratch() as folder:
                project = Project.init(
                    folder, sites, label="readmitted", id="patient_nbr", settings=budget(epsilon, kind)
                )
                project.train()
                lines[-1].append(auc(project, holdout, "readmitted"))
    table("Readmission within 30 days, by patient, 4 sites: holdout AUC", ["model", "ε = 3", "ε = 8"], lines)


def blood():
    lines = []
    for kind in ("closed-form", "cnn"):
        lines.append([kind])
        for epsilon in (3, 8):
            with scratch() as folder:
                project = clinics(folder, "blood_cells", 0, budget(epsilon, kind), sites=4, alpha=None)
                lines[-1].append(project.train().test.accuracy)
    table("Blood cells, 4 even sites: test accuracy", ["model", "ε = 3", "ε = 8"], lines)


def step():
    torch.set_num_threads(1)
    x, y = torch.randn(256, 23), torch.randint(2, (256,))
    network = architecture(ModelSettings(kind="mlp"), (23,), 2)
    weights, noise = torch.from_numpy(network.initial_weights(0)), Noise(os.urandom(32))
    gradient, scaler = clipped_sum(network, weights), np.array([[0] * 23, [1] * 23], np.float32)
    # So many people that a step takes 256 of them on average. The peer is given its batch.
    count = round(256 / accounting.SAMPLING_RATE)
    sample = Sample(
        Feed(torch.randn(count, 23), np.arange(count)), np.arange(count) % 2, np.zeros(count, bool), 2
    )
    people = People(np.arange(1, count + 1))

    def ours():
        descend(gradient, weights, sample, people, scaler, 1.0, 1e-4, noise)

    def theirs(mode):
        module, loss = networks.mlp((23,), 2, (64, 32)), torch.nn.CrossEntropyLoss()
        module, optimiser, *rest = PrivacyEngine().make_private(
            module=module,
            optimizer=torch.optim.SGD(module.parameters(), 0.01),
            criterion=loss,
            data_loader=torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), 256),
            noise_multiplier=1.0,
            max_grad_norm=1.0,
            grad_sample_mode=mode,
        )
        loss = rest[0] if mode == "ghost" else loss

        def one():
            for _ in range(accounting.STEPS_A_ROUND):
                optimiser.zero_grad()
                loss(module(x), y).backward()
                optimiser.step()

        return one

    ways = {"unfed": ours, "Opacus, hooks": theirs("hooks"), "Opacus, ghost": theirs("ghost")}
    times = {name: [] for name in ways}
    for _ in range(15):
        for name, way in ways.items():
            began = time.process_time()
            for _ in range(2):
                way()
            times[name].append((time.process_time() - began) * 1000 / (2 * accounting.STEPS_A_ROUND))
    ms = {name: median(taken) for name, taken in times.items()}
    table(
        "One private step, batch 256", ["", "ms", "ratio"], [[n, t, t / ms["unfed"]] for n, t in ms.items()]
    )


class Keeping(LocalEngine):
    """A coordinator that keeps the statistics of site `a`, which is more than masks would show it."""

    kept: list = []  # noqa: RUF012

    def run(self, tasks):
        for site, reply in super().run(tasks):
            if site == "a" and isinstance(tasks[site], Statistics | NoisyStatistics):
                self.kept.append((tasks[site], reply))
            yield site, reply


def differencing():
    """Subtract the sums of features after one person's erasure from those before it."""
    frame, lines = pl.read_csv(CREDIT, infer_schema_length=None), []
    sites = {"a": frame[:7500], "b": frame[7500:15000]}
    for epsilon in (None, 8):
        cosines = []
        for victim in (
            part(sites["a"], "ID", "train").filter(pl.col(CREDIT_COLUMNS["label"]) == 1)[:10].iter_slices(1)
        ):
            with scratch() as folder:
                Keeping.kept.clear()
                settings = budget(epsilon, "closed-form", 2) | {"erasure.keep": "aggregates"}
                project = Project.init(folder, sites, **CREDIT_COLUMNS, settings=settings, engine=Keeping)
                project.train()
                project.forget(ids=[victim["ID"].item()])
                cosines.append(_recovered(victim, sites["a"][-1], noisy=bool(epsilon)))
        lines.append([epsilon or "no noise", *map(spread, zip(*cosines, strict=True))])
    table(
        "Cosine of the difference with a row's features, less their mean",
        ["ε", "erased row", "another row"],
        lines,
    )


def _recovered(*rows, noisy):
    view = Keeping.kept[0][0].view
    features, sums = view.family.features, []
    for task, reply in Keeping.kept:
        if noisy:
            sums.append(reply.arrays["grams"][1, : basis_of(view).width + 1])
        elif task.of == "1":
            sums.append(np.zeros(features.width + 1))
            sums[-1][np.append(0, task.used + 1)] = reply.arrays["gram"][: len(task.used) + 1]
    (count, *before), (left, *after) = sums
    mean = np.array(before) / count
    difference = np.array(before) - after - (count - left) * mean
    cosines = []
    for row in rows:
        codes = features(torch.tensor(row.select(view.schema.numbers).to_numpy(), dtype=torch.float32))
        every = torch.ones(features.width, dtype=torch.bool)
        own = (basis_of(view).project(codes.numpy()) if noisy else features.expand(codes, every).numpy())[
            0
        ] - mean
        cosines.append(float(difference @ own / np.linalg.norm(difference) / np.linalg.norm(own)))
    return cosines


def canaries():
    """An audit in one run (Steinke, Nasr and Jagielski 2023), by a coordinator that sees a site's own replies.

    Each canary is a person with a category of their own, which is declared. A coin says whether they are in the
    file. Their category's weight, or its sum, is then the guess.
    """
    lines, count = [], 400
    for kind in ("mlp", "closed-form"):
        lines.append([kind, *(_audit(kind, count, factor) for factor in (1, 0.01))])
    table(
        "Lower bound on ε at 95%, where 2 is claimed",
        ["model", "as built", "a hundredth of the noise"],
        lines,
    )


def _audit(kind, count, factor):
    random = np.random.default_rng(0)
    crowd = pl.DataFrame({"id": np.arange(4000), "x": random.normal(size=4000)})
    crowd = crowd.with_columns(label=(pl.col("x") > 0).cast(pl.Int64), tag=pl.lit("none"))
    birds = part(pl.DataFrame({"id": np.arange(10**4, 10**4 + 2 * count)}), "id", "train")[:count]
    birds = birds.with_columns(x=-1.0, label=pl.lit(1, pl.Int64), tag=pl.format("t{}", "id"))
    inside, real = random.random(count) < 0.5, Noise.normal
    # The schema's counts keep their noise, and the canaries' categories are declared.
    settings = budget(2, kind) | {"data.categories": {"tag": ["none", *birds["tag"]]}, "model.hidden": [8]}
    with scratch() as folder:
        sites = {"a": pl.concat([crowd, birds.filter(inside)])}
        project = Project.init(folder, sites, label="label", id="id", settings=settings)
        Noise.normal = lambda self, *shape: factor * real(self, *shape)
        try:
            project.train()
        finally:
            Noise.normal = real
        scores = project.predict(birds)["p_1"].to_numpy()
        if kind == "mlp":  # each category starts with random weights of its own
            network = project.settings.model, project.settings.data.input_shape, 2
            moved = project.model().weights - architecture(*network).initial_weights(key(0, 0))
            first = moved[: 8 * (count + 2)].reshape(8, -1)[:, 2:]
            scores = np.linalg.svd(first, full_matrices=False)[2][0]
            scores = scores * np.sign(scores.sum())
    order, guesses = np.argsort(scores), count // 4
    right = int((~inside[order[:guesses]]).sum() + inside[order[-guesses:]].sum())
    least = stats.beta.ppf(0.05, right, 2 * guesses - right + 1)
    return max(0.0, float(np.log(least / (1 - least))))


if __name__ == "__main__":
    run(credit, diabetes, blood, step, differencing, canaries)
