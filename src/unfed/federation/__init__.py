"""The one interface that algorithms see, and the engines behind it."""

from collections.abc import Iterator, Mapping
from typing import Protocol

from unfed.tasks import R, Task


class Federation(Protocol):
    def run(self, tasks: Mapping[str, Task[R]]) -> Iterator[tuple[str, R]]:
        """Run each site's task. Replies come in the order of the sites' names, whoever finished first."""

    def close(self) -> None: ...
