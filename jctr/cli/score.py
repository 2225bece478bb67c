"""`jctr evaluate` and `jctr predict`."""

import itertools
import json
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow as pa
import typer

from jctr._config_files import parse_overrides
from jctr._console import note
from jctr.cli.train import Overrides
from jctr.data import readers
from jctr.data.writers import write_tables
from jctr.errors import Error
from jctr.run import load, stream_predictions
from jctr.training.display import describe_metrics, describe_unseen

RunFolder = Annotated[Path, typer.Argument(help="A run's folder.")]
DataPath = Annotated[str, typer.Argument(help="A file, folder or glob.")]


def evaluate(
    run: RunFolder,
    file: DataPath,
    overrides: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score labelled rows with a run's best model."""
    metrics = load(run, overrides=parse_overrides(overrides or ())).evaluate(file)
    if metrics["unseen"]:
        note(describe_unseen(metrics["unseen"]))
    print(
        json.dumps(metrics) if as_json else f"{describe_metrics(metrics)}  rows {metrics['rows']:,}"
    )


def predict(
    run: RunFolder,
    file: DataPath,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .csv, .tsv or .parquet file.")],
    overrides: Overrides = None,
) -> None:
    """Write a `probability` for each row, in order. No label is needed."""
    if readers.format_of(output.name) not in ("text", "parquet"):
        raise Error(f"--output is {output}. Name a .csv, .tsv or .parquet file.")
    if output.exists() and any(
        output.samefile(p) for p in readers.expand(file) if Path(p).exists()
    ):
        raise Error(f"--output is {output}, which is also the input. Name another file.")
    model = load(run, overrides=parse_overrides(overrides or ()))
    batches = itertools.chain([np.zeros(0)], stream_predictions(model, file))
    write_tables(output, (pa.table({"probability": batch}) for batch in batches))
    note(f"Wrote {output}")
