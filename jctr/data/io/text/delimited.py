"""CSV, TSV and their kin."""

import dataclasses
import functools
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jctr.data.config import DataConfig
from jctr.data.io import bare_text, base, cells, lines
from jctr.data.io.block import Block
from jctr.data.io.text import layout, lookalikes, quotes
from jctr.data.io.text.layout import Layout
from jctr.data.io.text.numerals import Marks
from jctr.errors import Error

_HEAD_BYTES, _SAMPLE_BYTES = 1 << 20, 128 << 10
_SPARE = [bytes([code]) for code in (*range(0x1F, 0x0D, -1), *range(1, 9))]
_BLANK = rb"(?<![^\r\n])(?: +|---[-+]*+(?: *?%b *-[-+]*+)*+ *)(?![^\r\n])"
"""A line of spaces, or a rule such as `---` or `---,---`."""
_ESCAPED = re.compile(rb'(?<![^\t\r\n])"[^"\t\r\n]*+(""[^"\t\r\n]*+)++"(?![^\t\r\n])')


@dataclasses.dataclass(frozen=True)
class _Written(Block):
    """Cells as a file spells them."""

    marks: Marks = dataclasses.field(kw_only=True)

    def numerals(self, name: str) -> pa.Array:
        return self.marks.respelt(name, self.column(name))


@dataclasses.dataclass(frozen=True)
class _Bare(_Written, bare_text.Cells):
    def numbers(self, columns: Sequence[cells.Column]) -> np.ndarray:
        """The quick loop knows only plain numbers."""
        return super().numbers(columns) if self.marks.are_plain else Block.numbers(self, columns)


def open_text(path: str, config: DataConfig, label: str, is_label: layout.IsLabel) -> base.File:
    head = lines.head(path, config.skip_lines, size=min(lines.CHUNK_BYTES, _HEAD_BYTES))
    lookalikes.refuse(head, config, label)
    found = layout.detect(head, config, label, is_label)
    try:
        parts = _index(path, found, config, None)
    except quotes.StrayQuote as stray:
        if found.delimiter != "\t" or config.quoted:
            raise
        # Most TSVs are written with no quoting, and this one has shown itself to be so.
        config = config.model_copy(update={"quoted": False})
        found = layout.detect(head, config, label, is_label)
        parts = _index(path, found, config, str(stray))
    return base.File(path, found.columns, parts, *base.digests(path), found.hint)


def _index(
    path: str, found: Layout, config: DataConfig, stray: str | None
) -> tuple[base.Part, ...]:
    """`stray` is the fault that the file would have if it were quoted."""
    quoting = quotes.syntax(found.delimiter, len(found.columns), stated=bool(config.quoted))
    syntax = quoting if found.quoted else lines.PLAIN
    if len(found.columns) > 1:
        blank = _BLANK % re.escape(found.delimiter.encode())
        syntax = dataclasses.replace(syntax, blank=re.compile(blank))
    usual = None if found.delimiter == ";" else "."
    marks = Marks(config.decimal, usual, functools.partial(_sample, path, found, syntax))

    def read(chunk: lines.Lines, rows: int, names: Sequence[str]) -> Block:
        if stray and b'""' in chunk.data and _ESCAPED.search(chunk.data):
            raise Error(f"{stray} Other cells of the file look quoted.")
        return parse(found, marks, chunk, rows, names)

    return lines.index(path, found.skip, read, syntax)


def _sample(path: str, found: Layout, syntax: lines.Syntax) -> dict[str, pa.Array]:
    """The first rows' columns, if they can show that the decimal mark isn't the usual one."""
    chunk = lines.head(path, found.skip, syntax, _SAMPLE_BYTES)
    if found.delimiter != ";" and (b'"' if found.delimiter == "," else b",") not in chunk.data:
        return {}
    table = _table(found, chunk, range(len(found.columns)))
    named = zip(map(base.plain, found.columns), table.columns, strict=True)
    return {name: column.combine_chunks() for name, column in named}


def parse(
    found: Layout, marks: Marks, chunk: lines.Lines, rows: int, names: Sequence[str]
) -> Block:
    columns = found.columns
    if len(columns) == 1 and b"" in (chunk.masked or chunk.data).splitlines():
        raise Error(
            f"{chunk.path}, line {_first_blank(chunk)}: in a file of one column, a blank line may "
            'be a missing value. Write "" if it is, or else remove the line.'
        )
    positions = base.find_columns(chunk.path, columns, names)
    by_name = dict(zip(names, positions, strict=True))
    bare = bare_text.parse(*_with_one_byte(found, chunk), (rows, len(columns)), by_name)
    if bare is not None:
        return _Bare(**vars(bare), marks=marks)
    if len(table := _table(found, chunk, positions)) != rows:
        raise _malformed(found, chunk)
    return _Written(table.rename_columns(names), chunk.locate, marks=marks)


def _with_one_byte(found: Layout, chunk: lines.Lines) -> tuple[lines.Lines, str]:
    """Both parsers take a delimiter of one byte, so one that isn't in use stands in for more."""
    if len(delimiter := found.delimiter.encode()) == 1:
        return chunk, found.delimiter
    if (spare := next((byte for byte in _SPARE if byte not in chunk.data), None)) is None:
        raise Error(f"{chunk.path} is not UTF-8 text. Save it as UTF-8, or set data.format.")
    data = chunk.data.replace(delimiter, spare)
    return lines.Lines(chunk.path, data, chunk.first_line), spare.decode()


def _table(found: Layout, chunk: lines.Lines, positions: Sequence[int]) -> pa.Table:
    # Columns go by position, since those that aren't wanted may share a name.
    wanted = list(map(str, positions))
    text, delimiter = _with_one_byte(found, chunk)
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(text.data),
            pyarrow.csv.ReadOptions(
                column_names=[str(at) for at in range(len(found.columns))],
                block_size=len(text.data) + 1,
                use_threads=False,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                quote_char='"' if found.quoted else False,
                newlines_in_values=bool(chunk.masked),
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=wanted, column_types=dict.fromkeys(wanted, pa.large_binary())
            ),
        )
    except pa.ArrowInvalid:
        raise _malformed(found, chunk) from None
    if text is chunk or b'"' not in chunk.data:
        return table
    restored = [pc.replace_substring(c, delimiter, found.delimiter) for c in table.columns]
    return pa.table(restored, names=wanted)


def _first_blank(chunk: lines.Lines) -> int:
    expected = chunk.first_line
    for number, row in chunk.numbered():
        if number != expected:
            break
        expected += 1 + lines.breaks(row)
    return expected


def _malformed(found: Layout, chunk: lines.Lines) -> Error:
    """Finds the row that Arrow refused."""
    for number, row in chunk.numbered():
        count = len(layout.fields(row, found.delimiter, found.quoted))
        base.check_width(f"{chunk.path}, line {number}", count)
        if count != len(found.columns):
            as_text = " Quotes were read as text: see data.quoted." * (not found.quoted)
            return Error(
                f"{chunk.path}, line {number}: {count} fields where {len(found.columns)} were "
                f"expected, split at {found.delimiter!r}. Mend the line, quote values that hold "
                f"the delimiter, or set data.delimiter or data.columns.{as_text}"
            )
    return lines.changed(chunk.path)
