"""Parquet. A row group is a part, read a chunk at a time however large it is."""

import functools
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from jctr._util import threads
from jctr.data.io import base
from jctr.data.io.block import Block


def open_parquet(path: str) -> base.File:
    with base.reading(path), base.open_seekable(path) as file:
        metadata = pq.read_metadata(file)
        columns = tuple(metadata.schema.to_arrow_schema().names)

    def decode(group: int, wanted: list[str]) -> Iterator[pa.Table]:
        alone = metadata.row_group(group).num_rows <= base.CHUNK_ROWS
        with base.open_seekable(path) as file:
            reader = pq.ParquetFile(file, metadata=metadata, buffer_size=1 << 20)
            # Small groups keep every core busy as it is.
            batches = reader.iter_batches(base.CHUNK_ROWS, [group], wanted, use_threads=not alone)
            yield from (table.select(wanted) for table in _even(batches))

    def read(
        group: int, first_row: int, chunks: Sequence[int], names: Sequence[str]
    ) -> Iterator[base.Parse]:
        wanted = [columns[at] for at in base.find_columns(path, columns, names)]
        take = threads.in_any_order(decode(group, wanted), chunks)

        def parse(chunk: int) -> Block:
            with base.reading(path):
                table = take(chunk)
            locate = functools.partial(_locate, path, first_row + chunk * base.CHUNK_ROWS)
            return _block(table, names, locate)

        return (functools.partial(parse, chunk) for chunk in chunks)

    parts, first_row = [], 0
    for group in range(metadata.num_row_groups):
        rows = metadata.row_group(group).num_rows
        sizes = tuple(min(base.CHUNK_ROWS, rows - at) for at in range(0, rows, base.CHUNK_ROWS))
        parts.append(base.Part(sizes, functools.partial(read, group, first_row)))
        first_row += rows
    return base.File(path, columns, tuple(parts), *base.digests(path))


def _block(table: pa.Table, names: Sequence[str], locate: Callable[[int], str]) -> Block:
    if any(base.without_views(kind) is not kind for kind in table.schema.types):
        table = table.cast(pa.schema((f.name, base.without_views(f.type)) for f in table.schema))
    return Block(table.rename_columns(names), locate)


def _even(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Full chunks, whatever sizes Arrow chose: it cuts a batch short where a dictionary ends."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        held.append(batch)
        if len(table := pa.Table.from_batches(held)) >= base.CHUNK_ROWS:
            yield table[: base.CHUNK_ROWS]
            held = table[base.CHUNK_ROWS :].to_batches()
    if held:
        yield pa.Table.from_batches(held)


def _locate(path: str, first_row: int, row: int) -> str:
    return f"{path}, row {first_row + row + 1}"
