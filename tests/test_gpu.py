"""The guarantees on a GPU. Without one, only what stands in for its kernels is tested."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from made_up import dotted, images, project, table, trained
from torch import nn

from unfed import Project
from unfed.models.networks import AveragePool
from unfed.runtime import numerics

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")

TABLES = {
    "mlp": {},
    "dropout": {"model__kind": "own_models:with_dropout_and_batch_norm"},
    "scorecard": {"model__kind": "closed-form"},
    "trees": {"model__kind": "trees"},
}
IMAGES = {kind: {"model__kind": kind} for kind in ("cnn", "cnn-fedkper", "resnet18", "vit", "closed-form")}


def consortium(folder, kind, sites, device="cuda", **settings):
    """The images are large enough for `cnn` to pool its maps."""
    settings |= {"device": device, "training__rounds": 2}
    if kind in TABLES:
        frames = {site: table(site, 600) for site in sites}
        return project(folder, frames, **TABLES[kind], **settings), table("x")
    sources = {site: images(site, 100, size=40) for site in sites}
    made = Project.init(folder, sources, settings=dotted(IMAGES[kind] | settings))
    return made, images("x", 50, size=40)[0]


@needs_gpu
@pytest.mark.filterwarnings("error:.*deterministic")
@pytest.mark.parametrize("kind", TABLES | IMAGES)
def test_an_erasure_on_a_gpu_gives_the_bits_of_never_having_joined(tmp_path, kind):
    never, _ = consortium(tmp_path / "never", kind, "ac")
    never.train()
    for standbys in (True, False):
        made, _ = consortium(tmp_path / f"{standbys}", kind, "abc", erasure__standbys=standbys)
        made.train()
        assert made.forget(sites="b").exact
        assert made.model().to_bytes() == never.model().to_bytes()


@needs_gpu
@pytest.mark.parametrize("kind", TABLES | IMAGES)
def test_a_gpu_predicts_as_a_cpu_does_even_where_the_caller_allows_tf32(tmp_path, kind):
    made, rows = consortium(tmp_path / "p", kind, "ab")
    made.train()
    torch.set_float32_matmul_precision("high")
    try:
        on_gpu = made.predict(rows)
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert not torch.are_deterministic_algorithms_enabled()
    settings = made.folder / "unfed.toml"
    settings.write_text(settings.read_text().replace('device = "cuda"', 'device = "cpu"'))
    on_cpu = Project(made.folder).predict(rows)
    for name in (name for name in on_cpu.columns if name.startswith("p_")):
        assert on_gpu[name].to_list() == pytest.approx(on_cpu[name].to_list(), abs=2e-5)


@given(st.integers(1, 20), st.integers(1, 20))
def test_pooling_by_products_is_adaptive_pooling(height, width):
    maps = torch.randn(2, 3, height, width, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(AveragePool(height, width, 4)(maps), nn.AdaptiveAvgPool2d(4)(maps))


def gpu_settings():
    backends = torch.backends
    return (
        [node.fp32_precision for node in (backends.cudnn.conv, backends.cudnn.rnn)],
        (backends.cudnn.allow_tf32, backends.cudnn.deterministic, backends.cuda.mem_efficient_sdp_enabled()),
        torch.are_deterministic_algorithms_enabled(),
    )


def test_the_settings_for_a_gpu_let_a_model_be_exported_and_come_back(tmp_path, monkeypatch):
    pytest.importorskip("onnxscript")
    made, usual, pin = trained(tmp_path / "p"), gpu_settings(), numerics._pin_precision
    monkeypatch.setattr(numerics, "_pin_precision", lambda undo: (pin(undo), numerics._pin_gpu(undo)))
    with numerics.pinned():
        assert gpu_settings() == (["none", "none"], (False, True, False), True)
    assert "model.onnx" in made.export(tmp_path / "out", format="onnx").files
    assert gpu_settings() == usual
