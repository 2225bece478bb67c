"""`jctr export`."""

from pathlib import Path
from typing import Annotated

import typer

from jctr._util.paths import user_path
from jctr.api.config_files import parse_overrides
from jctr.api.run import load_run
from jctr.cli.train import Overrides
from jctr.serving.export import check_request


def export(
    run: Annotated[Path, typer.Argument(help="A run's folder.")],
    folder: Annotated[Path, typer.Argument(help="A new folder, or an export to replace.")],
    overrides: Overrides = None,
    form: Annotated[str, typer.Option("--format", help="jax or tensorflow.")] = "jax",
) -> None:
    """Write a run's best model as a folder that scores raw rows without the training code."""
    check_request(folder := user_path(folder), form)
    model = load_run(run, overrides=parse_overrides(overrides or ()))
    print(model.export(folder, format=form))  # type: ignore[arg-type]
