"""Sizes each table from the ids of the training data, and gives each field its rows."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jctr._util import progress
from jctr._util.console import note
from jctr.data.features import pretrained, vocabulary_counts
from jctr.data.features.columns import ids
from jctr.data.features.config import MAX_TABLE_ROWS, USUAL_MIN_COUNT, IdSettings
from jctr.data.features.encoding import Encoding
from jctr.data.features.schema import Field, IdSpace, Number
from jctr.data.features.vocabulary_choice import Vocabulary
from jctr.data.features.vocabulary_counts import Chunk
from jctr.data.io import cells
from jctr.data.io.block import Block
from jctr.data.io.parsed import Parsed
from jctr.data.io.source import Source

DEFAULT_HASH_ROWS = 100_000
_ROWS_AN_ID = 4
_EVERY_ID = IdSettings(min_count=1, rows=64 * DEFAULT_HASH_ROWS)
"""Counts a hash table's ids, up to as many as it makes room for."""


class Spaces(NamedTuple):
    fields: tuple[Field, ...]
    tables: tuple[IdSpace, ...]
    vocabularies: dict[str, Vocabulary]


def needs_a_pass(rule: IdSettings) -> bool:
    return rule.ids == "vocabulary" or (rule.ids != "dynamic" and not rule.rows)


def count(
    source: Source,
    fields: Sequence[Field],
    numbers: Sequence[Number],
    rules: Mapping[str, IdSettings],
    earlier: Encoding | None,
    also: Callable[[int, Block], object] | None = None,
) -> dict[str, Vocabulary]:
    """A pass over every row, if any of the fields has a vocabulary or a hash table of no size.

    `also` is shown each chunk that this process reads.
    """
    counting = {name: rule for name, rule in rules.items() if rule.ids == "vocabulary"}
    counting |= {n: _EVERY_ID for n, rule in rules.items() if rule.ids == "hash" and not rule.rows}
    if not (fields := [field for field in fields if field.table in counting]):
        return {}

    def of_chunk(number: int, block: Block) -> Chunk:
        assert isinstance(block, Parsed)
        if also:
            also(number, block)
        bounds = itertools.pairwise(block.ids.bounds.tolist())
        spans = dict(zip(block.wanted.ids, bounds, strict=True))
        plain = [(f.table, *spans[f.columns[0]]) for f in fields if f.kind == "id"]
        others = (
            Chunk.of(field.table, _present(block, field, numbers)[0])
            for field in fields
            if field.kind != "id"
        )
        return Chunk.joined([Chunk(block.ids.values, block.counts(), plain), *others])

    names = list(dict.fromkeys(column.name for field in fields for column in field.columns))
    past = _earlier_vocabularies(earlier, rules) if earlier else {}
    with progress.counting("Counting ids", source.rows) as counted:
        chunks: Iterable[Chunk] = counted(source.map_shared(of_chunk, names), source.sizes)
        return vocabulary_counts.vocabularies(
            chunks, counting, source.parsed.spool.memory / 2, past
        )


def fit(
    source: Source,
    drafts: Sequence[Field],
    rules: Mapping[str, IdSettings],
    counted: Mapping[str, Vocabulary],
    files: Mapping[str, str],
    earlier: Encoding | None,
) -> Spaces:
    """`files` has those of the pretrained tables."""
    before = {table.name: table for table in earlier.schema.tables} if earlier else {}
    chosen = {name: own for name, own in counted.items() if rules[name].ids == "vocabulary"}
    _note_min_counts({name: chosen[name] for name in chosen if rules[name].min_count == "auto"})
    starts = {}
    for name, path in files.items():
        field = next(field for field in drafts if field.table == name)
        chosen[name], starts[name] = pretrained.fit(path, field, chosen[name])
        old = before[name].pretrained if name in before else None
        if old and old.width == starts[name].width:
            starts[name] = old  # the scale at which its projection was learned
    unsized = [f for f in drafts if rules[f.table].ids == "identity" and not rules[f.table].rows]
    needed = _identity_rows(source.whole(), unsized, rules)  # held-out rows must be scored too
    needed |= {name: _hash_rows(len(counted[name].keys)) for name in counted.keys() - chosen.keys()}
    for name in (name for name in needed if name in before and before[name].ids == rules[name].ids):
        needed[name] = max(needed[name], before[name].id_rows)
    id_rows = {
        **{name: rule.rows or DEFAULT_HASH_ROWS for name, rule in rules.items()},
        **{name: len(own.keys) for name, own in chosen.items()},
        **needed,
        **{name: 0 for name, rule in rules.items() if rule.ids == "dynamic"},
    }
    fields, tables = lay_out(drafts, rules, id_rows)
    tables = tuple(own.model_copy(update={"pretrained": starts.get(own.name)}) for own in tables)
    return Spaces(fields, tables, chosen)


