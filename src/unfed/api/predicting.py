"""Applying a project's current model, and saying which one that was, so that a decision can be traced."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from unfed import prediction
from unfed.api.opening import Opener
from unfed.config.settings import Settings
from unfed.data.records import Source
from unfed.data.write import check_replaceable, write_csv
from unfed.families.base import family_of
from unfed.families.explanations import Explainer
from unfed.models.model import Model
from unfed.store.events import Version
from unfed.store.store import Store
from unfed.training.decision import require_adopted


@dataclass(frozen=True)
class ModelUsed:
    version: int
    model: str
    """The version's SHA-256, as `unfed log` shows it."""
    personal_model: str | None
    """That of the site's personal model, if one that was made from this version decided."""


def predict(
    opener: Opener,
    model: Model,
    version: Version,
    source: Source,
    site: str | None,
    out: Path | None,
    note: Callable[[str], None],
    *,
    accept_missing: bool,
    reasons: int,
    trace: bool,
) -> tuple[pl.DataFrame, ModelUsed]:
    with opener.settings() as settings:
        require_adopted(settings.decision, version)
        if out is not None:
            opener.refuse_to_overwrite(settings, out, source)
            check_replaceable(out)
        explainer = _explainer(opener, settings, model, version) if reasons else None
        frame = prediction.predict(
            settings,
            model,
            source,
            note,
            accept_missing=accept_missing,
            site=site,
            reasons=reasons,
            explainer=explainer,
        )
    if trace:
        frame = frame.with_columns(
            model_version=pl.lit(version.number), model_hash=pl.lit(version.model.file)
        )
    if out is not None:
        write_csv(frame, out)
    personal = None if site is None else hashlib.sha256(model.to_bytes()).hexdigest()
    return frame, ModelUsed(version.number, version.model.file, personal)


def contributions(
    opener: Opener,
    model: Model,
    version: Version,
    source: Source,
    site: str | None,
    of: str | None,
    note: Callable[[str], None],
    *,
    accept_missing: bool,
) -> pl.DataFrame:
    with opener.settings() as settings:
        explainer = _explainer(opener, settings, model, version)
        return prediction.contributions(
            settings, model, source, note, explainer, of, site=site, accept_missing=accept_missing
        )


def _explainer(opener: Opener, settings: Settings, model: Model, version: Version) -> Explainer:
    return family_of(settings.model, settings.data).explainer(model, Store(opener.folder).files, version.kept)
