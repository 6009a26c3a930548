"""The classes, from the sites' labels. A label that few people have may be a note about one of them."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping

from unfed.config.schema import Schema
from unfed.data import limits
from unfed.data.parsing.labels import is_yes_or_no, label_digest, merge_answers, merge_spellings
from unfed.data.schema.profile import COMMON, Profile
from unfed.errors import InputError
from unfed.runtime.words import first_few
from unfed.targets.choice import target_for


def gather_profiles(ask: Callable[[Schema], Mapping[str, Profile]], draft: Schema) -> dict[str, Profile]:
    """The sites' profiles, with each label named that enough people have over all sites."""
    profiles = ask(draft)
    if not draft.label_separator and any(profile.label_separator for profile in profiles.values()):
        # One site's lists of labels show what a single label, or none, means at the others.
        profiles = ask(draft := draft.model_copy(update={"label_separator": "|"}))
    people: Counter[str] = Counter()
    for profile in profiles.values():
        people.update({digest: label.people for digest, label in profile.rare_labels.items()})
    quoted = _quoted(profiles)
    if common_overall := [digest for digest in people if people[digest] >= COMMON and digest not in quoted]:
        profiles = ask(draft.model_copy(update={"classes": (*draft.classes, *common_overall)}))
    return with_known_labels(profiles)


def with_known_labels(profiles: Mapping[str, Profile], classes: Collection[str] = ()) -> dict[str, Profile]:
    """A label that is rare at one site counts under its name, if that is a class or another site gives it."""
    known = _quoted(profiles) | {label_digest(name): name for name in classes}
    completed = {}
    for site, profile in profiles.items():
        rare = profile.rare_labels
        counts = profile.label_counts | {known[d]: rare[d].rows for d in rare if d in known}
        unknown = {digest: rare[digest] for digest in rare if digest not in known}
        completed[site] = profile.model_copy(update={"label_counts": counts, "rare_labels": unknown})
    return completed


def refuse_rare_labels(profiles: Mapping[str, Profile], remedy: str) -> None:
    places = [
        f"site {site}, {label.place}" for site in profiles for label in profiles[site].rare_labels.values()
    ]
    if places:
        others = f" ({len(places) - 3:,} more)" if len(places) > 3 else ""
        raise InputError(
            f"Fewer than {COMMON} people have the label at {'; and at '.join(places[:3])}{others}. That is too "
            f"few for a class, and it may be a note about a person. Correct or empty it. If it is meant, {remedy}."
        )


def agree_on_classes(profiles: Mapping[str, Profile]) -> tuple[tuple[str, ...], dict[str, str]]:
    """The classes, and the labels that stand for another: those that spell yes or no another way."""
    first = next(iter(profiles.values()))
    if first.label_columns:
        return first.label_columns, {}
    refuse_rare_labels(
        profiles, "make it a class, or map it to one, with --set data.labels.LABEL=CLASS or data.classes"
    )
    counts = merge_spellings(profile.label_counts for profile in profiles.values())
    synonyms = {}
    if len(counts) > 2 and is_yes_or_no(counts) and not any(p.labels for p in profiles.values()):
        merged = merge_answers(counts)
        own = (profile.label_counts for profile in profiles.values())
        if all(len(labels) <= 2 for labels in own):
            synonyms = {label: name for label, name in merged.items() if label != name}
    classes = tuple(name for name in counts if name not in synonyms)
    if len(classes) < target_for(bool(first.label_separator)).fewest_classes:
        raise InputError(
            f"Every row has the label {first_few(classes)}. A model needs two classes. Is --label right? "
            "In a deployment, name a class that is rare at every site with --set data.labels.CLASS=CLASS."
        )
    limits.at_most(len(classes), limits.CLASSES, "The data", "classes", "Merge some under [data.labels].")
    return classes, synonyms


def _quoted(profiles: Mapping[str, Profile]) -> dict[str, str]:
    return {label_digest(name): name for name in merge_spellings(p.label_counts for p in profiles.values())}
