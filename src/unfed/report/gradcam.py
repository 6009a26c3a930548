"""Grad-CAM figures. They show images, so they are drawn only by whoever holds those images."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from unfed.config.schema import IMAGE, Schema
from unfed.config.settings import Settings
from unfed.coordinator.session import Session
from unfed.data.parsing.labels import label_key
from unfed.data.read import read
from unfed.data.records import Records, Source, rows_with
from unfed.errors import InputError, unknown
from unfed.families.base import family_of
from unfed.families.explanations import Heatmaps
from unfed.models.model import Model
from unfed.report.style import MUTED, rendered, short, styled
from unfed.runtime.tensors import Array
from unfed.store.events import Scope

_ROWS, _GALLERY_PAIRS, _GALLERY_CLASSES = 4, 3, 12
_CELL = 1.5  # inches


def draw(session: Session, scope: Scope, models: Mapping[str, Model], images: Source, out: Path) -> None:
    """A row for each of some test images of the erased classes: the input, then one column a method."""
    if not scope.classes:
        raise InputError("Grad-CAM compares methods on an erased class, so it goes with --class.")
    settings, records = session.settings, read(images, session.view().schema, "test")
    examples = _examples(records, session.book.classes_of, scope.classes, -(-_ROWS // len(scope.classes)))
    if not examples:
        raise InputError(f"The test set has no image of {scope}, so there is nothing to draw Grad-CAM on.")
    names = sorted(models, key=lambda name: name != "none")
    with styled():
        figure, grid = _grid(len(examples), 1 + len(names))
        for (label, image), row in zip(examples, grid, strict=True):
            _show(row[0], image, short(label))
            for name, axes in zip(names, row[1:], strict=True):
                _overlay(axes, image, _explain(settings, models[name], image[None], label))
        for axes, name in zip(grid[0], ["input", *names], strict=True):
            axes.set_title("none (untouched)" if name == "none" else name, fontsize=9, fontweight="bold")
        out.write_bytes(rendered(figure, out.suffix[1:].lower()))


def gallery(session: Session, records: Records) -> bytes | None:
    """The current model on the first test image of each of today's classes, as a PNG."""
    model = session.load(session.version.model)
    examples = _examples(records, session.view().classes_of, model.classes, 1)[:_GALLERY_CLASSES]
    if not examples:
        return None
    across = min(_GALLERY_PAIRS, len(examples))
    with styled():
        figure, grid = _grid(-(-len(examples) // across), 2 * across)
        for (label, image), (left, right) in zip(examples, grid.reshape(-1, 2), strict=False):
            _show(left, image, short(label))
            _overlay(right, image, _explain(session.settings, model, image[None], label))
        return rendered(figure, "png")


def explain(settings: Settings, model: Model, images: Source, target: str | None = None) -> Heatmaps:
    """Compute one model's Grad-CAM maps on images that the caller holds.

    Args:
        settings: The project's settings.
        model: The model to explain.
        images: A `Path`, or a uint8 array of [image, height, width, channel].
        target: The class to explain. By default, each image's predicted class.

    Returns:
        Each image's map, the class that it explains, and the prediction with its probability.

    Raises:
        InputError: The model takes a table or has no convolution, or the class is unknown.
    """
    require_pixels(settings.data)
    if settings.data.kind != "images":
        raise InputError("Grad-CAM needs images, and this project's model takes a table.")
    if target is not None and target not in model.classes:
        raise unknown("class", target, model.classes)
    return _explain(settings, model, read(images, settings.data, "predict").inputs[IMAGE], target)


def require_pixels(schema: Schema) -> None:
    if schema.images:
        raise InputError(
            "Grad-CAM follows gradients back to an image, and this model never sees one: it takes the fixed "
            "features of encoded images. It needs a convolutional model with one image as its only input."
        )


def _explain(settings: Settings, model: Model, images: Array, target: str | None) -> Heatmaps:
    return family_of(settings.model, settings.data).heatmaps(model, images, target)


def _examples(
    records: Records, classes_of: Mapping[str, str | None], classes: Sequence[str], each: int
) -> list[tuple[str, Array]]:
    """The first images of each class, so that nobody has picked the flattering ones."""
    today = {label_key(label): name for label, name in classes_of.items()}
    examples = []
    for name in classes:
        codes = [at for at, label in enumerate(records.label_names) if today.get(label_key(label)) == name]
        rows = np.flatnonzero(rows_with(records.labels, codes))[:each]
        examples += [(name, records.inputs[IMAGE][row]) for row in rows]
    return examples


def _grid(rows: int, columns: int) -> tuple[Figure, Array]:
    figure = Figure((_CELL * columns, (_CELL + 0.3) * rows + 0.2), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)
    return figure, grid


def _show(axes: Axes, image: Array, caption: str) -> None:
    axes.imshow(np.broadcast_to(image, (*image.shape[:2], 3)), interpolation="nearest")
    axes.set_xlabel(caption, fontsize=7, color=MUTED)


def _overlay(axes: Axes, image: Array, heatmaps: Heatmaps) -> None:
    [heat], [explains], [predicted] = heatmaps.maps, heatmaps.explains, heatmaps.predictions
    subject = f"map: {short(explains)}" if heat.any() else f"empty map: {short(explains, 15)}"
    # On grey, so that a stain's own colours are not taken for heat.
    grey = image.mean(2, keepdims=True).astype(np.uint8)
    _show(axes, grey, f"{subject}\nsays {short(predicted, 15)}, {heatmaps.confidence[0]:.0%}")
    axes.imshow(heat, cmap="turbo", vmin=0, vmax=1, alpha=0.5, interpolation="bilinear")
