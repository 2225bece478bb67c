"""Cuts a text file, compressed or not, into chunks of whole lines."""

import codecs
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy import uint32

from jctr._util import buffers, threads
from jctr._util.loops import compiled, read_only
from jctr.data.io import base
from jctr.data.io.block import Block
from jctr.errors import Error

CHUNK_BYTES = 8 << 20
MAX_LINE_BYTES = 16 << 20
_TAIL_BYTES = 64 << 10
COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")
_BREAK = re.compile(rb"[\r\n]")
_LINE_END = re.compile(rb"\r\n?|\n")
_ROW_OR_BREAK = re.compile(rb"([^\r\n]+)|\r\n?|\n")
_ONLY_SPACES = re.compile(rb"(?<![^\r\n]) +(?![^\r\n])")


@dataclasses.dataclass(frozen=True)
class Lines:
    """Some whole lines of a file. Each that isn't empty is a row."""

    path: str
    buffer: bytes | memoryview
    first_line: int

    @functools.cached_property
    def data(self) -> bytes:
        return bytes(self.buffer)

    def numbered(self) -> Iterator[tuple[int, bytes]]:
        """Each row with its line number. Slow: for headers and error messages."""
        number = self.first_line
        for match in _ROW_OR_BREAK.finditer(self.buffer):
            if row := match[1]:
                yield number, row
            else:
                number += 1

    def last(self) -> bytes:
        """The last row, found without copying the others."""
        stop = len(self.data)
        while stop and self.data[stop - 1] in b"\r\n":
            stop -= 1
        start = max(self.data.rfind(end, 0, stop) for end in b"\r\n") + 1
        return self.data[start:stop]

    def locate(self, row: int) -> str:
        number, _ = next(itertools.islice(self.numbered(), row, None))
        return f"{self.path}, line {number}"


@dataclasses.dataclass(frozen=True)
class _Span:
    offset: int
    size: int
    first_line: int
    rows: int
    breaks: int
    indented: bool
    """Whether any line starts with a space, and so may be blank without being empty."""

    def lines(self, path: str, data: bytes | memoryview) -> Lines:
        return Lines(path, _ONLY_SPACES.sub(b"", data) if self.indented else data, self.first_line)


ParseLines = Callable[[Lines, int, Sequence[str]], Block]
"""Takes lines, how many rows they hold, and the names of the columns wanted."""


def head(path: str, skip_lines: int) -> Lines:
    """The first chunk of a file after `skip_lines` lines."""
    chunks = (lines for lines, span in _scan(path, skip_lines) if span.rows)
    if (first := next(chunks, None)) is None:
        raise Error(f"{path} is empty. Check the path, and the job that wrote the file.")
    return first


def numbered(path: str) -> Iterator[tuple[int, bytes]]:
    """Each row of a small file, with its line number."""
    return (row for lines, _ in _scan(path, 0) for row in lines.numbered())


def index(path: str, skip_lines: int, parse: ParseLines) -> tuple[base.Part, ...]:
    """Reads through a file once to count its rows and to note where each chunk lies."""
    spans = [span for span in _spans(path, skip_lines) if span.rows]

    def parse_at(span: _Span, names: Sequence[str]) -> Block:
        data = buffers.empty((span.size,), np.uint8).data
        with base.reading(path), base.open_seekable(path) as file:
            file.seek(min(span.offset, file.size()))
            data = data[: file.readinto(data)].toreadonly()
        return parse(span.lines(path, data), span.rows, names)

    def read_in_order(chunks: Sequence[int], names: Sequence[str]) -> Iterator[base.Parse]:
        with base.reading(path), base.open_stream(path) as stream:
            position = 0
            for span in (spans[chunk] for chunk in chunks):
                for at in range(position, span.offset, CHUNK_BYTES):
                    stream.read(min(CHUNK_BYTES, span.offset - at))
                lines = span.lines(path, stream.read(span.size))
                position = span.offset + span.size
                yield functools.partial(parse, lines, span.rows, names)

    if path.endswith(COMPRESSED):
        return (base.Part(tuple(span.rows for span in spans), read_in_order),)
    return tuple(base.single_chunk(span.rows, parse_at, span) for span in spans)


def changed(path: str) -> Error:
    """The error for a chunk that no longer holds the rows that were counted in it."""
    return Error(f"{path} changed while it was being read. Run again on a finished file.")


def _spans(path: str, skip_lines: int) -> Iterator[_Span]:
    """The spans of `_scan`, found on all cores if the file can be read from anywhere."""
    scanned = (span for _, span in _scan(path, skip_lines))
    if (first := next(scanned, None)) is None:
        return
    yield first
    if path.endswith(COMPRESSED) or not first.rows or not (cuts := _cuts(path)):
        yield from scanned
        return

    def measured(start: int, stop: int) -> _Span:
        base.read_into(data := buffers.empty((stop - start,), np.uint8), path, start)
        return _measure(path, read_only(data), start, 0)

    tasks = (functools.partial(measured, *bounds) for bounds in itertools.pairwise(cuts))
    line = first.first_line + first.breaks
    for span in threads.run_ahead(tasks, threads=threads.cores(), ahead=2 * threads.cores()):
        yield dataclasses.replace(span, first_line=line)
        line += span.breaks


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


def _scan(path: str, skip_lines: int) -> Iterator[tuple[Lines, _Span]]:
    offset, line, rest = 0, 1, b""
    with base.reading(path), base.open_stream(path) as stream:
        while data := rest + (fresh := stream.read(CHUNK_BYTES)):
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
            whole, rest = memoryview(data)[min(start, end) : end], data[end:]
            span = _measure(path, read_only(whole), offset + end - len(whole), line)
            yield span.lines(path, whole), span
            offset, line = offset + end, line + span.breaks


def _whole_lines(data: bytes) -> int:
    """A final carriage return may be half of a CRLF, so it doesn't end a line."""
    return max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1


def _measure(path: str, data: np.ndarray, offset: int, first_line: int) -> _Span:
    rows, breaks, indented = _count(data)
    span = _Span(offset, len(data), first_line, rows, breaks, indented > 0)
    if indented and len((lines := span.lines(path, data.tobytes())).data) < len(data):
        return dataclasses.replace(span, rows=sum(1 for _ in lines.numbered()))
    return span


@compiled
def _count(data: np.ndarray) -> tuple[int, int, int]:
    """Counts lines that aren't empty, line breaks (LF, CR or CRLF), and indented lines."""
    if len(data) == 0:
        return 0, 0, 0
    breaks = uint32(data[0] == 10 or data[0] == 13)
    rows, indented = uint32(1 - breaks), uint32(data[0] == 32)
    for at in range(len(data) - 1):  # with narrow sums and no branches, so that it is vectorised
        before, byte = data[at], data[at + 1]
        first = (before == 10) | (before == 13)
        rows = uint32(rows + (first & (byte != 10) & (byte != 13)))
        indented = uint32(indented + (first & (byte == 32)))
        breaks = uint32(breaks + ((byte == 13) | ((byte == 10) & (before != 13))))
    return int(rows), int(breaks), int(indented)
