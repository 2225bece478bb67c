"""Fits an encoding: numbers and labels on a bounded sample, vocabularies on every row."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jctr._util import progress, threads
from jctr._util.console import note
from jctr.data.features import pretrained, vocabulary_counts
from jctr.data.features.columns import ids, labels, lists, numeric, vectors
from jctr.data.features.config import (
    MAX_TABLE_ROWS,
    USUAL_MIN_COUNT,
    Categorical,
    Dense,
    FeaturesConfig,
    IdSettings,
)
from jctr.data.features.encoding import Encoding
from jctr.data.features.inference import types
from jctr.data.features.schema import Field, IdSpace, Number, Schema
from jctr.data.features.vocabulary_choice import Vocabulary
from jctr.data.features.vocabulary_counts import Chunk
from jctr.data.io import cells, derived
from jctr.data.io.base import find_columns
from jctr.data.io.block import Block
from jctr.data.io.cells import Column
from jctr.data.io.parsed import Parsed, Wanted
from jctr.data.io.source import Source
from jctr.errors import Error

SAMPLE_ROWS, _VECTOR_ROWS = 1 << 20, 1 << 14
DEFAULT_HASH_ROWS = 100_000
_ROWS_AN_ID = 4
_EVERY_ID = IdSettings(min_count=1, rows=64 * DEFAULT_HASH_ROWS)
"""Counts a hash table's ids, up to as many as it makes room for."""


class _Sample(NamedTuple):
    values: np.ndarray
    labels: Counter[str | None]
    lengths: np.ndarray
    """By row and list column, how many ids it holds."""
    vectors: list[np.ndarray]


class _Inputs(NamedTuple):
    """A config's inputs by how they are encoded. The fields don't have their rows yet."""

    numbers: list[tuple[Dense, Column]]
    vectors: list[tuple[Dense, Column]]
    singles: list[Field]
    crosses: list[Field]
    many: list[Field]
    listed: list[Categorical]

    @classmethod
    def of(cls, features: FeaturesConfig, columns: Mapping[str, Column]) -> "_Inputs":
        parts, categorical = features.time_fields, features.categorical or ()
        places = [Dense(name=name) for name, part in parts.items() if part == "place"]
        dense = [(config, columns[config.name]) for config in (*(features.dense or ()), *places)]
        tables = {c.name: c.table_name for c in categorical if not columns[c.name].listed}
        tables |= {name: name for name, part in parts.items() if part != "place"}
        listed = sorted(
            (c for c in categorical if c.name not in tables), key=lambda c: not c.ordered
        )
        return cls(
            [(config, column) for config, column in dense if not column.width],
            [(config, column) for config, column in dense if column.width],
            [_draft(name, "id", [columns[name]], table) for name, table in tables.items()],
            [
                _draft(c.name, "cross", map(columns.get, c.columns), c.name)
                for c in features.crosses
            ],
            [_draft(c.name, "list", [columns[c.name]], c.table_name) for c in listed],
            listed,
        )


def fit_encoding(
    source: Source,
    features: FeaturesConfig,
    columns: Mapping[str, Column],
    rules: Mapping[str, IdSettings],
    earlier: Encoding | None = None,
) -> Encoding:
    """Fits the encoding of `features`. `rules` has the id settings of each table.

    The inputs of an `earlier` encoding keep their types and transforms, and its ids' counts add up.
    """
    known = earlier.schema.inputs if earlier else {}
    columns = {name: known.get(name, column) for name, column in columns.items()}
    dense, listed_numbers, singles, crosses, many, listed = inputs = _Inputs.of(features, columns)
    source.require(features.needed)
    _check_label_is_no_input(source, features)
    _check_crosses(features, columns)
    _check_candidates(features.categorical or (), listed)
    if not columns:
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
    source.parsed.keep(_wanted(features, inputs) if counted or unsized else None)
    # A cross may hold a number's bucket, whose edges must be fitted first.
    late = {f.table for f in crosses if {column for _, column in dense} & set(f.columns)}
    found = _vocabularies(source, [f for f in counted if f.table not in late], (), counting, past)

    sample = _sample(source.sample(SAMPLE_ROWS), features, inputs)
    classes = labels.fit(features.label, sample.labels)
    fitted: dict[str, Any] = {
        each.name: each for each in (earlier.schema.numeric if earlier else ())
    }

    def fit_number(at: int) -> Number:
        return fitted.get(dense[at][0].name) or numeric.fit(*dense[at], sample.values[:, at])

    numbers = list(threads.map_parallel(fit_number, range(len(dense))))
    found |= _vocabularies(source, [f for f in counted if f.table in late], numbers, counting, past)
    buckets = {
        n.name: IdSettings(ids="identity", rows=len(n.edges) + 1)
        for n in numbers
        if n.edges is not None
    }
    drafts = [
        *singles,
        *(_draft(name, "bucket", [columns[name]], name) for name in buckets),
        *crosses,
        *map(lists.fit, many, listed, sample.lengths.max(axis=0).tolist()),
    ]
    rules = {**rules, **buckets}
    chosen = {name: own for name, own in found.items() if rules[name].ids == "vocabulary"}
    starts = {}
    for name, path in pretrained.paths(features).items():
        field = next(field for field in drafts if field.table == name)
        chosen[name], starts[name] = pretrained.fit(path, field, chosen[name])
    for table in (
        earlier.schema.tables if earlier else ()
    ):  # its projection was learned at this scale
        if (
            table.pretrained
            and table.name in starts
            and table.pretrained.width == starts[table.name].width
        ):
            starts[table.name] = table.pretrained
    _note_min_counts(
        {n: own.min_count for n, own in chosen.items() if rules[n].min_count == "auto"}
    )
    # Held-out rows count here, as they must be scored.
    needed = _identity_rows(source.whole(), unsized, rules)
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
        missing=types.missing_elsewhere(features),
        numbers=tuple(numbers),
        vectors=tuple(
            fitted.get(config.name) or vectors.fit(config, column, values)
            for (config, column), values in zip(listed_numbers, sample.vectors, strict=True)
        ),
        fields=fields,
        tables=tuple(t.model_copy(update={"pretrained": starts.get(t.name)}) for t in tables),
        weighted_lists=any(f.pooling == "mean" or f.columns[0].weighted for f in fields),
        list_ids_per_row=float(list_ids.mean()) * (1 if steady else 1.25),
    )
    keys = {name: own.keys for name, own in chosen.items()}
    return Encoding(schema, keys, {name: own.sightings for name, own in chosen.items()})


