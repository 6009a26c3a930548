"""What each column does in the trees, worked out from the trees alone."""

import numpy as np

from unfed.config.schema import Schema
from unfed.families.explanations import MOST_CATEGORIES, Axis, Effect
from unfed.families.trees.forest import Forest
from unfed.families.trees.units import MISSING, RARE, SET_BYTES
from unfed.models.model import Model
from unfed.runtime.tensors import Array


def effects(forest: Forest, schema: Schema, model: Model) -> list[Effect]:
    """Of the columns that some tree uses, the most important first."""
    bins, names, splits = forest.bins, [*schema.numbers, *schema.categories], forest.columns >= 0
    gains = np.bincount(forest.columns[splits], forest.gains[splits], len(names))
    shares_by_column, drawn = np.split(forest.shares, np.cumsum(bins.sizes)), []
    for at in np.argsort(-gains, kind="stable")[: np.count_nonzero(gains)]:
        name, shares = names[at], shares_by_column[at] / shares_by_column[at].sum()
        values = forest.as_curves(_dependence(forest, at), model)
        values -= (values @ shares)[:, None]
        strength = float(np.sqrt((values**2 @ shares).mean()))
        axis: Axis | list[str]
        if at < len(schema.numbers):
            shown = np.arange(1, len(shares))
            axis = Axis(bins.edges[at, : len(shown) - 1], shares[shown], name in schema.dates, steps=True)
        else:
            groups = bins.groups_by_column[at - len(schema.numbers)]
            own = np.flatnonzero(groups > RARE)
            # The commonest would leave out the small, risky grades that make a column important.
            variances = (shares * (values**2).sum(0))[groups[own]]
            strongest = np.sort(own[np.argsort(-variances, kind="stable")[:MOST_CATEGORIES]])
            shown, axis = groups[strongest], [schema.categories[name][place] for place in strongest]
        missing = values[:, MISSING] if shares[MISSING] else None
        drawn.append(Effect(name, strength, float(gains[at]), axis, values[:, shown], missing))
    return drawn


def _dependence(forest: Forest, column: int) -> Array:
    """[output, bin]: the mean score, up to a constant, if that column's splits went by the bin, and all others as
    the training rows did (Friedman, 2001)."""
    reaching = np.full((len(forest.columns), SET_BYTES), 255, np.uint8)
    chances, touched = np.ones(len(forest.columns)), np.zeros(len(forest.columns), bool)
    for nodes in forest.levels[1:]:
        parents = forest.parents[nodes]
        decides = forest.columns[parents] == column
        chances[nodes] = chances[parents] * np.where(decides, 1, forest.rows[nodes] / forest.rows[parents])
        touched[nodes], reaching[nodes] = touched[parents] | decides, reaching[parents]
        nodes, parents = nodes[decides], parents[decides]
        is_second = (nodes != forest.children[parents])[:, None]
        reaching[nodes] &= np.where(is_second, forest.sets[parents], ~forest.sets[parents])
    leaves = forest.leaves[touched[forest.leaves]]
    members = np.unpackbits(reaching[leaves], axis=1, count=forest.bins.sizes[column], bitorder="little")
    outputs = forest.trees[leaves] % forest.outputs == np.arange(forest.outputs)[:, None]
    return np.asarray((outputs * (chances[leaves] * forest.means[leaves])) @ members)
