"""`jctr train`."""

import contextlib
from typing import Annotated

import numpy as np
import typer

from jctr import _fit, _run_folder
from jctr._config_files import load_config, parse_overrides
from jctr._console import is_primary, note
from jctr.routing.processes import from_all_processes
from jctr.training.display import describe_metrics

ConfigName = Annotated[str, typer.Argument(help="A YAML or JSON file, or demo, criteo or avazu.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(help="Changes to the config, such as train.epochs=3.", metavar="[KEY=VALUE]..."),
]


def train(config: ConfigName, overrides: Overrides = None) -> None:
    """Train a model, or resume the run in `output`."""
    settings = load_config(config, parse_overrides(overrides or ()))
    _fit.join_job(settings)
    made = None
    if settings.output is None:
        made = _run_folder.new_folder(settings.model.name) if is_primary() else None
        settings = settings.model_copy(update={"output": _from_primary(str(made))})
        note(f"Writing to {settings.output}")
    try:
        run = _fit.fit(settings)
    finally:
        if made:
            with contextlib.suppress(OSError):
                made.rmdir()  # goes only if the run failed before writing anything
                made.parent.rmdir()
    if is_primary():
        for split, metrics in run.metrics.items():
            print(f"{split:5}  {describe_metrics(metrics)}")
        if run.folder:
            print(f"saved  {run.folder}")


def _from_primary(text: str) -> str:
    """The first process's text, in every process."""
    return (
        from_all_processes(np.frombuffer(text.encode().ljust(4096), np.uint8))[0]
        .tobytes()
        .decode()
        .rstrip()
    )
