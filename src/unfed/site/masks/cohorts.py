"""Which groups of sites a site will be summed with. Two sums that differ by one site give that site away."""

from collections.abc import Collection, Iterable, Mapping, Set

from unfed.config.permissions import Permission
from unfed.protocol.masking import Offer
from unfed.protocol.view import Rows


def left_out(
    group: Set[str],
    rows: Rows,
    cohorts: Iterable[Set[str]],
    left: Collection[str],
    offers: Mapping[str, Offer],
) -> set[str]:
    """The sites that `group` lacks, of the nearest cohort. One that signed that it has no such rows is excused."""

    def belongs(site: str) -> bool:
        if site not in offers:
            return site not in left
        return rows.part in offers[site].forgets if rows.side == "forgotten" else offers[site].trains

    return min(({*filter(belongs, cohort - group)} for cohort in cohorts if group <= cohort), key=len)


def any_one_of(group: Set[str], lacking: Set[str], offers: Mapping[str, Offer]) -> list[Permission]:
    """The permissions that each allow a sum over `group` without `lacking`. The narrowest comes first."""
    if lacking - offers.keys():
        return [Permission.ABSENCES]
    fitting = [Permission.STANDBYS] * (len(lacking) == 1) + [Permission.ALONE] * (len(group) == 1)
    return [*fitting, Permission.SAMPLING, Permission.ABSENCES]


def sole_holder(site: str, group: Set[str], rows: Rows, offers: Mapping[str, Offer]) -> bool:
    """Whether all that a sum would show of the rows under erasure is this site's."""
    return rows.side != "retained" and [other for other in group if rows.part in offers[other].forgets] == [
        site
    ]
