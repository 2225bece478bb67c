"""What every reader provides: a file cut into chunks whose sizes are known before they're read."""

import contextlib
import dataclasses
import functools
import hashlib
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.fs
import xxhash

from jctr._util import buffers, threads
from jctr.data.features.config import MAX_COLUMNS, Categorical, Dense
from jctr.data.io import cells
from jctr.data.io.block import Block
from jctr.data.io.samples import slot_offsets
from jctr.errors import Error, show, suggest

CHUNK_ROWS = 1 << 16
_LOCAL = pyarrow.fs.LocalFileSystem()

Parse = Callable[[], Block]
"""The costly half of reading a chunk, which any thread may run."""


@dataclasses.dataclass(frozen=True)
class Part:
    """Chunks that can only be read in order, such as those of a compressed file."""

    rows: tuple[int, ...]
    """The size of each chunk."""
    read: Callable[[Sequence[int], Sequence[str]], Iterator[Parse]]
    """Takes ascending chunk numbers and the names of the columns wanted."""


@dataclasses.dataclass(frozen=True, eq=False)
class File:
    """One file or table, opened and indexed."""

    name: str
    columns: tuple[str, ...]
    parts: tuple[Part, ...]
    fingerprint: Callable[[], str]
    """A quick digest of a sample."""
    whole_digest: Callable[[], str]
    hint: str = ""
    """What to try if a column isn't found."""
    features: tuple[tuple[Dense, ...], tuple[Categorical, ...]] | None = None
    """The roles of the columns, if the format states them."""
    empty_columns: tuple[str, ...] = ()
    """Columns that are read only if asked for by name, as those a sparse file never mentions."""
    partition: Mapping[str, object] = dataclasses.field(default_factory=dict)
    """The values that the file's place in a folder gives all its rows."""
    stored: "File | None" = None
    """The file without those."""
    optional: frozenset[str] = frozenset()
    """Columns that read as null if it lacks them."""

    def __post_init__(self) -> None:
        check_width(self.name, len(self.columns))


def single_chunk(rows: int, parse: Callable[..., Block], *args: object) -> Part:
    """A part of one chunk, which `parse(*args, names)` reads."""
    return Part((rows,), lambda _, names: iter([functools.partial(parse, *args, names)]))


def even_chunks(rows: int, parse: Callable[[int, int, Sequence[str]], Block]) -> tuple[Part, ...]:
    """The parts of a file that `parse(start, count, names)` can read from any row."""
    spans = [(start, min(CHUNK_ROWS, rows - start)) for start in range(0, rows, CHUNK_ROWS)]
    return tuple(single_chunk(count, parse, start, count) for start, count in spans)


def find_columns(
    file: str, columns: Sequence[str], names: Sequence[str], hint: str = ""
) -> list[int]:
    """The position of each name. Letter case and spaces count only to break a tie."""
    exact, loose = _positions(tuple(columns))
    positions = []
    for name in names:
        found = exact.get(name) or loose.get(plain(name), [])
        if len(found) > 1:
            raise Error(f"{file} has {len(found)} columns named {show(name)}. Rename all but one.")
        if not found:
            raise Error(f"{file} has no column {show(name)}. {suggest(name, columns)}{hint}")
        positions += found
    return positions


