"""The commands, by name."""

from typing import Annotated

import typer

from jctr._version import __version__
from jctr.cli import convert, export, generate, ids, inspect, routes, score, serve, train, tune

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    train.train,
    tune.tune,
    inspect.inspect,
    score.evaluate,
    score.predict,
    export.export,
    serve.serve,
    generate.generate,
    convert.convert,
    routes.routes,
):
    app.command()(_command)
app.add_typer(ids.app, name="ids")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"jctr {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Trains click-through-rate models."""
