"""Applying a model to rows that its user holds. No site and no coordinator is involved."""

from collections.abc import Callable, Collection

import numpy as np
import polars as pl
import torch

from unfed.config.schema import COLUMNS
from unfed.config.settings import Settings
from unfed.data.packing import category_spans, packed
from unfed.data.read import read
from unfed.data.records import Records, Source
from unfed.data.schema.blanks import unusual_blanks
from unfed.data.write import predictions_frame
from unfed.encoders.joining import with_features
from unfed.errors import InputError, unknown
from unfed.families.base import Family, family_of
from unfed.families.explanations import Explainer
from unfed.models.device import choose_device
from unfed.models.feed import Feed
from unfed.models.model import Model
from unfed.runtime.parallel import spread
from unfed.runtime.tensors import Array

_NUMBERS_A_PIECE, _FEWEST_ROWS = 2**20, 64
_ROWS_EXPLAINED = 4096
# In log-odds. A column that never varies has a contribution of zero, give or take rounding.
_NO_EFFECT = 1e-6


def predict(
    settings: Settings,
    model: Model,
    source: Source,
    note: Callable[[str], None],
    *,
    accept_missing: bool = False,
    site: str | None = None,
    reasons: int = 0,
    explainer: Explainer | None = None,
    encoders: Collection[str] | None = None,
) -> pl.DataFrame:
    """`site` is the one whose conventions the source follows. `reasons` need an `explainer`.

    `encoders` are the pretrained ones that a site's operator has approved. By default, those of `settings`.
    """
    columns = pl.Series([*settings.data.numbers, *settings.data.categories], dtype=pl.String)
    if not 0 <= reasons <= len(columns):
        raise InputError(f"The model has {len(columns)} column(s), so it can't give {reasons} reasons.")
    records = _read(settings, source, site, note, accept_missing, encoders)
    frame, predicted = _predicted(settings, model, records)
    if explainer is None:
        return frame

    def strongest(parts: Array) -> Array:
        """[reason, row], with −1 where no further column raises the score."""
        places = np.argsort(-parts[1:], axis=0, kind="stable")[:reasons]
        return np.where(np.take_along_axis(parts[1:], places, 0) > _NO_EFFECT, places, -1)

    curves = predicted * (model.positive_class is None)
    ranked = _explained(explainer, records, curves, strongest)
    named = {
        f"reason_{rank}": columns.gather(pl.Series(places).replace(-1, None))
        for rank, places in enumerate(ranked, 1)
    }
    return _beside(frame, named)


def contributions(
    settings: Settings,
    model: Model,
    source: Source,
    note: Callable[[str], None],
    explainer: Explainer,
    of: str | None,
    *,
    site: str | None = None,
    accept_missing: bool = False,
) -> pl.DataFrame:
    if of is not None and str(of) not in model.classes:
        raise unknown("class", str(of), model.classes)
    records, two = _read(settings, source, site, note, accept_missing), model.positive_class is not None
    frame, classes = _predicted(settings, model, records)
    if of is not None or two:
        classes = np.full(len(records), model.positive if of is None else model.classes.index(str(of)))
    parts = _explained(explainer, records, classes * (not two), lambda parts: parts)
    if two:
        parts *= np.where(classes == model.positive, 1, -1)
    names = ["(base)", *settings.data.numbers, *settings.data.categories]
    named = {"(class)": pl.Series(model.classes).gather(classes), "(score)": pl.Series(parts.sum(0))}
    named |= {name: pl.Series(part) for name, part in zip(names, parts, strict=True)}
    return _beside(frame.select(frame.columns[: records.ids is not None]), named)


def _read(
    settings: Settings,
    source: Source,
    site: str | None,
    note: Callable[[str], None],
    accept_missing: bool,
    encoders: Collection[str] | None = None,
) -> Records:
    schema = settings.data if site is None else settings.data.at(site)
    records = read(source, schema, "predict")
    blanks, broken = (
        unusual_blanks(records.inputs[COLUMNS], schema) if schema.kind == "table" else (None, False)
    )
    if broken and not accept_missing:
        raise InputError(
            f"{blanks} The model would score those rows as if they were average there. Check where the rows "
            "come from. To predict all the same, pass --accept-missing (in Python, accept_missing=True)."
        )
    approved = settings.model.encoder_sources.values() if encoders is None else encoders
    records = with_features(records, schema, settings.model, approved)
    for text in (*records.notes, *([blanks] if blanks else [])):
        note(text)
    return records


def _predicted(settings: Settings, model: Model, records: Records) -> tuple[pl.DataFrame, Array]:
    """The predictions as a table, and the index of each row's foremost class."""
    family, rows = family_of(settings.model, settings.data), records.joined()
    rows = packed(rows, category_spans(settings.data)) if family.takes_packed else rows
    features = torch.from_numpy(np.require(rows, requirements=["C", "W"]))
    probabilities = _probabilities(family, model, features.to(choose_device(family.device(settings.device))))
    frame = predictions_frame(
        records, settings.data, model.classes, probabilities, model.decide(probabilities)
    )
    return frame, model.target.foremost(model, probabilities)


def _probabilities(family: Family, model: Model, features: torch.Tensor) -> Array:
    def of(rows: Array) -> Array:
        [logits] = family.logits([model], Feed(features, rows))
        return model.probabilities(logits)

    rows = np.arange(len(features))
    pieces = np.array_split(rows, 1 + min(len(rows) // _FEWEST_ROWS, features.numel() // _NUMBERS_A_PIECE))
    return np.concatenate(spread(of, pieces, together=features.is_cpu and not family.uses_all_cores))


def _explained(
    explainer: Explainer, records: Records, curves: Array, then: Callable[[Array], Array]
) -> Array:
    """`then` of the contributions to each row's curve, [1 + column, row], worked out some rows at a time."""
    features = records.inputs[COLUMNS]

    def of(start: int) -> Array:
        rows = slice(start, start + _ROWS_EXPLAINED)
        return then(np.take_along_axis(explainer(features[rows]), curves[None, None, rows], 0)[0])

    return np.concatenate(spread(of, range(0, max(1, len(features)), _ROWS_EXPLAINED), together=True), axis=1)


def _beside(frame: pl.DataFrame, named: dict[str, pl.Series]) -> pl.DataFrame:
    """An id column that has one of the new names gives way."""
    frame = frame.rename({name: f"{name}_id" for name in frame.columns if name in named})
    return pl.DataFrame([*frame, *(column.alias(name) for name, column in named.items())])
