"""Ours, and the default: a model in few rounds, since the time to retrain is the time that an exact erasure takes.

Sites take normalised steps under logit adjustment, the coordinator adds momentum to their mean, and the last
layers are solved for in the end.
"""

from dataclasses import replace

from unfed.config.settings import TrainingSettings
from unfed.families.neural.strategies import label_skew
from unfed.families.neural.strategies.fedavg import FedAvg, Priors
from unfed.families.neural.tasks import LocalTraining
from unfed.runtime.tensors import Array

# The first round starts from random weights, from which full steps would take the sites far apart.
_WARM_UP = 0.5
# With full adjustment, a site would never push down the logit of a class that it lacks.
_MOST_ADJUSTMENT = 0.9


class Fast(FedAvg):
    def local_training(self, settings: TrainingSettings, number: int) -> LocalTraining:
        local = super().local_training(settings, max(1, number - 1))
        return replace(local, optimiser="muon", lr=local.lr * (_WARM_UP if number == 1 else 1))

    def priors(self, counts: Array, sampled: int) -> Priors:
        priors = label_skew.priors(counts, sampled)
        return replace(priors, adjustment=min(priors.adjustment, _MOST_ADJUSTMENT))


STRATEGY = Fast()
