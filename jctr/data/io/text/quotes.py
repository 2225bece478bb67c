"""Finds the rows of delimited text whose quoted values hold line breaks, and stray quotes."""

import re

import numpy as np
from numpy import uint64

from jctr._util.loops import compiled, matches, read_only
from jctr.data.io import lines
from jctr.data.io.lines import Lines
from jctr.errors import Error

_QUOTE, _MASK, _SEPARATOR = ord('"'), ord("_"), 0x1F
_DONE, _UNFINISHED, _STRAY, _CROWDED = range(4)
_NUMBER = re.compile(rb" *[-+]?[\d.]+ *")
_ON_ONE_LINE = re.compile(rb'"(?:[^"\r\n]|"")*+"')
_AS_TEXT = "or if quotes are part of this file's text, set data.quoted=false."


class StrayQuote(Error):
    """A quote that starts a cell, and that no CSV writer would have put there."""


def syntax(delimiter: str, columns: int, *, stated: bool) -> lines.Syntax:
    """Unless quoting is `stated`, two quotes around what look like rows are taken for strays, and
    in a TSV so is one that closes before its cell ends."""
    mark, strict = delimiter.encode(), delimiter == "\t" and not stated

    def join(chunk: Lines, final: bool) -> Lines:
        if len(mark) == 1 and _are_tidy(read_only(chunk.buffer), mark[0]):
            return chunk
        masked, separator = np.array(read_only(chunk.buffer)), mark[0]
        if len(mark) > 1:  # filled out so that every byte keeps its place
            filled = chunk.data.replace(mark, bytes([separator := _SEPARATOR]) * len(mark))
            masked = np.array(read_only(filled))
        crowd = len(masked) if stated or columns < 2 else (columns - 1) * len(mark)
        found, stop, inner = _CROWDED, 0, 0
        while found == _CROWDED:
            found, start, quote, stop, more = _mask(masked, stop, separator, crowd, strict)
            inner += more
            if found == _CROWDED and _are_rows(chunk.data[start:stop], mark, columns):
                raise StrayQuote(
                    f"{_place(chunk, quote)}: a quote is left open over lines that look like rows. "
                    f"If they are one value, set data.quoted=true. If not, close it, {_AS_TEXT}"
                )
        if found == _STRAY or (found == _UNFINISHED and final):
            raise StrayQuote(f"{_place(chunk, quote)}: a quote is left open. Close it, {_AS_TEXT}")
        if found == _DONE and not inner:
            return chunk
        size = start if found == _UNFINISHED else len(masked)
        return Lines(chunk.path, chunk.buffer[:size], chunk.first_line, masked[:size].tobytes())

    return lines.Syntax(join=join)


def _place(chunk: Lines, offset: int) -> str:
    return f"{chunk.path}, line {chunk.first_line + lines.breaks(chunk.buffer[:offset])}"


def _are_rows(row: bytes, delimiter: bytes, columns: int) -> bool:
    """Whether each line of a row has every column, with numbers where its first line has them."""
    first, *rest = (_ON_ONE_LINE.sub(b"_", x).split(delimiter) for x in row.splitlines() if x)
    if any(len(cells) != columns for cells in (first, *rest)):
        return False
    numbers = [at for at, cell in enumerate(first) if _NUMBER.fullmatch(cell)]
    return not numbers or all(any(_NUMBER.fullmatch(c[at]) for at in numbers) for c in rest)


@compiled
def _are_tidy(data: np.ndarray, separator: int) -> bool:
    """Whether quotes only enclose whole cells, within a line. Each bit here stands for a byte."""
    whole, one, last = len(data) // 64 * 64, uint64(1), uint64(63)
    tail = np.full(64, 10, np.uint8)
    for at in range(whole, len(data)):
        tail[at - whole] = data[at]
    faults, quoted, after_edge, after_close = uint64(0), uint64(0), one, uint64(0)
    for start in range(0, whole + 1, 64):
        own, at = (data if start < whole else tail), (start if start < whole else 0)
        quotes, ends = matches(own, at, _QUOTE), matches(own, at, 10) | matches(own, at, 13)
        edges = quotes | ends | matches(own, at, separator)
        quoted = quotes ^ (quoted >> last)
        for step in range(6):  # to the parity of the quotes so far
            quoted ^= quoted << uint64(1 << step)
        opens, closes = quotes & quoted, quotes & ~quoted
        faults |= (ends & quoted) | (opens & ~(edges << one | after_edge))
        faults |= (closes << one | after_close) & ~edges
        after_edge, after_close = edges >> last, closes >> last
    return bool(faults == 0)


@compiled
def _mask(
    data: np.ndarray, at: int, separator: int, crowd: int, strict: bool
) -> tuple[int, int, int, int, int]:
    """Masks quoted line breaks from the row at `at` on, following quotes as Arrow does.

    It stops early at a fault, or after a row with a value of several lines and `crowd` separators.
    Returns why, where that row starts, its quote, where it stopped, and how many bytes it masked.
    """
    row, crowded, total, size = at, -1, 0, len(data)
    while at < size:
        if data[at] == _QUOTE:
            quote, inner, separators = at, 0, 0
            at += 1
            while at < size and (data[at] != _QUOTE or (at + 1 < size and data[at + 1] == _QUOTE)):
                if data[at] == 10 or data[at] == 13:
                    data[at], inner = _MASK, inner + 1
                separators += data[at] == separator
                at += 2 if data[at] == _QUOTE else 1
            if at == size:
                return _UNFINISHED, row, quote, at, total
            at += 1
            while at < size and data[at] == 32 and separator != 32:
                at += 1
            closes = at == size or data[at] == separator or data[at] == 10 or data[at] == 13
            if not closes and (inner or strict):
                return _STRAY, row, quote, at, total
            total, crowded = total + inner, quote if inner and separators >= crowd else crowded
        while at < size and data[at] != separator and data[at] != 10 and data[at] != 13:
            at += 1
        if at + 1 >= size or data[at] != separator:
            if crowded >= 0:
                return _CROWDED, row, crowded, min(at + 1, size), total
            row = at + 1
        at += 1
    return _DONE, row, 0, size, total
