"""`jctr export`."""

from pathlib import Path
from typing import Annotated

import typer

from jctr._util.console import is_primary
from jctr._util.paths import user_path
from jctr.api.run import load_run
from jctr.cli.train import Overrides, joined
from jctr.serving.export import check_request


def export(
    run: Annotated[Path, typer.Argument(help="A run's folder.")],
    folder: Annotated[Path, typer.Argument(help="A new folder, or an export to replace.")],
    overrides: Overrides = None,
    form: Annotated[str, typer.Option("--format", help="jax, onnx or tensorflow.")] = "jax",
    quantize: Annotated[str | None, typer.Option(help="int8, for smaller tables.")] = None,
    data: Annotated[
        list[str] | None,
        typer.Option(help="For ONNX, files that hold every text id, if not the training files."),
    ] = None,
) -> None:
    """Write a run's best model as a folder that scores raw rows without the training code."""
    check_request(folder := user_path(folder), form, quantize)
    model = load_run(run, overrides=joined(overrides))
    model.export(folder, format=form, quantize=quantize, data=data or None)  # type: ignore[arg-type]
    if is_primary():
        print(folder)