@functools.lru_cache(maxsize=16)
def _positions(columns: tuple[str, ...]) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
    """Where each name is, as written and made plain. Every chunk of a file asks again."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for at, column in enumerate(columns):
        exact.setdefault(column, []).append(at)
        loose.setdefault(plain(column), []).append(at)
    return exact, loose


def plain(name: str) -> str:
    """A name without what varies in the typing of it: `User ID ` is `user_id`."""
    return "_".join(unicodedata.normalize("NFC", name).casefold().split())


def check_width(place: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise Error(
            f"{place}: more than {MAX_COLUMNS:,} columns. Leave out those that aren't needed, or "
            "give many sparse ones as one column of lists."
        )


def key_offsets(file: str, slots: Sequence[str], sizes: Sequence[int] | None) -> dict[str, int]:
    """By slot, what `data.slot_sizes` adds to its keys."""
    if sizes is None:
        return {}
    if len(sizes) != len(slots):
        raise Error(
            f"{file} has {len(slots)} slots, but {len(sizes)} sizes are given. Give one for each "
            "in data.slot_sizes, or in a HugeCTR config in slot_size_array."
        )
    return dict(zip(slots, slot_offsets(sizes).tolist(), strict=True))


def without_views(kind: pa.DataType) -> pa.DataType:
    """`kind` without the string views that Polars uses, which few Arrow functions accept."""
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, without_views(kind.value_type))
    if cells.is_list(kind) and kind.value_type != without_views(kind.value_type):
        return pa.large_list(without_views(kind.value_type))
    if pa.types.is_struct(kind):
        fields = [field.with_type(without_views(field.type)) for field in kind]
        return kind if fields == list(kind) else pa.struct(fields)
    if pa.types.is_map(kind):
        parts = without_views(kind.key_type), without_views(kind.item_type)
        return kind if parts == (kind.key_type, kind.item_type) else pa.map_(*parts)
    return kind


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    """Turns the failure of a read, such as that of a truncated archive, into a user's error."""
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        remedy = "Check that the file is whole, and that its name or data.format gives its format."
        raise Error(f"{path} can't be read: {str(error).rstrip('.')}. {remedy}") from None


def filesystem(path: str) -> tuple[pyarrow.fs.FileSystem, str]:
    """The file system of a local path or a URI, and the path within it."""
    if "://" in path:
        return pyarrow.fs.FileSystem.from_uri(path)
    return _LOCAL, path


def open_seekable(path: str) -> pa.NativeFile:
    system, inner = filesystem(path)
    return system.open_input_file(inner)


def read_into(array: np.ndarray, path: str, offset: int) -> None:
    """Fills `array` with bytes that the file had when it was opened."""
    with reading(path), open_seekable(path) as file:
        file.seek(offset)
        _fill(array, file)


def pieces(path: str, offset: int, size: int, step: int) -> Iterator[np.ndarray]:
    """`size` bytes, `step` at a time, each over the last. A remote file's come in one request."""
    room = buffers.empty((size if "://" in path else step,), np.uint8)
    with reading(path), open_seekable(path) as file:
        file.seek(offset)
        for start in range(0, size, len(room)):
            _fill(piece := room[: size - start], file)
            yield piece


def _fill(array: np.ndarray, file: pa.NativeFile) -> None:
    if file.readinto(array) != array.nbytes:
        raise OSError("it has shrunk since it was opened")


def open_stream(path: str) -> pa.NativeFile:
    """Opens a file for reading in order, decompressing it if its suffix calls for that."""
    system, inner = filesystem(path)
    return system.open_input_stream(inner)


def digests(path: str) -> tuple[Callable[[], str], Callable[[], str]]:
    """A `File`'s `fingerprint` and `whole_digest`."""
    return functools.partial(fingerprint, path), functools.partial(whole_digest, path)


def fingerprint(path: str) -> str:
    """A digest of a file's size and of up to 16 MiB of its bytes, taken evenly across it."""
    samples, sample_bytes = 256, 1 << 16
    with reading(path), open_seekable(path) as file:
        size = file.size()
        offsets = range(0, size, max(sample_bytes, size // samples))
        parts = [str(size).encode(), *(file.read_at(sample_bytes, offset) for offset in offsets)]
    return hashlib.sha256(b"".join(parts)).hexdigest()


def whole_digest(path: str) -> str:
    """Stored runs hold these, so the size of the pieces that are hashed side by side must stay."""
    with reading(path), open_seekable(path) as file:
        size, step = file.size(), 8 << 20

    def digest(offset: int) -> bytes:
        read_into(piece := buffers.empty((min(step, size - offset),), np.uint8), path, offset)
        return xxhash.xxh3_128_digest(piece.data)

    return xxhash.xxh3_128_hexdigest(b"".join(threads.map_parallel(digest, range(0, size, step))))
