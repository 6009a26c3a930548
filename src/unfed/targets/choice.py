"""The two targets."""

from unfed.targets.base import Target
from unfed.targets.multi_label import MultiLabel
from unfed.targets.single_label import SingleLabel

SINGLE_LABEL: Target = SingleLabel()
MULTI_LABEL: Target = MultiLabel()


def target_for(multi_label: bool) -> Target:
    return MULTI_LABEL if multi_label else SINGLE_LABEL
