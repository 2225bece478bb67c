"""Columns that a file's folders give it, as Hive's `site=a/` does."""

import dataclasses
import functools
import hashlib
import itertools
import re
import urllib.parse
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from jctr.data.io import base
from jctr.data.io.block import Block

KEYED = re.compile(r"([^=]+)=(.*)")
_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclasses.dataclass(frozen=True)
class Placed:
    """A file, and what its place says of it."""

    path: str
    size: int | None
    values: Mapping[str, pa.Scalar] = dataclasses.field(default_factory=dict)
    """For columns that it doesn't store itself."""
    named: tuple[str, ...] = ()
    """Those that the folder which the user named gives. They are read only on request."""
    format: str | None = None


@dataclasses.dataclass(frozen=True)
class _Extended(Block):
    """A file's own columns, with constant ones beside them."""

    stored: Block
    constants: Sequence[str]

    def numerals(self, name: str) -> pa.Array:
        return self.column(name) if name in self.constants else self.stored.numerals(name)

    def take(self, rows: np.ndarray) -> Self:
        return dataclasses.replace(super().take(rows), stored=self.stored.take(rows))


def placed(path: str, size: int, named: str) -> Placed:
    """A file that was found in or under the folder `named`."""
    own = _values([*itertools.takewhile(KEYED.fullmatch, reversed(named.split("/")))][::-1])
    below = _values(path.removeprefix(named).split("/")[:-1])
    return Placed(path, size, own | below, tuple(own.keys() - below.keys()))


def aligned(files: Sequence[Placed]) -> list[Placed]:
    """Gives each file every key, as null if it has none, and lists those that tell files apart."""
    seen: dict[str, set[pa.Scalar]] = {}
    for file in files:
        for key, value in file.values.items():
            seen.setdefault(key, set()).add(value)
    listed = {key for file in files for key in file.values if key not in file.named}
    listed |= {key for key, values in seen.items() if len(values) > 1}
    nulls = {key: pa.scalar(None, next(iter(values)).type) for key, values in seen.items()}
    named = tuple(key for key in seen if key not in listed)
    return [dataclasses.replace(f, values=nulls | dict(f.values), named=named) for f in files]


def with_nulls(place: Placed, keys: Iterable[str]) -> Placed:
    """Makes a file's column null if neither it nor its place has one of these."""
    return dataclasses.replace(place, values={**dict.fromkeys(keys, pa.NA), **place.values})


def added(file: base.File, place: Placed) -> base.File:
    """The file with the columns of its place, unless it stores those, or its format fixes them."""
    stored = set(map(base.plain, file.columns)) if place.values else ()
    values = {key: value for key, value in place.values.items() if base.plain(key) not in stored}
    if not values or file.features:
        return file
    columns, listed = (*file.columns, *values), [key for key in values if key not in place.named]

    def read(part: base.Part, chunks: Sequence[int], names: Sequence[str]) -> Iterator[base.Parse]:
        keys = [columns[at] for at in base.find_columns(file.name, columns, names)]
        constants = {n: values[key] for n, key in zip(names, keys, strict=True) if key in values}
        if not constants:
            return part.read(chunks, names)
        # A reader needs some column to count rows by.
        own = [name for name in names if name not in constants] or list(file.columns[:1])
        return (functools.partial(_extended, p, names, constants) for p in part.read(chunks, own))

    def digest(of_bytes: Callable[[], str]) -> str:
        own = sorted((key, str(values[key])) for key in listed)
        return hashlib.sha256(repr((of_bytes(), own)).encode()).hexdigest() if own else of_bytes()

    return dataclasses.replace(
        file,
        columns=(*file.columns, *listed),
        empty_columns=tuple(key for key in values if key not in listed),
        parts=tuple(base.Part(part.rows, functools.partial(read, part)) for part in file.parts),
        fingerprint=functools.partial(digest, file.fingerprint),
        whole_digest=functools.partial(digest, file.whole_digest),
        partition={key: str(value) for key, value in values.items() if value.is_valid},
        stored=file,
    )


def _values(folders: Sequence[str]) -> dict[str, pa.Scalar]:
    pairs = (map(urllib.parse.unquote, m.groups()) for m in map(KEYED.fullmatch, folders) if m)
    return {key: pa.scalar(None if v == _NULL else v, pa.large_string()) for key, v in pairs}


def _extended(parse: base.Parse, names: Sequence[str], constants: Mapping[str, pa.Scalar]) -> Block:
    block = parse()
    columns = [
        pa.repeat(constants[name], len(block)) if name in constants else block.column(name)
        for name in names
    ]
    return _Extended(pa.table(columns, names=names), block.locate, block, tuple(constants))
