"""The settings in `unfed.toml`: frozen, typed, and each with its default in one place."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from unfed.config.budget import Delta, Epsilon, Runs
from unfed.config.decision import DecisionRule
from unfed.config.defaults import DEFAULT_MODELS, default_strategy, training_defaults
from unfed.config.permissions import Permission
from unfed.config.schema import Medium, Schema

IMPORT_PATH = re.compile(r"[\w.]+:\w+")
SITE_NAME = re.compile(r"\w([\w .-]{0,62}\w)?")

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Momentum = Annotated[float, Field(ge=0, lt=1)]
Device = Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]
type Keep = Literal["updates", "footprints", "aggregates"]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ModelSettings(Section):
    kind: str
    hidden: tuple[Count, ...] = (64, 32)
    encoder: str | None = None
    """For a closed-form model: the user's own features, in place of the built-in ones."""
    image_encoder: str | None = None
    """A pretrained model's name on the Hugging Face Hub, or its folder. `[data]` holds its pin."""
    text_encoder: str | None = None
    image_side: Annotated[int, Field(ge=16, le=2048)] | None = None
    """In pixels, where the image encoder is to run at another size than its own."""
    scaling: Literal["robust", "standard"] = "robust"
    calibrate: bool = True
    default_positive: Literal["rarer", "second"] = "rarer"
    """Which of two classes is positive where `data.positive` names neither, as after erasing a third."""
    monotone: dict[str, Literal[1, -1]] = {}
    """For trees: number columns with which the positive class's probability may only rise, or only fall."""
    depth: Annotated[int, Field(ge=1, le=10)] | None = None
    """For trees: the most levels that one may have."""
    trees: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """For trees: grow just so many, in one sequence, in place of a blend that validation rows choose."""

    def __hash__(self) -> int:
        return hash((self.kind, self.encoder))  # a dictionary has no hash

    @property
    def own_code(self) -> str | None:
        """The import path of the user's own network or encoder."""
        return self.kind if IMPORT_PATH.fullmatch(self.kind) else self.encoder

    @property
    def encoder_sources(self) -> dict[Medium, str]:
        named: dict[Medium, str | None] = {"image": self.image_encoder, "text": self.text_encoder}
        return {medium: source for medium, source in named.items() if source is not None}

    @field_validator("encoder")
    @classmethod
    def _is_an_import_path(cls, encoder: str | None) -> str | None:
        if encoder is not None and not IMPORT_PATH.fullmatch(encoder):
            raise ValueError(f"the encoder is written package.module:function, not {encoder!r}")
        return encoder

    @field_validator("hidden", mode="before")
    @classmethod
    def _one_layer_needs_no_brackets(cls, hidden: object) -> object:
        return [hidden] if isinstance(hidden, int) else hidden


class TrainingSettings(Section):
    """`config/defaults.py` has the defaults that differ by data and strategy."""

    strategy: str
    rounds: Count
    local_epochs: Count
    batch_size: Count
    lr: Positive
    lr_decay: Annotated[float, Field(gt=0, le=1)]
    lr_floor: Share = 0.1
    momentum: Momentum
    weight_decay: NonNegative
    server_momentum: Momentum = 0.0
    solve_head: bool = False
    sites_per_round: Annotated[int, Field(ge=0)] = 0
    seed: int = 0
    mu: NonNegative = 0.01
    clip: NonNegative = 5.0
    distil: bool = True
    reweight: bool = True
    track: bool = True


class ErasureSettings(Section):
    standbys: bool | Literal["auto"] = "auto"
    exact_budget: NonNegative = 300.0
    due_days: Annotated[int, Field(ge=0, le=3650)] = 30
    keep: Keep | Literal["auto"] = "auto"
    tau: NonNegative | Literal["auto"] = "auto"
    drift_budget: Share = 0.1
    search_budget: Share = 0.005
    forget_budget: Share = 0.01
    recovery_rounds: Count | Literal["auto"] = "auto"


class AuditSettings(Section):
    """The acceptance policy."""

    utility_budget: Share = 0.03
    significance: Annotated[float, Field(gt=0, lt=1)] = 0.05
    references: Annotated[int, Field(ge=2)] | Literal["auto"] = "auto"
    min_group: Count = 10


class DeploymentSettings(Section):
    quorum: Annotated[float, Field(gt=0, le=1)] | Literal["auto"] = "auto"
    """The share of the sites that must answer for a round of training to count."""
    timeout: Positive = 600.0
    """The seconds that a site has for one task, and that a masked sum waits for one that is away."""


class PrivacySettings(Section):
    secure_sums: bool | Literal["auto"] = "auto"
    allow: tuple[Permission, ...] = ()
    """In one process, what every site's operator is taken to allow while sums are masked."""

    epsilon: Epsilon | None = None
    """For each person at each site, over the project's whole life. Without it, nothing is noised."""
    delta: Delta = 1e-6
    runs: Runs = 4
    """How many times a model can be trained: once at first, and once for each erasure that retrains."""

    @field_validator("allow", mode="before")
    @classmethod
    def _one_needs_no_brackets(cls, allow: object) -> object:
        return [allow] if isinstance(allow, str) else allow


class Settings(Section):
    format: Literal[2] = 2
    device: Device = "auto"
    test: str | None = None
    sites: dict[str, str]
    data: Schema
    model: ModelSettings
    training: TrainingSettings
    decision: DecisionRule = DecisionRule()
    erasure: ErasureSettings = ErasureSettings()
    audit: AuditSettings = AuditSettings()
    deployment: DeploymentSettings = DeploymentSettings()
    privacy: PrivacySettings = PrivacySettings()

    @model_validator(mode="before")
    @classmethod
    def _defaults_follow_the_data(cls, raw: dict[str, Any]) -> dict[str, Any]:
        data = raw.get("data")
        kind = data.get("kind") if isinstance(data, dict) else getattr(data, "kind", None)
        model, training, privacy = (raw.get(section, {}) for section in ("model", "training", "privacy"))
        if str(kind) not in DEFAULT_MODELS or not all(
            isinstance(one, dict) for one in (model, training, privacy)
        ):
            return raw
        model = {"kind": DEFAULT_MODELS[str(kind)]} | model
        usual = default_strategy(model["kind"], training, private=privacy.get("epsilon") is not None)
        training = training_defaults(str(kind), training.get("strategy", usual)) | training
        return raw | {"model": model, "training": training}

    @field_validator("sites")
    @classmethod
    def _names_are_usable(cls, sites: dict[str, str]) -> dict[str, str]:
        # A site's name becomes a folder's name, on file systems that ignore letter case too.
        for name in sites:
            if not SITE_NAME.fullmatch(name):
                raise ValueError(
                    f"{name!r} can't name a site: use up to 64 letters and digits, with - _ . or spaces inside"
                )
        if len({name.casefold() for name in sites}) < len(sites):
            raise ValueError("two sites have names that differ only in letter case")
        return sites
