"""The one way from a task to a reply, in every engine: guard, handler, signature, guard again, mask."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from unfed.families.base import load_site_sides
from unfed.protocol import signatures
from unfed.protocol.masking import OfferKey
from unfed.protocol.sums import SumTask
from unfed.protocol.tasks import Task
from unfed.runtime.threads import cores
from unfed.site import attacks, erasing, histograms, scoring, status, validating  # noqa: F401  for their handlers
from unfed.site.guard import Guard
from unfed.site.handlers import HANDLERS
from unfed.site.masks import answers  # noqa: F401
from unfed.site.privacy import scoring as noisy_scoring  # noqa: F401
from unfed.site.site import Site

# How many numbers of replies may be held before the coordinator has taken them.
_WAVE_NUMBERS = 2**24
_LARGE_REPLY = 2**20

load_site_sides()


def serve(requests: Sequence[tuple[Guard, Task[Any]]]) -> Iterator[object]:
    """The replies to tasks of one kind, in order. Sites in one process share its cores."""
    as_they_came = iter(requests)
    for wave in _waves([(guard, guard.admit(task)) for guard, task in requests]):
        replies = HANDLERS[type(wave[0][1])]([(guard.site, task) for guard, task in wave])
        for (guard, task), reply in zip(wave, replies, strict=True):
            released = guard.release(task, _signed(guard.site, task, reply))
            yield _masked(guard.site, next(as_they_came)[1], released)
        del replies, reply, released  # before the next wave is worked out


def _masked(site: Site, task: Task[Any], reply: Any) -> object:
    """Under the task as all sites got it, and not as this one's guard amended it."""
    if isinstance(task, OfferKey):
        return site.masker.offer(task, reply)
    return site.masker.mask(task, reply) if isinstance(task, SumTask) and task.masking else reply


def _signed(site: Site, task: Task[Any], reply: Any) -> object:
    if not (site.setup.independent and isinstance(task, SumTask) and reply.arrays):
        return reply
    sign = partial(signatures.sign, site.state.signing_key, site.name, task.round)
    return replace(reply, signatures={name: sign(reply.digest(name)) for name in task.recorded})


def _waves(requests: Sequence[tuple[Guard, Task[Any]]]) -> Iterator[Sequence[tuple[Guard, Task[Any]]]]:
    """Runs of requests small enough that memory does not grow with the number of sites."""
    start, size = 0, 0
    for end, (_, task) in enumerate(requests, 1):
        size += task.size if isinstance(task, SumTask) else 0
        # Where each site fills the cores by itself, to hold several large replies gains nothing.
        alone = isinstance(task, SumTask) and task.size >= _LARGE_REPLY and task.view.family.uses_all_cores
        if alone or end == len(requests) or (size >= _WAVE_NUMBERS and end - start >= cores()):
            yield requests[start:end]
            start, size = end, 0
