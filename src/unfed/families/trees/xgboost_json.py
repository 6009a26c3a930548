"""The trees in XGBoost's JSON format, as its doc/model.schema describes it."""

import json
import re
from typing import Any

import numpy as np

from unfed.config.schema import Schema
from unfed.families.trees.forest import Forest
from unfed.families.trees.units import MISSING
from unfed.runtime.tensors import Array

_VERSION = [3, 0, 0]
_NO_PARENT = 2**31 - 1


def to_json(forest: Forest, schema: Schema, positive: int, description: str) -> bytes:
    """Its features are the schema's numbers, and then its categories, each coded by its place in the schema."""
    names, outputs = feature_names(schema), forest.outputs
    sign = -1 if outputs == 1 and not positive else 1
    trees = [_tree(forest, number, sign) for number in range(len(forest.sizes))]
    objective = (
        {"name": "binary:logistic", "reg_loss_param": {"scale_pos_weight": "1"}}
        if outputs == 1
        else {"name": "multi:softprob", "softmax_multiclass_param": {"num_class": str(outputs)}}
    )
    learner = {
        "attributes": {"unfed": description},
        "feature_names": names,
        "feature_types": ["float"] * len(schema.numbers) + ["c"] * len(schema.categories),
        "gradient_booster": {
            "name": "gbtree",
            "model": {
                "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
                "iteration_indptr": [*range(0, len(trees) + 1, outputs)],
                "tree_info": [number % outputs for number in range(len(trees))],
                "trees": trees,
            },
        },
        "learner_model_param": {
            "base_score": "0.5" if outputs == 1 else "0",  # each stands for a score of zero
            "boost_from_average": "0",
            "num_class": str(outputs if outputs > 1 else 0),
            "num_feature": str(len(names)),
            "num_target": "1",
        },
        "objective": objective,
    }
    # XGBoost's parser leaves a \u escape as it stands.
    return json.dumps(
        {"learner": learner, "version": _VERSION}, separators=(",", ":"), ensure_ascii=False
    ).encode()


def feature_names(schema: Schema) -> list[str]:
    """The columns' names, without the characters that XGBoost refuses."""
    names: dict[str, None] = {}
    for name in (*schema.numbers, *schema.categories):
        name = re.sub(r"[\[\]<\x00-\x1f]", "_", name)
        while name in names:
            name += "_"
        names[name] = None
    return [*names]


def _tree(forest: Forest, number: int, sign: int) -> dict[str, Any]:
    root, size, bins = int(forest.roots[number]), int(forest.sizes[number]), forest.bins
    nodes, numbers = slice(root, root + size), len(bins.edges)
    columns, values = forest.columns[nodes], sign * forest.means[nodes]
    members = np.unpackbits(forest.sets[nodes], axis=1, bitorder="little").astype(bool)
    conditions, listed = np.where(columns < 0, values, forest.thresholds[nodes]), dict[int, Array]()
    # Whether a node's second child is XGBoost's left one, which takes the values below the condition.
    swapped = (columns >= 0) & (columns < numbers) & (forest.high_sides[nodes] == 0)
    for at in np.flatnonzero(columns >= numbers).tolist():
        # The listed categories go right. XGBoost needs at least one.
        inside = members[at, bins.groups_by_column[columns[at] - numbers]]
        swapped[at] = not inside.any()
        listed[at] = np.flatnonzero(inside != swapped[at])

    # XGBoost takes a node's right child to follow its left, so the nodes are numbered anew.
    order, first = [0], forest.children[nodes] - root
    for at in order:
        if columns[at] >= 0:
            order += [first[at] + swapped[at], first[at] + 1 - swapped[at]]
    places, splits = np.argsort(order), columns[order] >= 0
    left = np.where(splits, 2 * np.cumsum(splits) - 1, -1)
    categorical = [place for place, at in enumerate(order) if at in listed]
    lists = [listed[order[place]] for place in categorical]
    lengths = np.array([len(one) for one in lists], int)
    arrays = {
        "left_children": left,
        "right_children": np.where(splits, left + 1, -1),
        "parents": np.array([_NO_PARENT, *places[forest.parents[nodes][order[1:]] - root]]),
        "split_indices": np.maximum(columns, 0)[order],
        "split_conditions": conditions[order],
        "split_type": (columns >= numbers)[order].astype(int),
        "default_left": (splits & (members[:, MISSING] == swapped)[order]).astype(int),
        "base_weights": values[order],
        "loss_changes": forest.gains[nodes][order],
        "sum_hessian": forest.rows[nodes][order],
        "categories": np.concatenate([np.empty(0, int), *lists]),
        "categories_nodes": np.array(categorical, int),
        "categories_segments": np.cumsum(lengths) - lengths,
        "categories_sizes": lengths,
    }
    about = {
        "num_deleted": "0",
        "num_feature": str(len(bins.sizes)),
        "num_nodes": str(size),
        "size_leaf_vector": "1",
    }
    return {"id": number, "tree_param": about} | {name: array.tolist() for name, array in arrays.items()}