def lay_out(
    drafts: Sequence[Field], rules: Mapping[str, IdSettings], id_rows: Mapping[str, int]
) -> tuple[tuple[Field, ...], tuple[IdSpace, ...]]:
    """Gives each field its own missing and rare rows, after those of its table's ids."""
    rows = {draft.table: id_rows[draft.table] for draft in drafts}
    fields = []
    for draft in drafts:
        at, has_rare = rows[draft.table], rules[draft.table].ids in ("vocabulary", "dynamic")
        own = {"missing_row": at, "rare_row": at + 1 if has_rare else None}
        fields.append(draft.model_copy(update=own))
        rows[draft.table] += 1 + has_rare
    tables = [
        IdSpace(
            name=n, ids=rules[n].ids, id_rows=id_rows[n], rows=rows[n], first_id=rules[n].first_id
        )
        for n in rows
    ]
    return tuple(fields), tuple(tables)


def _present(
    block: Block, field: Field, numbers: Sequence[Number]
) -> tuple[np.ndarray, np.ndarray]:
    """The keys of a field that aren't missing, and the row that each is in."""
    if field.kind == "cross":
        return ids.cross_keys(block, field, numbers), np.arange(len(block))
    if field.columns[0].listed:
        keys, _, rows = block.read(field.columns[0].name, cells.key_lists, field.columns[0])
        return keys, rows
    keys, absent = block.keys(field.columns)
    return keys[~absent], np.flatnonzero(~absent)


def _earlier_vocabularies(
    earlier: Encoding, rules: Mapping[str, IdSettings]
) -> dict[str, Vocabulary]:
    """Where a run has kept no counts, each of its ids is taken to have just earned its row."""
    return {
        name: Vocabulary(
            keys, earlier.sightings.get(name, np.stack([keys, np.full_like(keys, USUAL_MIN_COUNT)]))
        )
        for name, keys in earlier.vocabularies.items()
        if name in rules and rules[name].ids == "vocabulary"
    }


def _note_min_counts(chosen: Mapping[str, Vocabulary]) -> None:
    if lower := [f"{n} {v.min_count}" for n, v in chosen.items() if v.min_count < USUAL_MIN_COUNT]:
        note(f"Few ids are seen {USUAL_MIN_COUNT} times, so min_count is lower: {', '.join(lower)}")


def _hash_rows(ids: int) -> int:
    """Room in which most ids have a row to themselves. Doubling lets a warm start split each."""
    return DEFAULT_HASH_ROWS << (max(_ROWS_AN_ID * ids - 1, 0) // DEFAULT_HASH_ROWS).bit_length()


def _identity_rows(
    source: Source, fields: Sequence[Field], rules: Mapping[str, IdSettings]
) -> dict[str, int]:
    """By table, one more than its largest id."""
    if not fields:
        return {}

    def largest(block: Block, field: Field) -> int:
        keys, rows = _present(block, field, ())
        keys = keys - rules[field.table].first_id
        if (unfit := (keys < 0) | (keys >= MAX_TABLE_ROWS)).any():
            problem = "can't be a row number. Use `ids: vocabulary` or `hash` for this column."
            raise block.error(rows[unfit.argmax()], field.columns[0].name, problem)
        return int(keys.max(initial=0))

    sizes: dict[str, int] = defaultdict(int)
    names = list(dict.fromkeys(field.columns[0].name for field in fields))
    for found in source.map(lambda _, block: [largest(block, field) for field in fields], names):
        for field, key in zip(fields, found, strict=True):
            sizes[field.table] = max(sizes[field.table], key + 1)
    return sizes
