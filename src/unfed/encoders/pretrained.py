"""Running a pretrained model from a folder, through `transformers`.

Each image or text goes through the model by itself, on one thread. In a batch, its last bits would depend
on its neighbours, and erasing one row would change another.
"""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer
from transformers.models.auto.image_processing_auto import AutoImageProcessor
from transformers.utils import logging

from unfed.config.schema import ENCODER_FILE
from unfed.data.images.pixels import fit_within
from unfed.encoders.sizing import unit_size
from unfed.errors import InputError
from unfed.runtime.tensors import Array

_SAFELY: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
# A configuration may name a kernel on the Hub, which is fetched and run whatever `trust_remote_code` says.
_BUILT_IN_KERNELS: dict[str, Any] = {"attn_implementation": None, "experts_implementation": None}
_MOST_TOKENS = 512


class ImageEncoder:
    def __init__(self, folder: Path, side: int | None = None, pooling: str | None = None) -> None:
        """What is not given follows from the model's own configuration."""
        with _quiet():
            self._processor = AutoImageProcessor.from_pretrained(folder, backend="pil", **_SAFELY)
            self._model = _load(folder, "vision_model")
        cropped = getattr(self._processor, "do_center_crop", False)
        own = self._processor.crop_size if cropped else self._processor.size
        self.size: int = side or own.height or own.shortest_edge
        # A convolutional network has no class token.
        self.pooling = pooling or ("mean" if self._states(Image.new("L", (1, 1))).ndim == 3 else "first+mean")

    def __call__(self, image: Image.Image) -> Array:
        states = self._states(image)
        return _pooled(states.flatten(1).T if states.ndim == 3 else states, self.pooling)

    @torch.no_grad()
    def _states(self, image: Image.Image) -> Tensor:
        """[token, feature] or [feature, height, width]. The model's own crop would cut off a scan's edges."""
        square = fit_within(image, self.size)
        prepared = self._processor(square, do_resize=False, do_center_crop=False, return_tensors="pt")
        states: Tensor = self._model(pixel_values=prepared.pixel_values).last_hidden_state[0]
        return states


class TextEncoder:
    def __init__(self, folder: Path, tokens: int | None = None, pooling: str | None = None) -> None:
        """What is not given follows from the model's own configuration."""
        with _quiet():
            self._tokenizer = AutoTokenizer.from_pretrained(folder, **_SAFELY)
            self._model = _load(folder, "text_model")
        self._tokenizing = threading.Lock()  # a call changes the tokenizer's own settings
        trained_on = _settings(folder / "sentence_bert_config.json").get("max_seq_length")
        self.size: int = tokens or trained_on or min(self._tokenizer.model_max_length, _MOST_TOKENS)
        by_first = _settings(folder / "1_Pooling" / "config.json").get("pooling_mode_cls_token")
        self.pooling = pooling or ("first" if by_first else "mean")

    @torch.no_grad()
    def __call__(self, text: str) -> Array:
        """A long text is read whole, a window at a time, and each window counts by its length."""
        with self._tokenizing:
            windows = self._tokenizer(
                text, truncation=True, max_length=self.size, return_overflowing_tokens=True
            ).input_ids
        states = (self._model(input_ids=torch.tensor([ids])).last_hidden_state[0] for ids in windows)
        return unit_size(np.sum([len(one) * _pooled(one, self.pooling) for one in states], axis=0))


def _pooled(states: Tensor, pooling: str) -> Array:
    parts = {"first": [states[0]], "mean": [states.mean(0)], "first+mean": [states[0], states[1:].mean(0)]}
    return np.concatenate([unit_size(part.numpy()) for part in parts[pooling]])


def _settings(file: Path) -> dict[str, Any]:
    """Empty if the model has no such file."""
    return dict(json.loads(file.read_bytes())) if file.exists() else {}


def _load(folder: Path, tower: str) -> nn.Module:
    """`tower` is the half to take of a model for both images and texts."""
    _require_plain_weights(folder)
    whole, loading = AutoModel.from_pretrained(
        folder,
        use_safetensors=True,
        dtype=torch.float32,
        output_loading_info=True,
        **_SAFELY,
        **_BUILT_IN_KERNELS,
    )
    # Weights that the files lack are drawn at random. A pooler's do no harm, as its output is not used.
    if lacking := [name for name in loading["missing_keys"] if "pooler" not in name]:
        raise InputError(f"its files lack {len(lacking)} of its weights, such as {min(lacking)}")
    model: nn.Module = getattr(whole, tower, whole).eval().requires_grad_(False)
    if torch.backends.mkldnn.is_available():
        for parent in [*model.modules()]:
            for name, layer in parent.named_children():
                if type(layer) is nn.Linear:
                    setattr(parent, name, _PackedLinear(layer))
    return model


def _require_plain_weights(folder: Path) -> None:
    """Despite `use_safetensors`, each of these can lead `transformers` to a pickle or to code, outside the pin."""
    shards = _settings(folder / "model.safetensors.index.json").get("weight_map", {}).values()
    if (
        not all(shard.endswith(".safetensors") and re.fullmatch(ENCODER_FILE, shard) for shard in shards)
        or _settings(folder / "config.json").keys() & {"transformers_weights", "quantization_config"}
        or (folder / "adapter_config.json").exists()
    ):
        raise InputError(
            "it needs more than plain weights in model*.safetensors, such as an adapter or a quantizer"
        )


class _PackedLinear(nn.Module):
    """A linear layer through oneDNN, which lays out the weights once. `nn.Linear` does so for every input."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self._packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight, 256)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self.bias, "none", [], "")
        return outputs


@contextmanager
def _quiet() -> Iterator[None]:
    """`transformers` draws a bar for loading weights, and lists those of a head that is not used."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
