"""Promote the model that was trained beside the real one as if the leaver had never joined."""

from unfed.erasure.context import Context, Method, Outcome
from unfed.erasure.toolkit import needs


def promote(context: Context) -> Outcome:
    assert context.open_standby is not None
    lane = context.open_standby()
    return Outcome(lane.trained(), details=lane.details, lane=lane)


METHOD = Method(
    "standby", promote, ("site",), (needs.standby,), exact=True, uses_data=False, works_on="standbys"
)
