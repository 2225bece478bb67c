"""A run of rows as a reader hands them over: parsed into columns, but not yet encoded."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa

from jctr._util import buffers
from jctr.data.io import cells
from jctr.data.io.cells import Column
from jctr.errors import Error, show

T = TypeVar("T")
Group = tuple[list[int], pa.Array, Column]
"""The places of some columns, their values end to end, and their rule."""
_NARROW = pa.string(), pa.binary()
_NO_COLUMNS = np.zeros(0, np.uint16)


class Distinct(NamedTuple):
    """The cells of some columns, with repeats left out if the block knows of them.

    An encoder maps each value by its column's rule, and `spread` gives each cell its result.
    """

    values: np.ndarray
    """A matrix with the cells of each row, or else with one value in each of its rows."""
    missing: np.ndarray | None = None
    columns: np.ndarray = _NO_COLUMNS
    """In the second case, each value's column."""
    spread: Callable[[np.ndarray], np.ndarray] = np.asarray


@dataclasses.dataclass(frozen=True)
class Block:
    """Named columns, and the way back from a row to its place in the file."""

    table: Any
    """An Arrow table, unless a subclass holds its columns another way."""
    locate: Callable[[int], str]

    def __len__(self) -> int:
        return len(self.table)

    def column(self, name: str) -> pa.Array:
        column = self.table[name]
        return cells.decoded(column.chunk(0) if column.num_chunks == 1 else column.combine_chunks())

    def numerals(self, name: str) -> pa.Array:
        """A column that is to be read as numbers, without its file's own marks in them."""
        return self.column(name)

    def take(self, rows: np.ndarray) -> Self:
        table = self._select(rows)
        return dataclasses.replace(self, table=table, locate=lambda row: self.locate(rows[row]))

    def _select(self, rows: np.ndarray) -> Any:
        return self.table.take(rows)

    def read(self, name: str, reader: Callable[..., T], *args: Any, numerals: bool = False) -> T:
        """Applies one of the readers in `cells` to a column."""
        try:
            return reader(self.numerals(name) if numerals else self.column(name), *args)
        except cells.BadCell as bad:
            raise self.error(bad.row, name, str(bad)) from None

    def zeros_and_ones(self, name: str) -> np.ndarray | None:
        """A column in float32, if the reader can tell at a glance that it holds only 0 and 1."""
        if not pa.types.is_integer((column := self.column(name)).type) or column.null_count:
            return None
        values = column.to_numpy()
        return None if np.count_nonzero(values >> 1) else values.astype(np.float32)

    def numbers(self, columns: Sequence[Column]) -> np.ndarray:
        """A [rows, columns] matrix, with NaN for a missing value."""
        numerals = [column.type != "time" for column in columns]
        (matrix,) = self._read_all(columns, numerals, lambda *x: [cells.numbers(*x)], np.float64)
        return matrix

    def keys(self, columns: Sequence[Column]) -> cells.Keys:
        """As [rows, columns] matrices."""
        numerals = [False] * len(columns)
        return cells.Keys(*self._read_all(columns, numerals, cells.keys, np.int64, np.bool_))

    def _read_all(
        self,
        columns: Sequence[Column],
        numerals: list[bool],
        reader: Callable[..., Any],
        *kinds: type,
    ) -> list[np.ndarray]:
        """Columns of one type and rule are read as one. In a request, and among many threads, it is
        the calls into Arrow that take the time."""
        found = [buffers.empty((len(columns), len(self)), kind) for kind in kinds]
        try:
            for places, joined, rule in self._alike(columns, numerals):
                for matrix, array in zip(found, reader(joined, rule), strict=True):
                    matrix[places] = array.reshape(len(places), -1)
        except cells.BadCell:  # to name the cell
            for column, own in zip(columns, numerals, strict=True):
                self.read(column.name, reader, column, numerals=own)
            raise
        return [matrix.T for matrix in found]

    def _alike(self, columns: Sequence[Column], numerals: Sequence[bool]) -> Iterator[Group]:
        groups: dict[tuple[Any, Column], dict[int, Any]] = {}
        for at, (column, own) in enumerate(zip(columns, numerals, strict=True)):
            kind, values = self._values(column.name, numerals=own)
            groups.setdefault((kind, column.rule), {})[at] = values
        for (_, rule), own_values in groups.items():
            yield list(own_values), self._joined(list(own_values.values())), rule

    def _values(self, name: str, *, numerals: bool) -> tuple[Any, Any]:
        """A column's type, and what `_joined` takes."""
        column = self.numerals(name) if numerals else self.column(name)
        # Joined, such columns could outgrow their 32-bit offsets.
        column = column.cast(pa.large_binary()) if column.type in _NARROW else column
        return column.type, column

    def _joined(self, columns: list[Any]) -> pa.Array:
        return pa.concat_arrays(columns) if len(columns) > 1 else columns[0]

    def distinct_numbers(self, columns: Sequence[Column]) -> Distinct:
        return Distinct(self.numbers(columns))

    def distinct_keys(self, columns: Sequence[Column]) -> Distinct:
        return Distinct(*self.keys(columns))

    def refuse(self, bad: np.ndarray, names: Sequence[str], problem: str) -> None:
        """Raises for the first cell that a [rows, names] matrix marks."""
        if bad.any():
            row, column = np.argwhere(bad)[0]
            raise self.error(row, names[column], problem)

    def error(self, row: int, name: str, problem: str) -> Error:
        """An error that gives a cell's place and value, followed by `problem`."""
        column = self.column(name)[row : row + 1]
        # A list may be of any length, and only its start is shown.
        items = column[0].values if cells.is_list(column.type) else None
        try:
            value = _as_text(column[0].as_py() if items is None else items[:80].to_pylist())
        except (OverflowError, ValueError):  # a date or time zone that Python doesn't have
            value = str(column.type)
        shown = "a missing value" if value in (None, "") else show(value)
        return Error(f"{self.locate(row)}, column {name!r}: {shown} {problem}")


def _as_text(value: Any) -> Any:
    """A cell as it was given, with text in place of the bytes that readers hold."""
    if isinstance(value, list | tuple):
        return type(value)(map(_as_text, value))
    if isinstance(value, dict) and list(value) == cells.MIXED.names:
        one, many = map(_as_text, value.values())
        if one is None:
            return many
        return one if many is None else json.loads(one)
    if isinstance(value, dict):
        return {key: _as_text(own) for key, own in value.items()}
    return value.decode(errors="replace") if isinstance(value, bytes) else value
