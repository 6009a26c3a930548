"""The model as one ONNX graph, from a table's cells or an image's pixels to the name of a class."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from unfed.config.schema import Schema
from unfed.errors import RefusedError
from unfed.export.columns import add_columns
from unfed.models.feed import INPUT_LIMIT
from unfed.models.model import Model
from unfed.runtime.tensors import Array
from unfed.targets.calibration import LEAST_CHANCE

_OPSET = 18
# Ten times what we promise on data: the trial rows are noise, and this is to catch a wrong graph.
_TOLERANCE = 1e-4


class _Calibration(nn.Module):
    """`calibration.apply`, in operations that ONNX has."""

    def __init__(self, curves: Array) -> None:
        super().__init__()
        given, true = curves[:, 0], curves[:, 1]
        # Measured from the middle knot, so that single precision adds no large numbers that cancel.
        middle = given.shape[1] // 2
        self.lows, self.highs, self.slopes, self.height = (
            nn.Buffer(torch.tensor(part, dtype=torch.float32))
            for part in (given[:, :-1], given[:, 1:], np.diff(true) / np.diff(given), true[:, middle])
        )
        self.origins = nn.Buffer(self.lows[:, middle, None].clamp(self.lows, self.highs))
        self.outputs = nn.Buffer(torch.arange(len(curves)))

    def forward(self, logits: Tensor) -> Tensor:
        """The calibrated probabilities."""
        logits = logits - logits.amax(1, keepdim=True)
        top, odds = self.outputs == logits.argmax(1, keepdim=True), logits.exp()
        below_top = odds.masked_fill(top, 0.0).sum(1, keepdim=True)
        given = logits - torch.where(top, below_top, below_top - odds + 1).clamp(min=LEAST_CHANCE).log()
        true = self.along(given)
        # The log of the sigmoid, written so that no step overflows.
        return (true.clamp(max=0) - (1 + (-true.abs()).exp()).log()).softmax(1)

    def along(self, given: Tensor) -> Tensor:
        runs = given[..., None].maximum(self.lows).minimum(self.highs) - self.origins
        return self.height + (runs * self.slopes).sum(2)


class _LabelCalibration(_Calibration):
    def forward(self, logits: Tensor) -> Tensor:
        return self.along(logits).sigmoid()


class _Predictor(nn.Module):
    """All of `predict` that has no text in it. PyTorch has no strings, so those parts are added to the graph."""

    def __init__(self, network: nn.Module, model: Model) -> None:
        super().__init__()
        self.network = network
        self.subtract, self.multiply = (nn.Buffer(torch.tensor(row)) for row in model.scaler.reshape(2, -1))
        self.threshold = None if model.positive_class is None else model.threshold
        self.thresholds = nn.Buffer(torch.tensor([*model.label_thresholds.values()]))
        self.positive = model.positive
        plain, curved = (
            (nn.Sigmoid(), _LabelCalibration) if model.multi_label else (nn.Softmax(1), _Calibration)
        )
        self.probabilities = plain if model.calibration is None else curved(model.calibration)

    def forward(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        inputs = (raw.float() - self.subtract) * self.multiply if len(self.subtract) else raw
        if not raw.is_floating_point():
            inputs = inputs.permute(0, 3, 1, 2).contiguous()
        elif len(self.subtract):
            inputs = inputs.masked_fill(inputs.isnan(), 0.0).clamp(-INPUT_LIMIT, INPUT_LIMIT)
        probabilities = self.probabilities(self.network(inputs))
        if len(self.thresholds):
            return probabilities, probabilities >= self.thresholds
        if self.threshold is None:
            return probabilities, probabilities.argmax(1)
        is_positive = (probabilities[:, self.positive] >= self.threshold).long()
        return probabilities, is_positive if self.positive else 1 - is_positive


def to_onnx(network: nn.Module, model: Model, schema: Schema, description: str) -> bytes:
    predictor, name = _Predictor(network, model).eval(), "images" if schema.kind == "images" else "features"
    try:
        exported = _traced(predictor, name, _noise(schema, 2))
        for rows in (1, 5):
            _check(exported, predictor, name, _noise(schema, rows))
    except Exception as error:  # an own model can fail in any way
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise RefusedError(
            f"This model can't be written as ONNX: {reason}\n--format safetensors works for every model."
        ) from error

    graph = exported.graph
    # The exporter notes each node's source file, and those paths are nobody else's business.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]
    if schema.kind == "table":
        add_columns(exported, schema)
    if not model.multi_label:
        graph.initializer.append(numpy_helper.from_array(np.array(model.classes, object), "unfed.classes"))
        graph.node.append(helper.make_node("Gather", ["unfed.classes", "class_index"], ["prediction"]))
        graph.output.append(helper.make_tensor_value_info("prediction", TensorProto.STRING, ["rows"]))
    helper.set_model_props(exported, {"unfed": description})
    onnx.checker.check_model(exported)
    return bytes(exported.SerializeToString())


def _traced(predictor: _Predictor, name: str, example: Tensor) -> onnx.ModelProto:
    with _quiet():
        program = torch.onnx.export(
            predictor,
            (example,),
            input_names=[name],
            output_names=["probabilities", "decisions" if len(predictor.thresholds) else "class_index"],
            dynamic_shapes=({0: torch.export.Dim("rows")},),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    exported = program.model_proto
    added: dict[str, dict[str, Any]] = getattr(predictor.network, "onnx_attributes", dict)()
    for node in exported.graph.node:
        node.attribute.extend(helper.make_attribute(*pair) for pair in added.get(node.op_type, {}).items())
    return exported


def _check(exported: onnx.ModelProto, predictor: _Predictor, name: str, rows: Tensor) -> None:
    """Tracing can fix the batch's size, or take one branch of an own model, without saying so."""
    onnxruntime.disable_telemetry_events()  # for a caller that imported it before we could switch that off
    session = onnxruntime.InferenceSession(exported.SerializeToString(), providers=["CPUExecutionProvider"])
    [found] = session.run(["probabilities"], {name: rows.numpy()})
    with torch.no_grad():
        gap = np.abs(found - predictor(rows)[0].numpy()).max()
    if not gap <= _TOLERANCE:
        raise ValueError(f"its probabilities differ from PyTorch's by {gap:.2g}.")


def _noise(schema: Schema, rows: int) -> Tensor:
    generator = torch.Generator().manual_seed(rows)
    if schema.kind == "table":
        return torch.randn((rows, *schema.input_shape), generator=generator)
    shape = (rows, schema.height, schema.width, schema.channels)
    return torch.randint(256, shape, generator=generator, dtype=torch.uint8)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter reports on its own internals, which a user can do nothing about."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
