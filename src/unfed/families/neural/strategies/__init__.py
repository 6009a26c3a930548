"""The strategies, one to a file. Comparisons show them in this order."""

from importlib import import_module

from unfed.families.neural.strategies.fedavg import FedAvg

_FILES = ("fast", "fedavg", "fedprox", "fedkper", "fedkper_prior")

STRATEGIES: dict[str, FedAvg] = {
    file.replace("_", "-"): import_module(f"{__name__}.{file}").STRATEGY for file in _FILES
}
