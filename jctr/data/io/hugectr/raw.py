"""HugeCTR Raw: records of 32-bit words (labels, dense values, one key a slot) with no header."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from jctr._util import buffers
from jctr._util.loops import compiled
from jctr.data.config import DataConfig
from jctr.data.io import base, cells
from jctr.data.io.block import Block
from jctr.data.io.cells import Column
from jctr.data.io.samples import Columns
from jctr.errors import Error


@dataclasses.dataclass(frozen=True)
class _Records(Block):
    """A block that stays one int32 matrix: splitting it would cost more than training on it."""

    positions: dict[str, int]
    floats: int
    """How many leading words of a record are float32."""
    shifts: np.ndarray | None
    """What to add to each word of a record, if slots share a key space."""

    def column(self, name: str) -> pa.Array:
        if (at := self.positions[name]) < self.floats:
            return pa.array(self.table[:, at].copy().view("<f4"))
        return pa.array(self._words(slice(at, at + 1)).flatten())

    def _select(self, rows: np.ndarray) -> np.ndarray:
        return self.table[rows]

    def zeros_and_ones(self, name: str) -> np.ndarray | None:
        words, values = self._integers([Column(name)]), np.empty(len(self), np.float32)
        return values if words is not None and _read_bits(words, values) else None

    def numbers(self, columns: Sequence[Column]) -> np.ndarray:
        words = self._integers(columns)
        return super().numbers(columns) if words is None else words

    def keys(self, columns: Sequence[Column]) -> cells.Keys:
        if (words := self._integers(columns)) is None:
            return super().keys(columns)
        return cells.Keys(words, np.broadcast_to(False, words.shape))

    def _integers(self, columns: Sequence[Column]) -> np.ndarray | None:
        """A view of the columns, if they lie side by side and hold only present integers."""
        if not all(column.plain for column in columns):
            return None
        at = [self.positions[column.name] for column in columns]
        if at and at[0] >= self.floats and at == list(range(at[0], at[0] + len(at))):
            return self._words(slice(at[0], at[-1] + 1))
        return None

    def _words(self, columns: slice) -> np.ndarray:
        words = self.table[:, columns]
        return words if self.shifts is None else words + self.shifts[columns]


def open_raw(path: str, config: DataConfig, label: str, split: str) -> base.File:
    layout = config.raw
    base.check_width(f"{path}, by data.raw", layout.labels + layout.dense + layout.slots)
    columns = Columns.numbered(layout.labels, layout.dense, layout.slots, label)
    names, offsets = columns.names, base.key_offsets(path, columns.slots, config.slot_sizes)
    shifts = np.array([offsets.get(name, 0) for name in names]) if offsets else None
    record = 4 * len(names)
    rows = _count(path, record, dict(layout.samples).get(split))

    def parse(start: int, count: int, wanted: Sequence[str]) -> Block:
        words = buffers.empty((count, len(names)), "<i4")
        base.read_into(words, path, start * record)
        return _Records(
            words,
            lambda row: f"{path}, record {start + row + 1}",
            dict(zip(wanted, base.find_columns(path, names, wanted), strict=True)),
            layout.labels + layout.dense if layout.floats else 0,
            shifts,
        )

    return base.File(
        path,
        names,
        base.even_chunks(rows, parse),
        *base.digests(path),
        features=columns.features(log=not layout.floats),
    )


def _count(path: str, record: int, samples: int | None) -> int:
    with base.reading(path), base.open_seekable(path) as file:
        size = file.size()
    if samples is None and size % record:
        raise Error(
            f"{path} has {size:,} bytes, which is not a whole number of {record}-byte records: the "
            f"last is cut short at offset {size}. Check that it is whole, and data.raw.dense and "
            "data.raw.slots."
        )
    if samples is not None and size < samples * record:
        raise Error(
            f"{path} ends at offset {size}: it has {size:,} bytes ({size // record:,} records), "
            f"but {samples:,} samples need {samples * record:,}. Check that it is whole, or lower "
            "data.raw.samples (in a HugeCTR config, num_samples or eval_num_samples)."
        )
    return samples or size // record


@compiled
def _read_bits(words: np.ndarray, values: np.ndarray) -> bool:
    plain = True
    for row in range(len(values)):
        values[row] = words[row, 0]
        plain &= words[row, 0] >> 1 == 0
    return plain
