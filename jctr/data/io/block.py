"""A run of rows as a reader hands them over: parsed into columns, but not yet encoded."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jctr.data.io import cells
from jctr.data.io.cells import Column
from jctr.errors import Error, show

T = TypeVar("T")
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
        column = self.table[name].combine_chunks()
        return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column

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
        return None

    def numbers(self, columns: Sequence[Column]) -> np.ndarray:
        """A [rows, columns] matrix, with NaN for a missing value."""
        matrix = np.empty((len(columns), len(self)), np.float64)
        for at, own in enumerate(columns):
            matrix[at] = self.read(own.name, cells.numbers, own, numerals=own.type != "time")
        return matrix.T

    def keys(self, columns: Sequence[Column]) -> cells.Keys:
        """As [rows, columns] matrices."""
        shape = len(columns), len(self)
        values, absent = np.empty(shape, np.int64), np.empty(shape, bool)
        for at, own in enumerate(columns):
            values[at], absent[at] = self.read(own.name, cells.keys, own)
        return cells.Keys(values.T, absent.T)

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
        if column.type == cells.MIXED:
            column = max(column.flatten(), key=lambda part: -part.null_count)
        if cells.is_list(column.type):  # of any length, and only its start is shown
            column = pc.list_slice(column, 0, 80, return_fixed_size_list=False)
        try:
            value = column[0].as_py()
        except (OverflowError, ValueError):  # a date or time zone that Python doesn't have
            value = str(column.type)
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        shown = "a missing value" if value in (None, "") else show(value)
        return Error(f"{self.locate(row)}, column {name!r}: {shown} {problem}")
