"""The Python API. The command line can do nothing that it can't.

PyTorch takes a second to import, so whatever needs it is imported where it is used: `log` and
`verify` do without.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from unfed.api import arguments
from unfed.api.arguments import Ids, Names, Overrides, PathLike
from unfed.errors import InputError, RefusedError
from unfed.runtime.progress import Progress, silent
from unfed.store.due import Due, queue
from unfed.store.rollback import require_upheld
from unfed.store.state import State
from unfed.store.store import BusyError, Store
from unfed.store.verification import Verification, verify

if TYPE_CHECKING:
    import polars as pl

    from unfed.api.founding import Understood
    from unfed.api.opening import MakeEngine, Opener
    from unfed.api.predicting import ModelUsed
    from unfed.config.settings import Settings
    from unfed.coordinator.session import Session
    from unfed.data.records import Source
    from unfed.erasure.compare import Comparison
    from unfed.erasure.redefine import Redefinition
    from unfed.erasure.refresh import Refresh
    from unfed.erasure.repair import Repair
    from unfed.erasure.request import Erasure
    from unfed.export.bundle import Export
    from unfed.models.model import Model
    from unfed.report.page import Report
    from unfed.runtime.tensors import Array
    from unfed.site.people import IdList
    from unfed.store.events import Version
    from unfed.training.run import Trained
    from unfed.training.tracking import History
    from unfed.validation.results import Evaluated


class Project:
    """A folder that holds `unfed.toml`, the ledger and the model. `Project.init` makes one.

    Data is a path, a pandas or Polars frame, or a pair of arrays (features, labels). Where names are
    expected, give one or a list. A method raises `InputError` for a wrong file, setting or argument, and
    `RefusedError` if a rule stands in the way or another command is changing the project.

    Several methods share these arguments:
        settings: Dotted keys for that call alone, such as `{"training.rounds": 60}`.
        accept_changed: Use a site's data although it has changed since it was trained on.
        accept_missing: Go on without sites whose data can't be read.

    Args:
        folder: The project's folder.
        sources: By site, the data that was given in memory. The project keeps no copy of it.
        engine: Builds the `Engine` that reaches the sites. By default they run in this process, or
            on their own machines if the folder holds a deployment.
        progress: Called with (what, done, total) as long work advances.

    Raises:
        InputError: The folder has no `unfed.toml`.
    """

    _sources: dict[str, Any]

    def __init__(
        self,
        folder: PathLike,
        *,
        sources: Mapping[str, Source] | None = None,
        engine: MakeEngine | None = None,
        progress: Progress = silent,
    ) -> None:
        self._attach(folder, sources or {}, engine, progress)
        if not (self.folder / "unfed.toml").is_file():
            raise InputError(
                f"{folder} is not a project: it has no unfed.toml. `unfed init` or `unfed deploy agree` makes one."
            )
        if not self._store.folder.exists():  # a copy of unfed.toml alone starts afresh
            self._store.create()

    @classmethod
    def init(
        cls,
        folder: PathLike,
        sites: Mapping[str, PathLike | Source | None],
        *,
        label: Names | None = None,
        id: str | None = None,
        inputs: Names = (),
        exclude: Names = (),
        positive: str | None = None,
        test: PathLike | Source | None = None,
        settings: Overrides = None,
        engine: MakeEngine | None = None,
        progress: Progress = silent,
    ) -> Project:
        """Start a project: agree on a schema from the sites' data, and write `unfed.toml`.

        Args:
            folder: Where to make the project.
            sites: Each site's name and data. In a deployment the data is `None`: it stays at the site.
            label: The column to predict. By default it is recognised by its name. For several labels a record,
                give a yes-or-no column for each, or one column whose cells list them with `|`.
            id: The column that says whose row it is. Without one, no person can be erased.
            inputs: The columns to use, each an image's path, a free text, a number or a category. By default
                a table's numbers and categories, or the image that it lists.
            exclude: Columns to leave out.
            positive: Of two classes, the one to detect. By default the rarer.
            test: A public test set. It never trains.
            settings: Dotted keys to write to `unfed.toml`, such as `{"training.rounds": 60}`.
            engine, progress: See `Project`.

        Returns:
            The project. Its `understood` says how the data was read.

        Raises:
            InputError: Data can't be read, the sites' data don't fit together, or a setting is wrong.
            RefusedError: The folder already holds a project.
        """
        from unfed.api.founding import create
        from unfed.protocol.view import TEST_SITE

        if not isinstance(sites, Mapping):
            raise InputError('Give each site a name: sites={"north": "north.csv", "south": "south.csv"}.')
        project = cls.__new__(cls)
        project._attach(folder, arguments.in_memory({**sites, TEST_SITE: test}), engine, progress)
        columns = arguments.columns(label, id, inputs, exclude, positive)
        project.understood = create(project._opener, sites, test, columns | dict(settings or {}))
        return project

    @cached_property
    def understood(self) -> Understood:
        """How the sites' data is read. On a project that was opened again, this asks the sites anew."""
        from unfed.api.founding import understand

        return understand(self._opener)

    @property
    def settings(self) -> Settings:
        """The settings, as `unfed.toml` now has them. Raises `InputError` if one is wrong."""
        from unfed.config import file as config_file

        return config_file.load(self.folder)

    def join(self, sites: Mapping[str, PathLike | Source | None]) -> Understood:
        """Add sites. They take part from the next round on.

        Args:
            sites: Each new site's name and data, as for `init`.

        Returns:
            How their data was read.

        Raises:
            InputError: Their data can't be read, or does not fit the schema.
            RefusedError: A name is taken, or an erased site would come back.
        """
        from unfed.api.founding import join

        before, self._sources = self._sources, self._sources | arguments.in_memory(sites)
        try:
            return join(self._opener, sites)
        except BaseException:
            self._sources = before
            raise

    def train(
        self, *, settings: Overrides = None, accept_changed: bool = False, accept_missing: bool = False
    ) -> Trained:
        """Train up to `training.rounds`, resuming from the last save.

        Args:
            settings, accept_changed, accept_missing: See `Project`.

        Returns:
            The model's version and its metrics on held-out rows.

        Raises:
            InputError: A site's data can't be read.
            RefusedError: A site's data has changed.
        """
        from unfed.coordinator.enrolment import Accept
        from unfed.coordinator.site_state import catch_up
        from unfed.erasure import categories, purge
        from unfed.training.run import train

        with self._opener.session(settings) as session:
            catch_up(session)
            if categories.check_again(session):
                purge.purge_sites(session)
            return train(session, Accept(accept_changed, accept_missing))

    def refresh(
        self,
        *,
        dry_run: bool = False,
        confirm: Callable[[Refresh], bool] = lambda plan: True,
        settings: Overrides = None,
        accept_missing: bool = False,
    ) -> Refresh:
        """Train today's members on today's data from round zero, with every erasure kept.

        Args:
            dry_run: Return what changed at each site, and train nothing.
            confirm: Called with that plan. Return `False` to cancel.
            settings, accept_missing: See `Project`.

        Returns:
            The rows added, removed and corrected at each site, and the old and the new model's metrics.

        Raises:
            InputError: A site's data can't be read.
            RefusedError: There is no model yet, new rows may be an erased person's, or `confirm` cancelled.
        """
        from unfed.erasure.refresh import refresh

        with (self._query if dry_run else self._opener.session)(settings) as session:
            return refresh(session, accept_missing, None if dry_run else confirm)

    def forget(
        self,
        *,
        sites: Names = (),
        classes: Names = (),
        ids: Ids = None,
        at: Names = (),
        waiting: bool = False,
        pending: bool = False,
        later: bool = False,
        in_advance: bool = False,
        method: str = "auto",
        audit: Literal["quick", "full"] = "quick",
        dry_run: bool = False,
        confirm: Callable[[Erasure], bool] = lambda plan: True,
        reference: str | None = None,
        received: date | str | None = None,
        override: str | None = None,
        fallback: bool = False,
        settings: Overrides = None,
        accept_changed: bool = False,
        accept_missing: bool = False,
    ) -> Erasure:
        """Erase sites, classes or people from the model, and purge all that descends from their data.

        Give exactly one of `sites`, `classes`, `ids`, `waiting` and `pending`; the last two also go together.
        Rows that changed since training are left out, unless `accept_changed` is set.

        Args:
            sites: The sites to erase.
            classes: The classes to erase.
            ids: The people to erase: the path of a file with one id a line, or the ids themselves.
            at: With `ids`, the sites whose people are meant.
            waiting: In a deployment, erase the people whom the sites' operators have entered.
            pending: Meet all recorded requests at once, each with its own receipt.
            later: Only record the request. Its data stops training at once.
            in_advance: With `ids`, also bar those that match nobody yet.
            method: An erasure method's name. `auto` is exact if that is affordable, and always for people.
            audit: `full` also trains reference models without the data, and tests for residue against them.
            dry_run: Return the plan and erase nothing.
            confirm: Called with the plan before the request is recorded. Return `False` to cancel.
            reference: Your case number, for the receipt. It must hold no personal data.
            received: The day on which the request came in, as a date or `YYYY-MM-DD`.
            override: A reason to accept an approximate result whatever the check says. It is recorded.
            fallback: If the check stops an approximate result, retrain instead.
            settings, accept_changed, accept_missing: See `Project`.

        Returns:
            The method, whether it was exact, metrics before and after, the verdict and the receipts' paths.

        Raises:
            InputError: A name is unknown, or the list of ids can't be read.
            RefusedError: It is unclear who is meant, no model would remain, or `confirm` cancelled.
            StoppedError: The check stopped an approximate result. The request stays pending.
        """
        from unfed.coordinator.enrolment import Accept
        from unfed.erasure.intake import Order, take_in
        from unfed.erasure.request import ForgetOptions
        from unfed.erasure.transaction import forget

        accept, day = Accept(accept_changed, accept_missing), arguments.day(received)
        options = ForgetOptions(
            method, arguments.depth(audit), accept, override, fallback, reference, day, dry_run, later
        )
        named = arguments.names(sites), arguments.names(classes)
        id_list = arguments.id_list(ids, waiting)
        order = Order(*named, ids is not None, arguments.names(at), in_advance, waiting, pending)
        with (self._query if dry_run else self._opener.session)(settings, id_list) as session:
            return forget(session, take_in(session, order, options), options, confirm)

    def queue(self) -> list[Due]:
        """List the pending requests, soonest first.

        Returns:
            Each one's number, scope and reference, and the day that `erasure.due_days` makes it due.

        Raises:
            RefusedError: The ledger is damaged.
        """
        state = self._state()
        return queue(state, self.settings.erasure.due_days) if state.with_status("pending") else []

    def repair(
        self,
        *,
        ids: Ids = None,
        waiting: bool = False,
        accept_changed: bool = False,
        accept_missing: bool = False,
        confirm: Callable[[str], bool] = lambda request: True,
    ) -> Repair:
        """After a restore from an older backup, make every erasure hold again.

        Args:
            ids: The original list of a request whose key is lost, as for `forget`.
            waiting: In a deployment, the sites' operators have entered that list again.
            confirm: Called with the request's description if the list can't be checked against it.
                Return `False` to cancel.
            accept_changed, accept_missing: See `Project`.

        Returns:
            The erasures that were repeated. If `ok` is false, `needs` says which lists are missing.

        Raises:
            InputError: A list was given, but none is lost.
            RefusedError: The backup is too old to repeat a request, or `confirm` cancelled.
        """
        from unfed.coordinator.enrolment import Accept
        from unfed.erasure.repair import repair

        with self._opener.session(None, arguments.id_list(ids, waiting), repairing=True) as session:
            return repair(
                session, ids is not None or waiting, Accept(accept_changed, accept_missing), confirm
            )

    def withdraw(self, request: int) -> str:
        """Withdraw a pending request, so that its data trains again.

        Args:
            request: The request's number, as the log shows it.

        Returns:
            What the request covered, in words.

        Raises:
            RefusedError: It is not pending, or another request has erased the same data.
        """
        from unfed.erasure.transaction import withdraw

        with self._opener.session() as session:
            return str(withdraw(session, request))

    def redefine(
        self,
        *,
        merge: Mapping[str, Sequence[str]] | None = None,
        split: Mapping[str, Sequence[str]] | None = None,
        rename: Mapping[str, str] | None = None,
        add: Names = (),
        retrain: bool = False,
        dry_run: bool = False,
        confirm: Callable[[Redefinition], bool] = lambda plan: True,
        settings: Overrides = None,
        accept_changed: bool = False,
        accept_missing: bool = False,
    ) -> Redefinition:
        """Merge, split, rename and add classes, as one recorded change.

        Args:
            merge: `{"C": ["A", "B"]}` makes one class C of A and B.
            split: `{"A": ["B", "C"]}` replaces A by B and C, as the sites have relabelled their rows.
            rename: `{"A": "B"}` gives A the name B.
            add: New classes, which the sites have labelled.
            retrain: Train from round zero instead of adapting the model.
            dry_run: Return the plan and change nothing.
            confirm: Called with the plan. Return `False` to cancel.
            settings, accept_changed, accept_missing: See `Project`.

        Returns:
            The new classes, what each comes from, and the new model's metrics.

        Raises:
            InputError: A class is unknown, or the changes contradict each other.
            RefusedError: A new class has no rows, a class's erasure is pending, or `confirm` cancelled.
        """
        from unfed.coordinator.enrolment import Accept
        from unfed.erasure.redefine import redefine
        from unfed.erasure.taxonomy import Change

        merges, splits = (
            {str(name): arguments.names(names) for name, names in (one or {}).items()}
            for one in (merge, split)
        )
        change = Change(
            merges, splits, {str(old): str(new) for old, new in (rename or {}).items()}, arguments.names(add)
        )
        accept = Accept(accept_changed, accept_missing)
        with (self._query if dry_run else self._opener.session)(settings) as session:
            return redefine(session, change, retrain, accept, None if dry_run else confirm)

    def compare(
        self,
        *,
        sites: Names = (),
        classes: Names = (),
        ids: Ids = None,
        at: Names = (),
        waiting: bool = False,
        methods: Names = (),
        audit: Literal["quick", "full"] = "quick",
        seeds: int = 1,
        gradcam: PathLike | None = None,
        settings: Overrides = None,
        accept_changed: bool = False,
        accept_missing: bool = False,
    ) -> Comparison:
        """Rehearse an erasure with several methods. Nothing is changed.

        Args:
            sites, classes, ids, at, waiting, audit: As for `forget`.
            methods: The methods to try. By default, all that can serve the request.
            seeds: Average over this many training seeds. Each beyond the first trains a model anew.
            gradcam: With `classes`, a .png, .pdf or .svg file for each method's Grad-CAM maps.
            settings, accept_changed, accept_missing: See `Project`.

        Returns:
            A row of metrics for each method, for the untouched model (`none`) and for a retrain.

        Raises:
            InputError: A name is unknown, or `gradcam` has no test images to draw on.
            RefusedError: It is unclear who is meant, or no model would remain.
        """
        from unfed.coordinator.enrolment import Accept
        from unfed.erasure.compare import compare
        from unfed.erasure.scope import to_rehearse

        accept, figure = Accept(accept_changed, accept_missing), arguments.local(gradcam)
        with self._query(settings, arguments.id_list(ids, waiting)) as session:
            listed = ids is not None or waiting
            scope = to_rehearse(
                session, arguments.names(sites), arguments.names(classes), listed, arguments.names(at)
            )
            images = None if figure is None else self._opener.test_images(session.settings, figure)
            comparison = compare(
                session,
                scope,
                arguments.names(methods),
                arguments.depth(audit),
                arguments.seeds(seeds),
                accept,
            )
            if figure is not None and images is not None:
                from unfed.report.gradcam import draw

                draw(session, scope, comparison.models, images, figure)
            return comparison

    def compare_classes(self, **options: Any) -> Comparison:
        """Rehearse erasing each class in turn. Nothing is changed.

        Args:
            **options: `methods`, `audit`, `seeds` and the shared arguments, as for `compare`.

        Returns:
            The rows of `compare` for all classes. Each also names its `class`.

        Raises:
            RefusedError: There is no model yet, or it has only two classes.
        """
        from unfed.erasure.compare import side_by_side

        return side_by_side({name: self.compare(classes=name, **options) for name in self.model().classes})

    def compare_strategies(
        self, strategies: Names = (), *, seeds: int = 1, settings: Overrides = None
    ) -> Comparison:
        """Train a new model under each strategy, and at each site `alone`. Nothing is changed.

        Args:
            strategies: The strategies to try. By default, all.
            seeds: Average over this many training seeds.
            settings: See `Project`.

        Returns:
            A row of metrics for each strategy.

        Raises:
            InputError: A strategy is unknown.
        """
        from unfed.erasure.compare import compare_training

        with self._query(settings) as session:
            return compare_training(session, arguments.names(strategies), arguments.seeds(seeds))

    def model(self, site: str | None = None) -> Model:
        """Load the current model.

        Args:
            site: Load this site's personal model instead. The site must run on this machine.

        Returns:
            The weights, with the scaler, the classes, the calibration and the decision threshold.

        Raises:
            InputError: The site is unknown.
            RefusedError: There is no model yet, or a restore has undone an erasure.
        """
        return self._current(site)[0]

    def predict(
        self,
        data: PathLike | Source,
        *,
        site: str | None = None,
        out: PathLike | None = None,
        note: Callable[[str], None] = warnings.warn,
        accept_missing: bool = False,
        reasons: int = 0,
        trace: bool = False,
        used: Callable[[ModelUsed], None] = lambda model: None,
    ) -> pl.DataFrame:
        """Classify rows or images with the current model.

        Args:
            data: The rows or images. They need no labels.
            site: Use this site's personal model.
            out: A CSV file to write the predictions to as well.
            note: Called with each remark on the data. By default it warns.
            accept_missing: Go on although columns are blank that hardly were in training.
            reasons: Add `reason_1` to `reason_K`: the columns that raised the row's risk most.
            trace: Add the columns `model_version` and `model_hash`.
            used: Called with the version and the hash of the model that decides.

        Returns:
            One row for each row of `data`: its id if it has one, `prediction`, and `p_<class>`.

        Raises:
            InputError: The data does not fit the schema, or `out` would overwrite other data.
            RefusedError: As for `model`, or the model does not yet follow `[decision]` in `unfed.toml`.
        """
        from unfed.api.predicting import predict

        model, version = self._current(site)
        frame, deciding = predict(
            self._opener,
            model,
            version,
            arguments.local(data),
            site,
            arguments.local(out),
            note,
            accept_missing=accept_missing,
            reasons=reasons,
            trace=trace,
        )
        used(deciding)
        return frame

    def contributions(
        self,
        data: PathLike | Source,
        *,
        of: str | None = None,
        site: str | None = None,
        note: Callable[[str], None] = warnings.warn,
        accept_missing: bool = False,
    ) -> pl.DataFrame:
        """Split each row's score among its columns, for trees or a closed-form scorecard.

        Args:
            of: The class to explain. By default the positive one of two, or else each row's predicted class.
            data, site, note, accept_missing: As for `predict`.

        Returns:
            For each row: its id if it has one, `(class)`, `(score)` in log-odds, and then `(base)` and each
            column's contribution, which add up to the score.

        Raises:
            InputError: The data does not fit the schema, or the model is of another kind.
            RefusedError: As for `model`.
        """
        from unfed.api.predicting import contributions

        model, version = self._current(site)
        return contributions(
            self._opener, model, version, arguments.local(data), site, of, note, accept_missing=accept_missing
        )

    def features(self, data: PathLike | Source) -> Array:
        """Encode the images and texts of some records, as an exported model takes them.

        Args:
            data: The records, as for `predict`.

        Returns:
            One row for each record: the ONNX graph's input `encoded`.

        Raises:
            InputError: The data does not fit the schema, or the project encodes no image or text.
        """
        from unfed.encoders.joining import features_of

        with self._opener.settings() as settings:
            return features_of(arguments.local(data), settings)

    def evaluate(
        self, data: PathLike | Source | None = None, *, by: Names = (), settings: Overrides = None
    ) -> Evaluated:
        """Measure the current model, with 95% intervals that allow for several rows a person. Nothing is changed.

        Args:
            data: Labelled rows or images. By default, the sites' holdout rows.
            by: Columns by whose values to give the figures too. They need not be inputs.
            settings: See `Project`. A `decision` key tries another threshold.

        Returns:
            The figures pooled, by class, by site and by group; the curves; and the stability against training.

        Raises:
            InputError: The data does not fit the schema, or a column in `by` is unknown or holds ids.
            RefusedError: There is no model yet, or no site has enough holdout rows.
        """
        from unfed.api.evaluating import labelled_file
        from unfed.validation.run import evaluate

        source = arguments.local(data)
        with self._query(settings) as session, labelled_file(self._opener, session, source) as file:
            return evaluate(session, arguments.names(by), file)

    def report(
        self,
        out: PathLike | None = None,
        *,
        comparisons: Comparison | PathLike | Sequence[Comparison | PathLike] = (),
        by: Names = (),
        gains: bool | None = None,
        gradcam: bool = True,
    ) -> Report:
        """Write one HTML file on the model, its erasures and their evidence.

        Args:
            out: The file. By default `report.html` in the project's folder.
            comparisons: Results of `compare` to include, or files that hold `compare --json`'s output.
            gains: Train each site alone, and each input, to show what it gives. By default, only if that is quick.
            by: Columns by whose values to give the figures too, as for `evaluate`.
            gradcam: Include Grad-CAM maps of the public test images.

        Returns:
            The file's path, and the parts that had to be left out.

        Raises:
            InputError: `out` can't be used, or a comparison can't be read.
            RefusedError: There is no model yet.
        """
        from unfed.protocol.view import TEST_SITE
        from unfed.report.page import write

        if isinstance(comparisons, str) or not isinstance(comparisons, Sequence):
            comparisons = [comparisons]
        given = [arguments.local(one) for one in comparisons]
        with self._query() as session:
            images, path = self._opener.setup(session.settings, TEST_SITE).source, arguments.path(out)
            path, columns = path or self.folder / "report.html", arguments.names(by)
            return write(session, path, given, images, by=columns, gains=gains, gradcam=gradcam)

    def export(self, out: PathLike, *, format: str = "all", to: str | None = None) -> Export:
        """Write the model in forms that work without unfed, and record the copy in the ledger.

        Args:
            out: The folder to write to.
            format: `safetensors`, `onnx` or `all`. The last two need the `onnx` extra. Or `xgboost` for
                trees, and `scorecard` for a closed-form model's points table.
            to: Who gets the copy, as later receipts will list it. By default the folder's name.

        Returns:
            The files, and the version of the model that they hold.

        Raises:
            InputError: The format is unknown, or its extra is not installed.
            RefusedError: `out` already holds an export, or the model can't be written as ONNX.
        """
        from unfed.export.bundle import export

        with self._opener.session() as session:
            return export(session, Path(out).expanduser(), format, to)

    def history(self) -> History:
        """Read the metrics of each training round, as they were measured at the time.

        Returns:
            The metrics by round, and the intervals in which accuracy dipped.

        Raises:
            RefusedError: The ledger is damaged.
        """
        from unfed.training.tracking import History

        return History.of(self._store.read().training_rounds())

    def log(self) -> list[dict[str, Any]]:
        """Read the ledger.

        Returns:
            Every entry, oldest first: its `entry` number, `time`, `kind`, `hash` and own fields.

        Raises:
            RefusedError: The ledger is damaged.
        """
        return [entry.as_dict() for entry in self._state().entries]

    def verify(self, receipts: Sequence[PathLike] = (), key: PathLike | None = None) -> Verification:
        """Check the ledger's hash chain, the tensor files, and that the receipts sign this ledger.

        Args:
            receipts: Receipts that you kept elsewhere, to check beside the project's own.
            key: The PEM file of the public key that you trust. By default the project's own.

        Returns:
            `ok`, and each failed check under `problems`.

        Raises:
            InputError: A given receipt or key can't be read.
        """
        given = (
            self._store,
            [Path(one).expanduser() for one in receipts],
            arguments.path(key),
            self._site_faults,
        )
        # Checked first: finishing a purge would write over the very place where a ledger was cut short.
        if (verification := verify(*given)).ok and verification.purge_pending:
            self._state()
            return verify(*given)
        return verification

    def __repr__(self) -> str:
        return f"Project({str(self.folder)!r})"

    def _attach(
        self, folder: PathLike, sources: Mapping[str, Any], engine: MakeEngine | None, progress: Progress
    ) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self._store, self._sources = Store(self.folder), dict(sources)
        self._engine, self._progress = engine, progress

    @property
    def _opener(self) -> Opener:
        from unfed.api.opening import Opener

        return Opener(self.folder, self._sources, self._engine, self._progress)

    def _current(self, site: str | None) -> tuple[Model, Version]:
        while True:
            state = self._state()
            try:
                require_upheld(self._store.receipts, state)
                model = self._opener.model(state, site)
                assert state.version is not None
                return model, state.version
            except RefusedError:
                # A running command may have replaced the model since the ledger was read.
                if self._store.ledger.head() == state.entries[-1].hash:
                    raise

    def _query(self, settings: Overrides = None, ids: IdList = None) -> AbstractContextManager[Session]:
        """A session that records nothing."""
        self._state()
        return self._opener.session(settings, ids, writes=False)

    def _site_faults(self, state: State) -> list[str]:
        """Of the sites that keep their state in the project's folder."""
        from unfed.site.state.neighbours import faults

        here = () if state.keys else state.members  # only sites with operators of their own sign
        tokens = state.people_requests()
        return [fault for site in here for fault in faults(site, self._store.site_folder(site), tokens)]

    def _state(self) -> State:
        """The ledger's state, once any purge that a crash cut short is finished."""
        if (state := self._store.read()).with_status("committed"):
            with (
                suppress(BusyError),
                self._opener.session() as session,
            ):  # a running command will finish it
                return session.state
        return state
