"""One schema from the sites' profiles."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

from unfed.config.schema import Schema
from unfed.data.parsing.labels import UNKNOWN, category_coder, natural_order, resolve
from unfed.data.parsing.names import column_key, is_positional
from unfed.data.schema import octaves
from unfed.data.schema.agree_images import agree_on_images, agree_on_pixels, check_images_fit
from unfed.data.schema.blanks import GAP_SHARE, how_often_missing
from unfed.data.schema.classes import agree_on_classes, refuse_rare_labels, with_known_labels
from unfed.data.schema.columns import ColumnUse, check_use, judge
from unfed.data.schema.named import judge_named
from unfed.data.schema.notes import on_categories, on_labels, on_rows
from unfed.data.schema.profile import INHERITED, ColumnProfile, Profile
from unfed.errors import InputError, unknown
from unfed.runtime.words import first_few

NOISY = (
    "All counts are of people, and have noise. A category that few have counts as missing, and rows with such a label "
    "sit out. Declare any that matter, with --set data.classes or data.categories."
)
_KINDS = {"table": "a table", "images": "images"}


@dataclass(frozen=True)
class Agreement:
    schema: Schema
    left_out: dict[str, str]
    """Columns that are not inputs, each with the reason."""
    notes: list[str]


def agree(
    profiles: Mapping[str, Profile], *, encode_images: bool = False, size: tuple[int, int] = (0, 0)
) -> Agreement:
    """The same for any order of the sites, and of the columns in their files.

    With `encode_images`, a record that is one image reaches the model as features, and not as pixels.
    Otherwise `size` is its height and width, as far as the user has stated them.
    """
    if not profiles:
        raise InputError("There are no sites. Name each with --site NAME=PATH.")
    profiles = with_known_labels(dict(sorted(profiles.items())))
    first_site, first = next(iter(profiles.items()))
    for site, profile in profiles.items():
        if profile.kind != first.kind:
            raise InputError(f"{first_site} holds {_KINDS[first.kind]}, but {site} {_KINDS[profile.kind]}.")
    if first.noise and len({label for profile in profiles.values() for label in profile.label_counts}) < 2:
        raise InputError(
            "Fewer than two labels stand out of the noise. Declare them with --set data.classes, raise "
            "privacy.epsilon, or check --label."
        )
    classes, synonyms = agree_on_classes(profiles)
    label = _shared_name({site: profile.label for site, profile in profiles.items()}, "label")
    id = _shared_name({site: profile.id for site, profile in profiles.items()}, "id")
    notes = [f"The label {text} counts as {name}." for text, name in synonyms.items()]
    notes = notes or ([] if first.label_columns else on_labels(profiles, classes))
    notes += [note for site, profile in profiles.items() for note in on_rows(profile, site)]
    left_out = _excluded(profiles, label, id)
    if first.kind == "table":
        inputs = _agree_on_columns(profiles, id, left_out, notes)
        inputs |= agree_on_pixels(profiles, notes) if inputs["images"] else {}
    else:
        inputs = agree_on_images(profiles, left_out, notes, encoded=encode_images, stated=size)
    settings = first.model_dump(include={"kind", *INHERITED})
    settings["labels"] = first.labels | synonyms
    settings["sites"] = _conventions(profiles)
    schema = Schema(classes=classes, label=label, id=id, **settings | inputs)
    if schema.kind == "table":
        schema = schema.model_copy(update=how_often_missing(profiles, schema))
    if first.noise:  # which hides whether a column is ever missing
        seldom = tuple(sorted({*schema.numbers, *schema.categories} - {*(schema.often_missing or ())}))
        schema = schema.model_copy(
            update={"histograms": octaves.pooled(profiles, schema), "seldom_missing": seldom}
        )
        notes = [NOISY, *(note for note in notes if note.startswith(("Column", "Images", "The label")))]
    return Agreement(schema, left_out, notes)


def check_fits(profile: Profile, schema: Schema, site: str) -> list[str]:
    """Notes on a site that joins later. An InputError if its data cannot be read under `schema`."""
    if profile.kind != (kind := "images" if schema.images and not schema.inputs else schema.kind):
        raise InputError(
            f"{site} holds {_KINDS[profile.kind]}, but this project's model takes {_KINDS[kind]}."
        )
    if schema.id and not profile.id:
        raise InputError(f"{site} has no id column {schema.id!r}. Add it, so that its people can be erased.")
    if profile.label_separator and not schema.multi_label:
        raise InputError(
            f"{site} has several labels in a cell, and this project's model takes one a row. Give each row one, "
            "or map such a combination to a class under data.labels."
        )
    [profile] = with_known_labels({site: profile}, schema.classes).values()
    remedy = "map it to a class under [data.labels], or add it with `unfed redefine --add`"
    refuse_rare_labels({site: profile}, remedy)
    notes = on_rows(profile, site)
    unmapped = schema.model_copy(update={"labels": {}})  # the site has applied the mapping already
    labels = resolve(list(profile.label_counts), unmapped, positions=not profile.label)
    if strange := [label for label in labels if label is not None and label not in schema.classes]:
        notes.append(f"{site} has labels not among the classes: {first_few(strange)}. For each, {remedy}.")
    if schema.kind == "images" or schema.images:
        notes += check_images_fit(profile, schema, site)
    columns = {column_key(column.name): column for column in profile.columns}
    for name in (*schema.numbers, *schema.categories):
        if (column := columns.get(column_key(name))) is None:
            raise InputError(f"{site}: {unknown('column', name, [c.name for c in profile.columns])}")
        use = ColumnUse("category", schema.categories.get(name, ()), yes_no=name in (schema.yes_no or ()))
        if name in schema.numbers:
            use = replace(use, kind="date" if name in schema.dates else "number")
        notes += check_use(column, use, site)
        if use.kind == "category":
            code_of = category_coder(name, schema)
            if new := [value for value in column.categories if code_of(value) == UNKNOWN]:
                notes.append(
                    f"{site} has new categories of {name!r}, which count as missing: {first_few(new)}."
                )
    return notes


def changes_on_joining(profiles: Mapping[str, Profile], schema: Schema) -> dict[str, Any]:
    """What the `[data]` table must record of sites that join."""
    settled = _conventions(profiles)
    changes: dict[str, Any] = {"sites": settled} if settled else {}
    if schema.often_missing is not None:
        for key, names in how_often_missing(profiles, schema).items():
            if new := [name for name in names if name not in getattr(schema, key)]:
                changes[key] = [*getattr(schema, key), *new]
    return changes


def _conventions(profiles: Mapping[str, Profile]) -> dict[str, dict[str, Any]]:
    settled = {site: p.conventions.model_dump(mode="json", exclude_none=True) for site, p in profiles.items()}
    return {site: own for site, own in settled.items() if own}


def _excluded(profiles: Mapping[str, Profile], label: str | None, id: str | None) -> dict[str, str]:
    held = {column_key(name): name for profile in profiles.values() for name in profile.excluded}
    for name in next(iter(profiles.values())).exclude:
        if column_key(name) in (column_key(column) for column in (label, id) if column):
            raise InputError(
                f"{name!r} is the label or the id, so it cannot be excluded. It is never an input."
            )
        if column_key(name) not in held:
            names = dict.fromkeys(column.name for profile in profiles.values() for column in profile.columns)
            raise InputError(f"--exclude: {unknown('column', name, names)}")
    return dict.fromkeys(held.values(), "it is excluded")


def _agree_on_columns(
    profiles: Mapping[str, Profile], id: str | None, left_out: dict[str, str], notes: list[str]
) -> dict[str, Any]:
    """The schema's fields on a table's inputs. It adds to `left_out` and `notes`."""
    columns: dict[str, dict[str, ColumnProfile]] = {}
    for site, profile in profiles.items():
        for column in profile.columns:
            columns.setdefault(column_key(column.name), {})[site] = column
    rows = sum(profile.rows for profile in profiles.values())
    named = any(profile.inputs for profile in profiles.values())
    inputs, gaps = dict[str, ColumnUse](), []
    for key in natural_order(columns):
        by_site = columns[key]
        name = _commonest(column.name for column in by_site.values())
        use = judge_named(name, by_site) if named else judge(by_site)
        lacking = [site for site in profiles if site not in by_site]
        if use.kind in ("id", "none"):
            left_out[name] = use.reason
            if use.kind == "id" and id is None and not lacking:
                notes.append(
                    f"{name!r} looks like an id and is left out. To erase people by it, pass --id {name}."
                )
        elif lacking:
            left_out[name] = f"it is missing at {first_few(lacking)}"
            others = [c.name for o in columns.values() if o.keys().isdisjoint(by_site) for c in o.values()]
            alike = get_close_matches(name, others, n=1)
            advice = f"If it is the same as {alike[0]!r}, rename one." if alike else ""
            notes.append(
                f"Column {name!r} is left out: {left_out[name]}. {advice or 'To use it, add it, even empty.'}"
            )
        elif use.kind in ("image", "text"):
            inputs[name] = use
        else:
            inputs[name] = use
            notes += [note for site, column in by_site.items() for note in check_use(column, use, site)]
            if use.kind == "category":
                notes += [] if use.yes_no else on_categories(name, by_site)
            elif rows - sum(column.filled for column in by_site.values()) >= GAP_SHARE * rows:
                gaps.append(name)
    if not inputs:
        reasons = first_few(f"{name} ({reason})" for name, reason in left_out.items()) or "none"
        raise InputError(f"No column can be an input. Left out: {reasons}. Check the header and --label.")
    width = len(columns) + len(next(iter(profiles.values())).excluded) + bool(id)
    return {
        "numbers": [name for name, use in inputs.items() if use.kind in ("number", "date")],
        "images": [name for name, use in inputs.items() if use.kind == "image"],
        "texts": [name for name, use in inputs.items() if use.kind == "text"],
        "gaps": gaps,
        "dates": [name for name, use in inputs.items() if use.kind == "date"],
        "categories": {name: use.categories for name, use in inputs.items() if use.kind == "category"},
        "yes_no": [name for name, use in inputs.items() if use.yes_no],
        "exact_codes": [name for name, use in inputs.items() if use.exact_codes],
        "unnamed_columns": width if all(map(is_positional, columns)) and not named else 0,
    }


def _shared_name(by_site: Mapping[str, str | None], what: str) -> str | None:
    names = {site: name for site, name in by_site.items() if name is not None}
    if len(set(map(column_key, names.values()))) > 1:
        each = first_few(f"{name!r} at {site}" for site, name in names.items())
        raise InputError(
            f"The sites' {what} columns differ: {each}. Give them one name, and pass it as --{what}."
        )
    return _commonest(names.values()) if names else None


def _commonest(names: Iterable[str]) -> str:
    counts = Counter(names)
    return min(counts, key=lambda name: (-counts[name], name))
