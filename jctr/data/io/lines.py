"""Cuts a text file, compressed or not, into chunks of whole rows."""

import codecs
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy import uint8

from jctr._util import buffers, threads
from jctr._util.loops import compiled, read_only
from jctr.data.io import base
from jctr.data.io.block import Block
from jctr.errors import Error

CHUNK_BYTES = 12 << 20
MAX_LINE_BYTES = 16 << 20
_TAIL_BYTES = 64 << 10
_RUN = 192
"""So many bytes that a count of them fits in one."""
COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")
_BREAK = re.compile(rb"[\r\n]")
_LINE_END = re.compile(rb"\r\n?|\n")
_ROW_OR_BREAK = re.compile(rb"([^\r\n]+)|\r\n?|\n")
_ONLY_SPACES = re.compile(rb"(?<![^\r\n]) +(?![^\r\n])")


class Empty(Error):
    """A file that has no line to read."""


@dataclasses.dataclass(frozen=True)
class Lines:
    """Some whole lines of a file. Each that isn't empty is a row, or goes on with one."""

    path: str
    buffer: bytes | memoryview
    first_line: int
    masked: bytes | None = None
    """If a row has several lines, the same bytes with others in place of the breaks inside rows."""

    @functools.cached_property
    def data(self) -> bytes:
        return bytes(self.buffer)

    def numbered(self) -> Iterator[tuple[int, bytes]]:
        """Each row with its line number. Slow: for headers and error messages."""
        number = self.first_line
        for match in _ROW_OR_BREAK.finditer(self.masked or self.buffer):
            if match[1]:
                yield number, (row := bytes(self.buffer[match.start() : match.end()]))
                number += breaks(row) if self.masked else 0
            else:
                number += 1

    def without(self, blank: re.Pattern[bytes]) -> "Lines":
        """With the lines that match emptied, unless they are inside a row."""
        if not self.masked:
            return Lines(self.path, blank.sub(b"", self.buffer), self.first_line)
        cuts = [0, *(at for match in blank.finditer(self.masked) for at in match.span()), None]
        kept = list(map(slice, cuts[::2], cuts[1::2]))
        data, masked = (b"".join(whole[at] for at in kept) for whole in (self.data, self.masked))
        return Lines(self.path, data, self.first_line, masked)

    def locate(self, row: int) -> str:
        number, _ = next(itertools.islice(self.numbered(), row, None))
        return f"{self.path}, line {number}"


@dataclasses.dataclass(frozen=True)
class Syntax:
    """Where a format's rows aren't just its lines."""

    mark: bytes = b'"'
    """A byte without which a chunk has no comment, and no row of several lines."""
    blank: re.Pattern[bytes] = _ONLY_SPACES
    """The lines that aren't rows. Each starts with a space or `--`, or is a comment."""
    comments: bool = False
    join: Callable[[Lines, bool], Lines] | None = None
    """Masks the breaks inside rows. An unfinished row is left off, or if nothing more is to come,
    as the second argument says, refused."""


PLAIN = Syntax()


@dataclasses.dataclass(frozen=True)
class _Span:
    offset: int
    size: int
    first_line: int
    rows: int
    breaks: int
    blanks: bool = False
    """Whether any line is blank without being empty."""
    joined: bool = False

    def lines(self, path: str, data: bytes | memoryview, syntax: Syntax) -> Lines:
        lines = Lines(path, data, self.first_line)
        lines = syntax.join(lines, True) if self.joined and syntax.join else lines
        return lines.without(syntax.blank) if self.blanks else lines


ParseLines = Callable[[Lines, int, Sequence[str]], Any]
"""Takes lines, how many rows they hold, and the names of the columns wanted. Gives a block."""


def head(path: str, skip_lines: int, syntax: Syntax = PLAIN, size: int = 0) -> Lines:
    """The first chunk of a file after `skip_lines` lines, or about `size` bytes of it."""
    chunks = (lines for lines, span in _scan(path, skip_lines, syntax, size) if span.rows)
    if (first := next(chunks, None)) is None:
        raise Empty(f"{path} is empty. Check the path, and the job that wrote the file.")
    return first


