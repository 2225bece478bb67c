"""`jctr train`."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import typer

from jctr._util.console import is_primary, note
from jctr.api import inheritance, run_folder
from jctr.api.config_files import load_config, parse_overrides
from jctr.api.fit import fit
from jctr.api.prepare import join_job
from jctr.api.run import Run
from jctr.config import Config
from jctr.hugectr import training as hugectr
from jctr.routing.launchers import JOB_KEYS
from jctr.routing.processes import objects_of_all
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
        config = config.model_copy(update={"output": objects_of_all(str(made))[0]})
        note(f"Writing to {config.output}")
    try:
        yield config
    finally:
        if made:
            with contextlib.suppress(OSError):
                made.rmdir()  # goes only if the run failed before writing anything
                made.parent.rmdir()


def joined(overrides: Sequence[str] | None) -> dict[str, Any]:
    """Joins any job that a launcher or the overrides name, and gives the other overrides."""
    parsed = parse_overrides(overrides or ())
    of_job = {key: parsed.pop(key) for key in JOB_KEYS if key in parsed}
    join_job(load_config({"features": {"label": "unread"}}, of_job))
    return parsed
