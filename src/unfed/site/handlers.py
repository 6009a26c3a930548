"""Which function answers which task."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from unfed.errors import InputError
from unfed.protocol.sums import Contribution, ModelTask
from unfed.protocol.tasks import DataTask, Task
from unfed.runtime.parallel import spread
from unfed.site.dataset import Sample
from unfed.site.site import Site

type Batch[Handled: Task[Any]] = Sequence[tuple[Site, Handled]]

HANDLERS: dict[type, Callable[[Batch[Any]], Iterable[object]]] = {}


def answers[Handled: Task[Any], R](
    kind: type[Handled],
) -> Callable[[Callable[[Site, Handled], R]], Callable[[Site, Handled], R]]:
    """Marks the function that gives one site's reply to a task of that kind."""

    def register(answer: Callable[[Site, Handled], R]) -> Callable[[Site, Handled], R]:
        def named_in_errors(request: tuple[Site, Handled]) -> R:
            try:
                return answer(*request)
            except InputError as error:
                raise InputError(f"Site {request[0].name}: {error}") from error

        def answer_all(batch: Batch[Handled]) -> list[R]:
            task = batch[0][1]
            threads = len(batch) > 1 and isinstance(task, DataTask) and task.view.family.wants_threads
            return spread(named_in_errors, batch, together=threads)

        HANDLERS[kind] = answer_all
        return answer

    return register


def answers_on_rows[OnRows: ModelTask](
    kind: type[OnRows],
) -> Callable[[Callable[[Site, OnRows, Sample], Contribution]], object]:
    """The same for a function that also takes the task's rows. It is not called below the minimum group."""

    def register(answer: Callable[[Site, OnRows, Sample], Contribution]) -> object:
        @answers(kind)
        def if_enough(site: Site, task: OnRows) -> Contribution:
            sample = site.see(task.view).sample(task.rows, task.models[0].classes)
            return answer(site, task, sample) if len(sample) >= task.view.min_group else Contribution()

        return if_enough

    return register
