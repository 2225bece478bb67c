"""Reads the top of a delimited file for its delimiter, its columns and where its rows begin."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from jctr.data.config import DataConfig
from jctr.data.features.config import MAX_COLUMNS
from jctr.data.features.schema import Target
from jctr.data.io import base, lines
from jctr.errors import Error

_DELIMITERS = "\t", ",", ";", "|", "::"
_HEAD_ROWS = 50
_NUMBER = re.compile(r"[-+]?[\d.]+")
_LABEL = re.compile(r"[-+]?[01]([.,]0*)?|true|false|yes|no", re.IGNORECASE)
_FRACTION = re.compile(r"-?1([.,]0*)?|0|0?[.,]\d*|[\d.,]+[eE]-\d+")
_AMOUNT = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
_RULE = re.compile(rb"(?=.*(---|===))[-=+|:,;\t ]+")
_ROW = re.compile(rb'((?:(?<![^\t,;|:\r\n])"(?:[^"]++|"")*+"(?![^\t,;|:\r\n])|[^\r\n"]++|")++)')
"""A line, or several if a value is quoted across them, whatever the delimiter turns out to be."""
_HINT = (
    " The names were read from line {}. If the file has no header, list them in data.columns;"
    " if a title comes first, set data.skip_lines."
)

Head = Sequence[tuple[int, bytes]]
IsLabel = Callable[[str], object]
USUAL_LABEL: IsLabel = _LABEL.fullmatch


class Layout(NamedTuple):
    columns: tuple[str, ...]
    delimiter: str
    quoted: bool = True
    skip: int = 0
    """The lines above the first row."""
    hint: str = ""


def detect(chunk: lines.Lines, config: DataConfig, label: str, is_label: IsLabel) -> Layout:
    """A file has a header, perhaps under a title and over a rule, or else `config.columns`."""
    quoted = config.quoted is not False
    every = list(itertools.islice(_rows(chunk) if quoted else chunk.numbered(), _HEAD_ROWS))
    head = [row for row in every if not _RULE.fullmatch(row[1])] or every
    number, first = _under_title(head, config, label) or head[0]
    delimiter = _delimiter(first, config, label)
    found = fields(first, delimiter, quoted)
    if config.columns and len(found) < len(as_text := fields(first, delimiter, False)):
        # A quote that is text may have swallowed the rest of the first row.
        found = as_text if delimiter == "\t" and len(as_text) == len(config.columns) else found
    base.check_width(f"{chunk.path}, line {number}", len(found))
    if config.columns is None or _is_header(found, config.columns):
        below = (row for row in every if row[0] > number)
        rules = [at for at, _ in itertools.takewhile(lambda row: _RULE.fullmatch(row[1]), below)]
        skip = max(rules if len(found) > 1 else (), default=number + lines.breaks(first))
        return Layout(tuple(found), delimiter, quoted, skip, _HINT.format(number))
    columns, hint = config.columns, " See data.columns."
    if len(found) == len(columns) - 1 and label in columns:  # a file to be scored
        hint = f" Line {number} has one field fewer than data.columns names."
        rows = [fields(row, delimiter, quoted) for _, row in head]
        if _may_hold_label(rows, columns.index(label), is_label):
            raise Error(
                f"{chunk.path}, line {number}: one field fewer than data.columns names, and the "
                f"values in the place of {label!r} could be labels, so any column may be the one "
                "that is missing. Give the file a header, or list its own columns in data.columns."
            )
        columns = tuple(name for name in columns if name != label)
    return Layout(columns, delimiter, quoted, config.skip_lines, hint)


def like_labels(target: Target) -> IsLabel:
    """Tells whether a cell could be that label."""
    if target.regression or target.soft:
        return (_FRACTION if target.soft else _AMOUNT).fullmatch
    known = {word.lower() for words in target.classes or () for word in words}
    return (lambda cell: re.sub(r"\.0*$", "", cell.lower()) in known) if known else USUAL_LABEL


def fields(line: bytes, delimiter: str, quoted: bool = True) -> list[str]:
    """The fields of a row, or if its first MiB already has too many, those."""
    if len(line) > 1 << 20:
        first = fields(line[: 1 << 20], delimiter, quoted)
        if len(first) > MAX_COLUMNS + 1:
            return first
    text, single = line.decode(errors="replace"), delimiter if len(delimiter) == 1 else "\x1f"
    text, quote = text.replace(delimiter, single), '"' if quoted else None
    try:
        found = next(csv.reader([text], delimiter=single, quotechar=quote))
    except csv.Error:  # a field beyond the module's size limit, or a stray quote
        found = text.split(single, MAX_COLUMNS + 1)
    return [field.replace(single, delimiter).strip() for field in found]


def _rows(chunk: lines.Lines) -> Iterator[tuple[int, bytes]]:
    number, done = chunk.first_line, 0
    for match in _ROW.finditer(chunk.buffer):
        number, done = number + lines.breaks(chunk.buffer[done : match.start()]), match.start()
        yield number, match[0]


def _may_hold_label(rows: Sequence[Sequence[str]], at: int, is_label: IsLabel) -> bool:
    """Were another column missing, the label would be in its own place or in the one before."""
    places = ([row[n] for row in rows if 0 <= n < len(row)] for n in (at - 1, at))
    return any(sum(map(bool, map(is_label, cells))) > 0.9 * len(rows) for cells in places)


def _under_title(head: Head, config: DataConfig, label: str) -> tuple[int, bytes] | None:
    """The first line that is as wide as the rows without being padded out, if it can be a header.

    Columns are found by name, so a wrong choice ends in an error and not in a misreading.
    """
    for at, (number, line) in enumerate(head):
        delimiter = _delimiter(line, config, label)
        found = fields(line, delimiter)
        if len(found) > MAX_COLUMNS or (at == 0 and _names(found, label)):
            return None
        below = (fields(row, delimiter) for _, row in (*head[at + 1 : at + 2], head[-1]))
        padded = not found[-1] and 2 * found.count("") >= len(found)
        if len(found) > 1 and not padded and all(len(row) == len(found) for row in below):
            if config.columns is not None:
                return (number, line) if _is_header(found, config.columns) else None
            is_row = at + 1 == len(head) or any(map(_NUMBER.fullmatch, found))
            return None if is_row else (number, line)
    return None


def _delimiter(line: bytes, config: DataConfig, label: str) -> str:
    """The one stated, or that which gives as many fields as `config.columns`, or else the most."""

    def merit(delimiter: str) -> tuple[bool, bool, int]:
        found = fields(line, delimiter) if delimiter.encode() in line else [""]
        fits = config.columns is not None and len(found) == len(config.columns)
        return fits, _names(found[: MAX_COLUMNS + 1], label), len(found)

    return config.delimiter or max(_DELIMITERS, key=merit)


def _names(found: Sequence[str], label: str) -> bool:
    return len(found) > 1 and base.plain(label) in map(base.plain, found)


def _is_header(found: Sequence[str], columns: Sequence[str]) -> bool:
    named = set(map(base.plain, found)) & set(map(base.plain, columns))
    return 2 * len(named) > len(columns)
