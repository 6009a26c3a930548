"""The real loading code, on two small models from the Hugging Face Hub."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from inputs.cases import Operators, cache_file, cached, study
from made_up import data_file
from PIL import Image
from safetensors.torch import load_file

from unfed import InputError, Project, RefusedError
from unfed.config.schema import Pin
from unfed.encoders import pins

transformers = pytest.importorskip("transformers")

DINO, MINILM = "facebook/dinov2-small", "sentence-transformers/all-MiniLM-L6-v2"
BOTH = {"model__image_encoder": DINO, "model__text_encoder": MINILM, "model__image_side": 28}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrained") / "p"
    made = study(folder, sites="a", rows=36, engine=Operators(DINO, MINILM), training__rounds=2, **BOTH)
    made.train()
    return made


def downloaded(made, medium):
    pin = made.settings.data.encoders[medium]
    return pins._download(made.settings.model.encoder_sources[medium], pin.commit, pin.files)


def loaded(made, medium):
    return pins.load(medium, made.settings.model.encoder_sources[medium], made.settings.data.encoders[medium])


def unit(features):
    return (features / features.square().mean().sqrt()).numpy()


def tiny_resnet(folder, seed=0):
    torch.manual_seed(seed)
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    transformers.ResNetModel(config).save_pretrained(folder)
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return str(folder)


def test_init_pins_the_commit_the_files_and_the_models_own_settings(made):
    image, text = made.settings.data.encoders.values()
    assert (image.size, image.pooling, image.width) == (28, "first+mean", 768)
    assert (text.size, text.pooling, text.width) == (256, "mean", 384)
    assert len(image.commit) == 40 and len(text.files["model.safetensors"]) == 64
    assert {len(floats) // 4 for floats in cached(made, "a")} == {1088 + 768, 384}


@torch.no_grad()
def test_an_images_features_are_those_of_plain_transformers(made):
    pixels = np.random.default_rng(0).integers(0, 256, (28, 28, 3), np.uint8)
    scaled = (torch.tensor(pixels) / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    model = transformers.AutoModel.from_pretrained(downloaded(made, "image"))
    [states] = model(scaled.permute(2, 0, 1)[None]).last_hidden_state
    expected = np.concatenate([unit(states[0]), unit(states[1:].mean(0))])
    assert loaded(made, "image")(Image.fromarray(pixels)) == pytest.approx(expected, abs=1e-3)


@torch.no_grad()
def test_so_are_a_texts_and_a_long_one_is_read_to_its_end(made):
    folder, encode, text = downloaded(made, "text"), loaded(made, "text"), "A cough for three weeks."
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")
    [states] = transformers.AutoModel.from_pretrained(folder)(**tokens).last_hidden_state
    assert encode(text) == pytest.approx(unit(states.mean(0)), abs=1e-3)
    start = "no change " * 130
    assert np.abs(encode(start + "a fracture") - encode(start + "a tumour")).max() > 0.01


def test_a_later_command_loads_no_encoder_and_predict_uses_the_same_features(made, monkeypatch):
    features, schema = made.features(data_file(made, "a")), made.settings.data
    spans = [
        slice(span.start - schema.column_inputs, span.stop - schema.column_inputs)
        for span in schema.spans.values()
    ]
    assert {row[span].tobytes() for row in features for span in spans if not row[span.stop]} == cached(
        made, "a"
    )
    monkeypatch.setattr(pins, "load", lambda *_: pytest.fail("it loaded an encoder"))
    assert made.train(settings={"training.rounds": 3}).new_rounds == 1


def test_a_site_runs_only_encoders_that_its_operator_approved(made):
    def train(*approved):
        return Project(made.folder, engine=Operators(*approved)).train()

    with pytest.raises((InputError, RefusedError), match=f"has not agreed to run the encoder {MINILM}"):
        train(DINO, str(downloaded(made, "image")))
    train(DINO, str(downloaded(made, "text")))


def test_a_folder_of_arrays_goes_through_an_encoder_from_a_folder(tmp_path):
    random = np.random.default_rng(0)
    labels = np.arange(90) % 2
    images = (random.integers(0, 99, (90, 80, 120)) + 120 * labels[:, None, None]).astype(np.uint8)
    np.savez(tmp_path / "a.npz", train_images=images, train_labels=labels)
    settings = {"model.image_encoder": tiny_resnet(tmp_path / "resnet"), "training.rounds": 3}
    made = Project.init(tmp_path / "p", {"a": tmp_path / "a.npz"}, settings=settings)
    pin = made.settings.data.encoders["image"]
    assert (made.settings.model.kind, pin.commit, pin.size, pin.pooling) == ("mlp", None, 32, "mean")
    made.train()
    assert made.predict(images[1], note=len)["prediction"].to_list() == ["1"]

    # The folder may move, but what is in it may not change.
    shutil.copytree(tmp_path / "resnet", tmp_path / "moved")
    tiny_resnet(tmp_path / "other", seed=1)
    toml = (file := made.folder / "unfed.toml").read_text()
    file.write_text(toml.replace('/resnet"', '/moved"'))
    before = cached(made, "a")
    cache_file(made, "a").unlink()
    made.train()
    assert cached(made, "a") == before
    file.write_text(toml.replace('/resnet"', '/other"'))
    with pytest.raises(InputError, match=r"not those that were pinned, as model\.safetensors shows"):
        made.predict(images[1])


def test_pickled_weights_missing_weights_and_remote_code_are_refused(tmp_path):
    config = json.loads((file := Path(tiny_resnet(tmp_path), "config.json")).read_text())
    file.write_text(json.dumps(config | {"depths": [2]}))
    with pytest.raises(InputError, match=r"its files lack \d+ of its weights"):
        pins.pin("image", str(tmp_path))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    file.write_text(
        json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.A", "AutoModel": "own.B"}})
    )
    with pytest.raises(InputError, match="custom code"):
        pins.pin("image", str(tmp_path))
    assert not (tmp_path / "ran").exists()
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        pins.pin("image", str(tmp_path))


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation_internal"])
def test_a_kernel_that_the_configuration_names_is_not_fetched(tmp_path, monkeypatch, key):
    config = transformers.ViTConfig(
        hidden_size=4, num_hidden_layers=1, num_attention_heads=1, intermediate_size=4, image_size=32
    )
    tiny_resnet(tmp_path)  # for its preprocessing
    transformers.ViTModel(config).save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(config.to_dict() | {key: "kernels-community/any"}))
    fetch = Mock(side_effect=ValueError("it fetches code"))
    monkeypatch.setattr("transformers.modeling_utils.lazy_import_flash_attention", fetch)
    assert pins.pin("image", str(tmp_path)).width == 8
    fetch.assert_not_called()


@pytest.mark.parametrize("way", ["index", "configuration", "adapter", "quantized"])
def test_no_file_can_lead_to_weights_outside_the_pin(tmp_path, way):
    config = json.loads(Path(tiny_resnet(tmp_path), "config.json").read_text())
    torch.save(weights := load_file(tmp_path / "model.safetensors"), tmp_path / "adapter_model.bin")
    if way == "index":
        (tmp_path / "model.safetensors").rename(tmp_path / "model-unused.safetensors")
    name, content = {
        "index": (
            "model.safetensors.index.json",
            {"metadata": {}, "weight_map": dict.fromkeys(weights, "adapter_model.bin")},
        ),
        "configuration": ("config.json", config | {"transformers_weights": "adapter_model.bin"}),
        "adapter": ("adapter_config.json", {}),
        "quantized": ("config.json", config | {"quantization_config": {"quant_method": "any"}}),
    }[way]
    (tmp_path / name).write_text(json.dumps(content))
    with pytest.raises(InputError, match="plain weights"):
        pins.pin("image", str(tmp_path))


@pytest.mark.parametrize("name", ["../config.json", "/etc/a.json", "pytorch_model.bin", "own.py"])
def test_a_pin_names_only_a_models_own_plain_files(name):
    with pytest.raises(ValueError, match="should match pattern"):
        Pin(size=32, pooling="mean", width=8, files={name: "0"})
