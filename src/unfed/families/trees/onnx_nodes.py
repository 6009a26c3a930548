"""The trees as the attributes of ONNX's TreeEnsembleRegressor, which every runtime for tables has."""

from typing import Any

import numpy as np

from unfed.families.trees.forest import Forest
from unfed.families.trees.units import MISSING

_FIELDS = ("treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids")


def attributes(forest: Forest) -> dict[str, Any]:
    """Its inputs are the numbers as they are, and then each category column's bin.

    The operator has no sets, so a split of categories is a chain of tests for equality.
    """
    nodes: list[tuple[Any, ...]] = []
    spare, sizes = forest.sizes.tolist(), forest.bins.sizes
    own = np.arange(len(forest.columns)) - forest.roots[forest.trees]
    lines = (forest.trees, own, forest.columns, own[forest.children], forest.thresholds)
    for bits, tree, node, column, first, threshold in zip(
        forest.sets, *(part.tolist() for part in lines), strict=True
    ):
        if column < 0:
            nodes.append((tree, node, "LEAF", 0, 0.0, 0, 0, 0))
            continue
        sides = np.unpackbits(bits, count=sizes[column], bitorder="little")
        if column < len(forest.bins.edges):
            low = 1 - int(sides[-1])
            missing_is_low = int(sides[MISSING] == low)
            nodes.append(
                (tree, node, "BRANCH_LT", column, threshold, first + low, first + 1 - low, missing_is_low)
            )
            continue
        side = int(2 * sides.sum() <= len(sides))
        listed = np.flatnonzero(sides == side).tolist()
        chain = [node, *range(spare[tree], spare[tree] + len(listed) - 1), first + 1 - side]
        spare[tree] += len(listed) - 1
        for code, link, following in zip(listed, chain, chain[1:], strict=False):
            nodes.append((tree, link, "BRANCH_EQ", column, float(code), first + side, following, 0))

    fields = zip((*_FIELDS, "missing_value_tracks_true"), zip(*nodes, strict=True), strict=True)
    trees = forest.trees[forest.leaves]
    return {f"nodes_{name}": [*values] for name, values in fields} | {
        "n_targets": forest.outputs,
        "target_treeids": trees.tolist(),
        "target_nodeids": own[forest.leaves].tolist(),
        "target_ids": (trees % forest.outputs).tolist(),
        "target_weights": forest.means[forest.leaves].tolist(),
    }
