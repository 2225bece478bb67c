"""Values that all the rows of a call share, such as the user's. Each is read once."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from jctr.data.io import base, cells, derived, in_memory
from jctr.data.io.block import Block
from jctr.data.io.cells import Column
from jctr.errors import Error, show

T = TypeVar("T")
_NAME = "the context"


def added(files: Sequence[base.File], context: Mapping[str, Any] | None) -> list[base.File]:
    """The files, with a column for each value of the context."""
    if not isinstance(context, Mapping | None):
        raise Error(f"The context is {show(context)}. Give a dict with a value for each column.")
    if not context:
        return list(files)
    row = in_memory.open_table({name: [value] for name, value in context.items()}, _NAME)

    def parse(names: Sequence[str]) -> Block:
        (block,) = row.parts[0].read([0], names)
        return dataclasses.replace(block(), locate=lambda _: _NAME)

    (shared,) = derived.offering([dataclasses.replace(row, parts=(base.single_chunk(1, parse),))])

    def extended(file: base.File) -> base.File:
        for name in _offered(shared, file.columns):
            raise Error(
                f"Column {show(name)} is both in the context and in the rows of {file.name}. "
                "Leave it out of one."
            )
        read = functools.partial(_read, shared, file)
        parts = (base.Part(part.rows, functools.partial(read, part)) for part in file.parts)
        return dataclasses.replace(file, columns=file.columns + shared.columns, parts=tuple(parts))

    return list(map(extended, files))


def row_weight(block: Block) -> float:
    """In the drift check, rows that share a context count as one: they are one user's."""
    return 1 / len(block) if isinstance(block, _WithContext) else 1


def _offered(shared: base.File, names: Sequence[str]) -> list[str]:
    """Those that the context has, be it as a field of a dict, as `geo.city` is of `geo`."""
    heads = tuple(f"{base.plain(name)}." for name in shared.columns)
    return [name for name in names if f"{base.plain(name)}.".startswith(heads)]


def _read(
    shared: base.File, file: base.File, part: base.Part, chunks: Sequence[int], names: Sequence[str]
) -> Iterator[base.Parse]:
    given = _offered(shared, names)
    (row,) = (parse() for parse in shared.parts[0].read([0], given))

    def with_context(parse: base.Parse) -> Block:
        return _WithContext(block := parse(), block.locate, row, frozenset(given))

    own = [name for name in names if name not in given] or file.columns[:1]
    return (functools.partial(with_context, parse) for parse in part.read(chunks, own))


@dataclasses.dataclass(frozen=True)
class _WithContext(Block):
    """Its table is the block of the rows' own columns."""

    row: Block
    names: frozenset[str]

    def column(self, name: str) -> pa.Array:
        if name not in self.names:
            return self.table.column(name)
        return self.row.column(name).take(np.zeros(len(self), int))

    def numerals(self, name: str) -> pa.Array:
        return self.column(name) if name in self.names else self.table.numerals(name)

    def read(self, name: str, reader: Callable[..., T], *args: Any, numerals: bool = False) -> T:
        if name not in self.names or reader not in (cells.entries, cells.key_lists, cells.vectors):
            return super().read(name, reader, *args, numerals=numerals)
        found: Any = self.row.read(name, reader, *args)
        if reader is cells.vectors:
            return found.repeat(len(self), axis=0)
        tiled = found._make(np.tile(items, len(self)) for items in found)
        return tiled._replace(rows=np.arange(len(self)).repeat(len(found.rows)))

    def numbers(self, columns: Sequence[Column]) -> np.ndarray:
        numbers = np.empty((len(self), len(columns)))
        for block, places, own in self._parted(columns):
            numbers[:, places] = block.numbers(own)
        return numbers

    def keys(self, columns: Sequence[Column]) -> cells.Keys:
        keys, missing = (np.empty((len(self), len(columns)), kind) for kind in (np.int64, bool))
        for block, places, own in self._parted(columns):
            keys[:, places], missing[:, places] = block.keys(own)
        return cells.Keys(keys, missing)

    def error(self, row: int, name: str, problem: str) -> Error:
        if name in self.names:
            return self.row.error(0, name, problem)
        return self.table.error(row, name, problem)

    def _parted(self, columns: Sequence[Column]) -> Iterator[tuple[Block, list[int], list[Column]]]:
        for block, shared in (self.row, True), (self.table, False):
            if places := [at for at, c in enumerate(columns) if (c.name in self.names) == shared]:
                yield block, places, [columns[at] for at in places]
