"""FedAvg (McMahan et al. 2017), which every other strategy extends."""

from dataclasses import dataclass

from unfed.config.settings import TrainingSettings
from unfed.families.neural.tasks import LocalTraining
from unfed.runtime.tensors import Array

# An early model has little worth keeping, so the resting sites' say grows over this many rounds.
_ROUNDS_TO_FULL_INERTIA = 40


@dataclass(frozen=True, eq=False)
class LocalResult:
    """What a site knows after its local training."""

    delta: Array
    rows: int
    label_entropy: float
    """Of the training labels, as a share of the most that it could be."""
    training_accuracy: float | None = None
    holdout_accuracy: float | None = None


@dataclass(frozen=True, eq=False)
class Priors:
    pooled: Array
    adjustment: float
    """How far, from 0 to 1, a site moves its logits from the pooled class shares to its own."""
    resting: float
    """A typical round's weight, times the share of the sites that sit it out."""

    def inertia(self, number: int) -> float:
        """The weight of an update of zero that joins round `number`, on behalf of the sites that rest.

        Without it, a round of two small or one-sided sites would move the model as far as any other.
        """
        return self.resting * min(1.0, (number - 1) / _ROUNDS_TO_FULL_INERTIA)


class FedAvg:
    """A strategy says how a site trains, and how much its update counts."""

    personalises = False
    """Whether every site keeps a personal model."""

    def local_training(self, settings: TrainingSettings, number: int) -> LocalTraining:
        """In round `number`. The rate depends on nothing else, so training can go on unchanged."""
        lr = settings.lr * max(settings.lr_decay ** (number - 1), settings.lr_floor)
        return LocalTraining(
            settings.local_epochs, settings.batch_size, lr, settings.momentum, settings.weight_decay
        )

    def weight(self, result: LocalResult) -> float:
        """Worked out at the site. Sums are in fixed point, so it should be of the order of a row count."""
        return result.rows

    def priors(self, counts: Array, sampled: int) -> Priors | None:
        """For logit adjustment: from each site's `Target.counts`, and how many sites take part in a round."""
        return None


STRATEGY = FedAvg()
