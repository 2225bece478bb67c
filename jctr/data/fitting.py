"""Fits an encoding: numbers and labels on a bounded sample, vocabularies on every row."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jctr.data import cells, labels, numeric, vocabulary
from jctr.data.block import Block
from jctr.data.config import MAX_TABLE_ROWS, Categorical, FeaturesConfig, IdSettings
from jctr.data.encoding import Encoding, derived_keys
from jctr.data.schema import Field, Number, Schema, Table
from jctr.data.source import Source
from jctr.data.vocabulary import Counts
from jctr.errors import Error, show

SAMPLE_ROWS = 1 << 20
DEFAULT_HASH_ROWS = 100_000


class _Sample(NamedTuple):
    values: np.ndarray
    labels: Counter[str | None]
    list_ids: np.ndarray
    """How many list ids each row holds."""


def fit_encoding(
    source: Source, features: FeaturesConfig, rules: Mapping[str, IdSettings]
) -> Encoding:
    """Fits the encoding of `features`. `rules` has the id settings of each table."""
    dense, columns = features.dense or (), features.categorical or ()
    lists, weighted = _list_columns(source, columns)
    singles = [column for column in columns if column.name not in {c.name for c in lists}]
    _check_crosses(features, lists)

    sample = _sample(source.sample(SAMPLE_ROWS), features, lists)
    numbers = [numeric.fit(column, sample.values[:, at]) for at, column in enumerate(dense)]
    buckets = {
        n.name: IdSettings(ids="identity", rows=len(n.edges) + 1)
        for n in numbers
        if n.edges is not None
    }
    drafts = [
        *(_draft(c.name, "id", [c.name], c.table_name) for c in singles),
        *(_draft(name, "bucket", [name], name) for name in buckets),
        *(_draft(cross.name, "cross", cross.columns, cross.name) for cross in features.crosses),
        *(_list_draft(column) for column in lists),
    ]
    if not drafts and not numbers:
        raise Error("There is nothing to learn from. List features.dense or features.categorical.")

    rules = {**rules, **buckets}
    counts = _count(source, drafts, rules, numbers, features.missing)
    vocabularies = {
        name: counts[name].most_common(rule.min_count, rule.rows)
        for name, rule in rules.items()
        if rule.ids == "vocabulary"
    }
    fields, tables = _lay_out(drafts, rules, counts, vocabularies)
    steady = sample.list_ids.min() == sample.list_ids.max()
    schema = Schema(
        label=features.label.name,
        classes=_classes(features, sample.labels),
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
    draft = _draft(column.name, "list", [column.name], column.table_name)
    return draft.model_copy(update={"separator": column.separator, "pooling": column.pooling})


def _list_columns(source: Source, columns: Sequence[Categorical]) -> tuple[list[Categorical], bool]:
    """The columns that hold lists, and whether any has weights. Those sum, and others average."""
    if not columns:
        return [], False
    block = source.first_block([column.name for column in columns])
    kinds = {column.name: block.column(column.name).type for column in columns}
    items = {name: kind.value_type for name, kind in kinds.items() if cells.is_list(kind)}
    weighted = {name for name, kind in items.items() if kind == cells.WEIGHTED_ID}
    lists = [
        c.model_copy(update={"pooling": c.pooling or ("sum" if c.name in weighted else "mean")})
        for c in columns
        if c.separator or c.pooling or c.name in items
    ]
    return lists, bool(weighted)


def _check_crosses(features: FeaturesConfig, lists: Sequence[Categorical]) -> None:
    unfit = {column.name for column in lists}
    unfit |= {column.name for column in features.dense or () if not column.bucketed}
    for cross in features.crosses:
        if found := unfit & set(cross.columns):
            raise Error(
                f"The cross {cross.name!r} can't use {found.pop()!r}. Cross single ids, or numbers "
                "whose transform is `bucket` or `auto`."
            )


def _sample(source: Source, features: FeaturesConfig, lists: Sequence[Categorical]) -> _Sample:
    names = [column.name for column in features.dense or ()]

    def summarise(_: int, block: Block) -> _Sample:
        words, index = block.read(features.label.name, labels.spellings)
        seen = Counter[str | None]()
        for word, count in zip(words, np.bincount(index), strict=True):
            seen[word] += int(count)
        list_ids = np.zeros(len(block), int)
        for column in lists:
            found = block.read(column.name, cells.key_lists, column.separator, features.missing)
            list_ids += np.bincount(found.rows, minlength=len(block))
        values = numeric.read(block, names, features.missing).astype(np.float64)
        return _Sample(values, seen, list_ids)

    parts = list(source.map(summarise, [features.label.name, *names, *(c.name for c in lists)]))
    return _Sample(
        np.concatenate([part.values for part in parts]),
        sum((part.labels for part in parts), Counter()),
        np.concatenate([part.list_ids for part in parts]),
    )


def _classes(features: FeaturesConfig, seen: Counter[str | None]) -> tuple[str | None, str] | None:
    """The negative and positive labels, if the config names the positive one."""
    label = features.label
    if label.positive is None:
        return None
    positive = labels.spelling(label.positive)
    others = [word for word, _ in seen.most_common() if word not in (None, positive)]
    if positive is None or (positive not in seen and len(others) > 1):
        raise Error(
            f"Column {label.name!r} doesn't hold {show(label.positive)}, but "
            f"{', '.join(map(show, others[:5]))}. Set features.label.positive to one of those."
        )
    return others[0] if others else None, positive


def _count(
    source: Source,
    fields: Sequence[Field],
    rules: Mapping[str, IdSettings],
    numbers: Sequence[Number],
    missing: Sequence[str],
) -> dict[str, Counts]:
    """The vocabulary pass: by table, the counts of its keys. Skipped if no table needs it."""
    counted = {name for name, rule in rules.items() if rule.ids == "vocabulary"}
    counted |= {name for name, rule in rules.items() if rule.ids == "identity" and not rule.rows}
    if not (fields := [field for field in fields if field.table in counted]):
        return {}
    names = list(dict.fromkeys(column for field in fields for column in field.columns))
    numbers = [number for number in numbers if number.name in names]

    def count_block(_: int, block: Block) -> list[Counts]:
        values = numeric.read(block, [number.name for number in numbers], missing)

        def present(field: Field) -> np.ndarray:
            if field.kind == "list":
                keys, _, rows = block.read(field.name, cells.key_lists, field.separator, missing)
            else:
                found = derived_keys(field.columns, block, values, numbers, missing)
                keys, rows = found.values[~found.missing], np.flatnonzero(~found.missing)
            unfit = (keys < 0) | (keys >= MAX_TABLE_ROWS)
            if rules[field.table].ids == "identity" and unfit.any():
                problem = "can't be a row number. Use `ids: vocabulary` or `hash` for this column."
                raise block.error(rows[unfit.argmax()], field.name, problem)
            return keys

        return [Counts.of(present(field)) for field in fields]

    parts: dict[str, list[Counts]] = defaultdict(list)
    for counts in source.map(count_block, names):
        for field, fresh in zip(fields, counts, strict=True):
            parts[field.table] = vocabulary.add(parts[field.table], fresh)
    return {name: vocabulary.merged(counts) for name, counts in parts.items()}


def _lay_out(
    drafts: Sequence[Field],
    rules: Mapping[str, IdSettings],
    counts: Mapping[str, Counts],
    vocabularies: Mapping[str, np.ndarray],
) -> tuple[tuple[Field, ...], tuple[Table, ...]]:
    """Sizes each table, and gives each field its own missing and rare rows after the ids'."""

    def id_rows(name: str) -> int:
        if name in vocabularies:
            return len(vocabularies[name])
        if name in counts:
            return int(counts[name].keys.max(initial=0)) + 1
        return rules[name].rows or DEFAULT_HASH_ROWS

    rows = {draft.table: id_rows(draft.table) for draft in drafts}
    fields = []
    for draft in drafts:
        at, has_rare = rows[draft.table], draft.table in vocabularies
        own = {"missing_row": at, "rare_row": at + 1 if has_rare else None}
        fields.append(draft.model_copy(update=own))
        rows[draft.table] += 1 + has_rare
    tables = [Table(name=n, ids=rules[n].ids, id_rows=id_rows(n), rows=rows[n]) for n in rows]
    return tuple(fields), tuple(tables)
