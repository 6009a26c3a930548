"""What a user should know about the sites' data, though it does not stop the work."""

from collections import Counter
from collections.abc import Mapping

from unfed.data.parsing.labels import label_key
from unfed.data.schema.profile import ColumnProfile, Profile
from unfed.runtime.words import first_few


def on_rows(profile: Profile, site: str) -> list[str]:
    notes = [f"At {site}, {note}" for note in profile.passed_over]
    several = profile.label_columns or profile.label_separator
    if not several and (unlabelled := profile.rows - sum(profile.label_counts.values())):
        notes.append(f"At {site}, {unlabelled:,} of {profile.rows:,} rows have no label.")
    if profile.rows_without_id:
        fate = (
            "They train all the same, as data.train_without_id is true."
            if profile.train_without_id
            else "They sit out of training. To train on them, set data.train_without_id to true."
        )
        notes.append(
            f"At {site}, {profile.rows_without_id:,} rows have no id, so no id list can erase them. {fate}"
        )
    return notes


def on_labels(profiles: Mapping[str, Profile], classes: tuple[str, ...]) -> list[str]:
    sites_with: dict[tuple[str, ...], list[str]] = {}
    for site, profile in profiles.items():
        keys = set(map(label_key, profile.label_counts))
        sites_with.setdefault(tuple(name for name in classes if label_key(name) in keys), []).append(site)
    if len(sites_with) == 1:
        return []
    sets = [f"{first_few(names)} at {first_few(sites)}" for names, sites in sites_with.items()]
    return [
        f"The sites' labels differ: {first_few(sets, 4, '; ')}. "
        "If a site just lacks some classes, that is fine. If different labels mean the same, "
        "map each with --set data.labels.LABEL=CLASS, or under [data.labels]."
    ]


def on_categories(name: str, by_site: Mapping[str, ColumnProfile]) -> list[str]:
    notes, columns = [], by_site.values()
    mostly_numbers = 0 < sum(c.words for c in columns) <= sum(c.numbers for c in columns)
    if mostly_numbers and not any(column.varied_codes for column in columns):
        notes.append(
            f"{name!r} is read as categories, though it mostly holds numbers. If its other cells stand for a "
            "missing value, list them with --set data.missing=WORD."
        )
    keys = {site: set(map(label_key, c.categories)) for site, c in by_site.items() if c.categories}
    sites_with = Counter(key for own in keys.values() for key in own)
    if len(keys) > 1 and (apart := [s for s, own in keys.items() if all(sites_with[k] == 1 for k in own)]):
        notes.append(
            f"{first_few(apart)} share(s) no category of {name!r} with another site. Check spellings."
        )
    return notes
