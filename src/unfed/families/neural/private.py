"""A network's round under differential privacy: DP-SGD at each site, and the mean of the noisy updates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unfed.config.schema import Schema
from unfed.coordinator import private
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.lanes import Lane, Played, RoundSpec, record_of
from unfed.families.neural import average
from unfed.families.neural.architecture import network_of
from unfed.families.neural.tasks import PrivateTrain
from unfed.models.model import Model
from unfed.runtime.seeding import key
from unfed.runtime.tensors import Array

_PIXEL_CENTRE, _PIXEL_SPREAD = 128.0, 64.0


def run_round(cohort: Cohort, lanes: Sequence[Lane], spec: RoundSpec) -> Played:
    [lane], view = lanes, cohort.view  # any further lane would cost a run
    assert view.privacy is not None
    if not (sites := [site for site in spec.sites if site in cohort.sites and site not in lane.without]):
        return Played({}, set())
    network = network_of(view, cohort.classes)
    if lane.model is None:
        weights = network.initial_weights(key(spec.settings.seed, lane.variant))
        lane.model = Model(weights, scaler_of(view.schema), cohort.classes)
    task = PrivateTrain(view, lane.model, round=spec.number)
    totals = cohort.federation.sum(dict.fromkeys(sites, task), everyone=True)
    total = float(totals["weight 0"])
    lane.model = lane.model.with_weights(
        lane.model.weights + average.mean_update(network.layout, 0, totals, total)
    )
    lane.sites, lane.present = lane.sites | {*sites}, {*sites}
    if spec.number == view.privacy.rounds:
        private.finish(cohort, lane, lane.model, sites)
    reports = totals.reports
    shares = {site: float(report.figures["weight"]) / total for site, report in reports.items()}
    return Played({lane.name: replace(record_of(reports, "update 0"), weights=shares)}, set())


def scaler_of(schema: Schema) -> Array:
    """From the schema's noisy histograms, so it costs nothing more."""
    if schema.kind == "images":
        return np.tile(np.array([[_PIXEL_CENTRE], [1 / _PIXEL_SPREAD]], np.float32), schema.channels)
    scaler = np.tile(np.array([[0], [1]], np.float32), schema.input_shape[0])
    for at, name in enumerate(schema.numbers):
        if bins := schema.histograms.get(name):
            edges, shares = np.array(bins).T
            middles, shares = 1.4 * edges, shares / shares.sum()
            centre = shares @ middles
            # Each bin's own spread is that of an even one from its edge to twice that.
            spread = np.sqrt(shares @ ((middles - centre) ** 2 + edges**2 / 12))
            scaler[:, at] = centre, 1 / (spread or 1)
    return scaler
