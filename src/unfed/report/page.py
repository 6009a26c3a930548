"""`unfed report`: gather what the ledger and the sites can say, and fill the templates with it."""

import base64
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from unfed.audit.utility import assess
from unfed.coordinator import private
from unfed.coordinator.session import Session
from unfed.coordinator.survey import members
from unfed.data.read import read
from unfed.data.records import Source
from unfed.erasure.compare import Comparison
from unfed.errors import InputError, RefusedError, UnfedError
from unfed.models.model import RETIRED, Model
from unfed.report import charts, curves, effects, inputs, lineage, requests, words
from unfed.report.gains import measure
from unfed.report.gradcam import gallery, require_pixels
from unfed.report.rehearsals import rehearsal
from unfed.runtime.durable import write_durably
from unfed.runtime.words import count
from unfed.store import receipts
from unfed.store.flips import flips_in_words
from unfed.store.ledger import now
from unfed.targets.metrics import doubts
from unfed.training.tracking import History
from unfed.validation.results import Evaluated
from unfed.validation.run import evaluate_model

# Each site's gain costs about one more training run.
QUICK_TRAINING_SECONDS = 30
# A report on more requests than this opens with its parts folded.
_FEW_REQUESTS = 3


@dataclass(frozen=True)
class Report:
    path: Path
    left_out: list[str]
    """The parts that it lacks, each with the reason."""


def write(
    session: Session,
    out: Path,
    comparisons: Sequence[Comparison | Path] = (),
    images: Source | None = None,
    *,
    by: Sequence[str] = (),
    gains: bool | None = None,
    gradcam: bool = True,
) -> Report:
    """`images` is the public test set. Without `gains`, they are measured only if that is quick."""
    state, version = session.state, session.version
    _check(session, out)
    rehearsals = [rehearsal(given) for given in comparisons]
    dossiers = requests.dossiers(state, session.settings.erasure.due_days)
    left_out: dict[str, str] = {}

    def optional[T](part: str, make: Callable[[], T], excused: type[UnfedError] = UnfedError) -> T | None:
        try:
            return make()
        except excused as error:
            left_out[part] = _without_paths(str(error), session)
            return None

    family, has_images = session.family, session.settings.data.kind == "images"
    model = session.load(version.model, even_retired=True)
    # A wrong --by is the user's to put right, and no reason to leave the figures out.
    figures = optional("Today's figures", lambda: _figures(session, model, by), RefusedError)
    evaluated, warnings = figures or (None, [])
    page = (
        _templates()
        .get_template("page.html")
        .render(
            name=session.store.folder.resolve().parent.name,
            written=now(),
            state=state,
            version=version,
            settings=session.settings,
            dossiers=dossiers,
            headline=requests.headline(dossiers),
            short=len(dossiers) <= _FEW_REQUESTS,
            pending=[dossier for dossier in dossiers if dossier.request.status == "pending"],
            cautions=[*[RETIRED] * model.retired, *requests.cautions(dossiers), *warnings],
            privacy=private.statement(version.details),
            noisy=private.recorded_figures(version.details),
            model=model,
            evaluated=evaluated,
            decision=session.decision,
            steps=lineage.steps(state),
            history=optional("Training curves", lambda: _history(session)) if family.incremental else None,
            effects=[] if model.retired else family.effects(session),
            summary=None if family.incremental else family.summary(version),
            marks=lineage.marks(state),
            gains=optional("Each site's gain", lambda: _if_quick(measure, session, gains)),
            has_inputs=(several := inputs.has_several(session.settings)),
            inputs=optional("Each input's score", lambda: _if_quick(inputs.measure, session, gains))
            if several
            else None,
            rehearsals=rehearsals,
            gradcam=optional("Grad-CAM", lambda: _gradcam(session, images, gradcam))
            if (has_images and "gradients" in family.offers) or session.settings.data.images
            else None,
            papers=_papers(session),
            left_out=left_out,
        )
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    write_durably(out, page.encode(errors="replace"))
    return Report(out, [f"{part}: left out. {why}" for part, why in left_out.items()])


def _check(session: Session, out: Path) -> None:
    # The ending also keeps a slip from replacing data or a receipt.
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise InputError(f"Can't write the report to {out}: name a file that ends in .html.")
    if out.resolve().is_relative_to(session.store.folder.resolve()):
        raise InputError(f"{out} lies in the project's own state. Choose another --out.")


def _figures(session: Session, model: Model, by: Sequence[str]) -> tuple[Evaluated, list[str]]:
    """With what a reader must be warned of."""
    private.refuse_if_private(session, "Measuring again")
    [utility] = assess(cohort := members(session), [model])
    if utility.pooled is None:
        raise RefusedError("No site whose data can be read now has enough holdout rows.")
    evaluated, warnings = evaluate_model(session, cohort, model, by), doubts(utility.pooled)
    if evaluated.stability and any(
        one.verdict == "far shifted" for one in evaluated.stability.scores.values()
    ):
        warnings.append("The model's scores on the holdout have shifted far from those on its training rows.")
    return evaluated, warnings


def _history(session: Session) -> History:
    private.refuse_if_private(session, "Measuring each round")
    history = History.of(session.state.training_rounds())
    if history.consistency is None:
        raise RefusedError(
            "No round was measured: training.track was off, or there were too few holdout rows."
        )
    return history


def _if_quick[T](measure: Callable[[Session], T], session: Session, wanted: bool | None) -> T:
    seconds = session.state.training_seconds
    if wanted is False:
        raise RefusedError("It was turned off with --no-gains.")
    if wanted is None and seconds > QUICK_TRAINING_SECONDS:
        raise RefusedError(
            f"It takes a training run, and training took {words.duration(seconds)}. --gains adds it."
        )
    return measure(session)


def _gradcam(session: Session, images: Source | None, wanted: bool) -> bytes:
    require_pixels(session.settings.data)
    if not wanted:
        raise RefusedError("It was turned off with --no-gradcam.")
    if images is None:
        raise RefusedError("The project has no public test set, and a site's images never leave it.")
    try:
        records = read(images, session.view().schema, "test")
    except InputError:
        raise RefusedError("The public test set can't be read now.") from None
    if records.ids is not None and session.state.tokens("pending", "committed", "done"):
        raise RefusedError(
            "The test images belong to people, and only the sites know who asked to be erased."
        )
    if (picture := gallery(session, records)) is None:
        raise RefusedError("The test set has no image of today's classes.")
    return picture


def _without_paths(message: str, session: Session) -> str:
    """A report travels, and where the project lies on this machine is none of its reader's business."""
    return message.replace(str(session.store.folder.parent), "the project")


def _papers(session: Session) -> dict[str, str]:
    """The receipts and the public key, each with its SHA-256."""
    store = session.store
    paths = [receipts.path(store, request.number) for request in session.state.with_status("done")]
    return {
        f"{path.parent.name}/{path.name}": hashlib.sha256(path.read_bytes()).hexdigest()
        for path in (*paths, receipts.public_key_path(store))
        if path.is_file()
    }


def _embedded(content: bytes, kind: str = "svg+xml") -> str:
    """As the source of an <img>, a chart can neither run a script nor clash with another's ids."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("unfed.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    wording = (
        words.cell,
        count,
        words.duration,
        words.listed,
        words.moment,
        words.signed,
        flips_in_words,
    )
    filters: dict[str, Any] = {function.__name__: function for function in wording}
    templates.filters |= filters | {"embedded": _embedded}
    templates.globals |= {"charts": charts, "curves": curves, "effect_charts": effects}
    return templates
