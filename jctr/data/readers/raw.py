"""HugeCTR Raw: records of 32-bit words (label, dense values, one key a slot) with no header."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from jctr.data import cells
from jctr.data.block import Block
from jctr.data.config import RawLayout
from jctr.data.features import Categorical, Dense
from jctr.data.readers import base
from jctr.errors import Error


@dataclasses.dataclass(frozen=True)
class _Records(Block):
    """A block that stays one int32 matrix: splitting it would cost more than training on it."""

    positions: dict[str, int]
    floats: int
    """How many leading words of a record are float32."""

    def column(self, name: str) -> pa.Array:
        words = self.table[:, self.positions[name]].copy()
        return pa.array(words.view("<f4") if self.positions[name] < self.floats else words)

    def _select(self, rows: np.ndarray) -> np.ndarray:
        return self.table[rows]

    def numbers(self, names: Sequence[str], missing: Sequence[str]) -> np.ndarray:
        words = self._integers(names, missing)
        return super().numbers(names, missing) if words is None else words

    def keys(self, names: Sequence[str], missing: Sequence[str]) -> cells.Keys:
        if (words := self._integers(names, missing)) is None:
            return super().keys(names, missing)
        return cells.Keys(words, np.broadcast_to(False, words.shape))

    def _integers(self, names: Sequence[str], missing: Sequence[str]) -> np.ndarray | None:
        """A view of the named columns, if they lie side by side and hold only present integers."""
        if cells.sentinels(*missing):
            return None
        at = [self.positions[name] for name in names]
        if at and at[0] >= self.floats and at == list(range(at[0], at[0] + len(at))):
            return self.table[:, at[0] : at[-1] + 1]
        return None


def column_names(dense: int, slots: int) -> tuple[list[str], list[str]]:
    """The dense and the categorical columns, named as Criteo's are."""
    return [f"I{n + 1}" for n in range(dense)], [f"C{n + 1}" for n in range(slots)]


def open_raw(path: str, layout: RawLayout, label: str) -> base.File:
    dense, slots = column_names(layout.dense, layout.slots)
    columns = (label, *dense, *slots)
    record = 4 * len(columns)
    with base.reading(path), base.open_seekable(path) as file:
        rows, extra = divmod(file.size(), record)
    if extra:
        raise Error(
            f"{path} has {rows * record + extra:,} bytes, which is not a whole number of "
            f"{record}-byte records. Check that it is whole, and data.raw.dense and data.raw.slots."
        )

    def parse(start: int, count: int, names: Sequence[str]) -> Block:
        words = np.empty((count, len(columns)), "<i4")
        with base.reading(path), base.open_seekable(path) as file:
            file.seek(start * record)
            if file.readinto(words) != words.nbytes:
                raise OSError("it has shrunk since it was opened")
        return _Records(
            words,
            lambda row: f"{path}, record {start + row + 1}",
            dict(zip(names, base.find_columns(path, columns, names), strict=True)),
            1 + layout.dense if layout.floats else 0,
        )

    features = (
        tuple(Dense(name=name, transform="none" if layout.floats else "log") for name in dense),
        tuple(Categorical(name=name) for name in slots),
    )
    fingerprint = functools.partial(base.fingerprint, path)
    return base.File(path, columns, base.even_chunks(rows, parse), fingerprint, features=features)
