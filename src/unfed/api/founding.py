"""Starting a project, and adding sites to it."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from unfed.api.encoders import NAMED, with_named_inputs, with_pins
from unfed.api.opening import Opener
from unfed.api.validation import validate
from unfed.config import file as config_file
from unfed.config.schema import Schema
from unfed.config.settings import Settings
from unfed.coordinator.enrolment import require_usable
from unfed.coordinator.private import require_private_form
from unfed.coordinator.reentry import check_sites
from unfed.coordinator.site_state import catch_up
from unfed.coordinator.survey import survey
from unfed.data.holdout import without_holdout_column
from unfed.data.schema.agree import NOISY, Agreement, agree, changes_on_joining, check_fits
from unfed.data.schema.agree_images import stated_range
from unfed.data.schema.classes import gather_profiles
from unfed.data.schema.positive import agreed_positive
from unfed.data.schema.profile import Profile
from unfed.errors import InputError, RefusedError
from unfed.families.base import family_of
from unfed.federation.federation import Federation
from unfed.models.importing import importing_from
from unfed.protocol.messages import Describe, GetStatus
from unfed.protocol.view import TEST_SITE, View, plan_of
from unfed.runtime.notebook import Shown
from unfed.site.state.features import FeatureCache
from unfed.store.classes import ClassBook
from unfed.store.state import State
from unfed.store.store import Store
from unfed.training.decision import check_applies


@dataclass(frozen=True)
class Understood(Shown):
    """What `init` or `join` made of the sites' data."""

    schema: Schema
    sites: dict[str, dict[str, Any]]
    """Each site's rows, and its rows by label."""
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def create(opener: Opener, sites: Mapping[str, Any], test: Any, changes: Mapping[str, Any]) -> Understood:
    store = Store(opener.folder)
    if (opener.folder / config_file.NAME).exists() or (
        store.ledger.path.exists() and len(store.ledger.entries()) > 1
    ):
        raise RefusedError(f"{opener.folder} already holds a project. Choose another folder.")
    if opener.folder.exists() and not opener.folder.is_dir():
        raise InputError(f"{opener.folder} is a file. A project needs a folder.")
    raw: dict[str, Any] = {"sites": {name: _written(opener, source) for name, source in sites.items()}}
    raw = config_file.overridden(raw | ({} if test is None else {"test": _written(opener, test)}), changes)
    # Mistyped settings are refused before any file is read.
    given = without_holdout_column(raw.pop("data", {}))
    classes = given.get("label_columns") or ["0", "1"]
    draft = config_file.parse(raw | {"data": {"kind": "images", "classes": classes} | given})
    validate(draft, draft=True)
    draft = with_named_inputs(draft)

    check_sites(opener.folder, opener.paths(draft), State(), draft.sites)
    names = [*draft.sites, *([] if test is None else [TEST_SITE])]
    setups = opener.setups(draft, names, State())
    with (
        _undone_on_failure(setup.folder for setup in setups),
        closing(opener.federation(draft, setups, State())) as federation,
    ):
        profiles = gather_profiles(
            partial(_profiles, federation, draft, draft.sites),
            draft.data if "classes" in given else draft.data.model_copy(update={"classes": ()}),
        )
        size = draft.data.height, draft.data.width
        agreement = agree(profiles, encode_images=draft.model.image_encoder is not None, size=size)
        # The label and the id are as the files spell them, and the rest as the user gave it.
        chosen = {key: value for key, value in given.items() if key not in ("label", "id", *NAMED)}
        settled = agreement.schema.model_dump(exclude_none=True)["sites"]
        stated = {site: settled.get(site, {}) | own for site, own in given.get("sites", {}).items()}
        chosen["sites"] = settled | stated
        settings = config_file.parse(raw | {"data": agreement.schema.model_dump() | chosen})
        positive = agreed_positive(settings.data, (one.label_counts for one in profiles.values()))
        settings = config_file.parse(
            config_file.overridden(settings.model_dump(), {"data.positive": positive})
        )
        settings = with_pins(settings)
        validate(settings)
        check_applies(settings, settings.data.classes)
        family = family_of(settings.model, settings.data)
        with importing_from(opener.folder, settings):
            family.try_out(settings.data.classes)
            require_private_form(family, settings)
            _check_readable(federation, settings, names)
    store.create()
    config_file.create(opener.folder, settings, in_rounds=family.incremental)
    return _understood(settings.data, profiles, agreement)


