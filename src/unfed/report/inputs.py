"""Each input's score alone: a model like the project's, trained on that input and no other."""

from dataclasses import dataclass

import numpy as np

from unfed.config.schema import Schema
from unfed.config.settings import Settings
from unfed.coordinator.evaluation import evaluate
from unfed.coordinator.lanes import Lane
from unfed.coordinator.session import Session
from unfed.data.packing import category_flags
from unfed.errors import RefusedError
from unfed.protocol.view import Rows
from unfed.report.gains import trial_cohort
from unfed.runtime.tensors import Array
from unfed.targets.metrics import Figures
from unfed.training.rounds import replay

_MOST_COLUMNS = 8
# A text or a column that alone comes this near to a perfect AUC most likely restates the label.
_SUSPICIOUS = 0.97


@dataclass(frozen=True)
class InputScore:
    name: str
    kind: str
    figures: Figures

    @property
    def may_leak(self) -> bool:
        """Among several labels, the mean would hide the one that a text gives away."""
        aucs = (figures.auc or 0 for figures in (self.figures, *(self.figures.labels or {}).values()))
        return self.kind not in ("image", "columns") and max(aucs) >= _SUSPICIOUS


@dataclass(frozen=True)
class InputScores:
    alone: list[InputScore]
    """The highest AUC first."""
    together: Figures


def has_several(settings: Settings) -> bool:
    """Whether the user named several inputs, for a model whose lanes can each take only some."""
    model = settings.model
    separable = model.kind in ("closed-form", "mlp", model.own_code) and model.encoder is None
    return separable and len(settings.data.inputs) > 1


def measure(session: Session) -> InputScores:
    cohort, schema = trial_cohort(session), session.settings.data
    places = _places(schema)
    lanes = [
        Lane(f"input {at}", inputs=np.isin(np.arange(schema.input_shape[0]), own))
        for at, own in enumerate(places.values())
    ]
    replay(cohort, lanes, session.specs(), "each input alone")
    models = [session.load(session.version.model), *(lane.trained() for lane in lanes)]
    evaluation = evaluate(cohort, [model.uncalibrated() for model in models], Rows("holdout"))
    if not (figures := [one for at in range(len(models)) if (one := evaluation.figures(at))]):
        raise RefusedError("No site has enough holdout rows for a figure.")
    scores = [InputScore(name, kind, one) for (name, kind), one in zip(places, figures[1:], strict=True)]
    return InputScores(sorted(scores, key=lambda score: -(score.figures.auc or 0)), figures[0])


def _places(schema: Schema) -> dict[tuple[str, str], Array]:
    """By each input's name and kind, its positions in a row. Many columns count as one input.

    Texts are also taken together, since each may give away only a part of the label.
    """
    places = {}
    for at, name in enumerate(schema.numbers):
        gap = [len(schema.numbers) + schema.gaps.index(name)] if name in schema.gaps else []
        places[name, "date" if name in schema.dates else "number"] = np.array([at, *gap])
    places |= {(name, "category"): np.array(flags, int) for name, flags in category_flags(schema).items()}
    if len(places) > _MOST_COLUMNS:
        places = {(f"{len(places)} columns together", "columns"): np.arange(schema.column_inputs)}
    for name, span in schema.spans.items():
        places[name, schema.encoded[name]] = np.arange(span.start, span.stop + 1)
    if 1 < len(schema.texts) < len(places):
        places[" with ".join(schema.texts), "texts"] = np.concatenate(
            [places[n, "text"] for n in schema.texts]
        )
    return places
