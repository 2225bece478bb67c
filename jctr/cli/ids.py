"""`jctr ids count`, `erase` and `export`."""

from pathlib import Path
from typing import Annotated, Any

import jax.numpy as jnp
import typer

from jctr import dynamic
from jctr._util.console import note
from jctr._util.paths import user_path
from jctr.api.config_files import parse_overrides
from jctr.api.run import Run, load_run
from jctr.cli._columns import aligned
from jctr.cli.train import Overrides
from jctr.data.io import readers
from jctr.data.io.writers import write_tables
from jctr.errors import Error

app = typer.Typer(no_args_is_help=True, help="Look after a run's dynamic tables.")

Folder = Annotated[Path, typer.Argument(help="A run's folder.")]
TableName = Annotated[str | None, typer.Option(help="Only this table.")]
Stale = Annotated[
    int | None, typer.Option(min=0, help="Only ids absent from that many last steps.")
]
Since = Annotated[int | None, typer.Option(min=0, help="Only ids trained after this step.")]
Norm = Annotated[float | None, typer.Option(min=0, help="Only rows whose length is at most this.")]


@app.command()
def count(
    run: Folder,
    overrides: Overrides = None,
    table: TableName = None,
    stale: Stale = None,
    since: Since = None,
    max_norm: Norm = None,
) -> None:
    """Count the ids that meet every condition."""
    model = _load(run, overrides)
    counts = dynamic.count(model, **_conditions(model, table, stale, since, max_norm))
    print(aligned(counts.items(), labels=1))


@app.command()
def erase(
    run: Folder,
    output: Annotated[Path, typer.Option("--output", "-o", help="A new folder.")],
    overrides: Overrides = None,
    table: TableName = None,
    stale: Stale = None,
    since: Since = None,
    max_norm: Norm = None,
) -> None:
    """Copy a run without the ids that meet every condition."""
    if stale is None and since is None and max_norm is None:
        raise Error("Nothing says which ids to erase. Give --stale, --since or --max-norm.")
    output, model = user_path(output), _load(run, overrides)
    left = dynamic.erase(model, output=output, **_conditions(model, table, stale, since, max_norm))
    held, kept = (sum(dynamic.count(each).values()) for each in (model, left))
    print(f"Erased {held - kept:,} of {held:,} ids, and wrote {output}")


@app.command()
def export(
    run: Folder,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .parquet file.")],
    overrides: Overrides = None,
    table: TableName = None,
    stale: Stale = None,
    since: Since = None,
    max_norm: Norm = None,
) -> None:
    """Write the keys and rows of the ids that meet every condition."""
    if readers.format_of((output := user_path(output)).name) != "parquet":
        raise Error(f"--output is {output}. Name a .parquet file.")
    model = _load(run, overrides)
    rows = dynamic.export(model, **_conditions(model, table, stale, since, max_norm))
    write_tables(output, [rows])
    note(f"Wrote {len(rows):,} ids, as of step {int(model.state.step):,}, to {output}")


def _load(folder: Path, overrides: list[str] | None) -> Run:
    return load_run(folder, overrides=parse_overrides(overrides or ()))


def _conditions(
    run: Run, table: str | None, stale: int | None, since: int | None, max_norm: float | None
) -> dict[str, Any]:
    def short(_key: Any, value: Any, _score: Any) -> Any:
        return jnp.linalg.norm(value) <= max_norm

    before = None if stale is None else int(run.state.step) - stale
    predicate = None if max_norm is None else short
    return {"predicate": predicate, "table": table, "since": since, "before": before}
