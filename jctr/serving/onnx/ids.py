"""From keys to the rows of tables, to the keys of crosses, and to counts.

Hashes are those of `data/hashing.py` and `data/features/counts.py`, in uint64.
"""

import zlib
from collections.abc import Sequence

import numpy as np
import xxhash

from jctr.data import hashing
from jctr.data.batch import NO_ROW
from jctr.data.features import counts
from jctr.data.features.encoding import Encoding
from jctr.data.features.schema import Field
from jctr.serving.onnx import graph as g
from jctr.serving.onnx.graph import Operand, Value
from jctr.serving.onnx.inputs import MISSING


def rows(keys: Value, fields: Sequence[Field], encoding: Encoding) -> Value:
    """The row of each key, a field to a column. An identity id out of range gets `NO_ROW`."""
    tables = {table.name: table for table in encoding.schema.tables}

    def alike(places: list[int]) -> Value:
        chosen = [fields[at] for at in places]
        own = keys if len(fields) == 1 else g.take(keys, places, 1)  # one may be of lists
        first, size = np.array(
            [(tables[f.table].first_id, tables[f.table].id_rows) for f in chosen]
        ).T
        if (kind := tables[chosen[0].table].ids) == "identity":
            return g.where((own >= first) & (own < first + size), own - first, NO_ROW)
        if kind == "hash":
            return g.cast(g.apply("Mod", _mix(g.cast(own, np.uint64)), size), np.int64)
        return _in_vocabularies(own, chosen, encoding)

    found = g.by_group(fields, lambda field: tables[field.table].ids, alike)
    return g.where(g.equal(keys, MISSING), [field.missing_row for field in fields], found)


def cross_keys(parts: Sequence[Value]) -> Value:
    """The XXH64 of some columns of keys, as `hashing.cross_keys`."""
    p1, p2, p3, p4, p5 = map(int, (hashing.P1, hashing.P2, hashing.P3, hashing.P4, hashing.P5))
    blank = np.uint64(xxhash.xxh64_intdigest(b"")).view(np.int64)
    words = [g.cast(g.where(g.equal(part, MISSING), blank, part), np.uint64) for part in parts]

    def rotated(x: Value, bits: int) -> Value:
        return (x << bits) ^ (x >> (64 - bits))

    def mixed(word: Value, state: Operand = None) -> Value:
        return rotated(word * p2 if state is None else word * p2 + state, 31) * p1

    h: Operand = p5
    if striped := len(words) // 4 * 4:
        lanes: list[Operand] = [(p1 + p2) % 2**64, p2, 0, -p1 % 2**64]
        for at, word in enumerate(words[:striped]):
            lanes[at % 4] = mixed(word, lanes[at % 4])
        a, b, c, d = map(rotated, lanes, (1, 7, 12, 18))
        h = a + b + c + d
        for lane in lanes:
            h = (h ^ mixed(lane)) * p1 + p4
    h += 8 * len(words)
    for word in words[striped:]:
        h = rotated(mixed(word) ^ h, 27) * p1 + p4
    h = (h ^ (h >> 33)) * p2
    h = (h ^ (h >> 29)) * p3
    return g.cast(h ^ (h >> 32), np.int64)


def counted(keys: Value, encoding: Encoding) -> list[Value]:
    """The dense inputs of `counts.encode`, from the keys of the single ids."""
    schema, own = encoding.schema, encoding.schema.counted
    assert own
    places = {field.name: at for at, field in enumerate(schema.fields_of("id"))}
    words = g.cast(g.where(g.equal(keys, MISSING), counts.MISSING, keys), np.uint64)
    first, last = (
        g.take(words, [places[group[end]] for group in own.groups], 1) for end in (0, -1)
    )
    salts = np.array([zlib.crc32("*".join(group).encode()) for group in own.groups], np.int64)
    spread = (first + counts.joined_key(salts, 0).view(np.uint64)) * counts.ODD
    joined = g.cast((spread ^ (spread >> 32)) * counts.ODD + last, np.int64)

    # Most keys share their sums with many others. The last are those of a key never seen.
    pairs = np.append(encoding.counts["sums"], np.zeros(2, np.float32)).view(np.int64)
    distinct, kinds = np.unique(pairs, return_inverse=True)
    seen, clicks = distinct.view(np.float32).reshape(-1, 2).T * (1 - 1 / counts.FOLDS)
    prior, rate = counts.PRIOR_ROWS, own.rate
    odds = (clicks + prior * rate) / (np.maximum(seen - clicks, 0) + prior * (1 - rate))
    kind = g.lookup(joined, encoding.counts["keys"], kinds[:-1], kinds[-1])
    sizes = (g.take(np.log1p(seen), kind, 0) - np.array(own.shifts)) / 3
    return [g.take(np.log(odds * (1 - rate) / rate), kind, 0), sizes]


def _in_vocabularies(keys: Value, fields: Sequence[Field], encoding: Encoding) -> Value:
    """One lookup serves all the tables, since each masks its keys with random bits of its own."""
    names = list(dict.fromkeys(field.table for field in fields))
    salts = {n: np.uint64(xxhash.xxh64_intdigest(n.encode())).view(np.int64) for n in names}
    known = [encoding.vocabularies[name].astype(np.int64) ^ salts[name] for name in names]
    numbers = np.concatenate([np.arange(len(own)) for own in known])
    salted = keys ^ [salts[field.table] for field in fields]
    found = g.lookup(salted, np.concatenate(known), numbers, NO_ROW)
    return g.where(found < 0, [field.rare_row for field in fields], found)


def _mix(h: Value) -> Value:
    h = (h ^ (h >> 33)) * 0xFF51AFD7ED558CCD
    h = (h ^ (h >> 33)) * 0xC4CEB9FE1A85EC53
    return h ^ (h >> 33)
