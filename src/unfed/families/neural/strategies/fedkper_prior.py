"""Ours: FedKPer under logit adjustment, with each site weighted by how much its labels can teach."""

from dataclasses import replace

from unfed.config.settings import TrainingSettings
from unfed.families.neural.strategies import label_skew
from unfed.families.neural.strategies.fedavg import LocalResult, Priors
from unfed.families.neural.strategies.fedkper import FedKPer
from unfed.families.neural.tasks import LocalTraining
from unfed.runtime.tensors import Array


class FedKPerPrior(FedKPer):
    distillation_cap = 0.5  # adjusted logits make the teacher look better than it is

    def local_training(self, settings: TrainingSettings, number: int) -> LocalTraining:
        return replace(super().local_training(settings, number), score_training=False)

    def weight(self, result: LocalResult) -> float:
        return label_skew.information(result.rows, result.label_entropy)

    def priors(self, counts: Array, sampled: int) -> Priors:
        return label_skew.priors(counts, sampled)


STRATEGY = FedKPerPrior()
