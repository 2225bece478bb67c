"""Fits an encoding: numbers and labels on a bounded sample, vocabularies on every row."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jctr._util import progress, threads
from jctr._util.console import note
from jctr.data.features import vocabulary_counts
from jctr.data.features.columns import ids, labels, lists, numeric
from jctr.data.features.config import (
    MAX_TABLE_ROWS,
    USUAL_MIN_COUNT,
    Categorical,
    FeaturesConfig,
    IdSettings,
)
from jctr.data.features.encoding import Encoding
from jctr.data.features.schema import Field, IdSpace, Number, Schema
from jctr.data.features.vocabulary_choice import Vocabulary
from jctr.data.features.vocabulary_counts import Chunk
from jctr.data.io import cells
from jctr.data.io.base import find_columns
from jctr.data.io.block import Block
from jctr.data.io.parsed import Parsed, Wanted
from jctr.data.io.source import Source
from jctr.errors import Error

SAMPLE_ROWS = 1 << 20
DEFAULT_HASH_ROWS = 100_000
_ROWS_AN_ID = 4
_EVERY_ID = IdSettings(min_count=1, rows=64 * DEFAULT_HASH_ROWS)
"""Counts a hash table's ids, up to as many as it makes room for."""


class _Sample(NamedTuple):
    values: np.ndarray
    labels: Counter[str | None]
    lengths: np.ndarray
    """By row and list column, how many ids it holds."""


def fit_encoding(
    source: Source,
    features: FeaturesConfig,
    rules: Mapping[str, IdSettings],
    earlier: Encoding | None = None,
) -> Encoding:
    """Fits the encoding of `features`. `rules` has the id settings of each table.

    The numbers of an `earlier` encoding keep their transforms, and its ids' counts add up.
    """
    dense, columns = features.dense or (), features.categorical or ()
    source.require(features.needed)
    _check_label_is_no_input(source, features)
    listed, weighted = lists.among(source, columns)
    listed.sort(key=lambda column: not column.ordered)
    _check_crosses(features, listed)
    _check_candidates(columns, listed)
    many = [_draft(c.name, "list", [c.source], c.table_name, c.separator) for c in listed]
    singles = [
        _draft(column.name, "id", [column.source], column.table_name)
        for column in columns
        if column.name not in {field.name for field in many}
    ]
    crosses = [_draft(c.name, "cross", c.columns, c.name) for c in features.crosses]
    if not (dense or columns or crosses):
        raise Error(
            f"There is nothing to learn from in {source.files[0].name}. "
            "List columns under features.dense or features.categorical."
        )

    counting = {name: rule for name, rule in rules.items() if rule.ids == "vocabulary"}
    counting |= {n: _EVERY_ID for n, rule in rules.items() if rule.ids == "hash" and not rule.rows}
    counted = [f for f in (*singles, *many, *crosses) if f.table in counting]
    past = _earlier_vocabularies(earlier, rules) if earlier else {}
    unsized = [
        f for f in (*singles, *many) if rules[f.table].ids == "identity" and not rules[f.table].rows
    ]
    source.parsed.keep(_wanted(features, [*singles, *many]) if counted or unsized else None)
    # A cross may hold a number's bucket, whose edges must be fitted first.
    late = {f.table for f in crosses if {column.name for column in dense} & set(f.columns)}
    found = _vocabularies(
        source, [f for f in counted if f.table not in late], (), features, counting, past
    )

    sample = _sample(source.sample(SAMPLE_ROWS), features, listed)
    classes = labels.fit(features.label, sample.labels)
    fitted = {number.name: number for number in earlier.schema.numbers} if earlier else {}

    def fit_number(at: int) -> Number:
        return fitted.get(dense[at].name) or numeric.fit(dense[at], sample.values[:, at])

    numbers = list(threads.map_parallel(fit_number, range(len(dense))))
    found |= _vocabularies(
        source, [f for f in counted if f.table in late], numbers, features, counting, past
    )
    buckets = {
        n.name: IdSettings(ids="identity", rows=len(n.edges) + 1)
        for n in numbers
        if n.edges is not None
    }
    drafts = [
        *singles,
        *(_draft(name, "bucket", [name], name) for name in buckets),
        *crosses,
        *map(lists.fit, many, listed, sample.lengths.max(axis=0).tolist()),
    ]
    rules = {**rules, **buckets}
    chosen = {name: own for name, own in found.items() if rules[name].ids == "vocabulary"}
    _note_min_counts(
        {n: own.min_count for n, own in chosen.items() if rules[n].min_count == "auto"}
    )
    # Held-out rows count here, as they must be scored.
    needed = _identity_rows(source.whole(), unsized, rules, features.missing)
    needed |= {name: _hash_rows(len(found[name].keys)) for name in found.keys() - chosen.keys()}
    for table in earlier.schema.tables if earlier else ():
        if table.name in needed and table.ids == rules[table.name].ids:
            needed[table.name] = max(needed[table.name], table.id_rows)
    id_rows = {
        **{name: rule.rows or DEFAULT_HASH_ROWS for name, rule in rules.items()},
        **{name: len(own.keys) for name, own in chosen.items()},
        **needed,
        **{name: 0 for name, rule in rules.items() if rule.ids == "dynamic"},
    }
    fields, tables = _lay_out(drafts, rules, id_rows)
    label, list_ids = features.label, sample.lengths[:, [not c.ordered for c in listed]].sum(axis=1)
    steady = list_ids.min() == list_ids.max()
    schema = Schema(
        label=label.name,
        classes=classes,
        soft_labels=(label.name, *label.auxiliary) if label.soft else (),
        weight=features.weight,
        missing=features.missing,
        numbers=tuple(numbers),
        fields=fields,
        tables=tables,
        weighted_lists=weighted or any(field.pooling == "mean" for field in fields),
        list_ids_per_row=float(list_ids.mean()) * (1 if steady else 1.25),
    )
    keys = {name: own.keys for name, own in chosen.items()}
    return Encoding(schema, keys, {name: own.sightings for name, own in chosen.items()})


