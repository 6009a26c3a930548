"""Which boosters are grown, and for how long."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from unfed.config.settings import ModelSettings

# In levels of trees, which are exchanges with the sites: how long a booster may go without gain, and in all.
_PATIENCE, _MOST_LEVELS = 180, 2400
# Less than this share of the validation loss, and these nats, is no gain.
_LEAST_SHARE, _LEAST_NATS = 0.001, 0.05


@dataclass(frozen=True)
class Recipe:
    depth: int
    rate: float = 0.1
    column_share: float = 0.5
    """Of the columns, for each tree."""
    random_cuts: bool = True
    """Whether a node tries one cut of each column, drawn at random, or all. Random ones give smoother effects."""
    ridge: float = 5.0
    least_gain: float = 0.0
    """Of a split: twice the nats of training loss that it must save."""

    def has_settled(self, losses: Sequence[float]) -> bool:
        """`losses` are on the validation rows, before the first iteration and after each."""
        if (len(losses) - 1) * self.depth >= _MOST_LEVELS:
            return True
        earlier, best = losses[: -(_PATIENCE // self.depth)], min(losses)
        return bool(earlier) and min(earlier) - best < _LEAST_SHARE * best + _LEAST_NATS


# They err in different ways, so a blend beats each: smooth effects, smooth interactions, and sharp ones.
_DEFAULT = (
    Recipe(2, rate=0.15),
    Recipe(6),
    Recipe(8, column_share=0.8, random_cuts=False, ridge=2.0, least_gain=2.0),
)


def recipes(settings: ModelSettings) -> Sequence[Recipe]:
    """With a given number of trees there is one booster, of the usual kind. A given depth is the most for any."""
    if settings.trees is not None:
        return [Recipe(settings.depth or 6, column_share=1.0, random_cuts=False)]
    return [replace(recipe, depth=min(recipe.depth, settings.depth or recipe.depth)) for recipe in _DEFAULT]
