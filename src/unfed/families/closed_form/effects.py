"""A scorecard's effects: what each column adds to the log-odds, over the values that the rows have."""

from datetime import date
from functools import reduce

import numpy as np

from unfed.coordinator.session import Session
from unfed.families.closed_form.archive import Archive
from unfed.families.closed_form.features import head
from unfed.families.closed_form.features.choice import features_of
from unfed.families.closed_form.features.scorecard import KNOTS
from unfed.families.closed_form.gram import GramMatrix
from unfed.families.explanations import Effect
from unfed.runtime.tensors import Array

_GRID = np.arange(len(KNOTS))
_ZERO, _ONE = np.searchsorted(KNOTS, [0, 1])
_MOST_CATEGORIES = 8
_EPOCH = date(1970, 1, 1).toordinal()


def effects(session: Session) -> list[Effect]:
    """The strongest first. Each is measured from its mean over the training rows."""
    card, schema = _Card(session), session.settings.data
    flags = dict(zip(schema.gaps, range(len(schema.numbers), card.inputs), strict=False))
    columns = [
        card.number(name, at, flags.get(name), name in schema.dates) for at, name in enumerate(schema.numbers)
    ]
    start = len(schema.numbers) + len(schema.gaps)
    for name, categories in schema.categories.items():
        columns.append(card.category(name, categories, range(start, start := start + len(categories))))
    return sorted((effect for effect in columns if effect.labels), key=lambda effect: -effect.strength)


class _Card:
    def __init__(self, session: Session) -> None:
        settings, model = session.settings, session.load(session.version.model)
        [self.inputs] = settings.data.input_shape
        features = features_of(session.view())
        weight = head.split(features, model.weights, len(model.classes))[0].astype(float)
        if model.positive_class is not None:
            weight = weight[[model.positive]] - weight[1 - model.positive]
        elif not model.multi_label:
            weight = weight - weight.mean(0)
        self.table = weight.reshape(len(weight), self.inputs, -1)
        kept = session.version.kept
        total = reduce(
            GramMatrix.__add__,
            Archive(session.store.files, kept.files if kept else (), "aggregates").totals(),
        )
        self.used, self.square = total.used, total.square() / total.sums[0]
        self.mass = total.first_line(features.width)[1:].reshape(self.inputs, -1) / total.sums[0]
        # A report travels, and the value of a few rows is theirs alone.
        self.least = settings.audit.min_group / total.sums[0]

    def number(self, name: str, at: int, flag: int | None, is_date: bool) -> Effect:
        mean, spread = self._moments(self.table, [at] if flag is None else [at, flag])
        places = _GRID[self.mass[at] >= self.least].astype(float)
        shares = self.mass[at, places.astype(int)]
        # The knots lie far outside a narrow column's values, unless those are the knots themselves.
        own = 1 + np.flatnonzero(self.used // len(KNOTS) == at)
        if 1 < len(places) <= 3 and np.ptp(places) <= 2 and self.square[own[:-1], own[1:]].any():
            places, shares = self._around_the_mean(at, places), np.full(5, 0.2)
        values = np.array([np.interp(places, _GRID, curve) for curve in self.table[:, at]]) - mean[:, None]
        missing = None
        if flag is not None:
            values += self.table[:, flag, _ZERO, None]
            missing = self.table[:, flag, _ONE] - mean if self.mass[flag, _ONE] >= self.least else None
        return Effect(name, spread, _labels(places, is_date), values, shares, missing)

    def category(self, name: str, categories: tuple[str, ...], inputs: range) -> Effect:
        mean, spread = self._moments(self.table, [*inputs])
        off, on, shares = self.table[:, inputs, _ZERO], self.table[:, inputs, _ONE], self.mass[inputs, _ONE]
        values = on - off + (off.sum(1) - mean)[:, None]
        shown = sorted(at for at in np.argsort(-shares)[:_MOST_CATEGORIES] if shares[at] >= self.least)
        return Effect(name, spread, [categories[at] for at in shown], values[:, shown])

    def _moments(self, tables: Array, inputs: list[int]) -> tuple[Array, float]:
        """Each curve's mean over the rows, and their standard deviation."""
        own = np.flatnonzero(np.isin(self.used // len(KNOTS), inputs))
        values, means = tables.reshape(len(tables), -1)[:, self.used[own]], self.square[0, 1 + own]
        covariance = self.square[np.ix_(1 + own, 1 + own)] - np.outer(means, means)
        return values @ means, float(np.sqrt(max(0, ((values @ covariance) * values).sum(1).mean())))

    def _around_the_mean(self, at: int, places: Array) -> Array:
        grid = np.clip(_GRID, places[0], places[-1])
        middle = self.mass[at] @ grid / self.mass[at].sum()
        _, spread = self._moments(np.broadcast_to(grid - middle, (1, self.inputs, len(KNOTS))), [at])
        reach = 2 * spread / np.sqrt(self.mass[at].sum())
        return np.linspace(max(places[0], middle - reach), min(places[-1], middle + reach), 5)


def _labels(places: Array, is_date: bool) -> list[str]:
    """The values at those places on the grid, with as few digits as tell them apart."""
    below = np.minimum(places.astype(int), len(KNOTS) - 2)
    low, high = KNOTS[below], KNOTS[below + 1]
    values = np.where(places == below, low, low * np.abs(high / np.where(low, low, 1)) ** (places - below))
    if is_date:
        return [str(date.fromordinal(int(np.clip(day + _EPOCH, 1, date.max.toordinal())))) for day in values]
    for digits in range(2, 9):
        labels = [_rounded(value, digits) for value in values]
        if len(set(labels)) == len(labels):
            break
    return labels


def _rounded(value: float, digits: int) -> str:
    unit, suffix = next(((u, s) for u, s in ((1e6, "M"), (1e3, "k")) if 10 * u <= abs(value) < 1e10), (1, ""))
    size = abs(value := value / unit)
    text = f"{value:.0f}" if 10 ** (digits - 1) <= size < 1e4 else f"{value:.{digits}g}"
    return text.replace("-", "−") + suffix
