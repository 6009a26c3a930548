"""A scorecard's effects: what each column adds to the log-odds, over the values that the rows have."""

import numpy as np

from unfed.coordinator.session import Session
from unfed.families.closed_form.card import GRID, Card, Column
from unfed.families.closed_form.features.scorecard import KNOTS, ONE
from unfed.families.explanations import MOST_CATEGORIES, Axis, Effect
from unfed.runtime.tensors import Array


def effects(session: Session) -> list[Effect]:
    """The strongest first. Each is measured from its mean over the training rows."""
    version = session.version
    card = Card(session.settings.data, session.load(version.model), session.store.files, version.kept)
    drawing = _Drawing(card, session.settings.audit.min_group)
    columns = [
        drawing.category(one) if one.number is None else drawing.number(one, one.number)
        for one in card.columns
    ]
    return sorted((effect for effect in columns if effect.values.size), key=lambda effect: -effect.strength)


class _Drawing:
    def __init__(self, card: Card, min_group: int) -> None:
        self.card = card
        # A report travels, and the value of a few rows is theirs alone.
        self.least = min_group / card.rows

    def number(self, column: Column, at: int) -> Effect:
        card, spread = self.card, self._spread(column)
        places = GRID[card.mass[at] >= self.least].astype(float)
        shares = card.mass[at, places.astype(int)]
        # The knots lie far outside a narrow column's values, unless those are the knots themselves.
        if 1 < len(places) <= 3 and np.ptp(places) <= 2 and card.beside[at].any():
            places, shares = self._around_the_mean(at, places), np.full(5, 0.2)
        level, missing = card.level(column), None
        values = np.array([np.interp(places, GRID, curve) for curve in card.table[:, at]]) + level[:, None]
        if column.flags and card.mass[column.flags[0], ONE] >= self.least:
            missing = level + card.rises(column)[:, 0]
        axis = Axis(_numbers_at(places), shares, column.name in card.schema.dates)
        return Effect(column.name, spread, spread, axis, values, missing)

    def category(self, column: Column) -> Effect:
        card, spread = self.card, self._spread(column)
        values, shares = card.level(column)[:, None] + card.rises(column), card.mass[column.flags, ONE]
        by_variance = np.argsort(-shares * (values**2).sum(0), kind="stable")
        shown = sorted([at for at in by_variance if shares[at] >= self.least][:MOST_CATEGORIES])
        names = [card.schema.categories[column.name][at] for at in shown]
        return Effect(column.name, spread, spread, names, values[:, shown])

    def _spread(self, column: Column) -> float:
        """The curves' standard deviation over the rows. A row has its number or at most one of its flags."""
        rises, shares = self.card.rises(column), self.card.mass[column.flags, ONE]
        moments = np.stack([rises @ shares, rises**2 @ shares])
        if column.number is not None:
            moments += self._moments(self.card.table[:, column.number], column.number)
        return _deviation(moments)

    def _moments(self, curves: Array, at: int) -> Array:
        """[mean or mean square, curve], from each curve's values at the knots of that input."""
        card, used = self.card, np.flatnonzero(self.card.squares[at])
        pairs = curves[:, used[:-1]] * curves[:, used[1:]] @ card.beside[at, used[:-1]]
        return np.stack([curves @ card.mass[at], curves**2 @ card.squares[at] + 2 * pairs])

    def _around_the_mean(self, at: int, places: Array) -> Array:
        grid, mass = np.clip(GRID, places[0], places[-1]), self.card.mass
        middle = mass[at] @ grid / mass[at].sum()
        reach = 2 * _deviation(self._moments(grid[None] - middle, at)) / np.sqrt(mass[at].sum())
        return np.linspace(max(places[0], middle - reach), min(places[-1], middle + reach), 5)


def _deviation(moments: Array) -> float:
    return float(np.sqrt(max(0, (moments[1] - moments[0] ** 2).mean())))


def _numbers_at(places: Array) -> Array:
    below = np.minimum(places.astype(int), len(KNOTS) - 2)
    low, high = KNOTS[below], KNOTS[below + 1]
    between = low * np.abs(high / np.where(low, low, 1)) ** (places - below)
    return np.asarray(np.where(places == below, low, between))
