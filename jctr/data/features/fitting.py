"""Fits an encoding: numbers and labels on a bounded sample, vocabularies on every row."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jctr._util import threads
from jctr.data.features import id_spaces, inputs, pretrained
from jctr.data.features.columns import labels, lists, numeric, vectors
from jctr.data.features.config import FeaturesConfig, IdSettings
from jctr.data.features.encoding import Encoding
from jctr.data.features.inference import types
from jctr.data.features.inputs import Inputs, draft
from jctr.data.features.schema import Field, Moments, Number, Schema, Totals
from jctr.data.io.block import Block
from jctr.data.io.cells import Column
from jctr.data.io.source import Source

SAMPLE_ROWS, _VECTOR_ROWS = 1 << 20, 1 << 14


class _Sample(NamedTuple):
    values: np.ndarray
    labels: list[Counter[str | None]]
    lengths: np.ndarray
    """By row and list column, how many ids it holds."""
    vectors: list[np.ndarray]


def fit_encoding(
    source: Source,
    features: FeaturesConfig,
    columns: Mapping[str, Column],
    rules: Mapping[str, IdSettings],
    earlier: Encoding | None = None,
    totals: labels.RunningTotals | None = None,
) -> Encoding:
    """Fits the encoding of `features`. `rules` has the id settings of each table.

    The inputs of an `earlier` encoding keep their types and transforms, and its ids' counts add up.
    Any pass over the rows adds to `totals`.
    """
    known = earlier.schema.inputs if earlier else {}
    columns = {name: known.get(name, column) for name, column in columns.items()}
    inputs.check(source, features, columns)
    given = Inputs.of(features, columns)
    embedded = [*given.singles, *given.many, *given.crosses]
    passes = any(id_spaces.needs_a_pass(rules[field.table]) for field in embedded)
    source.parsed.keep(inputs.wanted(features, given) if passes else None)
    # A cross may hold a number's bucket, whose edges must be fitted first.
    late = [f for f in given.crosses if {column for _, column in given.numbers} & set(f.columns)]
    early = [field for field in embedded if field not in late]
    counted = id_spaces.count(source, early, (), rules, earlier, totals.add if totals else None)

    sample = _sample(source.sample(SAMPLE_ROWS), features, given)
    targets = tuple(map(labels.fit, features.labels, sample.labels))
    fitted: dict[str, Any] = {n.name: n for n in earlier.schema.numeric} if earlier else {}

    def fit_number(at: int) -> Number:
        config, column = given.numbers[at]
        return fitted.get(config.name) or numeric.fit(config, column, sample.values[:, at])

    numbers = tuple(threads.map_parallel(fit_number, range(len(given.numbers))))
    counted |= id_spaces.count(source, late, numbers, rules, earlier)
    many = lists.fit(given.many, given.listed, sample.lengths.max(axis=0).tolist())
    drafts = [*given.singles, *_buckets(numbers), *given.crosses, *many]
    edges = {number.name: number.edges for number in numbers if number.edges is not None}
    rules = {**rules, **{n: IdSettings(ids="identity", rows=len(e) + 1) for n, e in edges.items()}}
    fields, tables, chosen = id_spaces.fit(
        source, drafts, rules, counted, pretrained.paths(features), earlier
    )
    list_ids = sample.lengths[:, [field.kind == "list" for field in many]].sum(axis=1)
    steady = list_ids.min() == list_ids.max()
    schema = Schema(
        labels=targets,
        weight=features.weight,
        missing=types.missing_elsewhere(features),
        numbers=numbers,
        vectors=tuple(
            fitted.get(config.name) or vectors.fit(config, column, values)
            for (config, column), values in zip(given.vectors, sample.vectors, strict=True)
        ),
        fields=fields,
        tables=tables,
        weighted_lists=any(f.pooling == "mean" or f.columns[0].weighted for f in fields),
        list_ids_per_row=float(list_ids.mean()) * (1 if steady else 1.25),
    )
    keys = {name: own.keys for name, own in chosen.items()}
    return Encoding(schema, keys, {name: own.sightings for name, own in chosen.items()})


def provisional(
    features: FeaturesConfig, columns: Mapping[str, Column], rules: Mapping[str, IdSettings]
) -> Encoding:
    """An encoding of the right shape for columns of single values, made without reading a row."""
    given = Inputs.of(features, columns)
    numbers = tuple(numeric.fit(*column, np.zeros(0)) for column in given.numbers)
    drafts = [*given.singles, *_buckets(numbers), *given.crosses]
    sizes = dict.fromkeys(rules, id_spaces.DEFAULT_HASH_ROWS)
    fields, tables = id_spaces.lay_out(drafts, rules, sizes)
    targets = tuple(map(labels.draft, features.labels))
    nothing = Moments(asked=1, known=1, total=0, squares=0)
    schema = Schema(
        labels=targets,
        weight=None,
        missing=(),
        numbers=numbers,
        fields=fields,
        tables=tables,
        totals=Totals(rows=1, weight=1, labels=(nothing,) * len(targets)),
    )
    return Encoding(schema, {})


def _buckets(numbers: Sequence[Number]) -> list[Field]:
    return [draft(n.name, "bucket", [n.column], n.name) for n in numbers if n.edges is not None]


def _sample(source: Source, features: FeaturesConfig, given: Inputs) -> _Sample:
    numbers, nested = ([column for _, column in own] for own in (given.numbers, given.vectors))
    listed = [field.columns[0] for field in given.many]
    every, several = -(-source.rows // _VECTOR_ROWS), len(features.labels) > 1

    def summarise(_: int, block: Block) -> _Sample:
        lengths = np.array([lists.lengths(block, column) for column in listed], int)
        found, some = numeric.read(block, numbers), np.arange(0, len(block), every)
        return _Sample(
            found.spread(found.values),
            [labels.count(block, label, optional=several) for label in features.labels],
            lengths.reshape(-1, len(block)).T,
            [vectors.read(block.take(some), column) for column in nested],
        )

    read = dict.fromkeys(c.name for own in (features.labels, numbers, nested, listed) for c in own)
    values, seen, lengths, matrices = zip(*source.map(summarise, list(read)), strict=True)
    return _Sample(
        np.concatenate(values, dtype=float),
        [sum(own, Counter()) for own in zip(*seen, strict=True)],
        np.concatenate(lengths),
        [np.concatenate(own) for own in zip(*matrices, strict=True)],
    )