def join(opener: Opener, sites: Mapping[str, Any]) -> Understood:
    paths = {name: _written(opener, source) for name, source in sites.items()}
    listed = config_file.load(opener.folder).sites
    with opener.session(newcomers=paths) as session:
        state, schema = session.state, session.view().schema
        for name in paths:
            if name in listed or name in state.members:
                raise RefusedError(
                    f"There is already a site named {name}. To move its data, edit unfed.toml."
                )
        catch_up(session)
        check_sites(opener.folder, session.paths, state, paths)
        today = schema.model_copy(update={"classes": tuple(session.book.classes_of)})
        draft = today.model_copy(update={"pixel_range": stated_range(schema)})
        with _undone_on_failure(map(session.store.site_folder, paths)):
            profiles = _profiles(session.federation, session.settings, paths, draft)
            notes = [note for site, profile in profiles.items() for note in check_fits(profile, today, site)]
            settled = schema.sites | {site: profile.conventions for site, profile in profiles.items()}
            view = replace(session.view(), schema=schema.model_copy(update={"sites": settled}))
            require_usable(session, survey(session, view, paths), paths)
        if session.settings.privacy.epsilon is not None:  # the other notes would be about noise
            notes = [
                NOISY,
                *["Only `unfed refresh`, which costs a run, brings it into a network."]
                * session.family.incremental,
            ]
        if opener.deployed and state.tokens("pending", "committed", "done"):
            notes.append(
                "People were erased before this site joined, and only the sites of that time know who. "
                "If it may hold any of them, its operator must take their rows out before you train."
            )
        config_file.add_sites(opener.folder, paths, changes_on_joining(profiles, schema))
    return _understood(schema, profiles, Agreement(schema, {}, notes))


@contextmanager
def _undone_on_failure(folders: Iterable[Path]) -> Iterator[None]:
    """No purge would ever reach what a site on this machine has kept, if it does not become part of the project."""
    existed = {folder: folder.exists() for folder in folders}
    try:
        yield
    except BaseException:
        for folder, was_there in existed.items():
            FeatureCache(folder).delete()
            if not was_there:
                shutil.rmtree(folder, ignore_errors=True)
            for empty in (folder, *folder.parents[:2]):
                with suppress(OSError):
                    empty.rmdir()
        raise


def _written(opener: Opener, source: Any) -> str:
    """A source as `unfed.toml` holds it: relative if it is inside the project, so that both move together."""
    if not isinstance(source, str | os.PathLike):
        return ""
    path, folder = Path(source).expanduser().resolve(), opener.folder.resolve()
    return path.relative_to(folder).as_posix() if path.is_relative_to(folder) else str(path)


def understand(opener: Opener) -> Understood:
    """Worked out again from the data. Counts by site and label are not stored: beside later ones they could
    show an erased person's label."""
    with opener.session(writes=False) as session:
        schema, sites = session.view().schema, {*session.settings.sites} - session.state.erased_sites
        draft = schema.model_copy(
            update={"classes": tuple(session.book.classes_of), "pixel_range": stated_range(schema)}
        )
        profiles = gather_profiles(
            partial(_profiles, session.federation, session.settings, sites, opens=False), draft
        )
    agreement = agree(profiles, encode_images=bool(schema.images), size=(schema.height, schema.width))
    return _understood(schema, profiles, agreement)


def _profiles(
    federation: Federation, settings: Settings, sites: Iterable[str], draft: Schema, *, opens: bool = True
) -> dict[str, Profile]:
    return federation.each(dict.fromkeys(sites, Describe(draft, plan_of(settings), opens)), everyone=True)


def _check_readable(federation: Federation, settings: Settings, names: Sequence[str]) -> None:
    view = View(
        settings.data,
        settings.model,
        settings.audit.min_group,
        ClassBook.of(settings.data.classes).classes_of,
        privacy=plan_of(settings),
    )
    statuses = federation.each(dict.fromkeys(names, GetStatus(view, (*settings.sites,))), everyone=True)
    if problems := [
        f"{'The test set' if site == TEST_SITE else f'Site {site}'}: {status.problem}"
        for site, status in statuses.items()
        if status.problem is not None
    ]:
        raise InputError("\n".join(problems))


def _understood(schema: Schema, profiles: Mapping[str, Profile], agreement: Agreement) -> Understood:
    sites = {
        site: {"rows": profile.rows, "labels": dict(profile.label_counts)}
        for site, profile in profiles.items()
    }
    return Understood(schema, sites, agreement.left_out, agreement.notes)
