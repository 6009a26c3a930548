"""A site's lifetime budget. A reply is charged on disk before it leaves, and no purge gives anything back."""

import hmac
import json
import secrets
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from unfed.config.budget import Plan, Spent
from unfed.errors import RefusedError
from unfed.protocol import wire
from unfed.protocol.sums import Contribution, SumTask
from unfed.runtime.tensors import digest
from unfed.site.dataset import VisibleRows
from unfed.site.privacy import accounting
from unfed.site.privacy.noise import Noise
from unfed.site.state.folder import SiteFolder, from_tensor, to_tensor

type Release = Literal["round", "statistics", "validation", "holdout"]
_FILE, _TRAINING = "budget", ("round", "statistics")
NO_BUDGET = (
    "It has no privacy budget on record: its columns were described without noise, or its own state is lost. Give "
    "privacy.epsilon to `unfed init` of a new project. A site that has lost its record can't train again."
)


class Budget:
    """A run is for one view of one state of the data."""

    def __init__(self, folder: SiteFolder) -> None:
        self._folder = folder

    @property
    def exists(self) -> bool:
        return self._folder.has(_FILE)

    def open(self, plan: Plan, counts: Callable[[Noise], dict[str, Any]]) -> dict[str, Any]:
        """The noisy counts behind the schema. They are drawn once, and kept as they were sent."""
        if not self.exists:
            drawn = counts(Noise(secrets.token_bytes(32)))
            self._save(
                {"limit": [plan.epsilon, plan.delta], "counts": drawn, "plan": None, "runs": 0} | _fresh()
            )
        return self.counts(plan)

    def counts(self, plan: Plan) -> dict[str, Any]:
        return dict(self._load(plan)["counts"])

    def hold_reading(self, plan: Plan, reading: dict[str, Any], *, fix: bool) -> None:
        """Refuse another way to read the file than the one on record. With `fix`, the first goes on record."""
        record = self._load(plan)
        if (agreed := record.get("reading")) is None:
            if fix:
                self._save(record | {"reading": reading})
        elif changed := [key for key in agreed if json.dumps(reading.get(key)) != json.dumps(agreed[key])]:
            raise RefusedError(
                f"Under privacy.epsilon, data.{changed[0]} is fixed once training begins. Put it back."
            )

    def spent(self, visible: VisibleRows | None, plan: Plan, *, free: bool) -> Spent:
        """`free` says that training on these rows would need no new run."""
        record = self._load(plan)
        paid = free or visible is None or _run_of(visible) in record["open"]
        epsilon = record.get("epsilon") or accounting.spent(plan, 0)
        return Spent(epsilon, record["runs"], paid or record["runs"] < plan.runs)

    def release(
        self,
        visible: VisibleRows,
        task: SumTask,
        kind: Release,
        compute: Callable[[Noise, float], Contribution],
    ) -> Contribution:
        """The reply, charged. One that was sent before is free. `compute` is given the noise and its multiplier."""
        plan = task.view.privacy
        assert plan is not None
        record, run = self._load(plan), _run_of(visible)
        asked = digest(np.frombuffer(wire.digest(replace(task, masking=None)), np.uint8), salt=run)

        def draw(attempt: int, sigma: float) -> tuple[Contribution, str]:
            key = hmac.digest(bytes.fromhex(record["secret"]), f"{asked} {attempt}".encode(), "sha256")
            reply = compute(Noise(key), sigma)
            return reply, digest(*reply.arrays.values(), *reply.figures.values())

        attempt, sigma, sent = record["sent"].get(asked, (-1, 0.0, None))
        if sent is not None and (again := draw(attempt, sigma))[1] == sent:
            return again[0]
        # The same noise on a result that differs, even in its last bits, would give that difference away.
        sigma = (
            _charge_training(record, plan, run, kind)
            if kind in _TRAINING
            else _charge_measure(record, plan, kind)
        )
        reply, sent = draw(attempt + 1, sigma)
        record["sent"][asked] = attempt + 1, sigma, sent
        self._save(record)
        return reply

    def after_erasure(self) -> None:
        """Earlier replies' hashes descend from the erased rows, and the old secret could undo their noise."""
        if (tensors := self._folder.read(_FILE)) is not None:
            self._save(from_tensor(tensors["json"]) | _fresh())

    def _load(self, plan: Plan) -> dict[str, Any]:
        if (tensors := self._folder.read(_FILE)) is None:
            raise RefusedError(NO_BUDGET)
        record = dict(from_tensor(tensors["json"]))
        if record["limit"] != [plan.epsilon, plan.delta]:
            epsilon, delta = record["limit"]
            raise RefusedError(
                f"Its budget is fixed at privacy.epsilon = {epsilon:g} and privacy.delta = {delta:g}."
            )
        if record["plan"] not in (None, [plan.runs, plan.rounds]):
            runs, rounds = record["plan"]
            what = f"privacy.runs = {runs} and " + (
                f"training.rounds = {rounds}" if rounds else "a closed-form model"
            )
            raise RefusedError(f"Its noise was planned for {what}. Put that back.")
        return record

    def _save(self, record: dict[str, Any]) -> None:
        self._folder.write(_FILE, {"json": to_tensor(record)})


def _charge_training(record: dict[str, Any], plan: Plan, run: str, kind: Release) -> float:
    """Returns the noise multiplier. A run is paid for in full with its first reply."""
    if (kind == "round") != bool(plan.rounds):
        raise RefusedError("Its privacy budget was planned for another kind of model.")
    if not record["open"].get(run):
        if record["runs"] >= plan.runs:
            raise RefusedError(
                f"It has spent its privacy budget: all {plan.runs} run(s) of privacy.runs. Erasures still go through, "
                "with --method retire."
            )
        record |= {"runs": record["runs"] + 1, "plan": [plan.runs, plan.rounds], "measured": {}}
        record["epsilon"], record["open"][run] = accounting.spent(plan, record["runs"]), plan.rounds or 1
    record["open"][run] -= 1
    if not record.get("noise"):  # kept, since the accountant takes a second to find it
        record["noise"] = accounting.step_noise(plan) if plan.rounds else accounting.release_noise(plan)
    return float(record["noise"])


def _charge_measure(record: dict[str, Any], plan: Plan, kind: Release) -> float:
    """Returns the noise multiplier. The latest run has paid for any number of measurements, each noisier."""
    if not record["runs"]:
        raise RefusedError("It measures a model only once it has trained.")
    record["measured"][kind] = (before := record["measured"].get(kind, 0)) + 1
    return accounting.measure_noise(plan, before)


def _fresh() -> dict[str, Any]:
    return {"secret": secrets.token_hex(32), "open": {}, "sent": {}}


def _run_of(visible: VisibleRows) -> str:
    """It changes with the retained rows, and with every request, whether or not that touches them."""
    view, dataset = visible.view, visible.dataset
    rows = dataset.order[(visible.present & ~visible.forgotten)[dataset.order]]
    requests = (
        sorted([*view.absent_people, *view.forgotten_people]),
        view.forgotten_sites,
        view.forgotten_classes,
    )
    return digest(
        dataset.keyed_row_hashes()[rows],
        visible.labels.salts()[rows],
        salt=repr((requests, view.erasures, view.classes_of)),
    )
