"""CSV, TSV and their kin."""

import csv
import functools
import itertools
import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.csv

from jctr.data.config import DataConfig
from jctr.data.features.config import MAX_COLUMNS
from jctr.data.io import bare_text, base, lines
from jctr.data.io.block import Block
from jctr.errors import Error

_DELIMITERS = "\t,;|"
_HEAD_ROWS = 50
_NUMBER = re.compile(r"[-+]?[\d.]+")
_HINT = (
    " The names were read from line {}. If the file has no header, list them in data.columns;"
    " if a title comes first, set data.skip_lines."
)


def open_text(path: str, config: DataConfig, label: str) -> base.File:
    """Opens delimited text. It has a header, perhaps under a title, or else `config.columns`."""
    head = list(itertools.islice(lines.head(path, config.skip_lines).numbered(), _HEAD_ROWS))
    if b"\0" in head[0][1]:
        raise Error(f"{path} is not UTF-8 text. Save it as UTF-8, or set data.format.")
    number, first = _under_title(head, config, label) or head[0]
    delimiter = _delimiter(first, config)
    fields = _fields(first, delimiter)
    base.check_width(f"{path}, line {number}", len(fields))
    if config.columns is None or _is_header(fields, config.columns):
        columns, skip, hint = tuple(fields), number, _HINT.format(number)
    else:
        columns, skip, hint = config.columns, config.skip_lines, " See data.columns."
        if len(fields) == len(columns) - 1 and label in columns:
            columns = tuple(name for name in columns if name != label)  # a file to be scored
            hint = f" Line {number} has one field fewer than data.columns names."
    parts = lines.index(path, skip, functools.partial(_parse, columns, delimiter))
    return base.File(path, columns, parts, *base.digests(path), hint)


def _under_title(
    head: Sequence[tuple[int, bytes]], config: DataConfig, label: str
) -> tuple[int, bytes] | None:
    """The first line that is as wide as the rows without being padded out, if it can be a header.

    Columns are found by name, so a wrong choice ends in an error and not in a misreading.
    """
    for at, (number, line) in enumerate(head):
        delimiter = _delimiter(line, config)
        fields = _fields(line, delimiter)
        if len(fields) > MAX_COLUMNS or (
            at == 0 and len(fields) > 1 and base.plain(label) in map(base.plain, fields)
        ):
            return None
        below = (_fields(row, delimiter) for _, row in (*head[at + 1 : at + 2], head[-1]))
        padded = not fields[-1] and 2 * fields.count("") >= len(fields)
        if len(fields) > 1 and not padded and all(len(row) == len(fields) for row in below):
            if config.columns is not None:
                return (number, line) if _is_header(fields, config.columns) else None
            is_row = at + 1 == len(head) or any(map(_NUMBER.fullmatch, fields))
            return None if is_row else (number, line)
    return None


def _fields(line: bytes, delimiter: str) -> list[str]:
    """The fields of a line, or if its first MiB already has too many, those."""
    if len(line) > 1 << 20 and len(first := _fields(line[: 1 << 20], delimiter)) > MAX_COLUMNS + 1:
        return first
    try:
        fields = next(csv.reader([line.decode(errors="replace")], delimiter=delimiter))
    except csv.Error:  # a field beyond the module's size limit
        fields = line.decode(errors="replace").split(delimiter, MAX_COLUMNS + 1)
    return [field.strip() for field in fields]


def _delimiter(line: bytes, config: DataConfig) -> str:
    """The one stated, or that which gives as many fields as `config.columns`, or else the most."""

    def merit(delimiter: str) -> tuple[bool, int]:
        count = len(_fields(line, delimiter)) if delimiter.encode() in line else 1
        return config.columns is not None and count == len(config.columns), count

    return config.delimiter or max(_DELIMITERS, key=merit)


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
    positions = base.find_columns(chunk.path, columns, names)
    by_name = dict(zip(names, positions, strict=True))
    if (bare := bare_text.parse(chunk, delimiter, (rows, len(columns)), by_name)) is not None:
        return bare
    # Columns go by position, since those that aren't wanted may share a name.
    wanted = list(map(str, positions))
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
        count = len(_fields(line, delimiter))
        base.check_width(f"{chunk.path}, line {number}", count)
        if _leaves_quote_open(line, delimiter):
            return Error(
                f"{chunk.path}, line {number}: a quote is left open. Close it, and remove any "
                "line break from inside the value."
            )
        if count != expected:
            return Error(
                f"{chunk.path}, line {number}: {count} fields where {expected} were "
                f"expected, split at {delimiter!r}. Mend the line, quote values that hold the "
                "delimiter, or set data.delimiter or data.columns."
            )
    return lines.changed(chunk.path)
