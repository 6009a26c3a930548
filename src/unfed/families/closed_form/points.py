"""A scorecard as the lines of a points table. They give each column's contribution, as the reasons have it."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from unfed.config.schema import ERASED_CATEGORY
from unfed.families.closed_form.card import Card, Column
from unfed.families.closed_form.features.scorecard import KNOTS, ZERO
from unfed.families.explanations import Line


def table(card: Card) -> list[Line]:
    lines = [Line(None, "always", card.base)]
    for column in card.columns:
        level, rises = card.level(column), card.rises(column)
        if column.number is None:
            names = zip(card.schema.categories[column.name], rises.T, strict=True)
            lines += [
                Line(column.name, "category", level + rise, n) for n, rise in names if n != ERASED_CATEGORY
            ]
            lines.append(Line(column.name, "missing", level))
        else:
            lines += [
                *_ranges(card, column, column.number),
                Line(column.name, "missing", level + rises.sum(1)),
            ]
    return lines


def _ranges(card: Card, column: Column, number: int) -> Iterator[Line]:
    """The effect bends only at knots that some row came near, and is flat past the last."""
    scores, name = card.table[:, number] + card.level(column)[:, None], column.name
    knots = np.flatnonzero(mass := card.mass[number]).tolist() or [ZERO]
    if knots[0] < ZERO < knots[-1]:
        knots = sorted({*knots, ZERO})
    yield Line(name, "between", scores[:, knots[0]], below=KNOTS[knots[0]])
    for low, high in pairwise(knots):
        if low == ZERO:  # which has no logarithm
            yield Line(name, "zero", scores[:, ZERO])
        knot, slope = high if low == ZERO else low, (scores[:, high] - scores[:, low]) / (high - low)
        anchor, per_doubling = KNOTS[knot], slope * np.sign(KNOTS[knot])
        if knots == [low, low + 1] and ZERO not in knots:
            # A narrow column, such as years, may lie thousands of points from both knots.
            anchor = float(f"{KNOTS[low] * (KNOTS[high] / KNOTS[low]) ** (mass[high] / mass.sum()):.4g}")
        score = scores[:, knot] + per_doubling * np.log2(anchor / KNOTS[knot])
        yield Line(name, "between", score, None, KNOTS[low], KNOTS[high], per_doubling, anchor)
    yield Line(name, "between", scores[:, knots[-1]], start=KNOTS[knots[-1]])
