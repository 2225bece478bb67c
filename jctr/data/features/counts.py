"""How often each id, and each pair of the widest columns' ids, was seen and was clicked.

A training row mustn't see its own label there, so it reads the sums of the other folds. Its fold
follows from its values, and so is the same in any order of the rows and in a later warm start.
"""

import itertools
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy import uint64

from jctr.data.features.columns import labels
from jctr.data.features.schema import Counted, Schema
from jctr.data.io import cells
from jctr.data.io.block import Block, Distinct
from jctr.data.io.source import Source

MOST_KEYS = 1 << 25
"""For all rows and groups together, since they are added up in memory."""
FOLDS, _PAIRED, _MOST_SINGLES = 10, 5, 54
PRIOR_ROWS = 5
_KEPT, _FORGOTTEN = 0.5, 0.1
"""Of an earlier run's sums, the share that goes on, and the least that is worth its room."""
ODD, MISSING = uint64(0x9E3779B97F4A7C15), -0x10B9C0DE5EED1234

Arrays = Mapping[str, np.ndarray]


class Sums(NamedTuple):
    keys: np.ndarray
    """Ascending."""
    sums: np.ndarray
    """For each key, its rows and its clicks."""

    @classmethod
    def of(cls, keys: np.ndarray, sums: np.ndarray) -> Self:
        distinct, places = np.unique(keys, return_inverse=True)
        totals = [np.bincount(places, own, len(distinct)) for own in sums.T]
        return cls(distinct, np.stack(totals, axis=1).astype(np.float32))

    def at(self, keys: np.ndarray) -> np.ndarray:
        places = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        return self.sums[places] * (self.keys[places] == keys)[..., None]


def label(schema: Schema) -> str | None:
    """That whose clicks are counted: the first binary one."""
    return next((target.name for target in schema.labels if not target.regression), None)


def groups(schema: Schema) -> list[tuple[str, ...]]:
    """The fields of single ids, and pairs of the widest. A dynamic table's must stay erasable."""
    if label(schema) is None:
        return []
    sizes = {table.name: table.id_rows for table in schema.tables if table.ids != "dynamic"}
    widths = {f.name: sizes[f.table] for f in schema.fields_of("id") if f.table in sizes}
    names = sorted(widths, key=widths.__getitem__, reverse=True)
    return [*zip(names[:_MOST_SINGLES]), *itertools.combinations(names[:_PAIRED], 2)]


def fit(
    source: Source, schema: Schema, wanted: Sequence[tuple[str, ...]]
) -> tuple[Counted | None, dict[str, np.ndarray]]:
    """None if no group is of use."""
    keys, folds, sums = _read(source, schema, wanted)
    arrays = _added(keys, folds, sums, {})
    rate = np.clip(sums[:, 1].sum() / sums[:, 0].sum(), 1e-6, 1 - 1e-6)
    seen, clicks = np.moveaxis(_others(arrays, keys, folds), -1, 0)
    # Where others' clicks speak against a row's, they are its rivals in one impression. That
    # can't be known when it is scored.
    agreement = (clicks - rate * seen) / (seen + PRIOR_ROWS) * (sums[:, 1:] - rate * sums[:, :1])
    kept = agreement.sum(axis=0) > -np.linalg.norm(agreement, axis=0)
    kept &= seen.any(axis=0)
    if not kept.any():
        return None, {}
    shifts = np.log1p(seen[:, kept]).mean(axis=0).tolist()
    counted = Counted(groups=tuple(itertools.compress(wanted, kept)), rate=rate, shifts=shifts)
    return counted, arrays if kept.all() else _added(keys[:, kept], folds, sums, {})


def added_to(earlier: Arrays, source: Source, schema: Schema) -> Arrays:
    """For a warm start. If the new rows are too many, the sums stay as they are."""
    assert schema.counted
    if source.rows * len(schema.counted.groups) > MOST_KEYS:
        return earlier
    keys, folds, sums = _read(source, schema, schema.counted.groups)
    return _added(keys, folds, sums, earlier)


