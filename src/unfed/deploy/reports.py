"""What a site says of itself between tasks, for `unfed deploy status`."""

from pydantic import BaseModel, ConfigDict, NonNegativeInt


class Report(BaseModel):
    model_config = ConfigDict(frozen=True)

    waiting_people: NonNegativeInt = 0
    """How many people its operator has entered for erasure."""
    awaits_approval: bool = False
    """Whether it has refused a study that its operator has yet to approve."""
