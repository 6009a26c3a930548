"""What every command has in common: `--json`, `--verbose`, and turning an error into an exit status."""

import inspect
import logging
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import wraps
from typing import Annotated, Any, NoReturn

import typer

from unfed import __version__
from unfed.cli.terminal import Terminal, plain, print_aside
from unfed.errors import StoppedError, UnfedError

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Log each step to standard error.")]

logger = logging.getLogger(__name__)


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Make a Typer command of a function whose first argument is the `Terminal`."""

    @wraps(function)
    def run(as_json: bool, verbose: bool, **options: Any) -> None:
        with verbose_log() if verbose else _showing_warnings(), closing(Terminal(as_json)) as screen:
            # The options' values are left out: an id may have been typed in place of a file's name.
            logger.info("unfed %s on Python %s: %s", __version__, sys.version.split()[0], function.__name__)
            start = time.perf_counter()
            with _reporting_errors(screen):
                function(screen, **options)
            logger.info("Finished in %.2f s", time.perf_counter() - start)

    _, *own = inspect.signature(function, eval_str=True).parameters.values()
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=False, annotation=option)
        for name, option in (("as_json", Json), ("verbose", Verbose))
    ]
    run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    return run


class _LogToStderr(logging.Handler):
    """A `StreamHandler` would keep the stream, which a progress bar replaces while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        print_aside(self.format(record))


_HANDLER = _LogToStderr()
_HANDLER.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))


@contextmanager
def _showing_warnings() -> Iterator[None]:
    """Such as that a sum waits for a site. The verbose log has them already."""
    package, handler = logging.getLogger("unfed"), _LogToStderr(logging.WARNING)
    if _HANDLER not in package.handlers:
        package.addHandler(handler)
    try:
        yield
    finally:
        package.removeHandler(handler)


@contextmanager
def verbose_log() -> Iterator[None]:
    """Send the package's log to standard error alone, whatever handlers a library gives the root logger."""
    package = logging.getLogger("unfed")
    level, propagate = package.level, package.propagate
    package.addHandler(_HANDLER)
    package.setLevel(logging.DEBUG)
    package.propagate = False
    try:
        yield
    finally:
        package.removeHandler(_HANDLER)
        package.setLevel(level)
        package.propagate = propagate


@contextmanager
def _reporting_errors(screen: Terminal) -> Iterator[None]:
    """Turn what a user can put right into one message and an exit status."""

    def fail(error: BaseException, message: str, status: int) -> NoReturn:
        # Not the whole traceback: the library's error behind this one may quote a cell.
        place = traceback.extract_tb(error.__traceback__)[-1]
        logger.info("%s at %s:%s; exit status %d", type(error).__name__, place.filename, place.lineno, status)
        screen.error(message, plain(error.erasure) if isinstance(error, StoppedError) else {})
        raise typer.Exit(status)

    try:
        yield
    except UnfedError as error:
        fail(error, str(error), error.exit_status)
    except BrokenPipeError:
        raise
    except OSError as error:
        file = f": {error.filename}" if error.filename else ""
        fail(error, f"{error.strerror or error}{file}. Put that right and run the command again.", 1)
    except (KeyboardInterrupt, typer.Abort) as error:
        fail(error, "Interrupted. Run the command again to go on.", 130)