def encode(
    keyed: Distinct, numbers: Distinct, schema: Schema, arrays: Arrays, trained: int
) -> np.ndarray:
    """For each group, its log odds above the usual and its log count. The first `trained` rows
    are among those that were counted."""
    assert schema.counted and keyed.missing is not None
    ids = cells.Keys(keyed.spread(keyed.values), keyed.spread(keyed.missing))
    rate, keys = schema.counted.rate, group_keys(ids, schema, schema.counted.groups)
    sums = Sums(arrays["keys"], arrays["sums"]).at(keys[trained:]) * (1 - 1 / FOLDS)
    if trained:
        folds = _folds(ids, numbers.spread(numbers.values))[:trained]
        sums = np.concatenate([_others(arrays, keys[:trained], folds), sums])
    seen, clicks = sums[..., 0], sums[..., 1]
    odds = (clicks + PRIOR_ROWS * rate) / (np.maximum(seen - clicks, 0) + PRIOR_ROWS * (1 - rate))
    sizes = (np.log1p(seen) - schema.counted.shifts) / 3
    return np.hstack([np.log(odds * (1 - rate) / rate), sizes]).astype(np.float32)


def _read(source: Source, schema: Schema, wanted: Sequence[tuple[str, ...]]) -> list[np.ndarray]:
    """Each row's keys and fold, and its weight beside that of its click. The mean weight is 1."""

    def read(_: int, block: Block) -> tuple[np.ndarray, ...]:
        ids = block.keys([field.columns[0] for field in schema.fields_of("id")])
        folds = _folds(ids, block.numbers([number.column for number in schema.numbers]))
        clicks, weights = labels.encode(block, schema)
        clicks = clicks.reshape(len(block), -1)[:, [schema.label_place(label(schema))]]
        sums = weights[:, None] * (clicks >= 0) * np.hstack([np.ones_like(clicks), clicks])
        return group_keys(ids, schema, wanted), folds, sums

    parts = source.map(read, schema.columns(labelled=True))
    keys, folds, sums = map(np.concatenate, zip(*parts, strict=True))
    return [keys, folds, sums / (sums[:, 0].mean(dtype=float) or 1)]


def _added(
    keys: np.ndarray, folds: np.ndarray, sums: np.ndarray, earlier: Arrays
) -> dict[str, np.ndarray]:
    found, each = dict[str, np.ndarray](), np.repeat(sums, keys.shape[1], axis=0)
    for prefix, own in ("", keys), ("fold_", joined_key(keys, folds[:, None])):
        old_keys = earlier.get(f"{prefix}keys", own[:0, 0])
        old_sums = earlier.get(f"{prefix}sums", each[:0]) * _KEPT
        live = old_sums[:, 0] >= _FORGOTTEN
        new = Sums.of(np.append(old_keys[live], own), np.concatenate([old_sums[live], each]))
        found |= {f"{prefix}keys": new.keys, f"{prefix}sums": new.sums}
    return found


def _others(arrays: Arrays, keys: np.ndarray, folds: np.ndarray) -> np.ndarray:
    own = Sums(arrays["fold_keys"], arrays["fold_sums"]).at(joined_key(keys, folds[:, None]))
    return np.maximum(Sums(arrays["keys"], arrays["sums"]).at(keys) - own, 0)


def by_fold(name: str) -> bool:
    """Whether one of the arrays is among those that only training needs."""
    return name.startswith("fold_")


def group_keys(ids: cells.Keys, schema: Schema, wanted: Sequence[tuple[str, ...]]) -> np.ndarray:
    """One key space for all groups. A single column is paired with itself."""
    places = {field.name: at for at, field in enumerate(schema.fields_of("id"))}
    values = np.where(ids.missing, MISSING, ids.values.astype(np.int64))
    salts = np.array([zlib.crc32("*".join(group).encode()) for group in wanted], np.int64)
    first, last = (values[:, [places[group[end]] for group in wanted]] for end in (0, -1))
    return joined_key(joined_key(salts, first), last)


def _folds(ids: cells.Keys, numbers: np.ndarray) -> np.ndarray:
    bits = np.nan_to_num(numbers.astype(np.float32), nan=-1).view(np.int32)
    values = np.hstack([np.where(ids.missing, MISSING, ids.values.astype(np.int64)), bits])
    mixed = np.zeros(len(values), np.int64)
    for column in values.T:
        mixed = joined_key(mixed, column)
    return (joined_key(mixed, 0) >> 33) % FOLDS


def joined_key(keys: np.ndarray, more: np.ndarray | int) -> np.ndarray:
    """Stored models depend on every bit of this."""
    words = keys.view(uint64) * ODD
    return ((words ^ (words >> uint64(32))) * ODD).view(np.int64) + more
