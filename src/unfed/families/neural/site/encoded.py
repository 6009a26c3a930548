"""The sums behind the scaler of encoded images and texts."""

import numpy as np

from unfed.families.neural.encoded import EncodedMoments
from unfed.protocol.sums import Contribution
from unfed.protocol.view import Rows
from unfed.site.handlers import answers
from unfed.site.site import Site

_ROWS_AT_ONCE = 256


@answers(EncodedMoments)
def _moments(site: Site, task: EncodedMoments) -> Contribution:
    visible, schema = site.see(task.view), task.view.schema
    features, rows = visible.dataset.records.joined(), visible.sample(Rows(), ()).feed.rows
    counts, sums = np.zeros(len(schema.spans), np.int64), np.zeros((2, features.shape[1]))
    for at, span in enumerate(schema.spans.values()):
        # The sum of a few images' features is all but those images.
        if len(having := rows[features[rows, span.stop] == 0]) >= task.view.min_group:
            counts[at] = len(having)
            for start in range(0, len(having), _ROWS_AT_ONCE):
                block = features[having[start : start + _ROWS_AT_ONCE], span].astype(np.float64)
                sums[:, span] += block.sum(0), (block**2).sum(0)
    return Contribution({"counts": counts, "sums": sums[:, schema.column_inputs :]})
