"""HugeCTR Norm: a header, then records of labels, dense values and any number of keys a slot."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from jctr._util import buffers, threads
from jctr.data.config import NormLayout
from jctr.data.io import base, cells
from jctr.data.io.block import Block
from jctr.data.io.cells import Column
from jctr.data.io.hugectr import norm_index, norm_plain, norm_records
from jctr.data.io.hugectr.norm_index import Index, Span
from jctr.data.io.samples import KEY_TYPES, Columns, Samples


@dataclasses.dataclass(frozen=True)
class _Records(Block):
    """A block that keeps its samples as matrices, which is how a batch wants them."""

    table: Samples
    positions: dict[str, int]
    lists: np.ndarray
    """Which slots are list columns."""

    def column(self, name: str) -> pa.Array:
        labels, dense, _ = self.table.sizes
        if (at := self.positions[name] - labels) < 0:
            return pa.array(self.table.labels[:, at].copy())
        if at < dense:
            return pa.array(self.table.dense[:, at].copy())
        return self.table.slot(at - dense, as_list=self.lists[at - dense])

    def numbers(self, columns: Sequence[Column]) -> np.ndarray:
        labels, dense, _ = self.table.sizes
        if (at := self._among(columns, labels, dense)) is None:
            return super().numbers(columns)
        return self.table.dense[:, at]

    def keys(self, columns: Sequence[Column]) -> cells.Keys:
        samples, (labels, dense, slots) = self.table, self.table.sizes
        if (at := self._among(columns, labels + dense, slots)) is None:
            return super().keys(columns)
        if samples.counts is None:
            keys = samples.keys[:, at]
            return cells.Keys(keys, np.broadcast_to(False, keys.shape))
        if (several := samples.counts[:, at] > 1).any():
            row, column = np.argwhere(several)[0]
            problem = "is not a single id. List the column as categorical with a `pooling`."
            raise self.error(row, columns[column].name, problem)
        padded = np.append(samples.keys, samples.keys.dtype.type(0))  # the last slot may be empty
        return cells.Keys(padded[samples.starts[:, at]], samples.counts[:, at] == 0)

    def _among(self, columns: Sequence[Column], first: int, count: int) -> slice | list[int] | None:
        """Their places among `count` columns, if all are there and plain; a slice if it can be."""
        at = [self.positions[column.name] - first if column.plain else -1 for column in columns]
        if not at or min(at) < 0 or max(at) >= count:
            return None
        return slice(at[0], at[-1] + 1) if at == list(range(at[0], at[-1] + 1)) else at


def open_norm(paths: Sequence[str], layout: NormLayout, label: str) -> list[base.File]:
    """Opens files that must be alike. A slot is a list in all of them if it is in any."""
    first = norm_index.index(paths[0], layout)
    _, _, labels, dense, slots = first.header
    layout = layout.model_copy(update={"labels": labels, "dense": dense, "slots": slots})
    if first.has_keys:
        layout = layout.model_copy(update={"key_type": first.key_type})
    tasks = (functools.partial(norm_index.index, path, layout) for path in paths[1:])
    indexes = [first, *threads.run_ahead(tasks, threads=threads.cores(), ahead=threads.cores())]
    columns = Columns.numbered(labels, dense, slots, label)
    lists = np.any([index.lists for index in indexes], axis=0)
    features = columns.features(lists=[columns.slots[at] for at in np.flatnonzero(lists)])

    def parse(index: Index, span: Span, names: Sequence[str]) -> Block:
        samples, listed = _read(index, span)
        return _Records(
            samples,
            lambda row: f"{index.path}, record {span.first_row + row + 1}",
            dict(zip(names, base.find_columns(index.path, columns.names, names), strict=True)),
            lists | listed,
        )

    return [
        base.File(
            index.path,
            columns.names,
            tuple(base.single_chunk(span.rows, parse, index, span) for span in index.spans),
            *base.digests(index.path),
            features=features,
        )
        for index in indexes
    ]


def _read(index: Index, span: Span) -> tuple[Samples, np.ndarray]:
    """A span's samples, and which of their slots don't always hold one key."""
    path, header, key_type = index.path, index.header, KEY_TYPES[index.key_type]
    if samples := norm_plain.read(path, span, header, key_type):
        return samples, np.zeros(header.slots, bool)
    data = buffers.empty((span.size,), np.uint8)
    base.read_into(data, path, span.offset)
    decoded = norm_records.decode(data, header, key_type, span.rows)
    if (len(decoded.samples), decoded.size) != (span.rows, span.size):
        raise norm_index.error(path, decoded, span.offset, span.first_row)
    return decoded.samples, decoded.lists
