"""Columns that a file doesn't hold as such: fields of its structs, and optional ones it lacks."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jctr.data.io import base, cells
from jctr.data.io.block import Block
from jctr.data.io.cells import Column


class Origin(NamedTuple):
    column: str | None
    path: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class _Derived(Block):
    """Its table is the block that was read, which goes on reading its own columns its quick way."""

    origins: Mapping[str, Origin]

    def column(self, name: str) -> pa.Array:
        if name not in self.origins:
            return self.table.column(name)
        column, path = self.origins[name]
        return self.table.read(column, cells.field, path) if column else pa.nulls(len(self))

    def numerals(self, name: str) -> pa.Array:
        return self.column(name) if name in self.origins else self.table.numerals(name)

    def numbers(self, columns: Sequence[Column]) -> np.ndarray:
        own, held, order = self._parted(columns)
        return np.hstack([super().numbers(own), self.table.numbers(held)])[:, order]

    def keys(self, columns: Sequence[Column]) -> cells.Keys:
        own, held, order = self._parted(columns)
        pairs = zip(super().keys(own), self.table.keys(held), (np.int64, bool), strict=True)
        return cells.Keys(*(np.hstack([a, b.astype(kind)])[:, order] for a, b, kind in pairs))

    def _parted(self, columns: Sequence[Column]) -> tuple[list[Column], list[Column], np.ndarray]:
        own = [column for column in columns if column.name in self.origins]
        held = [column for column in columns if column.name not in self.origins]
        places = np.argsort([column.name not in self.origins for column in columns], kind="stable")
        return own, held, np.argsort(places)


def offering(files: Iterable[base.File], optional: Iterable[str] = ()) -> list[base.File]:
    """The files, answering also to names such as `geo.city`, and to the `optional` ones."""

    def offered(file: base.File) -> base.File:
        parts = (base.Part(p.rows, functools.partial(_read, file, p)) for p in file.parts)
        return dataclasses.replace(file, parts=tuple(parts))

    lacking = frozenset(optional)
    return [offered(dataclasses.replace(file, optional=lacking)) for file in files]


def origins(file: base.File, names: Sequence[str]) -> dict[str, Origin]:
    """Those of the names that aren't the file's own columns. One that it can't give is an error."""
    columns, found = (*file.columns, *file.empty_columns), {}
    doubtful = [name for name in names if "." in name or name in file.optional]
    known = set(map(base.plain, columns)) if doubtful else set()
    for name in (name for name in doubtful if base.plain(name) not in known):
        steps = tuple(name.split("."))
        heads = (Origin(".".join(steps[:n]), steps[n:]) for n in range(len(steps) - 1, 0, -1))
        if origin := next((head for head in heads if base.plain(str(head.column)) in known), None):
            found[name] = origin
        elif name in file.optional:
            found[name] = Origin(None)
    base.find_columns(file.name, columns, [name for name in names if name not in found], file.hint)
    return found


def _read(
    file: base.File, part: base.Part, chunks: Sequence[int], names: Sequence[str]
) -> Iterator[base.Parse]:
    if not (found := origins(file, names)):
        return part.read(chunks, names)

    def derived(parse: base.Parse) -> Block:
        return _Derived(block := parse(), block.locate, found)

    held = (found[name].column if name in found else name for name in names)
    wanted = list(dict.fromkeys(filter(None, held))) or file.columns[:1]
    return (functools.partial(derived, parse) for parse in part.read(chunks, wanted))
