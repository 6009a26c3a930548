"""Opening a project for work."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from unfed.api.validation import validate
from unfed.config import file as config_file
from unfed.config.permissions import Permission
from unfed.config.settings import Settings
from unfed.coordinator.consent import roster_of
from unfed.coordinator.session import Session
from unfed.coordinator.terms import as_recorded, check_terms
from unfed.data.records import Source
from unfed.deploy import require_nvflare
from unfed.deploy.home import Home
from unfed.erasure import categories, purge, repair
from unfed.errors import InputError, RefusedError, unknown
from unfed.federation.federation import Engine, Federation
from unfed.federation.local import LocalEngine
from unfed.models.importing import importing_from
from unfed.models.model import Model
from unfed.protocol.view import TEST_SITE
from unfed.runtime.numerics import pinned
from unfed.runtime.progress import Progress
from unfed.site.people import IdList
from unfed.site.site import SiteSetup
from unfed.site.state.neighbours import shared_key
from unfed.site.state.site_state import SiteState
from unfed.store.state import State
from unfed.store.store import Store
from unfed.training import personal

type MakeEngine = Callable[[Sequence[SiteSetup]], Engine]

_FIXED, _ABOUT_IDS = ("sites.", "data.", "model."), ("data.ids", "data.exact_ids")


@dataclass(frozen=True)
class Opener:
    folder: Path
    sources: Mapping[str, Any]
    """Data given in memory, by site. It takes the place of the path in `unfed.toml`."""
    engine: MakeEngine | None
    progress: Progress

    @property
    def deployed(self) -> bool:
        return self.engine is None and Home(self.folder).exists()

    def setup(self, settings: Settings, name: str, id_list: IdList = None) -> SiteSetup:
        path = settings.test if name == TEST_SITE else settings.sites.get(name)
        source: Source | None = (
            self.sources[name] if name in self.sources else self.folder / path if path else None
        )
        privacy = settings.privacy
        return SiteSetup(
            name,
            source,
            Store(self.folder).site_folder(name),
            settings.device,
            own_model=settings.model.own_code,
            encoders=tuple(settings.model.encoder_sources.values()),
            id_list=id_list,
            allows=frozenset(
                privacy.allow if privacy.secure_sums is True and name != TEST_SITE else Permission
            ),
        )

    def setups(
        self, settings: Settings, names: Sequence[str], state: State, id_list: IdList = None
    ) -> list[SiteSetup]:
        setups = [self.setup(settings, name, id_list) for name in names]
        return setups if self.deployed else _as_neighbours(setups, state)

    @contextmanager
    def settings(self, changes: Mapping[str, Any] | None = None) -> Iterator[Settings]:
        """The settings, with the project's folder open to imports so that an own model is found there."""
        settings = config_file.load(self.folder)
        if fixed := [key for key in changes or () if key.startswith(_FIXED) and key not in _ABOUT_IDS]:
            raise InputError(f"{fixed[0]} can't be set for one command. Edit it in unfed.toml.")
        if changes:
            settings = config_file.for_one_command(settings, changes)
        validate(settings)
        with importing_from(self.folder, settings), pinned():
            yield settings

    @contextmanager
    def session(
        self,
        changes: Mapping[str, Any] | None = None,
        id_list: IdList = None,
        newcomers: Mapping[str, str] = {},
        *,
        repairing: bool = False,
        writes: bool = True,
    ) -> Iterator[Session]:
        """A session that `writes` first finishes whatever a crash cut short."""
        store = Store(self.folder)
        with store.writing(repairing=repairing) as state, self.settings(changes) as settings:
            if repairing:
                repair.reinstate(store, state, settings)
            if newcomers:
                settings = config_file.parse(
                    settings.model_dump() | {"sites": settings.sites | dict(newcomers)}
                )
            leaving = {site for scope in state.scopes("pending", "committed") for site in scope.sites}
            names = ({*settings.sites, *state.members} - state.erased_sites) | leaving | {TEST_SITE}
            names |= {*state.unconfirmed}
            setups = self.setups(settings, sorted(names), state, id_list)
            with closing(self.federation(settings, setups, state)) as federation:
                paths = self.paths(settings)
                session = Session(
                    settings, store, state, federation, self.progress, paths, self.deployed, writes
                )
                if writes:
                    purge.finish(session)
                check_terms(settings, state, store.files)
                categories.strike_out(session)
                yield session

    def paths(self, settings: Settings) -> dict[str, Path]:
        sources = {site: self.setup(settings, site).source for site in settings.sites}
        return {
            site: Path(source) for site, source in sources.items() if isinstance(source, str | os.PathLike)
        }

    def model(self, state: State, site: str | None) -> Model:
        if state.version is None:
            raise RefusedError("There is no model yet. Run `unfed train` first.")
        check_terms(settings := config_file.load(self.folder), state, Store(self.folder).files)
        if as_recorded(settings, state).data.categories != settings.data.categories:
            with self.session():  # opening it takes the erased names out of unfed.toml
                pass
        if site is None:
            return Model.from_bytes(Store(self.folder).files.read(state.version.model.file)).in_use()
        if site not in state.members:
            raise unknown("site", site, state.members)
        if self.deployed:
            raise RefusedError(f"A personal model stays at its site. At {site}, run `unfed deploy predict`.")
        if (
            model := SiteState(site, Store(self.folder).site_folder(site)).personal_model(
                state.version.model.file
            )
        ) is None:
            with self.session() as session:
                personal.on_demand(session, site)
            return self.model(session.state, site)
        return model

    def federation(self, settings: Settings, setups: Sequence[SiteSetup], state: State) -> Federation:
        engine = self._engine(settings, setups, state)
        return Federation(engine, settings.privacy, settings.deployment, partial(roster_of, state))

    def _engine(self, settings: Settings, setups: Sequence[SiteSetup], state: State) -> Engine:
        if self.engine is not None:
            return self.engine(setups)
        if not self.deployed:
            return LocalEngine(setups, self.progress)
        require_nvflare()
        from unfed.deploy.engine import FlareEngine

        return FlareEngine(Home(self.folder), setups, settings.deployment.timeout, state)

    def test_images(self, settings: Settings, out: Path) -> Source:
        """The coordinator's own images, for a figure that is to be written to `out`."""
        from unfed.report.gradcam import require_pixels

        require_pixels(settings.data)
        source = self.setup(settings, TEST_SITE).source
        if settings.data.kind != "images" or source is None:
            raise InputError(
                "Grad-CAM is drawn on the project's public test images, since a site's never leave it. "
                "It needs an image project with `test` in unfed.toml, or --set test=PATH."
            )
        if out.suffix.lower() not in (".png", ".pdf", ".svg") or not out.parent.is_dir():
            raise InputError(
                f"Can't write a figure to {out}: name a .png, .pdf or .svg file in a folder that exists."
            )
        self.refuse_to_overwrite(settings, out)
        return source

    def refuse_to_overwrite(self, settings: Settings, out: Path, *others: object) -> None:
        """An output must not land on data or on the project's own files."""
        inputs = [
            self.folder / path for path in (*settings.sites.values(), settings.test, config_file.NAME) if path
        ]
        inputs += [other for other in others if isinstance(other, Path)]
        store = Store(self.folder)
        ours = any(
            out.resolve().is_relative_to(folder.resolve()) for folder in (store.folder, store.receipts)
        )
        if ours or out.resolve() in map(Path.resolve, inputs):
            raise InputError(
                f"Writing to {out} would destroy a file that the project reads. Choose another name."
            )


def _as_neighbours(setups: Sequence[SiteSetup], state: State) -> list[SiteSetup]:
    folders = {one.name: one.folder for one in setups if one.name not in {TEST_SITE, *state.erased_sites}}
    key = shared_key(folders, state.members)
    return [replace(setup, new_key=key.hex()) for setup in setups]
