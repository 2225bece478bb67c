"""`jctr tune`."""

from typing import Annotated

import typer

from jctr.api import inheritance
from jctr.api.config_files import parse_overrides
from jctr.api.search import tune as search
from jctr.cli.train import ConfigName, Overrides, report, with_folder


def tune(
    config: ConfigName,
    overrides: Overrides = None,
    trials: Annotated[int, typer.Option(min=1, help="How many to try, in all.")] = 20,
    ensemble: Annotated[int, typer.Option(min=1, help="How many of the best to average.")] = 4,
) -> None:
    """Search for the best settings, or resume the search in `output`, and save an ensemble."""
    with with_folder(inheritance.settled(config, parse_overrides(overrides or ()))) as settings:
        report(search.tune(settings, trials=trials, ensemble=ensemble))
