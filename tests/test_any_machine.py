"""The same bits on any number of cores, beside any other lanes, and under any of a caller's settings."""

import os
from contextlib import ExitStack, contextmanager

import pytest
import torch
from made_up import image_project, images, project, table
from threadpoolctl import threadpool_info, threadpool_limits

from unfed import InputError
from unfed.families.closed_form.features import choice
from unfed.families.neural import architecture

FAMILIES = {
    "mlp": (False, {"model__hidden": [250, 101], "training__batch_size": 20, "training__lr": 0.05}),
    "dropout": (False, {"model__kind": "own_models:with_dropout_and_batch_norm"}),
    "other-generators": (False, {"model__kind": "own_models:noisy"}),
    "scorecard": (False, {"model__kind": "closed-form"}),
    "encoder": (False, {"model__kind": "closed-form", "model__encoder": "own_models:Encoder"}),
    "cnn": (True, {}),
    "filters": (True, {"model__kind": "closed-form"}),
}


@contextmanager
def machine(cores):
    """The libraries start with as many threads as there are cores."""
    with pytest.MonkeyPatch.context() as patch, ExitStack() as undo:
        patch.setattr(os, "process_cpu_count", lambda: cores)
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(cores)
        with threadpool_limits(cores, "blas"):
            yield


def outcome(folder, family, standbys=False):
    """The model, its figures and its predictions; and the model once a site has left."""
    has_images, settings = FAMILIES[family]
    settings = settings | {"erasure__standbys": standbys, "training__rounds": 2}
    made = image_project(folder, "abc", rows=60, **settings) if has_images else project(folder, **settings)
    figures, before = made.train().holdout, made.model().to_bytes()
    predictions = made.predict(images("x", 70)[0] if has_images else table("x")).rows()
    erasure = made.forget(sites="b")
    assert erasure.exact and (erasure.method == "standby") == (
        standbys and made.settings.model.kind != "closed-form"
    )
    return before, figures, predictions, made.model().to_bytes()


@pytest.mark.parametrize("family", FAMILIES)
def test_neither_cores_nor_standbys_change_a_bit_and_a_standby_is_its_retrain(tmp_path, family):
    outcomes = []
    for cores, standbys in [(1, False), (2, True), (8, False), (8, True)]:
        with machine(cores):
            outcomes.append(outcome(tmp_path / f"p{len(outcomes)}", family, standbys))
    assert [one == outcomes[0] for one in outcomes] == [True] * 4


def callers_settings():
    return (
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.get_float32_matmul_precision(),
        torch.backends.mkldnn.enabled,
        torch.get_num_threads(),
        [library["num_threads"] for library in threadpool_info()],
        torch.is_autocast_enabled("cpu"),
        torch.is_inference_mode_enabled(),
        torch.is_grad_enabled(),
        torch.get_rng_state().tolist(),
    )


@contextmanager
def unusual_caller():
    with ExitStack() as undo:
        for setter, usual, unusual in [
            (torch.set_default_dtype, torch.float32, torch.float64),
            (torch.set_float32_matmul_precision, "highest", "medium"),
            (lambda on: setattr(torch.backends.mkldnn, "enabled", on), True, False),
        ]:
            undo.callback(setter, usual)
            setter(unusual)
        with machine(3), torch.autocast("cpu"), torch.inference_mode(), torch.device("meta"):
            yield


@pytest.mark.parametrize("family", ["mlp", "dropout", "scorecard", "cnn"])
def test_a_callers_settings_change_nothing_and_come_back(tmp_path, family):
    usual = outcome(tmp_path / "usual", family)
    architecture._shared.cache_clear(), choice._features.cache_clear()
    with unusual_caller():
        before = callers_settings()
        assert outcome(tmp_path / "unusual", family) == usual
        assert callers_settings() == before


def test_they_come_back_after_an_error_too(tmp_path):
    made = project(tmp_path / "p")
    with unusual_caller():
        before = callers_settings()
        with pytest.raises(InputError):
            made.compare_strategies("no such strategy")
        assert callers_settings() == before
