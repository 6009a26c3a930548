"""Taking out of a reply whatever would name a value that only a few of the site's rows hold."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from unfed.data.parsing.labels import NO_VALUE, label_key
from unfed.data.schema.profile import Profile
from unfed.protocol.messages import SiteStatus
from unfed.protocol.view import View


def of_profile(profile: Profile, min_group: int) -> Profile:
    """The classes that the task's own mapping names are listed whether or not the site has them.

    That is how a class that is rare at every site gets into the schema.
    """
    labels = _common(profile.label_counts, min_group)
    settled = {*NO_VALUE, *map(label_key, (*labels, *profile.missing))}
    given = {name: 0 for name in profile.labels.values() if label_key(name) not in settled}
    given = {} if profile.label_columns else given
    columns = tuple(
        one.model_copy(
            update={
                "categories": _common(one.categories, min_group),
                "first_word_row": None,
                "na": one.na * (one.na >= min_group),
            }
        )
        for one in profile.columns
    )
    return profile.model_copy(update={"label_counts": labels | given, "rare_labels": {}, "columns": columns})


def of_status(status: SiteStatus, view: View, min_group: int) -> SiteStatus:
    classes = [
        name for name in view.classes_of.values() if name is not None and name not in view.forgotten_classes
    ]
    # A redefinition asks whether a new class has rows, so the agreed classes' rows are not dealt to it.
    agreed = {view.classes_of.get(label) for label in view.schema.classes}
    if view.schema.multi_label:
        answers = {
            name: _blurred_answers(*rows, min_group, min_group // 2 if name in agreed else 0)
            for name, rows in status.answers.items()
        }
        return replace(status, answers=answers)
    training_rows: dict[str, int] = {}
    for group in ([n for n in classes if n in agreed], [n for n in classes if n not in agreed]):
        counts = {name: rows for name, rows in status.training_rows.items() if name in group}
        training_rows |= _blurred(counts, group, min_group)
    erased = set(map(label_key, view.erased_labels))
    waiting = [
        label for label, name in view.classes_of.items() if name is None and label_key(label) not in erased
    ]
    left_out = {
        label: rows
        for label, rows in status.left_out.items()
        if rows >= min_group or label_key(label) not in erased
    }
    return replace(status, training_rows=training_rows, left_out=_blurred(left_out, waiting, min_group))


def _blurred_answers(no: int, yes: int, min_group: int, few: int) -> tuple[int, int]:
    """An answer that too few rows give, or none, is said to have `few`. The total stays true."""
    if max(no, yes) < min_group:
        return (no + yes + 1) // 2, (no + yes) // 2
    if yes < min_group:
        return no + yes - few, few
    return (few, no + yes - few) if no < min_group else (no, yes)


def _common(counts: Mapping[str, int], min_group: int) -> dict[str, int]:
    return {name: rows for name, rows in counts.items() if rows >= min_group}


def _blurred(counts: Mapping[str, int], names: Iterable[str], min_group: int) -> dict[str, int]:
    """The rows of rare names are dealt evenly over all `names` that are not common here, held or not.

    The total stays true, and it is the total by which a site is weighted.
    """
    common = _common(counts, min_group)
    shown = set(map(label_key, common))
    others = [name for name in dict.fromkeys(names) if label_key(name) not in shown]
    each, extra = divmod(sum(counts.values()) - sum(common.values()), max(1, len(others)))
    dealt = {name: each + (at < extra) for at, name in enumerate(others)}
    return common | {name: rows for name, rows in dealt.items() if rows}