def provisional(features: FeaturesConfig, rules: Mapping[str, IdSettings]) -> Encoding:
    """An encoding of the right shape for columns of single values, made without reading a row."""
    numbers = [numeric.fit(column, np.zeros(0)) for column in features.dense or ()]
    drafts = [
        *(_draft(c.name, "id", [c.source], c.table_name) for c in features.categorical or ()),
        *(_draft(n.name, "bucket", [n.name], n.name) for n in numbers if n.edges is not None),
        *(_draft(c.name, "cross", c.columns, c.name) for c in features.crosses),
    ]
    fields, tables = _lay_out(drafts, rules, dict.fromkeys(rules, DEFAULT_HASH_ROWS))
    named: dict[str, Any] = {
        "label": features.label.name,
        "classes": None,
        "weight": None,
        "missing": (),
        "totals": {"rows": 1, "weight": 1, "clicks": 0},
    }
    return Encoding(
        Schema.model_validate(named | {"numbers": numbers, "fields": fields, "tables": tables}), {}
    )


def _draft(
    name: str, kind: Any, columns: Sequence[str], table: str, separator: str | None = None
) -> Field:
    """A field that hasn't yet been given its missing and rare rows."""
    return Field(
        name=name,
        kind=kind,
        columns=tuple(columns),
        table=table,
        separator=separator,
        missing_row=0,
    )


def _wanted(features: FeaturesConfig, fields: Sequence[Field]) -> Wanted:
    """What to keep of each chunk, so as to fit and encode it without parsing it again."""
    label, numbers = features.label, tuple(column.name for column in features.dense or ())
    plain = [field.columns[0] for field in fields if field.kind == "id"]
    many = [field for field in fields if field.kind in ("list", "sequence")]
    crossed = {name: 0 for cross in features.crosses for name in cross.columns}
    plain += [name for name in crossed if name not in (*plain, *numbers)]
    targets = label.name, *label.auxiliary
    others = *targets, *filter(None, [features.weight]), *(field.columns[0] for field in many)
    flags = targets if label.positive is None else ()
    return Wanted(tuple(plain), numbers, others, flags, features.missing)


def _check_label_is_no_input(source: Source, features: FeaturesConfig) -> None:
    """Names match in any letter case, so two that differ may still be one column."""
    file = source.files[0]
    label, *others = find_columns(file.name, (*file.columns, *file.empty_columns), features.needed)
    if label in others:
        raise Error(
            f"{features.needed[1 + others.index(label)]!r} is the label of {file.name}, so it "
            "can't be a feature too. Remove it from features."
        )


def _check_crosses(features: FeaturesConfig, listed: Sequence[Categorical]) -> None:
    unfit = {column.name for column in listed}
    unfit |= {column.name for column in features.dense or () if not column.bucketed}
    for cross in features.crosses:
        if found := unfit & set(cross.columns):
            raise Error(
                f"The cross {cross.name!r} can't use {found.pop()!r}. Cross single ids, or numbers "
                "whose transform is `bucket` or `auto`."
            )


