"""What a command prints and asks. Results go to standard output, all else to standard error."""

from __future__ import annotations

import codecs
import dataclasses
import io
import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from unfed.errors import RefusedError

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress, TaskID

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_ASCII_SIGNS = {"→": "->", "–": "-", "−": "-", "×": "x", "…": "...", "\N{REPLACEMENT CHARACTER}": "?"}
_SPELL_OUT = "unfed-spell-out"


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    """For a character that the console lacks: a sign's ASCII form, or an escape, which keeps names apart."""
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    return _ASCII_SIGNS.get(character, ascii(character)[1:-1]), error.start + 1


codecs.register_error(_SPELL_OUT, _spell_out)


def tolerate_any_encoding() -> None:
    """Keep a console that is not UTF-8 from ending a command whose work is done."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_SPELL_OUT)


def nearby(path: str | Path) -> Path:
    """From the working folder, if it lies in there."""
    try:
        return Path(path).relative_to(Path.cwd())
    except ValueError, OSError:
        return Path(path)


def print_aside(text: str) -> None:
    print(_printable(text), file=sys.stderr, flush=True)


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
        self.close()
        if style is None:
            print(_printable(text), file=sys.stderr if self.as_json else sys.stdout, flush=True)
        else:
            self._console.print(_printable(text), style=style, soft_wrap=True)

    def hint(self, text: str) -> None:
        """What to do next. A program that asked for JSON has no use for it."""
        if not self.as_json:
            self.say(text)

    def notes(self, notes: Iterable[str]) -> None:
        for note in notes:
            self.say(f"Note: {note}", "yellow")

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        from rich import box
        from rich.table import Table

        self.close()
        rows, table = list(rows), Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for at, heading in enumerate(headings):
            numeric = any(isinstance(row[at], int | float) for row in rows)
            table.add_column(self._cell(heading), justify="right" if numeric else "left", overflow="fold")
        for row in rows:
            table.add_row(*map(self._cell, row))
        self._console.print(table)

    def result[T](self, value: T, show: Callable[[Terminal, T], None] | str) -> None:
        """Print `value` as JSON, or for people by `show`: a function, or the sentence itself."""
        self.close()
        if self.as_json:
            print(json.dumps(plain(value)))
        elif isinstance(show, str):
            self.say(show)
        else:
            show(self, value)

    def error(self, message: str, details: dict[str, Any]) -> None:
        self.close()
        print_aside(message)
        if self.as_json:
            print(json.dumps(details | {"error": message}))

    def confirm(self, question: str, yes: bool) -> bool:
        if not yes and not sys.stdin.isatty():
            raise RefusedError("Nothing was changed: there is no terminal to ask at. Pass --yes to go ahead.")
        return yes or typer.confirm(question, err=True)

    def progress(self, what: str, done: int, total: int) -> None:
        if not sys.stderr.isatty():
            step = (what, 4 * done // max(total, 1))
            if total > 1 and done and step != self._last_step and step[1]:
                print_aside(f"{what}: {done}/{total}")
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
            self.close()

    def close(self) -> None:
        """Take the progress bar off the screen."""
        if self._bar is not None:
            self._bar[0].stop()
            self._bar = None

    def _cell(self, value: object) -> str:
        """Spelt as the console will show it, so that the columns line up."""
        encoding = self._console.encoding
        return _printable(_formatted(value)).encode(encoding, _SPELL_OUT).decode(encoding)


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


def timestamp(entry: dict[str, Any]) -> str:
    return str(entry["time"][:19].replace("T", " "))


def _formatted(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3f}"
    return "–" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def _printable(text: str) -> str:
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)
