"""A site that has a machine to itself scores its rows on all cores, and no bit changes."""

import threading

import numpy as np
import pytest
import torch

from unfed.config.settings import ModelSettings
from unfed.families.neural import inference
from unfed.families.neural.architecture import architecture
from unfed.models.feed import Feed
from unfed.models.model import Model
from unfed.runtime import parallel
from unfed.runtime.numerics import pinned


@pytest.mark.parametrize(
    ("kind", "shape", "stored"), [("mlp", (5,), (12_500, 5)), ("cnn", (1, 48, 48), (700, 48, 48, 1))]
)
def test_rows_are_scored_side_by_side_with_the_same_bits(monkeypatch, kind, shape, stored):
    network, threads = architecture(ModelSettings(kind=kind), shape, 2), set()
    scaler = np.stack([np.zeros(shape[0]), np.ones(shape[0])]).astype(np.float32)
    models = [
        Model(weights=network.initial_weights(seed), classes=("a", "b"), scaler=scaler) for seed in (0, 1)
    ]
    features = (
        np.random.default_rng(0).integers(0, 255, stored).astype("uint8" if kind == "cnn" else "float32")
    )
    feed, stack_logits = Feed(torch.from_numpy(features), np.arange(stored[0])), inference.stack_logits
    caller, second_worker = threading.get_ident(), threading.Event()

    def watched(*args):
        threads.add(threading.get_ident())
        if len(threads) > 2:
            second_worker.set()
        if threading.get_ident() != caller:  # or the pool could hand every piece to one quick worker
            second_worker.wait(10)
        return stack_logits(*args)

    monkeypatch.setattr(inference, "stack_logits", watched)
    logits = {}
    for cores in (1, 3):
        monkeypatch.setattr(parallel, "cores", lambda cores=cores: cores)
        with pinned():
            logits[cores] = np.stack([*inference.logits(network, models, feed)])
    assert logits[1].tobytes() == logits[3].tobytes() and len(threads) > 2
