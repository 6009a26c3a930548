"""What boosted trees are held against, on pooled rows. Categories come as codes, and NaN is missing."""

import socket
import sys
import time
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

_XGBOOST = {"objective": "binary:logistic", "tree_method": "hist", "max_depth": 6, "eta": 0.1}
_PORT = 9091


def default_boosting(train, labels, is_category, test):
    """scikit-learn takes at most 255 categories a column, so the rarest are joined."""
    train, test = train.copy(), test.copy()
    for column in np.flatnonzero(is_category):
        codes, counts = np.unique(train[~np.isnan(train[:, column]), column], return_counts=True)
        for rows in (train, test):
            rows[np.isin(rows[:, column], codes[np.argsort(-counts)[254:]]), column] = (
                codes.max(initial=0) + 1
            )
    model = HistGradientBoostingClassifier(categorical_features=is_category, random_state=0)
    return model.fit(train, labels).predict_proba(test)[:, 1]


def woe_scorecard(train, labels, is_category, test):
    """Logistic regression on each column's weight of evidence, over the columns with an information value of 0.02."""
    evidence = [_evidence(train[:, at], labels, kind, test[:, at]) for at, kind in enumerate(is_category)]
    fitted, applied, values = map(np.array, zip(*evidence, strict=True))
    kept = values >= min(0.02, values.max())
    return LogisticRegression(max_iter=1000).fit(fitted[kept].T, labels).predict_proba(applied[kept].T)[:, 1]


def _evidence(train, labels, is_category, test):
    """Up to 8 bins, cut by a tree, and one for missing values. Categories under 1% of the rows are joined."""
    known, both = ~np.isnan(train), np.concatenate([train, test])
    if is_category or not known.any():
        codes, counts = np.unique(train[known], return_counts=True)
        bins = np.where(np.isin(both, codes[counts >= 0.01 * len(train)]), both, -1)
    else:
        tree = DecisionTreeClassifier(criterion="entropy", max_leaf_nodes=8, min_samples_leaf=0.05)
        bins = tree.fit(train[known, None], labels[known]).apply(np.nan_to_num(both)[:, None])
    _, bins = np.unique(np.where(np.isnan(both), -2, bins), return_inverse=True)
    rows, bad = (np.bincount(bins[: len(train)], weights, bins.max() + 1) for weights in (None, labels))
    bad, good = (bad + 0.5) / labels.sum(), (rows - bad + 0.5) / (len(labels) - labels.sum())
    weights = np.log(bad / good) * (rows > 0)
    return weights[bins[: len(train)]], weights[bins[len(train) :]], (bad - good) @ weights


def pooled(library, train, labels, is_category, threads):
    """The seconds for 100 trees of depth 6, binning included, and a function that scores rows."""
    if library == "XGBoost":
        import xgboost

        began, kinds = time.perf_counter(), np.where(is_category, "c", "q").tolist()
        rows = xgboost.QuantileDMatrix(
            train, labels, feature_types=kinds, enable_categorical=True, nthread=threads
        )
        model = xgboost.train(_XGBOOST | {"nthread": threads}, rows, 100)
        return time.perf_counter() - began, model.inplace_predict
    import lightgbm

    began = time.perf_counter()
    rows = lightgbm.Dataset(train, labels, categorical_feature=np.flatnonzero(is_category).tolist())
    options = {"objective": "binary", "max_depth": 6, "num_leaves": 64, "num_threads": threads, "verbose": -1}
    model = lightgbm.train(options, rows, 100)
    return time.perf_counter() - began, model.predict


def _federated(role, sites, file=None):
    """One process of XGBoost's federated mode. Its server binds every interface, so it needs a namespace."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("Run this only in a network namespace that has nothing but loopback.")
    import xgboost.federated

    if role == "server":
        xgboost.federated.run_federated_server(int(sites), _PORT)
        return
    place = {"federated_server_address": f"127.0.0.1:{_PORT}", "federated_world_size": int(sites)}
    rows, seconds = np.load(file), []
    with xgboost.collective.CommunicatorContext(
        dmlc_communicator="federated", federated_rank=int(role), **place
    ):
        for _ in range(3):
            xgboost.collective.allreduce(np.zeros(1), xgboost.collective.Op.SUM)  # so that all start together
            began = time.perf_counter()
            xgboost.train(_XGBOOST | {"nthread": 1}, xgboost.DMatrix(rows["train"], rows["labels"]), 100)
            seconds.append(time.perf_counter() - began)
    Path(file).with_suffix(".seconds").write_text(str(np.median(seconds)))


if __name__ == "__main__":
    _federated(*sys.argv[1:])
