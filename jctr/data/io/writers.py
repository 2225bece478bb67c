"""Writes a stream of tables to one file, in the format that its suffix names."""

import csv
import io
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from jctr._util.atomic import atomic_file
from jctr.data.io import readers
from jctr.data.io.lines import COMPRESSED
from jctr.errors import Error

_FORMULA = r"^\s*[-+=@]"
_NUMBER = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"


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
            if header:
                stream.write(_header(first.column_names, delimiter))
            tables = map(_without_formulas, tables)
            options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter)
            writer = pyarrow.csv.CSVWriter(stream, first.schema, write_options=options)
        with writer:
            for table in tables:
                writer.write_table(table)


def _header(names: Sequence[str], delimiter: str) -> bytes:
    """Quotes only the names that need it, where Arrow would quote every one."""
    line = io.StringIO()
    csv.writer(line, delimiter=delimiter).writerow(_as_plain_text(pa.array(names)).to_pylist())
    return f"{line.getvalue()[:-2]}\n".encode()


def _without_formulas(table: pa.Table) -> pa.Table:
    texts = pa.string(), pa.large_string()
    columns = [_as_plain_text(c) if c.type in texts else c for c in table.columns]
    return pa.table(columns, schema=table.schema)


def _as_plain_text(words: pa.Array) -> pa.Array:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    starts = pc.match_substring_regex(words, _FORMULA)
    if not pc.any(starts).as_py():
        return words
    formulas = pc.and_not(starts, pc.match_substring_regex(words, _NUMBER))
    return pc.if_else(formulas, pc.utf8_replace_slice(words, 0, 0, "'"), words)
