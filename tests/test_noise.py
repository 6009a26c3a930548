"""The mechanisms of differential privacy, each by itself."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from opacus import GradSampleModule
from opacus.accountants import PRVAccountant
from scipy import stats

from unfed.config.budget import Plan
from unfed.config.settings import ModelSettings
from unfed.families.closed_form.private.site import noisy_gram
from unfed.families.neural.architecture import architecture
from unfed.families.neural.site.clipping import clipped_sum
from unfed.families.neural.stack import ModuleStack
from unfed.site.privacy import accounting
from unfed.site.privacy.noise import Noise, People


def network(kind, shape):
    built = architecture(ModelSettings(kind=kind), shape, 3)
    return built, torch.from_numpy(3 * built.initial_weights(0))


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize(("kind", "shape"), [("mlp", (7,)), ("mlp", (2, 4, 4)), ("cnn", (3, 12, 12))])
def test_clipped_sums_match_those_of_opacus(kind, shape):
    built, weights = network(kind, shape)
    inputs = torch.randn(20, *shape, generator=torch.Generator().manual_seed(0)) * torch.logspace(
        -2, 1, 20
    ).view(-1, *[1] * len(shape))
    targets = torch.arange(20) % 3
    module = GradSampleModule(ModuleStack(built, weights.clone()[None]).module.train(), loss_reduction="sum")
    torch.nn.functional.cross_entropy(module(inputs), targets, reduction="sum").backward()
    each = torch.cat([parameter.grad_sample.flatten(1) for parameter in module.parameters()], 1)
    expected = (each / each.norm(dim=1, keepdim=True).clamp(min=1)).sum(0)
    assert (
        clipped_sum(built, weights)(weights, inputs.movedim(1, -1), targets) - expected
    ).abs().max() < 1e-6


@pytest.mark.parametrize(("kind", "shape"), [("mlp", (7,)), ("cnn", (1, 8, 8))])
@pytest.mark.parametrize("wild", [1e3, 1e30, math.inf, math.nan])
def test_no_row_moves_a_sum_by_more_than_the_clip(kind, shape, wild):
    built, weights = network(kind, shape)
    inputs, targets = torch.ones(5, *shape[1:], shape[0]), torch.arange(5) % 3
    inputs[0] = wild
    total = clipped_sum(built, weights)
    assert (total(weights, inputs, targets) - total(weights, inputs[1:], targets[1:])).norm() <= 1 + 1e-5


@given(st.lists(st.integers(0, 6), max_size=40), st.binary(min_size=32, max_size=32))
def test_each_person_gives_one_of_their_own_rows(ids, key):
    ids = np.array(ids, np.uint64)
    rows = People(ids).one_row_each(Noise(key))
    assert len({*rows}) == len(rows) and sorted(ids[rows]) == sorted([*{*ids[ids > 0]}, *ids[ids == 0]])


def test_noise_is_normal_and_sampling_has_its_rate():
    noise = Noise(bytes(32))
    assert stats.kstest(noise.normal(100_000), "norm").pvalue > 0.01
    assert len(noise.chosen(1_000_000, 0.05)) == pytest.approx(50_000, abs=800)


@pytest.mark.filterwarnings("ignore:Optimal order")
def test_a_plan_spends_its_epsilon_and_no_more():
    plan = Plan(epsilon=2, delta=1e-5, runs=3, rounds=10)
    assert accounting.spent(plan, 0) < accounting.spent(plan, 1) < 1.97 < accounting.spent(plan, 3) <= 2
    oracle = PRVAccountant()
    oracle.history = [
        (accounting.schema_noise(2.0, 1e-5), 1 - 1e-9, 1),
        (accounting.step_noise(plan), 0.05, 600),
    ]
    assert 1.9 < oracle.get_epsilon(1e-5) <= 2
    for rounds in (0, 10):
        plan = Plan(epsilon=2, delta=1e-5, runs=3, rounds=rounds)
        shares = [
            (accounting.release_noise(plan) / accounting.measure_noise(plan, k)) ** 2 for k in range(2000)
        ]
        assert 0.99 < sum(shares) < 1


class Square:
    width, radius, spread = 3, 2.0, 1.0


class Silent:
    """Noise of zero."""

    def normal(self, *shape):
        return np.zeros(shape)


def test_statistics_have_the_planned_noise_and_one_row_a_bounded_say():
    rows = np.random.default_rng(0).normal(0.5, 0.1, (4000, 3))
    exact = noisy_gram(rows, Square, 1.0, Silent())
    ones = np.column_stack([np.ones(len(rows)), rows])
    assert exact[:-1] == pytest.approx((ones.T @ ones)[np.triu_indices(4)])
    wild = noisy_gram(np.vstack([rows, [1e9, -1e9, 0]]), Square, 1.0, Silent())
    assert np.abs(wild - exact).max() < 4
    counts = [noisy_gram(rows, Square, 1.0, Noise(bytes([at]) * 32))[0] for at in range(200)]
    assert np.std(counts) == pytest.approx(0.02**-0.5, rel=0.15)
