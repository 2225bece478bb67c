"""Parquet as HugeCTR reads it: a list of files, whose `_metadata.json` gives the columns' roles."""

import dataclasses
import functools
import posixpath
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pydantic

from jctr.data.io import base, cells, parquet
from jctr.data.io.block import Block
from jctr.data.io.samples import Columns
from jctr.errors import Error

METADATA = "_metadata.json"
_MAX_METADATA_BYTES = 64 << 20


class _Column(pydantic.BaseModel):
    index: pydantic.NonNegativeInt


class _Metadata(pydantic.BaseModel):
    labels: list[_Column] = pydantic.Field(min_length=1)
    conts: list[_Column] = []
    cats: list[_Column] = []


def open_set(paths: Sequence[str], slot_sizes: Sequence[int] | None, label: str) -> list[base.File]:
    """Opens files whose columns are chosen by position, and named as a Norm file's are."""
    source = posixpath.join(posixpath.dirname(paths[0]), METADATA)
    roles = _read_metadata(source)
    columns = Columns.numbered(len(roles.labels), len(roles.conts), len(roles.cats), label)
    indices = [column.index for column in (*roles.labels, *roles.conts, *roles.cats)]
    offsets = base.key_offsets(source, columns.slots, slot_sizes)
    files = [parquet.open_parquet(path) for path in paths]
    for file in files:
        if max(indices) >= len(file.columns):
            raise Error(
                f"{source} names column {max(indices)}, counting from 0, but {file.name} has "
                f"{len(file.columns)} columns. Make the two agree."
            )
    with base.reading(paths[0]), base.open_seekable(paths[0]) as first:
        kinds = pq.read_schema(first).types
    slots = zip(columns.slots, roles.cats, strict=True)
    features = columns.features(lists=[name for name, c in slots if cells.is_list(kinds[c.index])])

    def read(
        file: base.File, part: base.Part, chunks: Sequence[int], names: Sequence[str]
    ) -> Iterator[base.Parse]:
        at = base.find_columns(file.name, columns.names, names)
        stored = {name: file.columns[indices[n]] for name, n in zip(names, at, strict=True)}
        shifts = {name: offsets.get(columns.names[n]) for name, n in zip(names, at, strict=True)}
        for parse in part.read(chunks, list(dict.fromkeys(stored.values()))):
            yield functools.partial(_renamed, parse, stored, shifts)

    def presented(file: base.File) -> base.File:
        parts = tuple(base.Part(p.rows, functools.partial(read, file, p)) for p in file.parts)
        return dataclasses.replace(file, columns=columns.names, parts=parts, features=features)

    return list(map(presented, files))


def _read_metadata(path: str) -> _Metadata:
    try:
        with base.open_seekable(path) as file:
            return _Metadata.model_validate_json(file.read(min(file.size(), _MAX_METADATA_BYTES)))
    except OSError:
        raise Error(
            f"{path} can't be read. A list of Parquet files needs it, to give the columns their "
            "roles. To choose columns by name, give the files or their folder instead."
        ) from None
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = "".join(f", {part}" for part in first["loc"])
        raise Error(f"{path}{place}: {first['msg']}. Mend it.") from None


def _renamed(
    parse: base.Parse, stored: Mapping[str, str], shifts: Mapping[str, int | None]
) -> Block:
    block = parse()
    block = Block(pa.table({name: block.table[old] for name, old in stored.items()}), block.locate)
    columns = {
        name: block.table[name] if shift is None else block.read(name, _shifted, shift)
        for name, shift in shifts.items()
    }
    return Block(pa.table(columns), block.locate)


def _shifted(column: pa.Array, shift: int) -> pa.Array:
    listed = cells.is_list(column.type)
    items = pc.list_flatten(column) if listed else column
    if not pa.types.is_integer(items.type):
        raise cells.BadCell(0, "is not an integer, so its slot's offset can't be added to it.")
    keys = pc.add(items.cast(pa.int64(), safe=False), shift)
    if not listed:
        return keys
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    return pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths)), keys)
