"""The `[decision]` table of `unfed.toml`: how a probability becomes a decision."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class DecisionRule(BaseModel):
    """With neither setting, the threshold is the one with the best mean F1 of both classes."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """The probability from which the positive class is predicted."""
    sensitivity: Annotated[float, Field(gt=0, le=1)] | None = None
    """The share of the positive validation rows that the threshold must catch."""

    @model_validator(mode="after")
    def _one_at_most(self) -> Self:
        if self.threshold is not None and self.sensitivity is not None:
            raise ValueError("give threshold or sensitivity, not both, since each fixes the other")
        return self

    @property
    def stated(self) -> dict[str, float]:
        return self.model_dump(exclude_none=True)

    @property
    def origin(self) -> str:
        """Where a threshold under this rule comes from."""
        if self.threshold is not None:
            return "fixed by decision.threshold"
        aim = "" if self.sensitivity is None else f" for a sensitivity of {self.sensitivity:g}"
        return f"chosen on validation rows{aim}"

    def __str__(self) -> str:
        return (
            "".join(f"decision.{key} = {value:g}" for key, value in self.stated.items()) or "the default rule"
        )
