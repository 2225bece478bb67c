"""The `jctr` command. Results go to stdout and progress to stderr; a mistake exits with 2."""

import atexit
import gc
from collections.abc import Sequence
from typing import Annotated

import typer

from jctr._version import __version__
from jctr.checkpoint import storage
from jctr.cli import convert, export, failure, generate, ids, inspect, routes, score, train
from jctr.errors import Error

__all__ = ["main"]

_app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    train.train,
    inspect.inspect,
    score.evaluate,
    score.predict,
    export.export,
    generate.generate,
    convert.convert,
    routes.routes,
):
    _app.command()(_command)
_app.add_typer(ids.app, name="ids")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"jctr {__version__}")
        raise typer.Exit


@_app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Trains click-through-rate models."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command and exits. Without `arguments`, it is the process's own."""
    if arguments is None:
        # Searching all that JAX has loaded for garbage takes over a second, mostly at the exit.
        gc.freeze()
        atexit.register(gc.freeze)
    storage.quieten()
    try:
        _app(arguments, prog_name="jctr")
    except Error as error:
        failure.report(error, 2)
