"""What a command prints, asks and exits with. Results go to standard output, all else to standard error."""

from __future__ import annotations

import dataclasses
import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import typer

from unfed.errors import RefusedError, StoppedError, UnfedError

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress, TaskID

T = TypeVar("T")
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


class Terminal:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self._bar: tuple[Progress, TaskID] | None = None
        self._last_step: tuple[str, int] = ("", 0)

    @cached_property
    def _console(self) -> Console:
        from rich.console import Console

        stream = sys.stderr if self.as_json else sys.stdout
        # Names come from users' files, so nothing in them may count as markup.
        width = None if stream.isatty() else 160
        return Console(file=stream, width=width, markup=False, emoji=False, highlight=False)

    def say(self, text: str = "", style: str | None = None) -> None:
        self._end_bar()
        if style is None:
            print(_printable(text), file=sys.stderr if self.as_json else sys.stdout, flush=True)
        else:
            self._console.print(_printable(text), style=style, soft_wrap=True)

    def notes(self, notes: Iterable[str]) -> None:
        for note in notes:
            self.say(f"Note: {note}", "yellow")

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        from rich import box
        from rich.table import Table

        self._end_bar()
        rows, table = list(rows), Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for at, heading in enumerate(headings):
            numeric = any(isinstance(row[at], int | float) for row in rows)
            table.add_column(_printable(heading), justify="right" if numeric else "left", overflow="fold")
        for row in rows:
            table.add_row(*map(_cell, row))
        self._console.print(table)

    def result(self, value: T, show: Callable[[Terminal, T], None]) -> None:
        self._end_bar()
        if self.as_json:
            print(json.dumps(plain(value)))
        else:
            show(self, value)

    def confirm(self, question: str, yes: bool) -> bool:
        if not yes and not sys.stdin.isatty():
            raise RefusedError("Nothing was changed: there is no terminal to ask at. Pass --yes to go ahead.")
        return yes or typer.confirm(question, err=True)

    def progress(self, what: str, done: int, total: int) -> None:
        if not sys.stderr.isatty():
            step = (what, 4 * done // max(total, 1))
            if total > 1 and done and step != self._last_step and step[1]:
                print(f"{what}: {done}/{total}", file=sys.stderr, flush=True)
            self._last_step = step
            return
        if self._bar is None:
            from rich.console import Console
            from rich.progress import MofNCompleteColumn, Progress

            bar = Progress(
                *Progress.get_default_columns(),
                MofNCompleteColumn(),
                console=Console(stderr=True),
                transient=True,
            )
            bar.start()
            self._bar = bar, bar.add_task(what)
        bar, task = self._bar
        bar.update(task, description=what, completed=done, total=total)
        if done == total:
            self._end_bar()

    def _end_bar(self) -> None:
        if self._bar is not None:
            self._bar[0].stop()
            self._bar = None


@contextmanager
def terminal(as_json: bool) -> Iterator[Terminal]:
    """Turns what a user can mend into one message and an exit status."""
    screen = Terminal(as_json)
    try:
        yield screen
    except UnfedError as error:
        _fail(
            screen,
            str(error),
            error.exit_status,
            plain(error.erasure) if isinstance(error, StoppedError) else {},
        )
    except BrokenPipeError:
        raise
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        _fail(screen, f"{error.strerror or error}{place}. Put that right and run the command again.", 1, {})
    except (KeyboardInterrupt, typer.Abort):
        _fail(screen, "Interrupted. Run the command again to go on.", 130, {})
    finally:
        screen._end_bar()


def _fail(screen: Terminal, message: str, status: int, details: dict[str, Any]) -> None:
    screen._end_bar()
    print(_printable(message), file=sys.stderr)
    if screen.as_json:
        print(json.dumps(details | {"error": message}))
    raise typer.Exit(status)


def plain(value: Any) -> Any:
    """`value` as JSON can hold it."""
    if dataclasses.is_dataclass(value):
        fields = [field.name for field in dataclasses.fields(value) if field.metadata.get("json", True)]
        return {name: plain(getattr(value, name)) for name in fields}
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    return str(value) if isinstance(value, Path) else value


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3f}"
    return "–" if value is None else f"{value:,}" if isinstance(value, int) else _printable(str(value))


def _printable(text: str) -> str:
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)
