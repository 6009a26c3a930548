"""A privacy budget: its plan for a project's lifetime, and how much of it is spent."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field

from unfed.config.schema import Schema

Epsilon = Annotated[float, Field(ge=0.1, le=100)]
Delta = Annotated[float, Field(ge=1e-10, le=1e-4)]
Runs = Annotated[int, Field(ge=1, le=100)]


class Plan(BaseModel):
    """Each site works out its own noise from this. No task names a noise level."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    epsilon: Epsilon
    delta: Delta
    runs: Runs
    rounds: Annotated[int, Field(ge=0)]
    """Of DP-SGD in each run. With none, a run is one release of closed-form statistics."""


@dataclass(frozen=True)
class Spent:
    """At one site."""

    epsilon: float
    runs: int
    can_run: bool
    """Whether it can train on the rows in view: it has a run left, or has paid for this one."""


@dataclass(frozen=True)
class Spending:
    """The most that any site has spent."""

    epsilon: float
    limit: float
    delta: float
    runs_left: int

    @classmethod
    def recorded(cls, details: Mapping[str, Any] | None) -> Self | None:
        """As the details of a model or an erasure have it. None without differential privacy."""
        return cls(**spent) if details and (spent := details.get("privacy")) else None

    def __str__(self) -> str:
        runs = f"{self.runs_left} run{'' if self.runs_left == 1 else 's'} left"
        return f"ε = {self.epsilon:.3g} of {self.limit:g} is spent at δ = {self.delta:g}, with {runs}"

    @property
    def statement(self) -> str:
        return (
            f"Privacy: {self}. All that a site has sent, before and after any erasure, is at most "
            f"{math.exp(self.epsilon):,.3g} times as likely with any one person (or row, if there are no ids) as "
            "without, but for a chance of δ; that does not hide who asked to be erased or what is true of people in "
            "general, and someone at several sites pays at each."
        )


def objection_to_noise(schema: Schema) -> str | None:
    """Why such data has no private form, if it has none."""
    objections = {
        "data.holdout_column could put a person's rows in two parts": schema.holdout_column,
        "several labels a record have no private form": schema.multi_label,
        "--input and pretrained encoders have no private form. Use --exclude": schema.inputs
        or schema.encoded,
    }
    return next((reason for reason, holds in objections.items() if holds), None)
