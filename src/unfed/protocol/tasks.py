"""What a task is, and the list of all that one may learn about a single site."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, is_dataclass, replace
from enum import Enum
from typing import Any, ClassVar

from unfed.models.model import Model
from unfed.protocol.view import View


class Disclosure(Enum):
    """What the coordinator sees of one site. Everything else reaches it as a total over the sites."""

    PROFILE = "its columns, and its common categories and labels with their counts"
    STATUS = "its rows by class, how many changed, and what its operator allows"
    PEOPLE = "which entries of a list of people it holds, and what it purged"
    FIGURES = "its weight in a round, and how well a model does on its rows"
    UPDATES = "its own update or gradient, for the methods that edit one site out"
    STATISTICS = (
        "its sums of products of features for closed-form models and solved heads, "
        "and its histograms for trees"
    )
    ALONE = "any sum that no other site adds to, as when it trains alone or its own erasure is audited"


class Message:
    """A frozen dataclass that may cross a site's boundary. Nothing else can be built from bytes."""

    kinds: ClassVar[dict[str, type]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if (other := Message.kinds.setdefault(cls.__name__, cls)) is not cls:
            raise TypeError(f"Messages travel by name, and {other.__module__} has a {cls.__name__} already.")


class Task[R](Message):
    """A request to a site, which answers with an `R`. No reply holds a row, an id or one record's score."""

    discloses: ClassVar[Disclosure | None] = None
    """What a reply shows of its site. Only a task whose replies are summed may show nothing."""
    private: ClassVar[bool] = False
    """Whether its reply has the site's own noise, and is charged to its privacy budget."""

    def file_names(self) -> Iterable[str]:
        """Its tokens and hashes, which become the names of files at the site."""
        return ()

    def possible(self, reply: R) -> bool:
        """Whether a sound site could have sent that."""
        return True


@dataclass(frozen=True, eq=False)
class DataTask[R](Task[R]):
    """A task about a site's rows."""

    view: View

    def file_names(self) -> Iterable[str]:
        return *self.view.absent_people, *self.view.forgotten_people


def with_models(message: Any, change: Callable[[Model], Model]) -> Any:
    """`message` with `change` applied to every model in it."""
    if isinstance(message, Model):
        return change(message)
    if isinstance(message, tuple):
        return tuple(with_models(item, change) for item in message)
    if not is_dataclass(message) or isinstance(message, View | type):
        return message
    return replace(
        message, **{f.name: with_models(getattr(message, f.name), change) for f in fields(message)}
    )
