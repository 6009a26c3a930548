"""The defaults that depend on the kind of data, the model and the strategy."""

from collections.abc import Mapping
from typing import Any

DEFAULT_MODELS = {"table": "mlp", "images": "cnn"}
BUILT_IN_NETWORKS = ("mlp", "cnn", "cnn-fedkper", "resnet18", "vit")

_SGD = {"batch_size": 32, "momentum": 0.9, "weight_decay": 1e-4, "server_momentum": 0.0}
_FOR_SGD = {
    "table": _SGD | {"rounds": 30, "local_epochs": 2, "lr": 0.05, "lr_decay": 0.9},
    "images": _SGD | {"rounds": 30, "local_epochs": 1, "lr": 0.02, "lr_decay": 0.97},
}
_FAST = {"local_epochs": 1, "weight_decay": 0.0, "server_momentum": 0.6}
_FOR_FAST = {
    "table": _FAST | {"rounds": 12, "batch_size": 256, "lr": 0.1, "lr_decay": 0.87, "momentum": 0.9},
    "images": _FAST | {"rounds": 6, "batch_size": 32, "lr": 0.03, "lr_decay": 0.7, "momentum": 0.8},
}
# Someone who states one of these and no strategy has SGD over many rounds in mind.
_OF_SGD = ("lr", "lr_decay", "lr_floor", "momentum", "weight_decay")


def training_defaults(data: str, strategy: object) -> dict[str, Any]:
    fast = strategy == "fast"
    usual = (_FOR_FAST if fast else _FOR_SGD)[data]
    # On tables a solved head gains next to nothing.
    return usual | {"strategy": strategy, "solve_head": fast and data == "images"}


def default_strategy(kind: object, training: Mapping[str, Any], *, private: bool) -> str:
    of_sgd = training.get("sites_per_round") or not training.keys().isdisjoint(_OF_SGD)
    return "fast" if kind in BUILT_IN_NETWORKS and not (private or of_sgd) else "fedavg"


def under_strategy(training: Mapping[str, Any], data: str, strategy: object) -> dict[str, Any]:
    """Whole training settings under another strategy. What was at the old one's default takes the new one's."""
    old, new = training_defaults(data, training["strategy"]), training_defaults(data, strategy)
    return {**training, **{name: value for name, value in new.items() if training[name] == old[name]}}