def _check_candidates(columns: Sequence[Categorical], listed: Sequence[Categorical]) -> None:
    names = {column.name for column in listed}
    for column in columns:
        if column.candidate and (column.name not in names or column.candidate in names):
            raise Error(
                f"Column {column.name!r} has the candidate {column.candidate!r}, so it must hold "
                "lists, and the candidate single ids. Give it a `separator`, or name another."
            )


def _sample(source: Source, features: FeaturesConfig, listed: Sequence[Categorical]) -> _Sample:
    names = [column.name for column in features.dense or ()]

    def summarise(_: int, block: Block) -> _Sample:
        seen = labels.count(block, features.label)
        lengths = np.array(
            [lists.lengths(block, column, features.missing) for column in listed], int
        )
        found = numeric.read(block, names, features.missing)
        return _Sample(found.spread(found.values), seen, lengths.reshape(-1, len(block)).T)

    read = dict.fromkeys([features.label.name, *names, *(column.source for column in listed)])
    values, seen, lengths = zip(*source.map(summarise, list(read)), strict=True)
    return _Sample(
        np.concatenate(values, dtype=float), sum(seen, Counter()), np.concatenate(lengths)
    )


def _present(
    block: Block, field: Field, numbers: Sequence[Number], missing: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The keys of a field that aren't missing, and the row that each is in."""
    if field.kind == "cross":
        return ids.cross_keys(block, field, numbers, missing), np.arange(len(block))
    if field.kind == "list":
        keys, _, rows = block.read(field.columns[0], cells.key_lists, field.separator, missing)
        return keys, rows
    keys, absent = block.keys(field.columns, missing)
    return keys[~absent], np.flatnonzero(~absent)


def _vocabularies(
    source: Source,
    fields: Sequence[Field],
    numbers: Sequence[Number],
    features: FeaturesConfig,
    rules: Mapping[str, IdSettings],
    past: Mapping[str, Vocabulary],
) -> dict[str, Vocabulary]:
    """A pass over every row that counts the keys of some fields."""
    if not fields:
        return {}

    def count(_: int, block: Block) -> Chunk:
        assert isinstance(block, Parsed)
        spans = dict(
            zip(block.wanted.ids, itertools.pairwise(block.ids.bounds.tolist()), strict=True)
        )
        plain = [(f.table, *spans[f.columns[0]]) for f in fields if f.kind == "id"]
        others = (
            Chunk.of(field.table, _present(block, field, numbers, features.missing)[0])
            for field in fields
            if field.kind != "id"
        )
        return Chunk.joined([Chunk(block.ids.values, block.counts(), plain), *others])

    names = list(dict.fromkeys(itertools.chain(*(field.columns for field in fields))))
    with progress.counting("Counting ids", source.rows) as counted:
        chunks = counted(source.map(count, names), source.sizes)
        return vocabulary_counts.vocabularies(chunks, rules, source.parsed.spool.memory / 2, past)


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


def _note_min_counts(chosen: Mapping[str, int]) -> None:
    if lower := [f"{name} {least}" for name, least in chosen.items() if least < USUAL_MIN_COUNT]:
        note(f"Few ids are seen {USUAL_MIN_COUNT} times, so min_count is lower: {', '.join(lower)}")


def _hash_rows(ids: int) -> int:
    """Room in which most ids have a row to themselves. Doubling lets a warm start split each."""
    return DEFAULT_HASH_ROWS << (max(_ROWS_AN_ID * ids - 1, 0) // DEFAULT_HASH_ROWS).bit_length()


def _identity_rows(
    source: Source, fields: Sequence[Field], rules: Mapping[str, IdSettings], missing: Sequence[str]
) -> dict[str, int]:
    """By table, one more than its largest id."""
    if not fields:
        return {}

    def largest(block: Block, field: Field) -> int:
        keys, rows = _present(block, field, (), missing)
        keys = keys - rules[field.table].first_id
        if (unfit := (keys < 0) | (keys >= MAX_TABLE_ROWS)).any():
            problem = "can't be a row number. Use `ids: vocabulary` or `hash` for this column."
            raise block.error(rows[unfit.argmax()], field.columns[0], problem)
        return int(keys.max(initial=0))

    sizes: dict[str, int] = defaultdict(int)
    for found in source.map(
        lambda _, block: [largest(block, field) for field in fields],
        list({field.columns[0]: 0 for field in fields}),
    ):
        for field, key in zip(fields, found, strict=True):
            sizes[field.table] = max(sizes[field.table], key + 1)
    return sizes


def _lay_out(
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
