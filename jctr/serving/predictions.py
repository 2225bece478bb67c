"""Writes predictions to a file, beside columns kept from the input."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from jctr.data.features.schema import Target
from jctr.data.io import cells, readers
from jctr.data.io.block import Block
from jctr.data.io.source import Source
from jctr.data.io.writers import write_tables
from jctr.errors import Error
from jctr.metrics.labelled import predicted

PROBABILITY = "probability"


def names(targets: Sequence[Target]) -> list[str]:
    """The column of each label."""
    return [
        ("prediction" if own.regression else PROBABILITY) + f"_{own.name}" * (len(targets) > 1)
        for own in targets
    ]


def check(output: Path, source: Source, targets: Sequence[Target], keep: Sequence[str]) -> None:
    if readers.format_of(output.name) not in ("text", "parquet") or output.is_dir():
        raise Error(f"The output is {output}. Name a .csv, .tsv or .parquet file.")
    for name in (name for name in names(targets) if name in keep):
        raise Error(f"The output has its own column {name!r}. Rename the one to be kept.")
    source.require(keep)


def write(
    output: Path,
    source: Source,
    targets: Sequence[Target],
    logits: Iterator[np.ndarray],
    keep: Sequence[str],
) -> None:
    """Writes a chunk at a time. `logits` are those of the source's rows, in runs of any length."""
    as_text = readers.format_of(output.name) == "text"
    write_tables(output, _tables(source, targets, logits, keep, as_text=as_text))


def _tables(
    source: Source,
    targets: Sequence[Target],
    logits: Iterator[np.ndarray],
    keep: Sequence[str],
    *,
    as_text: bool,
) -> Iterator[pa.Table]:
    if not source.rows:
        empty = dict.fromkeys(keep, pa.array([], pa.large_string()))
        yield pa.table(empty | dict.fromkeys(names(targets), np.zeros(0)))
        return
    read = functools.partial(_kept, keep, _types(source, keep, as_text))
    kept = source.map(read, keep) if keep else ({} for _ in source.chunks)
    held = np.zeros((0, len(targets)), np.float32)
    for chunk, columns in zip(source.chunks, kept, strict=True):
        runs, count = [held], len(held)
        while count < chunk.rows:
            runs.append(next(logits))
            count += len(runs[-1])
        own, held = np.split(np.concatenate(runs), [chunk.rows])
        yield pa.table(columns | dict(zip(names(targets), predicted(targets, own).T, strict=True)))


def _types(source: Source, keep: Sequence[str], as_text: bool) -> list[pa.DataType]:
    """Parquet keeps the types of the first file. A text file's columns, read as bytes, are text."""
    if as_text or not keep:
        return [pa.large_string()] * len(keep)
    first = source.first_block(keep)
    found = (first.column(name).type for name in keep)
    texts = pa.large_binary(), pa.null(), cells.WITH_DICTS
    return [pa.large_string() if kind in texts else kind for kind in found]


def _kept(
    names: Sequence[str], types: Sequence[pa.DataType], _: int, block: Block
) -> dict[str, pa.Array]:
    columns = {}
    for name, kind in zip(names, types, strict=True):
        try:
            columns[name] = (column := block.column(name)).cast(kind)
        except pa.ArrowException:
            wanted = "UTF-8 text" if kind == pa.large_string() else f"{kind}, as in the first file"
            raise Error(
                f"From {block.locate(0)} on, column {name!r} holds {column.type} values that "
                f"can't be kept as {wanted}. Write Parquet, a file for each input, or leave it out."
            ) from None
    return columns
