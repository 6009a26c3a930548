"""A site: what its operator has decided, its own state, and its rows."""

from dataclasses import dataclass, field
from pathlib import Path

from unfed.config.permissions import Permission, implied
from unfed.data.records import Source
from unfed.errors import InputError
from unfed.models.device import choose_device
from unfed.protocol.messages import Matches
from unfed.protocol.view import View
from unfed.site.dataset import VisibleRows
from unfed.site.loading import Loader
from unfed.site.masks.masker import Masker
from unfed.site.people import IdList
from unfed.site.state.lists import IdHashes
from unfed.site.state.site_state import SiteState


@dataclass(frozen=True)
class SiteSetup:
    """What a site's operator gives it. None of it comes from a task."""

    name: str
    source: Source | None
    folder: Path
    device: str = "auto"
    own_model: str | None = None
    """The one import path that this site agrees to load."""
    encoders: tuple[str, ...] = field(default=(), kw_only=True)
    """The pretrained encoders that it agrees to run: names on the Hugging Face Hub, and folders."""
    id_list: IdList = None
    """Without one, an erasure of people covers those who wait in the site's own state."""
    label: str | tuple[str, ...] | None = None
    id: str | None = None
    """The only label and id columns that a task may name, if the operator has fixed them."""
    min_group: int = 0
    """It trains on and reports on no fewer rows than this, whatever a task says."""
    allows: frozenset[Permission] = frozenset(Permission)
    """What may undo its masks."""
    allows_statistics: bool = True
    requires_approval: bool = False
    """Whether it reads its rows only for a study that its operator has approved."""
    max_epsilon: float | None = None
    """With it, the site answers only under differential privacy, and with no larger budget."""
    independent: bool = False
    """Whether it has an operator of its own. It then holds tasks to the terms that it agreed to, signs its
    updates, and always keeps a personal model."""
    new_key: str | None = field(default=None, repr=False)
    """In hexadecimal: the key to take if it has none yet. Sites on one machine share one, and so their lists."""

    @property
    def label_columns(self) -> tuple[str, ...]:
        return (self.label,) if isinstance(self.label, str) else self.label or ()


class Site:
    def __init__(self, setup: SiteSetup) -> None:
        self.setup, self.name = setup, setup.name
        self.state = SiteState(setup.name, setup.folder, bytes.fromhex(setup.new_key or "") or None)
        self.searches: dict[str, tuple[IdHashes, Matches]] = {}
        """By token, the lists of people that it has looked for and not yet been told to keep."""
        self.masker = Masker(self.state, implied(setup.allows), remembers=setup.independent)
        self.loader = Loader(self.state, setup.encoders)
        self._visible: VisibleRows | None = None

    @property
    def source(self) -> Source:
        if self.setup.source is None:
            raise InputError("unfed.toml gives no path for its data. In Python, pass it again as `sources`.")
        return self.setup.source

    def see(self, view: View) -> VisibleRows:
        if self._visible is None or not (self._visible.view is view or self._visible.view == view):
            device = choose_device(view.family.device(self.setup.device))
            dataset = self.loader.dataset(self.source, view, device)
            self._visible = VisibleRows(dataset, view)
        return self._visible

    def people_in_file(self, view: View) -> IdHashes:
        return self.loader.people(self.source, view.schema)

    def look_again(self) -> None:
        """After its lists of people have changed."""
        self._visible = None

    def keep_terms(self, view: View) -> None:
        if self.setup.independent:
            self.state.save_terms(view)