def breaks(data: bytes | memoryview) -> int:
    return _count(read_only(data), 0)[1]


def numbered(path: str) -> Iterator[tuple[int, bytes]]:
    """Each row of a small file, with its line number."""
    return (row for lines, _ in _scan(path, 0) for row in lines.numbered())


def index(
    path: str, skip_lines: int, parse: ParseLines, syntax: Syntax = PLAIN
) -> tuple[base.Part, ...]:
    """Reads through a file once to count its rows and to note where each chunk lies."""
    spans = [span for span in _spans(path, skip_lines, syntax) if span.rows]

    def parse_at(span: _Span, names: Sequence[str]) -> Block:
        data = buffers.empty((span.size,), np.uint8).data
        with base.reading(path), base.open_seekable(path) as file:
            file.seek(min(span.offset, file.size()))
            data = data[: file.readinto(data)].toreadonly()
        return parse(span.lines(path, data, syntax), span.rows, names)

    def read_in_order(chunks: Sequence[int], names: Sequence[str]) -> Iterator[base.Parse]:
        with base.reading(path), base.open_stream(path) as stream:
            position = 0
            for span in (spans[chunk] for chunk in chunks):
                for at in range(position, span.offset, CHUNK_BYTES):
                    stream.read(min(CHUNK_BYTES, span.offset - at))
                lines = span.lines(path, stream.read(span.size), syntax)
                position = span.offset + span.size
                yield functools.partial(parse, lines, span.rows, names)

    if path.endswith(COMPRESSED):
        return (base.Part(tuple(span.rows for span in spans), read_in_order),)
    return tuple(base.single_chunk(span.rows, parse_at, span) for span in spans)


def changed(path: str) -> Error:
    """The error for a chunk that no longer holds the rows that were counted in it."""
    return Error(f"{path} changed while it was being read. Run again on a finished file.")


def _spans(path: str, skip_lines: int, syntax: Syntax) -> Iterator[_Span]:
    """The spans of `_scan`, found on all cores if the file can be read from anywhere."""
    scanned = (span for _, span in _scan(path, skip_lines, syntax))
    if (first := next(scanned, None)) is None:
        return
    yield first
    if path.endswith(COMPRESSED) or not first.rows or not (cuts := _cuts(path)):
        yield from scanned
        return

    def measured(start: int, stop: int) -> _Span | None:
        """None unless these bytes are whole rows."""
        base.read_into(data := buffers.empty((stop - start,), np.uint8), path, start)
        try:
            return _measure(Lines(path, data.data.toreadonly(), 0), start, syntax, final=True)
        except Error:
            return None

    tasks = (functools.partial(measured, *bounds) for bounds in itertools.pairwise(cuts))
    offset, line = first.offset + first.size, first.first_line + first.breaks
    for span in threads.run_ahead(tasks, threads=threads.cores(), ahead=2 * threads.cores()):
        if span is None or span.offset != offset:  # a cut fell inside a row, or a row is faulty
            yield from (later for later in scanned if later.offset >= offset)
            return
        yield dataclasses.replace(span, first_line=line)
        offset, line = offset + span.size, line + span.breaks


def _cuts(path: str) -> list[int] | None:
    """Where each of `_scan`'s chunks ends. None if a long line is in the way."""
    with base.reading(path), base.open_seekable(path) as file:
        cuts, size = [], file.size()
        for stop in (*range(CHUNK_BYTES, size, CHUNK_BYTES), size):
            tail = min(_TAIL_BYTES, CHUNK_BYTES, stop)
            if not (whole := _whole_lines(file.read_at(tail, stop - tail))):
                return None
            cuts.append(stop - tail + whole)
    cuts.append(size)
    return cuts if np.diff(cuts).max() <= MAX_LINE_BYTES else None


