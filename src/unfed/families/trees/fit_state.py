"""What a site keeps from one exchange to the next while trees are grown. All of it follows from the steps so far."""

from collections.abc import Sequence

import numpy as np

from unfed.config.schema import Schema
from unfed.errors import RefusedError
from unfed.families.trees.bins import owned
from unfed.families.trees.forest import outputs_for
from unfed.families.trees.kernels.growing import within
from unfed.families.trees.shard import MOST_ROWS, Shard
from unfed.families.trees.tasks import Grow, Setup, Step
from unfed.families.trees.units import DEEPEST, SET_BYTES
from unfed.runtime.parallel import spread
from unfed.runtime.tensors import Array
from unfed.runtime.threads import cores

_MOST_BOOSTERS = 16
_MALFORMED = "It refused a malformed task for boosted trees."


def encoded(targets: Array, classes: Sequence[str]) -> tuple[Array, bool]:
    """The labels, [output, row], and whether the outputs share a softmax."""
    outputs = outputs_for(classes)
    return (targets == np.arange(len(classes))[-outputs:, None]).astype(np.uint8), outputs > 1


class FitState:
    def __init__(
        self,
        fit: str,
        setup: Setup,
        schema: Schema,
        features: Array,
        training: tuple[Array, Array],
        validation: tuple[Array, Array],
    ) -> None:
        """`training` and `validation` each hold rows of `features`, and their classes."""
        if not (
            setup.bins.suit(schema)
            and setup.base.shape == (outputs_for(setup.classes),)
            and 1 <= setup.boosters <= _MOST_BOOSTERS
            and 1 <= setup.depth <= DEEPEST
        ):
            raise RefusedError(_MALFORMED)
        self._fit, self._setup, self._done, self.rows = fit, setup, 0, len(training[0])
        self._slots, self._nodes = setup.boosters * len(setup.base), 2 << setup.depth

        def shard(piece: tuple[Array, Array, bool]) -> Shard:
            rows, targets, trains = piece
            return Shard(setup, setup.bins.code(features, rows), *encoded(targets, setup.classes), trains)

        threads, pieces = cores() if self.rows > MOST_ROWS else 1, []
        for (rows, targets), trains in ((training, True), (validation, False)):
            if count := threads * -(-len(rows) // (threads * MOST_ROWS)):
                runs = np.array_split(np.argsort(rows), count)
                pieces += [(rows[run], targets[run], trains) for run in runs]
        shards = spread(shard, pieces, together=threads > 1)
        self._by_thread = [shards[first::threads] for first in range(threads)]

    def follows(self, task: Grow) -> bool:
        """Whether its steps are the next ones, or the last ones sent again."""
        return task.fit == self._fit and self._done in (task.done, task.done + len(task.steps))

    def answer(self, task: Grow) -> tuple[Array, Array]:
        """The histograms and the losses."""
        steps = [*map(self._checked, task.steps)] if self._done == task.done else []
        asked, columns, sizes = owned(task.asked), owned(task.columns), self._setup.bins.sizes
        if not (
            task.steps
            and _indexes(asked, self._slots, self._nodes)
            and (columns.dtype, columns.shape) == (np.dtype(bool), (self._slots, len(sizes)))
            and ((columns != 0) @ sizes)[asked[:, 0]].sum() == task.bins
        ):
            raise RefusedError(_MALFORMED)
        self._done += len(steps)

        def work(shards: Sequence[Shard]) -> tuple[Array, Array]:
            histograms = np.zeros((task.bins, 3), np.int64)
            losses = np.zeros(len(task.steps[-1].beginning), np.int64)
            for shard in shards:
                for step in steps:
                    shard.take(step)
                if shard.trains:
                    shard.count(asked, columns, histograms)
                elif shard.losses:
                    losses += shard.losses
            return histograms, losses

        if len(self._by_thread) == 1:
            return work(self._by_thread[0])
        (histograms, losses), *others = spread(work, self._by_thread, together=True)
        for more_histograms, more_losses in others:
            histograms += more_histograms
            losses += more_losses
        return histograms, losses

    def _checked(self, step: Step) -> Step:
        splits, sets, leaves = owned(step.splits), owned(step.sets), owned(step.leaves)
        if not (
            _indexes(splits, self._slots, self._nodes // 2, len(self._setup.bins.sizes))
            and (sets.dtype, sets.shape) == (np.dtype(np.uint8), (len(splits), SET_BYTES))
            and _indexes(leaves, self._slots, self._nodes, 0)
            and all(0 <= booster < self._setup.boosters for booster in step.beginning)
        ):
            raise RefusedError(_MALFORMED)
        return Step(splits, sets, leaves, step.beginning)


def _indexes(lines: Array, *limits: int) -> bool:
    """Whether each line has one whole number for each limit, from 0 to below it. A limit of 0 allows any."""
    return lines.dtype == np.int32 and lines.shape[1:] == (len(limits),) and within(lines, np.array(limits))
