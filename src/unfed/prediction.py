"""Applying a model to rows that its user holds. No site and no coordinator is involved."""

from collections.abc import Callable

import numpy as np
import polars as pl
import torch

from unfed.config import Settings
from unfed.data.read import read
from unfed.data.records import Source
from unfed.data.write import predictions_frame
from unfed.models.architecture import architecture
from unfed.models.feed import Feed
from unfed.models.inference import choose_device, log_softmax, logits
from unfed.models.model import Model


def predict(settings: Settings, model: Model, source: Source, note: Callable[[str], None]) -> pl.DataFrame:
    records = read(source, settings.data, "predict")
    for text in records.notes:
        note(text)
    network = architecture(settings.model, settings.data.input_shape, len(model.classes))
    features = torch.from_numpy(np.require(records.features, requirements=["C", "W"])).to(
        choose_device(settings.device)
    )
    [found] = logits(network, [model], Feed(features, np.arange(len(features))))
    probabilities = np.exp(log_softmax(found))
    return predictions_frame(
        records, settings.data, model.classes, probabilities, model.decide(probabilities)
    )
