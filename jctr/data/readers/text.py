"""CSV, TSV and their kin."""

import csv
import functools
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.csv

from jctr.data.block import Block
from jctr.data.config import DataConfig
from jctr.data.readers import base, lines
from jctr.errors import Error

_DELIMITERS = "\t,;|"
_HINT = (
    " The names were read from line {}. If the file has no header, list them in data.columns;"
    " if a title comes first, set data.skip_lines."
)


def open_text(path: str, config: DataConfig, label: str) -> base.File:
    """Opens delimited text. The first line is a header unless `config.columns` names them."""
    number, first = next(lines.head(path, config.skip_lines).numbered())
    if b"\0" in first:
        raise Error(f"{path} is not UTF-8 text. Save it as UTF-8, or set data.format.")
    delimiter = config.delimiter or _delimiter(first, config.columns)
    fields = _fields(first, delimiter)
    if config.columns is None or _is_header(fields, config.columns):
        columns, skip, hint = tuple(fields), number, _HINT.format(number)
    else:
        columns, skip, hint = config.columns, config.skip_lines, " See data.columns."
        if len(fields) == len(columns) - 1 and label in columns:
            columns = tuple(name for name in columns if name != label)  # a file to be scored
            hint = f" Line {number} has one field fewer than data.columns names."
    parts = lines.index(path, skip, functools.partial(_parse, columns, delimiter))
    return base.File(path, columns, parts, functools.partial(base.fingerprint, path), hint)


def _fields(line: bytes, delimiter: str) -> list[str]:
    try:
        fields = next(csv.reader([line.decode(errors="replace")], delimiter=delimiter))
    except csv.Error:  # a field beyond the module's size limit
        fields = line.decode(errors="replace").split(delimiter)
    return [field.strip() for field in fields]


def _delimiter(line: bytes, columns: Sequence[str] | None) -> str:
    """The delimiter that gives as many fields as there are `columns`, or else the most."""

    def merit(delimiter: str) -> tuple[bool, int]:
        count = len(_fields(line, delimiter))
        return columns is not None and count == len(columns), count

    return max(_DELIMITERS, key=merit)


def _is_header(fields: Sequence[str], columns: Sequence[str]) -> bool:
    named = set(map(base.plain, fields)) & set(map(base.plain, columns))
    return 2 * len(named) > len(columns)


def _parse(
    columns: Sequence[str], delimiter: str, chunk: lines.Lines, rows: int, names: Sequence[str]
) -> Block:
    if len(columns) == 1 and b"" in (every := chunk.data.splitlines()):
        raise Error(
            f"{chunk.path}, line {chunk.first_line + every.index(b'')}: in a file of one column, a "
            'blank line may be a missing value. Write "" if it is, or else remove the line.'
        )
    # Columns go by position, since those that aren't wanted may share a name.
    wanted = [str(at) for at in base.find_columns(chunk.path, columns, names)]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(chunk.data),
            pyarrow.csv.ReadOptions(
                column_names=[str(at) for at in range(len(columns))],
                block_size=len(chunk.data) + 1,
                use_threads=False,
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter),
            pyarrow.csv.ConvertOptions(
                include_columns=wanted, column_types=dict.fromkeys(wanted, pa.large_binary())
            ),
        )
    except pa.ArrowInvalid:
        table = None
    # Arrow takes the end of the data for a closing quote, which would hide a cut-off file.
    if table is None or len(table) != rows or _leaves_quote_open(chunk.last(), delimiter):
        raise _malformed(chunk, delimiter, len(columns))
    return Block(table.rename_columns(names), chunk.locate)


def _leaves_quote_open(line: bytes, delimiter: str) -> bool:
    """A field added to a line stays apart unless a quote was left open."""
    return b'"' in line and _fields(line + delimiter.encode() + b"end", delimiter)[-1] != "end"


def _malformed(chunk: lines.Lines, delimiter: str, expected: int) -> Error:
    """Finds the line that Arrow refused, or that it joined to the next."""
    for number, line in chunk.numbered():
        if _leaves_quote_open(line, delimiter):
            return Error(
                f"{chunk.path}, line {number}: a quote is left open. Close it, and remove any "
                "line break from inside the value."
            )
        if (count := len(_fields(line, delimiter))) != expected:
            return Error(
                f"{chunk.path}, line {number}: {count} fields where {expected} were "
                f"expected, split at {delimiter!r}. Mend the line, quote values that hold the "
                "delimiter, or set data.delimiter or data.columns."
            )
    return lines.changed(chunk.path)
