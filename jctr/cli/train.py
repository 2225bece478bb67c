"""`jctr train`."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
import typer

from jctr._util.console import is_primary, note
from jctr.api import inheritance, run_folder
from jctr.api.config_files import parse_overrides
from jctr.api.fit import fit
from jctr.api.prepare import join_job
from jctr.api.run import Run
from jctr.config import Config
from jctr.hugectr import training as hugectr
from jctr.routing.processes import from_all_processes
from jctr.training.callbacks.progress_log import describe_metrics

ConfigName = Annotated[str, typer.Argument(help="A config file, or demo, criteo or avazu.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(help="Changes to the config, such as train.epochs=3.", metavar="[KEY=VALUE]..."),
]


def train(config: ConfigName, overrides: Overrides = None) -> None:
    """Train a model, or resume the run in `output`."""
    if hugectr.is_hugectr(config):
        run = train_hugectr(config, overrides or ())
    else:
        settings = inheritance.settled(config, parse_overrides(overrides or ()), resuming=True)
        with with_folder(settings) as settings:
            run = fit(settings)
    report(run)


def report(run: Run) -> None:
    if is_primary():
        for split, metrics in run.metrics.items():
            print(f"{split:5}  {describe_metrics(metrics)}")
        if run.folder:
            print(f"saved  {run.folder}")


def train_hugectr(path: str, overrides: Sequence[str]) -> Run:
    job = hugectr.load(path, parse_overrides(overrides))
    with with_folder(job.native) as settings:
        return hugectr.train(dataclasses.replace(job, native=settings))


@contextlib.contextmanager
def with_folder(config: Config) -> Iterator[Config]:
    """Joins the job, and yields `config` with a new folder under `runs/` if it names none."""
    join_job(config)
    made = None
    if config.output is None:
        made = run_folder.new_folder(config.model.name) if is_primary() else None
        config = config.model_copy(update={"output": _from_primary(str(made))})
        note(f"Writing to {config.output}")
    try:
        yield config
    finally:
        if made:
            with contextlib.suppress(OSError):
                made.rmdir()  # goes only if the run failed before writing anything
                made.parent.rmdir()


def _from_primary(text: str) -> str:
    """The first process's text, in every process."""
    return (
        from_all_processes(np.frombuffer(text.encode().ljust(4096), np.uint8))[0]
        .tobytes()
        .decode()
        .rstrip()
    )
