"""Fits an encoding: numbers and labels on a bounded sample, vocabularies on every row."""

import functools
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jctr.data.features import labels, numeric, vocabulary, vocabulary_counts
from jctr.data.features.config import MAX_TABLE_ROWS, Categorical, FeaturesConfig, IdSettings, Label
from jctr.data.features.encoding import Encoding, derived_keys
from jctr.data.features.schema import Field, IdSpace, Number, Schema
from jctr.data.features.vocabulary import Counts
from jctr.data.io import cells
from jctr.data.io.base import find_columns
from jctr.data.io.block import Block
from jctr.data.io.source import Source
from jctr.errors import Error, show

SAMPLE_ROWS = 1 << 20
DEFAULT_HASH_ROWS = 100_000
DEFAULT_MAX_LENGTH = 100


class _Sample(NamedTuple):
    values: np.ndarray
    labels: Counter[str | None]
    list_ids: np.ndarray
    """How many ids each row holds in `Batch.lists`."""
    longest: Counter[str]
    """By sequence, the most ids in a row."""


def fit_encoding(
    source: Source,
    features: FeaturesConfig,
    rules: Mapping[str, IdSettings],
    earlier: Encoding | None = None,
) -> Encoding:
    """Fits the encoding of `features`. `rules` has the id settings of each table.

    The numbers of an `earlier` encoding keep their transforms, and its ids their rows.
    """
    dense, columns = features.dense or (), features.categorical or ()
    source.require(features.needed)
    _check_label_is_no_input(source, features)
    lists, weighted = _list_columns(source, columns)
    listed = {column.name for column in lists}
    singles = [column for column in columns if column.name not in listed]
    _check_crosses(features, lists)
    _check_candidates(columns, lists)

    sample = _sample(source.sample(SAMPLE_ROWS), features, lists)
    classes = _classes(features, sample.labels)
    fitted = {number.name: number for number in earlier.schema.numbers} if earlier else {}
    numbers = [
        fitted.get(c.name) or numeric.fit(c, sample.values[:, at]) for at, c in enumerate(dense)
    ]
    buckets = {
        n.name: IdSettings(ids="identity", rows=len(n.edges) + 1)
        for n in numbers
        if n.edges is not None
    }
    drafts = [
        *(_draft(c.name, "id", [c.source], c.table_name) for c in singles),
        *(_draft(name, "bucket", [name], name) for name in buckets),
        *(_draft(cross.name, "cross", cross.columns, cross.name) for cross in features.crosses),
        *(_sequence_draft(c, sample.longest[c.name]) for c in lists if c.ordered),
        *(_list_draft(column) for column in lists if not column.ordered),
    ]
    if not drafts and not numbers:
        raise Error(
            f"There is nothing to learn from in {source.files[0].name}. "
            "List columns under features.dense or features.categorical."
        )

    rules = {**rules, **buckets}
    counted = [field for field in drafts if rules[field.table].ids == "vocabulary"]
    known = earlier.vocabularies if earlier else {}
    counts = _count(source, counted, numbers, features.missing)
    vocabularies = {
        name: vocabulary.extended(known.get(name), keys)[: rules[name].rows]
        for name, keys in vocabulary_counts.vocabularies(counts, rules).items()
    }
    unsized = [f for f in drafts if rules[f.table].ids == "identity" and not rules[f.table].rows]
    needed = _identity_rows(source, unsized, rules, features.missing)
    for table in earlier.schema.tables if earlier else ():
        if table.ids == "identity" and table.name in needed:
            needed[table.name] = max(needed[table.name], table.id_rows)
    id_rows = {
        **{name: rule.rows or DEFAULT_HASH_ROWS for name, rule in rules.items()},
        **{name: len(keys) for name, keys in vocabularies.items()},
        **needed,
        **{name: 0 for name, rule in rules.items() if rule.ids == "dynamic"},
    }
    fields, tables = _lay_out(drafts, rules, id_rows)
    label, steady = features.label, sample.list_ids.min() == sample.list_ids.max()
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
        list_ids_per_row=float(sample.list_ids.mean()) * (1 if steady else 1.25),
    )
    return Encoding(schema, vocabularies)


def _draft(name: str, kind: Any, columns: Sequence[str], table: str) -> Field:
    """A field that hasn't yet been given its missing and rare rows."""
    return Field(name=name, kind=kind, columns=tuple(columns), table=table, missing_row=0)


def _list_draft(column: Categorical) -> Field:
    draft = _draft(column.name, "list", [column.source], column.table_name)
    return draft.model_copy(update={"separator": column.separator, "pooling": column.pooling})


def _sequence_draft(column: Categorical, longest: int) -> Field:
    length = column.max_length or min(max(longest, 1), DEFAULT_MAX_LENGTH)
    own = {"kind": "sequence", "candidate": column.candidate, "length": length, "longest": longest}
    return _list_draft(column).model_copy(update=own)


def _list_columns(source: Source, columns: Sequence[Categorical]) -> tuple[list[Categorical], bool]:
    """The columns that hold lists, and whether any has weights. Those sum, and others average."""
    if not columns:
        return [], False
    block = source.first_block(list({column.source: 0 for column in columns}))
    kinds = {column.name: block.column(column.source).type for column in columns}
    items = {name: kind.value_type for name, kind in kinds.items() if cells.is_list(kind)}
    weighted = {name for name, kind in items.items() if kind == cells.WEIGHTED_ID}
    lists = [
        c.model_copy(update={"pooling": c.pooling or ("sum" if c.name in weighted else "mean")})
        for c in columns
        if c.separator or c.pooling or c.name in items
    ]
    return lists, bool(weighted)


