"""Writes a stream of tables to one file, in the format that its suffix names."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from jctr._atomic import atomic_file
from jctr.data import readers
from jctr.data.readers.lines import COMPRESSED
from jctr.errors import Error


def write_tables(path: Path, tables: Iterable[pa.Table], *, header: bool = True) -> None:
    """Writes at least one table, whole or not at all. Raw takes columns of int32 values."""
    form = readers.format_of(path.name)
    if form not in ("text", "parquet", "raw"):
        raise Error(f"{path}: jctr doesn't write {form}. Name it .csv, .tsv, .parquet or .bin.")
    if form != "text" and path.suffix in COMPRESSED:
        raise Error(f"{path}: only text can be written as {path.suffix}. Leave that suffix off.")
    first = next(tables := iter(tables))
    tables = itertools.chain([first], tables)
    with atomic_file(path) as temporary, pa.output_stream(str(temporary)) as stream:
        if form == "raw":
            for table in tables:
                words = [column.cast(pa.int32()).to_numpy() for column in table.columns]
                stream.write(np.stack(words, axis=1))
            return
        if form == "parquet":
            writer = pyarrow.parquet.ParquetWriter(stream, first.schema)
        else:
            delimiter = "\t" if ".tsv" in map(str.lower, path.suffixes) else ","
            if header:  # Arrow would quote every name
                stream.write(f"{delimiter.join(first.column_names)}\n".encode())
            options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter)
            writer = pyarrow.csv.CSVWriter(stream, first.schema, write_options=options)
        with writer:
            for table in tables:
                writer.write_table(table)
