"""Serving a user's labelled file as a site of this process, so that it is measured just as holdout rows are."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from unfed.api.opening import Opener
from unfed.coordinator.session import Session
from unfed.data.records import Source
from unfed.errors import InputError
from unfed.federation.federation import Federation
from unfed.federation.local import LocalEngine
from unfed.protocol.view import TEST_SITE
from unfed.validation.run import LabelledFile


@contextmanager
def labelled_file(opener: Opener, session: Session, source: Source | None) -> Iterator[LabelledFile | None]:
    if source is None:
        yield None
        return
    settings, name = session.settings, source.name if isinstance(source, Path) else "the given rows"
    # The lists of erased people stay with the sites, and measuring a row learns nothing from it.
    view = replace(session.view(), absent_people=(), erased_labels=(), erasures=0)
    with TemporaryDirectory() as folder:
        engine = LocalEngine([replace(opener.setup(settings, TEST_SITE), source=source, folder=Path(folder))])
        try:
            visible = engine.site(TEST_SITE).see(view)
        except InputError as error:
            raise InputError(str(error).replace("Its data", name, 1)) from None
        records, used = visible.dataset.records, int(visible.present.sum())
        if (people := records.count_people(np.flatnonzero(visible.present))) < view.min_group:
            raise InputError(
                f"{name} has labelled rows of {people:,} people, and figures need {view.min_group}. "
                "Bring more, or lower that with --set audit.min_group=N."
            )
        unlabelled = 0 if view.schema.multi_label else int(np.count_nonzero(records.labels < 0))
        left_out = {"have no label": unlabelled, "are of an erased class": len(records) - used - unlabelled}
        notes = [
            f"{name}: {rows:,} row(s) {why}, and are left out." for why, rows in left_out.items() if rows
        ]
        yield LabelledFile(name, Federation(engine), view, [*records.notes, *notes])