def _scan(
    path: str, skip_lines: int, syntax: Syntax = PLAIN, size: int = 0
) -> Iterator[tuple[Lines, _Span]]:
    offset, line, rest = 0, 1, b""
    with base.reading(path), base.open_stream(path) as stream:
        while data := rest + (fresh := stream.read(size or CHUNK_BYTES)):
            end = _whole_lines(data) if fresh else len(data)
            # Only the first line can be longer than one read.
            if len(data) > MAX_LINE_BYTES and not _BREAK.search(data, 0, MAX_LINE_BYTES + 1):
                raise Error(
                    f"{path}, line {line}: longer than {MAX_LINE_BYTES >> 20} MiB. "
                    "Check that this is a text file with one row a line."
                )
            start = len(codecs.BOM_UTF8) if offset == 0 and data.startswith(codecs.BOM_UTF8) else 0
            while line <= skip_lines and start < end:
                found = _LINE_END.search(data, start, end)
                start, line = found.end() if found else end, line + 1
            start = min(start, end)
            whole = Lines(path, memoryview(data)[start:end], line)
            span = _measure(whole, offset + start, syntax, final=not fresh)
            if len(rest := data[start + span.size :]) > MAX_LINE_BYTES:
                _measure(whole, offset + start, syntax, final=True)  # refuses a row without end
            yield span.lines(path, whole.buffer[: span.size], syntax), span
            offset, line = span.offset + span.size, line + span.breaks


def _whole_lines(data: bytes) -> int:
    """A final carriage return may be half of a CRLF, so it doesn't end a line."""
    return max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1


def _measure(lines: Lines, offset: int, syntax: Syntax, *, final: bool) -> _Span:
    """The span of the whole rows that `lines` start with."""
    rows, ends, suspects, marked = _count(read_only(lines.buffer), ord(syntax.mark))
    if marked and syntax.join and (joined := syntax.join(lines, final)) is not lines:
        lines, ends = joined, breaks(joined.buffer)
        rows, _, suspects, _ = _count(read_only(lines.masked or lines.buffer), 0)
    size = len(lines.buffer)
    span = _Span(offset, size, lines.first_line, rows, ends, joined=bool(lines.masked))
    may_be_blank = suspects or (marked and syntax.comments)
    if may_be_blank and len((lines := lines.without(syntax.blank)).buffer) < size:
        rows = _count(read_only(lines.masked or lines.buffer), 0)[0]
        return dataclasses.replace(span, rows=rows, blanks=True)
    return span


@compiled
def _count(data: np.ndarray, mark: int) -> tuple[int, int, int, bool]:
    """Counts lines that aren't empty, line breaks (LF, CR or CRLF), and lines that start with a
    space or `--`, and says whether any byte is `mark`."""
    if len(data) == 0:
        return 0, 0, 0, False
    breaks = int(data[0] == 10 or data[0] == 13)
    rows, suspects, marked = 1 - breaks, int(data[0] == 32), data[0] == mark
    dashed = False
    for start in range(1, len(data), _RUN):  # narrow sums and no branches, to be vectorised
        befores, own = data[start - 1 :], data[start : start + _RUN]
        starts = indents = feeds = uint8(0)
        for at in range(len(own)):
            before, byte = befores[at], own[at]
            first = (before == 10) | (before == 13)
            starts = uint8(starts + (first & (byte != 10) & (byte != 13)))
            indents = uint8(indents + (first & (byte == 32)))
            feeds = uint8(feeds + ((byte == 13) | ((byte == 10) & (before != 13))))
            marked |= byte == uint8(mark)
            dashed |= (before == 45) & (byte == 45)
        rows, suspects, breaks = rows + int(starts), suspects + int(indents), breaks + int(feeds)
    if dashed:
        suspects += (data[0] == 45) & (data[1] == 45)
        for at in range(len(data) - 2):
            first = (data[at] == 10) | (data[at] == 13)
            suspects += first & (data[at + 1] == 45) & (data[at + 2] == 45)
    return rows, breaks, suspects, marked
