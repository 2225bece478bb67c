"""Writes streams of samples in HugeCTR's formats. A file appears whole or not at all."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jctr._util.atomic import atomic_file, write_text
from jctr.data.io.hugectr import norm_records
from jctr.data.io.hugectr.parquet_set import METADATA
from jctr.data.io.samples import KEY_TYPES, Columns, Samples, in_groups
from jctr.errors import Error

ROWS_PER_FILE = 40_960
"""What HugeCTR's own tools write."""


def write_norm(path: Path, chunks: Iterable[Samples], *, check: str, key_type: str) -> int:
    """Writes at least one chunk as a Norm file, and returns how many samples there were."""
    first, chunks = _peek(chunks)
    header = norm_records.Header(check == "Sum", 0, *first.sizes)
    with atomic_file(path) as temporary, temporary.open("wb") as file:
        file.seek(header.size)
        for chunk in chunks:
            keyed = _with_key_type(path, chunk, key_type)
            file.write(norm_records.encode(keyed, summed=header.summed).data)
            header = header._replace(rows=header.rows + len(chunk))
        file.seek(0)
        file.write(header.encode())
    return header.rows


def write_raw(path: Path, chunks: Iterable[Samples], *, floats: bool) -> int:
    """Writes a Raw file, with labels and dense values as float32 or else as int32."""
    rows = 0
    with atomic_file(path) as temporary, temporary.open("wb") as file:
        for chunk in chunks:
            if (odd := chunk.lengths != 1).any():
                row, slot = np.argwhere(odd)[0]
                raise Error(
                    f"{path.name}: sample {rows + row + 1} has {chunk.lengths[row, slot]} keys in "
                    f"slot {slot + 1}, but Raw holds one in each. Write Norm or Parquet."
                )
            values = np.concatenate([chunk.labels, chunk.dense], axis=1)
            if floats:
                words = values.astype("<f4").view("<i4")
            else:
                words = _exactly(path, values, "<i4", "value", "Write Raw with floats.")
            keys = _exactly(path, chunk.keys, "<i4", "key", "Write Norm or Parquet.")
            file.write(np.hstack([words, keys.reshape(chunk.lengths.shape)]).tobytes())
            rows += len(chunk)
    return rows


def write_parquet(
    path: Path, chunks: Iterable[Samples], *, key_type: str, lists: Sequence[str] = ()
) -> int:
    """Writes at least one chunk as Parquet. `lists` names the slots that don't hold one key."""
    first, chunks = _peek(chunks)
    columns, rows = Columns.numbered(*first.sizes), 0

    def table(chunk: Samples) -> pa.Table:
        chunk = _with_key_type(path, chunk, key_type)
        floats = np.concatenate([chunk.labels, chunk.dense], axis=1).T.astype("<f4", order="C")
        for name, odd in zip(columns.slots, (chunk.lengths != 1).any(axis=0), strict=True):
            if odd and name not in lists:
                raise Error(
                    f"{path.name}: {name} began with one key a sample, but now has an empty slot "
                    "or several keys. Write Norm, which can hold both."
                )
        slots = [chunk.slot(at, as_list=name in lists) for at, name in enumerate(columns.slots)]
        return pa.table([*floats, *slots], names=columns.names)

    schema = table(first.take(np.arange(0))).schema
    with atomic_file(path) as temporary, pq.ParquetWriter(temporary, schema) as writer:
        for chunk in chunks:
            writer.write_table(table(chunk))
            rows += len(chunk)
    return rows


def write_files(
    name: Callable[[int], Path],
    chunks: Iterable[Samples],
    write: Callable[[Path, Iterable[Samples]], int],
    rows_per_file: int,
) -> dict[Path, int]:
    """Spreads samples over files `name(0)`, `name(1)`, ..., and returns how many each got."""
    groups = itertools.groupby(in_groups(chunks, rows_per_file), lambda piece: piece[0])
    return {name(n): write(name(n), (chunk for _, chunk in pieces)) for n, pieces in groups}


def write_file_list(path: Path, files: Sequence[Path]) -> None:
    write_text(path, "".join(f"{line}\n" for line in [len(files), *files]))


def write_metadata(rows: Mapping[Path, int], columns: Columns) -> None:
    """Writes the `_metadata.json` of some Parquet files, given the rows of each, beside them."""
    stats = [{"file_name": path.name, "num_rows": count} for path, count in rows.items()]
    roles = {
        role: [{"col_name": name, "index": columns.names.index(name)} for name in names]
        for role, names in zip(("labels", "conts", "cats"), columns, strict=True)
    }
    write_text(next(iter(rows)).with_name(METADATA), json.dumps({"file_stats": stats, **roles}))


def _peek(chunks: Iterable[Samples]) -> tuple[Samples, Iterator[Samples]]:
    first = next(rest := iter(chunks))
    return first, itertools.chain([first], rest)


def _with_key_type(path: Path, chunk: Samples, key_type: str) -> Samples:
    keys = _exactly(path, chunk.keys, KEY_TYPES[key_type].str, "key", "Write I64 keys.")
    return replace(chunk, keys=keys)


def _exactly(path: Path, values: np.ndarray, kind: str, what: str, remedy: str) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        cast = values.astype(kind, copy=False)
    if (changed := cast != values).any():
        raise Error(f"{path.name}: the {what} {values[changed][0]} isn't {cast.dtype}. {remedy}")
    return cast
