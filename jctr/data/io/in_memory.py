"""Tables in memory: pandas, Polars, Arrow, a dict of columns, or a list of dicts."""

import dataclasses
import functools
import hashlib
import itertools
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from jctr.data.io import base, cells
from jctr.data.io.block import Block
from jctr.data.io.cells import objects
from jctr.errors import Error

_TEXT = str, bytes
_FEW_ROWS = 256


@dataclasses.dataclass(frozen=True)
class _FewRows(Block):
    """A block that converts its Python lists of one type together."""

    table: dict[str, Any]
    """Each column as a Python list, or in Arrow's form."""
    rows: int

    def __len__(self) -> int:
        return self.rows

    def column(self, name: str) -> pa.Array:
        column = to_arrow(self.table[name])
        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        return cells.decoded(column)

    def take(self, rows: np.ndarray) -> Self:
        table = {name: self.column(name).take(rows) for name in self.table}
        return type(self)(table, lambda row: self.locate(rows[row]), len(rows))

    def _values(self, name: str, *, numerals: bool) -> tuple[Any, Any]:
        kind = _plain_type(values := self.table[name])
        return (kind, values) if kind else super()._values(name, numerals=numerals)

    def _joined(self, columns: list[Any]) -> pa.Array:
        if isinstance(columns[0], list):
            return to_arrow([value for column in columns for value in column])
        return super()._joined(columns)


def open_table(data: Any, name: str) -> base.File:
    """Opens a table. A column is converted only once it is wanted, so an unused one can't fail."""
    if (hasattr(data, "iloc") and hasattr(data, "columns")) or isinstance(data, Mapping):
        named = [(str(column), values) for column, values in data.items()]
    elif isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        keys = dict.fromkeys(key for row in data for key in row)
        named = [(str(key), [_value(row, key) for row in data]) for key in keys]
    elif hasattr(data, "get_columns"):
        named = [(column.name, column) for column in data.get_columns()]
    elif hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype"):  # as one column has
        table = pa.table(data)
        named = list(zip(table.column_names, table.columns, strict=True))
    else:
        raise Error(
            f"{name} is a {type(data).__name__}. Give a path, a list of paths, a pandas, Polars or "
            "Arrow table, a dict of columns, or a list of dicts."
        )
    columns = tuple(column for column, _ in named)
    lengths = {_length(values) for _, values in named}
    if len(lengths) != 1 or -1 in lengths:
        raise Error(
            f"{name} must have columns, each a sequence, all of one length. Give a single row as "
            "a list of one dict."
        )
    (rows,) = lengths
    converting = threading.Lock()

    @functools.cache
    def arrow(at: int) -> pa.Array | pa.ChunkedArray:
        return to_arrow(named[at][1])

    def parse(start: int, count: int, names: Sequence[str]) -> Block:
        def locate(row: int) -> str:
            return f"{name}, row {start + row + 1}"

        places = base.find_columns(name, columns, names)
        with converting:  # or every thread would convert the same whole column
            if count == rows <= _FEW_ROWS:
                own = (named[at][1] if type(named[at][1]) is list else arrow(at) for at in places)
                return _FewRows(dict(zip(names, own, strict=True)), locate, rows)
            whole = list(map(arrow, places))
        return Block(pa.table([c.slice(start, count) for c in whole], names=names), locate)

    def fingerprint() -> str:
        digest = hashlib.sha256(repr((columns, rows)).encode())
        sample = np.arange(0, rows, max(1, rows // base.CHUNK_ROWS))
        for at in range(len(columns)):
            digest.update(repr(arrow(at).take(sample).to_pylist()).encode())
        return digest.hexdigest()

    def whole_digest() -> str:
        digest = xxhash.xxh3_128(repr((columns, rows)).encode())
        for at, start in itertools.product(range(len(columns)), range(0, rows, base.CHUNK_ROWS)):
            chunk = pa.table({"": arrow(at)})[0].slice(start, base.CHUNK_ROWS)
            for part in _contents(chunk.combine_chunks()):
                digest.update(part)
        return digest.hexdigest()

    return base.File(name, columns, base.even_chunks(rows, parse), fingerprint, whole_digest)


def _value(row: Any, key: Any) -> Any:
    """One row may have `geo.city` as a key, and the next have a dict under `geo`."""
    if key in row or not isinstance(key, str) or "." not in key:
        return row.get(key)
    parent, _, rest = key.partition(".")
    return _value(row[parent], rest) if isinstance(row.get(parent), Mapping) else None


def _contents(column: pa.Array) -> Iterator[Any]:
    """Bytes that depend on a column's values, and not on how Arrow happens to hold them."""
    column = column.storage if column.type == cells.WITH_DICTS else cells.decoded(column)
    yield column.is_null().to_numpy(zero_copy_only=False).tobytes()
    kind = (column := column.drop_null()).type
    if cells.is_list(kind):
        yield from _contents(pc.list_value_length(column).cast(pa.int64()))
        yield from _contents(pc.list_flatten(column))
    elif pa.types.is_primitive(kind) and len(column) and kind.bit_width > 1:
        yield column.buffers()[1].slice(
            column.offset * kind.byte_width, len(column) * kind.byte_width
        )
    elif kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        _, offsets, data = (column := column.cast(pa.large_binary())).buffers()
        bounds = np.frombuffer(offsets, np.int64)[column.offset :][: len(column) + 1]
        yield np.diff(bounds).tobytes()
        yield memoryview(data or b"")[bounds[0] : bounds[-1]]
    else:
        yield repr(column.to_pylist()).encode()


def _length(values: Any) -> int:
    """A column's length, or -1 if it is a single value."""
    return len(values) if hasattr(values, "__len__") and not isinstance(values, _TEXT) else -1


def _plain_type(values: Any) -> type | None:
    """The type of a list's values, if but for None they are all text, integers or floats."""
    if type(values) is not list:
        return None
    kind, *others = set(map(type, values)) - {type(None)} or {str}
    return kind if not others and kind in (str, int, float) else None


def to_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    column = objects.to_arrow(values)
    plain = base.without_views(kind := column.type)
    return column if plain is kind else column.cast(plain)
