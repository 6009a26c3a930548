"""The images' part of the schema, from the sites' profiles."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from unfed.config.schema import IMAGE, Schema
from unfed.data.images.pixel_range import BYTE, Range, range_text
from unfed.data.schema.profile import Profile
from unfed.runtime.words import first_few

LARGEST_SIDE = 64
_ONLY_THE_IMAGE = "the image is the only input, unless --input names each"


def agree_on_images(
    profiles: Mapping[str, Profile],
    left_out: dict[str, str],
    notes: list[str],
    *,
    encoded: bool,
    stated: tuple[int, int],
) -> dict[str, Any]:
    left_out |= {column.name: _ONLY_THE_IMAGE for profile in profiles.values() for column in profile.columns}
    if encoded:
        return {"kind": "table", "images": [IMAGE]} | agree_on_pixels(profiles, notes)
    sizes: Counter[tuple[int, int]] = Counter()
    for profile in profiles.values():
        sizes[profile.height, profile.width] += profile.rows
    commonest = max(sizes, key=lambda size: (sizes[size], size))
    height, width = (own or min(side, LARGEST_SIDE) for own, side in zip(stated, commonest, strict=True))
    if set(sizes) != {(height, width)} or any(profile.mixed_sizes for profile in profiles.values()):
        notes.append(
            f"Images are resized to {height}×{width}. Set data.height and data.width for another size."
        )
    channels = max(profile.channels for profile in profiles.values())
    return {"height": height, "width": width, "channels": channels} | agree_on_pixels(profiles, notes)


def agree_on_pixels(profiles: Mapping[str, Profile], notes: list[str]) -> dict[str, Any]:
    """What holds for images of any size, whether or not they are encoded."""
    notes += [f"Site {site}: {note}" for site, profile in profiles.items() for note in profile.image_notes]
    return {"pixel_range": _agree_on_range(profiles, notes)}


def _agree_on_range(profiles: Mapping[str, Profile], notes: list[str]) -> Range:
    """The range for `predict` and the test set: the one that most images of more than 8 bits have."""
    sites_with: dict[Range, list[str]] = {}
    for site, profile in profiles.items():
        if own := profile.conventions.pixel_range:
            sites_with.setdefault(own, []).append(site)
    rows = {own: sum(profiles[site].rows for site in sites) for own, sites in sites_with.items()}
    agreed = max(rows, key=lambda own: (rows[own], own), default=BYTE)
    if sites_with:
        each = "; ".join(f"{range_text(own)} at {first_few(sites)}" for own, sites in sites_with.items())
        notes.append(
            f"Pixels run from black to white as {each}. `predict` and the test set use {range_text(agreed)}. "
            "For another range, run `init` with --set data.pixel_range=BLACK,WHITE."
        )
    return agreed


def stated_range(schema: Schema) -> Range | None:
    """The project's range if a user gave it, and so if it binds a site that joins. Else that site settles its own."""
    settled = schema.pixel_range == BYTE or any(own.pixel_range for own in schema.sites.values())
    return None if settled else schema.pixel_range


def check_images_fit(profile: Profile, schema: Schema, site: str) -> list[str]:
    """Notes on the images of a site that joins later."""
    notes = [f"Site {site}: {note}" for note in profile.image_notes]
    if profile.columns and not schema.inputs:
        notes.append(
            f"{site}'s {first_few(c.name for c in profile.columns)} are left out: {_ONLY_THE_IMAGE}."
        )
    if (own := profile.conventions.pixel_range) and own != schema.pixel_range:
        notes.append(f"{site}'s pixels run from black to white as {range_text(own)}.")
    if schema.images:  # encoded ones keep their shape and colour
        return notes
    if profile.channels > schema.channels:
        notes.append(f"{site}'s images have colour, and are made grey.")
    if profile.mixed_sizes or (profile.height, profile.width) != (schema.height, schema.width):
        notes.append(f"{site}'s images are resized to {schema.height}×{schema.width}.")
    return notes
