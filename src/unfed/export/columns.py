"""ONNX nodes that turn a table's numbers and category names into the model's inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import polars as pl
from numpy.typing import DTypeLike
from onnx import TensorProto, helper, numpy_helper

from unfed.config.schema import COLUMNS, Schema
from unfed.data.parsing.labels import NO, YES, label_key
from unfed.data.parsing.numbers import missing_codes
from unfed.data.read import read

_ML, _ML_OPSET = "ai.onnx.ml", 2


def add_columns(exported: onnx.ModelProto, schema: Schema) -> None:
    """Replace the graph's input, `features`, by the inputs `numbers`, `categories` and `encoded`."""
    graph, nodes, parts = exported.graph, list[onnx.NodeProto](), list[str]()

    def node(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [output := f"unfed.node{len(nodes)}"], **attributes))
        return output

    def constant(values: Sequence[float], dtype: DTypeLike = np.int64) -> str:
        return node("Constant", value=numpy_helper.from_array(np.array(values, dtype)))

    del graph.input[:]
    for name, kind, width in (
        ("numbers", TensorProto.FLOAT, len(schema.numbers)),
        ("categories", TensorProto.STRING, len(schema.categories)),
        ("encoded", TensorProto.FLOAT, schema.input_shape[0] - schema.column_inputs),
    ):
        if width:
            graph.input.append(helper.make_tensor_value_info(name, kind, ["rows", width]))
    numbers = "numbers"
    if schema.numbers:
        for code in missing_codes(schema):
            # A date comes as a count of days, which may equal a code. Nothing equals NaN.
            by_column = [np.nan if name in schema.dates else code for name in schema.numbers]
            is_code = node("Equal", numbers, constant(by_column, np.float32))
            numbers = node("Where", is_code, constant([np.nan], np.float32), numbers)
        parts.append(numbers)
    if schema.gaps:
        columns = node("Gather", numbers, constant([*map(schema.numbers.index, schema.gaps)]), axis=1)
        parts.append(node("Cast", node("IsNaN", columns), to=TensorProto.FLOAT))
    for at, (name, categories) in enumerate(schema.categories.items()):
        known = _spellings(schema, name)
        cells = node("Gather", "categories", constant([at]), axis=1)
        table = {"keys_strings": [*known], "values_int64s": [*known.values()], "default_int64": -1}
        codes = node("LabelEncoder", cells, domain=_ML, **table)
        parts.append(
            node("Cast", node("Equal", codes, constant([*range(len(categories))])), to=TensorProto.FLOAT)
        )
    parts += ["encoded"] if schema.encoded else []
    nodes += [helper.make_node("Concat", parts, ["features"], axis=1), *graph.node]
    del graph.node[:]
    graph.node.extend(nodes)
    if schema.categories and all(opset.domain != _ML for opset in exported.opset_import):
        exported.opset_import.append(helper.make_opsetid(_ML, _ML_OPSET))


def _spellings(schema: Schema, name: str) -> dict[str, int]:
    """Common ways to write each category, with its position, or −1. ONNX can only match text exactly.

    `predict`'s own reader says what each stands for, so the two can't disagree.
    """
    categories = schema.categories[name]
    words = {*categories, *map(label_key, categories), *YES, *NO}
    words |= {f"{word}.0" for word in words if word.removeprefix("-").isdigit()}
    cases = (str, str.lower, str.upper, str.title, str.capitalize)
    spellings = sorted({case(word) for word in words for case in cases})
    matching = schema.model_dump(include={"missing", "yes_no", "exact_codes"})
    alone = Schema(kind="table", classes=schema.classes, categories={name: categories}, **matching)
    flags = read(pl.DataFrame({name: spellings}), alone, "predict").inputs[COLUMNS]
    return dict(zip(spellings, np.where(flags.any(1), flags.argmax(1), -1).tolist(), strict=True))
