"""Which model made some predictions, so that a past decision can be traced in the ledger."""

import hashlib
from dataclasses import dataclass

import polars as pl

from unfed.models.model import Model
from unfed.store.events import Version


@dataclass(frozen=True)
class ModelUsed:
    version: int
    model: str
    """The version's SHA-256, as `unfed log` shows it."""
    personal_model: str | None
    """That of the site's personal model, if one that was made from this version decided."""

    def stamp(self, predictions: pl.DataFrame) -> pl.DataFrame:
        return predictions.with_columns(model_version=pl.lit(self.version), model_hash=pl.lit(self.model))


def model_used(version: Version, personal: Model | None) -> ModelUsed:
    own = None if personal is None else hashlib.sha256(personal.to_bytes()).hexdigest()
    return ModelUsed(version.number, version.model.file, own)