def _check_label_is_no_input(source: Source, features: FeaturesConfig) -> None:
    """Names match in any letter case, so two that differ may still be one column."""
    file = source.files[0]
    label, *others = find_columns(file.name, (*file.columns, *file.empty_columns), features.needed)
    if label in others:
        raise Error(
            f"{features.needed[1 + others.index(label)]!r} is the label of {file.name}, so it "
            "can't be a feature too. Remove it from features."
        )


def _check_crosses(features: FeaturesConfig, lists: Sequence[Categorical]) -> None:
    unfit = {column.name for column in lists}
    unfit |= {column.name for column in features.dense or () if not column.bucketed}
    for cross in features.crosses:
        if found := unfit & set(cross.columns):
            raise Error(
                f"The cross {cross.name!r} can't use {found.pop()!r}. Cross single ids, or numbers "
                "whose transform is `bucket` or `auto`."
            )


def _check_candidates(columns: Sequence[Categorical], lists: Sequence[Categorical]) -> None:
    names = {column.name for column in lists}
    for column in columns:
        if column.candidate and (column.name not in names or column.candidate in names):
            raise Error(
                f"Column {column.name!r} has the candidate {column.candidate!r}, so it must hold "
                "lists, and the candidate single ids. Give it a `separator`, or name another."
            )


def _sample(source: Source, features: FeaturesConfig, lists: Sequence[Categorical]) -> _Sample:
    names = [column.name for column in features.dense or ()]

    def summarise(_: int, block: Block) -> _Sample:
        seen = Counter[str | None]() if features.label.soft else _labels(block, features.label)
        list_ids, longest = np.zeros(len(block), int), Counter[str]()
        for column in lists:
            found = block.read(column.source, cells.key_lists, column.separator, features.missing)
            lengths = np.bincount(found.rows, minlength=len(block))
            if column.ordered:
                longest[column.name] = int(lengths.max(initial=0))
            else:
                list_ids += lengths
        values = numeric.read(block, names, features.missing).astype(np.float64)
        return _Sample(values, seen, list_ids, longest)

    read = dict.fromkeys([features.label.name, *names, *(column.source for column in lists)])
    parts = list(source.map(summarise, list(read)))
    return _Sample(
        np.concatenate([part.values for part in parts]),
        sum((part.labels for part in parts), Counter()),
        np.concatenate([part.list_ids for part in parts]),
        functools.reduce(operator.or_, (part.longest for part in parts)),
    )


def _labels(block: Block, label: Label) -> Counter[str | None]:
    if label.positive is None:  # a bad label is better found now than mid-run
        block.read(label.name, labels.labels, None)
    words, index = block.read(label.name, labels.spellings)
    seen = Counter[str | None]()
    for word, count in zip(words, np.bincount(index), strict=True):
        seen[word] += int(count)
    return seen


def _classes(features: FeaturesConfig, seen: Counter[str | None]) -> tuple[str | None, str] | None:
    """The negative and positive labels, if the config names the positive one."""
    label = features.label
    if label.positive is None:
        if {"-1", "0", "1"} <= seen.keys():
            raise Error(
                f"Column {label.name!r} holds -1, 0 and 1, but a label has two values. Write every "
                "negative one way, and remove any rows whose label is unknown."
            )
        return None
    positive = labels.spelling(label.positive)
    others = [word for word, _ in seen.most_common() if word not in (None, positive)]
    if positive is None or (positive not in seen and len(others) > 1):
        raise Error(
            f"Column {label.name!r} doesn't hold {show(label.positive)}, but "
            f"{', '.join(map(show, others[:5]))}. Set features.label.positive to one of those, "
            "in quotes."
        )
    return others[0] if others else None, positive


def _present(
    block: Block, field: Field, numbers: Sequence[Number], missing: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The keys of a field that aren't missing, and the row that each is in."""
    if field.kind in ("list", "sequence"):
        keys, _, rows = block.read(field.columns[0], cells.key_lists, field.separator, missing)
        return keys, rows
    numbers = [number for number in numbers if number.name in field.columns]
    values = numeric.read(block, [number.name for number in numbers], missing)
    found = derived_keys(field.columns, block, values, numbers, missing)
    return found.values[~found.missing], np.flatnonzero(~found.missing)


def _count(
    source: Source, fields: Sequence[Field], numbers: Sequence[Number], missing: Sequence[str]
) -> Iterator[tuple[str, Counts]]:
    """The vocabulary pass: for each chunk and field, its table and the counts of its keys."""
    if not fields:
        return

    def count(_: int, block: Block) -> list[Counts]:
        return [Counts.of(_present(block, field, numbers, missing)[0]) for field in fields]

    names = list(dict.fromkeys(column for field in fields for column in field.columns))
    for counts in source.map(count, names):
        yield from zip((field.table for field in fields), counts, strict=True)


def _identity_rows(
    source: Source, fields: Sequence[Field], rules: Mapping[str, IdSettings], missing: Sequence[str]
) -> dict[str, int]:
    """By table, one more than its largest id. Held-out rows count, as they must be scored."""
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
    for found in Source.of(source.files).map(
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
