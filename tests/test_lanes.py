"""The lane trainer against plain PyTorch, and against itself."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from unfed.config.settings import ModelSettings
from unfed.families.neural.architecture import architecture
from unfed.families.neural.inference import logits
from unfed.families.neural.site.batches import make_batches
from unfed.families.neural.site.trainer import Job, train
from unfed.families.neural.tasks import LaneTask, LocalTraining
from unfed.models.feed import Feed
from unfed.models.model import Model
from unfed.runtime.numerics import pinned
from unfed.runtime.seeding import generator
from unfed.site.dataset import Sample

LOCAL = LocalTraining(epochs=2, batch_size=32, lr=0.05, momentum=0.9, weight_decay=1e-3)


def job(site, rows, local=LOCAL, kind="mlp", inputs=5, hidden=(16,), **lane):
    random = np.random.default_rng([*site.encode()])
    network = architecture(ModelSettings(kind=kind, hidden=hidden), (inputs,), 3)
    features = torch.from_numpy(random.normal(size=(rows, inputs)).astype(np.float32))
    sample = Sample(Feed(features, np.arange(rows)), random.integers(3, size=rows), np.zeros(rows, bool), 3)
    model = Model(
        network.initial_weights(7), np.array([[0] * inputs, [1] * inputs], np.float32), ("a", "b", "c")
    )
    return Job(site, LaneTask(model, local, 11, **lane), network, sample, None)


def plain_update(job):
    """The same batches through an ordinary module, ordinary losses and torch.optim.SGD."""
    local, module = job.lane.local, copy.deepcopy(job.architecture.template)
    torch.nn.utils.vector_to_parameters(torch.tensor(job.lane.model.weights), module.parameters())
    teacher = copy.deepcopy(module).requires_grad_(False)
    optimiser = torch.optim.SGD(
        module.parameters(), local.lr, local.momentum, weight_decay=local.weight_decay
    )
    offset = 0 if job.offset is None else torch.from_numpy(job.offset)
    schedule = make_batches(
        len(job.sample), local.batch_size, local.epochs, generator(job.lane.seed, job.site)
    )
    for picks, shares in zip(*schedule, strict=True):
        rows = picks[shares > 0]
        inputs, targets = job.sample.feed.features[rows], torch.from_numpy(job.sample.targets[rows])
        new, old = module(inputs) + offset, teacher(inputs) + offset
        trust = min(local.distillation_cap, 1 / (functional.cross_entropy(old, targets).item() + 1e-8))
        distance = sum(
            (p - q).square().sum() for p, q in zip(module.parameters(), teacher.parameters(), strict=True)
        )
        divergence = functional.kl_div(new.log_softmax(1), old.softmax(1), reduction="batchmean")
        optimiser.zero_grad()
        (
            functional.cross_entropy(new, targets) + trust * divergence + local.proximal / 2 * distance
        ).backward()
        if local.clip:
            torch.nn.utils.clip_grad_norm_(module.parameters(), local.clip)
        optimiser.step()
    return torch.nn.utils.parameters_to_vector(module.parameters()).detach().numpy() - job.lane.model.weights


@pytest.mark.parametrize("kind", ["mlp", "own_models:Wrapped"])
@pytest.mark.parametrize(
    ("changes", "prior"),
    [
        ({}, None),
        ({"proximal": 0.5}, None),
        ({"distillation_cap": 10.0, "clip": 0.1}, None),
        ({"distillation_cap": 0.5}, np.array([0.7, 0.2, 0.1])),
    ],
    ids=["fedavg", "fedprox", "fedkper", "capped-trust-and-prior"],
)
def test_one_lane_equals_ordinary_sgd(kind, changes, prior):
    one = job("a", 100, replace(LOCAL, **changes), kind, prior=prior)
    [update] = train([one])
    assert np.abs(update.delta).max() > 1e-3
    np.testing.assert_allclose(update.delta, plain_update(one), atol=2e-6)


@given(
    st.lists(st.integers(1, 150), min_size=2, max_size=6),
    st.sampled_from(
        [{}, {"distillation_cap": 10.0, "clip": 0.5, "score_training": True}, {"optimiser": "muon"}]
    ),
    st.integers(1, 24),
    st.lists(st.integers(1, 20), max_size=2).map(tuple),
    st.sampled_from([7, 32, 50]),
)
def test_stacked_lanes_equal_lanes_run_one_by_one(sizes, changes, inputs, hidden, batch_size):
    local = replace(LOCAL, batch_size=batch_size, **changes)
    jobs = [job(f"site-{at}", rows, local, "mlp", inputs, hidden) for at, rows in enumerate(sizes)]
    models, feed = [one.lane.model for one in jobs], jobs[0].sample.feed
    with pinned():
        side_by_side = [*logits(jobs[0].architecture, models, feed)]
        assert np.array_equal(side_by_side[-1], next(logits(jobs[0].architecture, models[-1:], feed)))
    for one, together in zip(jobs, train(jobs), strict=True):
        [alone] = train([one])
        assert np.array_equal(together.delta, alone.delta)
        assert together.training_accuracy == alone.training_accuracy


def test_filling_up_an_awkward_layer_or_batch_changes_nothing():
    one = job("a", 100, replace(LOCAL, batch_size=7), inputs=1, hidden=(13, 5))
    np.testing.assert_allclose(train([one])[0].delta, plain_update(one), atol=2e-6)


def test_a_lane_of_nan_does_not_reach_its_neighbours():
    good, bad = job("a", 70), job("b", 90)
    sound = train([good, bad])[0].delta
    poisoned = bad.lane.model.with_weights(bad.lane.model.weights * np.nan)
    beside, own = train([good, replace(bad, lane=replace(bad.lane, model=poisoned))])
    assert np.isnan(own.delta).all()
    assert np.array_equal(beside.delta, sound)


@given(st.integers(1, 300), st.integers(1, 70), st.integers(1, 3))
def test_each_epoch_uses_every_row_once_in_batches_of_nearly_equal_size(rows, batch_size, epochs):
    picks, shares = make_batches(rows, batch_size, epochs, generator(0))
    assert np.array_equal(np.bincount(picks[shares > 0]), np.full(rows, epochs))
    sizes = (shares > 0).sum(1)
    assert sizes.max() <= batch_size and sizes.max() - sizes.min() <= 1
    np.testing.assert_allclose(shares.sum(1), 1, atol=1e-5)


def test_a_batch_size_beyond_all_rows_is_one_full_batch():
    jobs = [job(f"site-{rows}", rows, replace(LOCAL, batch_size=10**9)) for rows in (40, 700)]
    for one, update in zip(jobs, train(jobs), strict=True):
        np.testing.assert_allclose(update.delta, plain_update(one), atol=2e-6)


@pytest.mark.parametrize("optimiser", ["sgd", "muon"])
def test_masked_weights_stay_put_under_momentum_and_decay(optimiser):
    free = job("a", 100)
    mask = np.arange(free.architecture.layout.trainable) % 2 == 0
    [update] = train([job("a", 100, replace(LOCAL, optimiser=optimiser), trainable=mask)])
    assert not update.delta[~mask].any() and update.delta[mask].all()


@pytest.mark.parametrize("rows", [1, 65])
def test_batch_norm_copes_with_a_row_left_over(rows):
    one = job("a", rows, replace(LOCAL, batch_size=64), "own_models:with_dropout_and_batch_norm")
    [update] = train([one])
    counter = one.architecture.layout.by_name["1.num_batches_tracked"]
    assert np.isfinite(update.delta).all()
    assert counter.of(update.delta) == (2 if rows == 1 else 4)


def test_dropout_is_keyed_by_site_and_leaves_the_callers_generator_alone():
    jobs = [job(site, 60, kind="own_models:with_dropout_and_batch_norm") for site in "ab"]
    before = torch.get_rng_state()
    together = train(jobs)
    assert torch.equal(torch.get_rng_state(), before)
    torch.manual_seed(123)
    assert np.array_equal(train(jobs[1:])[0].delta, together[1].delta)
