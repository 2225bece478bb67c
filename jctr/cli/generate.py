"""`jctr generate`."""

from pathlib import Path
from typing import Annotated

import typer

from jctr._util.console import note
from jctr._util.paths import user_path
from jctr.data import synthetic
from jctr.data.config import Synthetic
from jctr.data.features.config import MAX_TABLE_ROWS
from jctr.data.io import readers
from jctr.data.io.writers import write_tables
from jctr.errors import Error, show

_DEFAULT = Synthetic()


def generate(
    output: Annotated[
        Path, typer.Argument(help="A .csv or .tsv (also .gz), .parquet, or Raw .bin file.")
    ],
    rows: Annotated[int, typer.Option(min=1, help="How many rows.")] = _DEFAULT.rows,
    seed: Annotated[
        int, typer.Option(min=0, help="Other seeds draw other rows of one population.")
    ] = 0,
    dense: Annotated[int, typer.Option(min=0, help="How many numeric columns.")] = _DEFAULT.dense,
    sizes: Annotated[
        str, typer.Option(help="How many ids each categorical column has.")
    ] = ",".join(map(str, _DEFAULT.sizes)),
    header: Annotated[bool, typer.Option(help="Start a text file with the columns' names.")] = True,
    truth: Annotated[bool, typer.Option(help=f"Add the column {synthetic.TRUTH}.")] = False,
) -> None:
    """Write synthetic clicks, with power-law ids and planted interactions."""
    counts = [size.strip() for size in sizes.split(",")] if sizes else []
    if not all(size.isdecimal() and 0 < int(size) <= MAX_TABLE_ROWS for size in counts):
        raise Error(
            f"--sizes is {show(sizes)}. List numbers from 1 to {MAX_TABLE_ROWS}, as in 1000,50,8."
        )
    raw = readers.format_of(output.name) == "raw"
    if truth and raw:
        raise Error("A Raw file has no room for --truth. Write .csv or .parquet.")
    if (output := user_path(output)).exists():
        raise Error(f"{output} already exists. Remove it, or name another file.")
    tables = synthetic.chunks(
        Synthetic(rows=rows, seed=seed, dense=dense, sizes=tuple(map(int, counts)))
    )
    write_tables(
        output, (t if truth else t.drop_columns(synthetic.TRUTH) for t in tables), header=header
    )
    note(f"Wrote {rows:,} rows to {output}")
    if raw:  # the file doesn't record its layout, and may divide evenly into another
        note(f"Read it with data.raw.dense={dense} data.raw.slots={len(counts)}")
