"""`unfed export`: write the model's files, and record that a copy has left the project."""

import hashlib
import json
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import safetensors.torch
from torch import nn

from unfed.coordinator.session import Session
from unfed.errors import InputError, RefusedError, unknown
from unfed.export import points
from unfed.models.feed import INPUT_LIMIT
from unfed.models.model import Model
from unfed.store.events import Exported
from unfed.training.decision import require_adopted

FORMAT = 2
FORMATS = ("all", "safetensors", "onnx", "xgboost", "scorecard")
WEIGHTS, GRAPH, DESCRIPTION = "model.safetensors", "model.onnx", "model.json"
BOOSTER = "xgboost.json"


@dataclass(frozen=True)
class Export:
    folder: Path
    model: str
    version: int
    to: str
    files: dict[str, str]
    """Each file's SHA-256."""
    notes: list[str]


def export(session: Session, out: Path, format: str = "all", to: str | None = None) -> Export:
    """`to` says in the ledger, and so in later receipts, who gets the copy."""
    version = session.version
    _check(session, out, format)
    require_adopted(session.settings.decision, version)
    contents = _contents(session, format)
    files = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    to = to or out.resolve().name
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".draft-", dir=out) as drafts:
        # The ledger comes first: a crash may leave an entry without a copy, but never the reverse.
        session.commit(Exported(version.model.file, version.number, to, files))
        for name, content in contents.items():
            Path(drafts, name).write_bytes(content)
        for name in contents:
            Path(drafts, name).replace(out / name)
    notes = [
        f"Request {request.number} ({request.scope}) is pending, so this model has not forgotten that data."
        for request in session.state.with_status("pending")
    ]
    notes += [f"This model met request {number} only approximately." for number in version.model.residue]
    if encoded := session.settings.data.encoded:
        notes.append(
            f"It leaves out the encoding of {', '.join(encoded)}: the model takes their features, and no image or "
            f"text. {DESCRIPTION} says where each goes, and `Project.features` works them out."
        )
    return Export(out, version.model.file, version.number, to, files, notes)


def _check(session: Session, out: Path, format: str) -> None:
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    if out.resolve().is_relative_to(session.store.folder.resolve()):
        raise InputError(f"{out} lies in the project's own state. Choose another --out.")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. An export needs a folder.")
    # All of them, so that one model's description never lies beside another's weights.
    if taken := [
        name for name in (WEIGHTS, GRAPH, DESCRIPTION, BOOSTER, *points.FILES) if (out / name).exists()
    ]:
        raise RefusedError(
            f"{out} already holds {', '.join(taken)}. Choose another --out, or clear that one."
        )
    if format in ("all", "onnx") and not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InputError(
            "ONNX needs unfed's `onnx` extra: pip install '.[onnx]' in a clone. --format safetensors works without it."
        )


def _contents(session: Session, format: str) -> dict[str, bytes]:
    settings, model = session.settings, session.load(session.version.model)
    description = json.dumps(_description(session, model), indent=2, ensure_ascii=False)
    contents = {DESCRIPTION: description.encode()}
    if format == "xgboost":
        return contents | {BOOSTER: session.family.as_xgboost(model, description)}
    if format == "scorecard":
        return contents | points.files(session.family.points_table(session), model)
    module = session.family.module(model)
    if format != "onnx":
        contents[WEIGHTS] = _named_tensors(module)
    if format != "safetensors":
        from unfed.export.graph import to_onnx  # its packages are optional

        contents[GRAPH] = to_onnx(module, model, settings.data, description)
    return contents


def _named_tensors(module: nn.Module) -> bytes:
    # Copies, since the module's tensors are views into one vector and safetensors refuses shared memory.
    tensors = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    return safetensors.torch.save(tensors, metadata={"format": "pt"})


def _description(session: Session, model: Model) -> dict[str, Any]:
    schema, version = session.settings.data, session.version
    return {
        "format": FORMAT,
        "project": session.state.project,
        "version": version.number,
        "sha256": version.model.file,
        "requests_met_only_approximately": version.model.residue,
        "model": session.settings.model.model_dump(mode="json"),
        "input_shape": schema.input_shape,
        "encoded": {
            name: {
                "parts": {part: [at.start, at.stop] for part, at in schema.part_spans(name).items()},
                "missing": span.stop,
            }
            for name, span in schema.spans.items()
        },
        # The schema's own classes are those of the first day, erased ones included.
        "schema": schema.model_dump(
            mode="json", exclude={"classes", "label_columns", "positive", "labels", "sites"}
        ),
        "scaler": {
            "subtract": model.scaler[0].tolist(),
            "multiply": model.scaler[1].tolist(),
            "clamp": INPUT_LIMIT if schema.kind == "table" else None,
        }
        if model.scaler.size
        else None,
        "classes": model.classes,
        "calibration": None
        if model.calibration is None
        else [{"given": given, "true": true} for given, true in model.calibration.tolist()],
        "positive": model.positive_class,
        "threshold": None if model.positive_class is None else model.threshold,
        "thresholds": model.label_thresholds or None,
    }
