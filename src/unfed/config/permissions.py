"""What would undo the masks, and so needs a site's consent."""

from collections.abc import Iterable
from enum import StrEnum


class Permission(StrEnum):
    STANDBYS = "standbys"
    FOOTPRINTS = "footprints"
    SAMPLING = "sampling"
    ABSENCES = "absences"
    ALONE = "alone"
    PLAIN = "plain"


DISCLOSES = {
    Permission.STANDBYS: "sums that leave out one site, which give that site's first update away",
    Permission.FOOTPRINTS: "its own updates or statistics, unmasked",
    Permission.SAMPLING: "sums over changing groups of sites, from which single updates can be worked out",
    Permission.ABSENCES: "sums without a site that is away, which give that site's part away",
    Permission.ALONE: "sums to which only it adds",
    Permission.PLAIN: "every reply, unmasked",
}


def implied(allowed: Iterable[Permission]) -> frozenset[Permission]:
    """Plain replies show the coordinator all that the others would. Standbys also show it to the other sites."""
    allowed = frozenset(allowed)
    return allowed | {*Permission} - {Permission.STANDBYS} if Permission.PLAIN in allowed else allowed