def provisional(
    features: FeaturesConfig, columns: Mapping[str, Column], rules: Mapping[str, IdSettings]
) -> Encoding:
    """An encoding of the right shape for columns of single values, made without reading a row."""
    inputs = _Inputs.of(features, columns)
    numbers = [numeric.fit(*column, np.zeros(0)) for column in inputs.numbers]
    buckets = [_draft(n.name, "bucket", [n.column], n.name) for n in numbers if n.edges is not None]
    drafts = [*inputs.singles, *buckets, *inputs.crosses]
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


def _draft(name: str, kind: Any, columns: Iterable[Any], table: str) -> Field:
    """A field that hasn't yet been given its missing and rare rows."""
    return Field(name=name, kind=kind, columns=tuple(columns), table=table, missing_row=0)


def _wanted(features: FeaturesConfig, inputs: _Inputs) -> Wanted:
    """What to keep of each chunk, so as to fit and encode it without parsing it again."""
    label, numbers = features.label, tuple(column for _, column in inputs.numbers)
    plain = [field.columns[0] for field in inputs.singles]
    bucketed = [column for config, column in inputs.numbers if config.bucketed]
    crossed = dict.fromkeys(column for field in inputs.crosses for column in field.columns)
    plain += [column for column in crossed if column not in (*plain, *bucketed)]
    nested = [*(field.columns[0] for field in inputs.many), *(c for _, c in inputs.vectors)]
    labelled = label.name, *label.auxiliary
    return Wanted(
        ids=tuple(plain),
        numbers=numbers,
        others=(*features.targets, *(column.name for column in nested)),
        flags=labelled if label.positive is None else (),
        numerals=tuple(features.targets[not label.soft :]),
    )


def _check_label_is_no_input(source: Source, features: FeaturesConfig) -> None:
    """Names match in any letter case, so two that differ may still be one column."""
    file = source.files[0]
    needed = [name for name in features.needed if name not in derived.origins(file, [name])]
    label, *others = find_columns(file.name, (*file.columns, *file.empty_columns), needed) or [-1]
    if label in others and needed[0] == features.label.name:
        raise Error(
            f"{needed[1 + others.index(label)]!r} is the label of {file.name}, so it "
            "can't be a feature too. Remove it from features."
        )


def _check_crosses(features: FeaturesConfig, columns: Mapping[str, Column]) -> None:
    unfit = {name for name, column in columns.items() if column.listed or column.width}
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


def _sample(source: Source, features: FeaturesConfig, inputs: _Inputs) -> _Sample:
    numbers, nested = ([column for _, column in own] for own in (inputs.numbers, inputs.vectors))
    listed = [field.columns[0] for field in inputs.many]
    every = -(-source.rows // _VECTOR_ROWS)

    def summarise(_: int, block: Block) -> _Sample:
        lengths = np.array([lists.lengths(block, column) for column in listed], int)
        found, some = numeric.read(block, numbers), np.arange(0, len(block), every)
        return _Sample(
            found.spread(found.values),
            labels.count(block, features.label),
            lengths.reshape(-1, len(block)).T,
            [vectors.read(block.take(some), column) for column in nested],
        )

    read = dict.fromkeys([features.label.name, *(c.name for c in (*numbers, *nested, *listed))])
    values, seen, lengths, matrices = zip(*source.map(summarise, list(read)), strict=True)
    return _Sample(
        np.concatenate(values, dtype=float),
        sum(seen, Counter()),
        np.concatenate(lengths),
        [np.concatenate(own) for own in zip(*matrices, strict=True)],
    )


def _present(
    block: Block, field: Field, numbers: Sequence[Number]
) -> tuple[np.ndarray, np.ndarray]:
    """The keys of a field that aren't missing, and the row that each is in."""
    if field.kind == "cross":
        return ids.cross_keys(block, field, numbers), np.arange(len(block))
    if field.kind == "list":
        keys, _, rows = block.read(field.columns[0].name, cells.key_lists, field.columns[0])
        return keys, rows
    keys, absent = block.keys(field.columns)
    return keys[~absent], np.flatnonzero(~absent)


def _vocabularies(
    source: Source,
    fields: Sequence[Field],
    numbers: Sequence[Number],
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
            Chunk.of(field.table, _present(block, field, numbers)[0])
            for field in fields
            if field.kind != "id"
        )
        counts = block.counts(block.ids)
        counts[block.ids.bounds[:-1]] = 0
        return Chunk.joined([Chunk(block.ids.values, counts, plain), *others])

    names = list(dict.fromkeys(column.name for field in fields for column in field.columns))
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
    for found in source.map(
        lambda _, block: [largest(block, field) for field in fields],
        list({field.columns[0].name: 0 for field in fields}),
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
