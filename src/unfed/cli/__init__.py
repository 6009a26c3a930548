"""The command line: each command parses, calls `Project`, and prints."""

import gc
from typing import Annotated

import typer

from unfed import __version__
from unfed.cli import demo, deploy, erasing, evaluating, evidence, preparing, publishing, refreshing, training
from unfed.cli.command import Verbose, verbose_log
from unfed.cli.terminal import tolerate_any_encoding

app = typer.Typer(
    help="Federated learning that you can take back.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # its tracebacks can show local variables, and so rows
)
for command in (
    demo.demo,
    preparing.split,
    preparing.init,
    preparing.join,
    training.train,
    refreshing.refresh,
    training.predict,
    evaluating.evaluate,
    erasing.forget,
    erasing.withdraw,
    erasing.repair,
    erasing.redefine,
    erasing.compare,
    publishing.report,
    publishing.export,
    evidence.log,
    evidence.verify,
):
    app.command()(command)
app.add_typer(publishing.data, name="data")
app.add_typer(deploy.app, name="deploy")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"unfed {__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    context: typer.Context,
    verbose: Verbose = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    if verbose:
        context.with_resource(verbose_log())


def main() -> None:
    tolerate_any_encoding()
    # Importing PyTorch makes some 200,000 objects that live for good. Searching them for cycles, again
    # and again and once more at exit, would take a third of a short command's time.
    gc.set_threshold(50_000)
    try:
        app(prog_name="unfed")
    finally:
        gc.freeze()
