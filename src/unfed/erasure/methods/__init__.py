"""The erasure methods, one to a file. Comparisons show them in this order."""

from importlib import import_module

from unfed.erasure.context import Method

_FILES = (
    "standby",
    "refit",
    "retrain",
    "finetune",
    "negate",
    "counterweight",
    "llmu_c",
    "subtract",
    "federaser",
    "shapley",
    "shapley_paper",
    "tfidf",
    "de_un",
    "salun",
    "ssd",
    "drop_output",
    "retire",
)

METHODS = {
    method.name: method
    for file in _FILES
    for method in vars(import_module(f"{__name__}.{file}")).values()
    if isinstance(method, Method)
}
