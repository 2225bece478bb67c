"""Metrics within the values of a column, which the model needn't use."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jctr.data.io import cells
from jctr.data.io.block import Block
from jctr.data.io.source import Source
from jctr.metrics.auc import grouped_auc
from jctr.metrics.pointwise import Values


def read_groups(source: Source, rule: cells.Column) -> cells.Keys:
    source.require([column := rule.name])
    parts = source.map(lambda _, block: block.read(column, cells.keys, rule), [column])
    return _joined(list(parts))


def within_groups(groups: cells.Keys, *scored: Values) -> dict[str, Any]:
    """The grouped AUC of logits, labels and weights. A row without a value is in no group."""
    auc, count = grouped_auc(*(values[~groups.missing] for values in (*scored, groups.values)))
    return {"grouped_auc": auc, "groups": count}


def by_value(
    source: Source, rule: cells.Column, measure: Callable[[np.ndarray], dict[str, Any]]
) -> list[dict[str, Any]]:
    """For each value, as text, what `measure` makes of its rows' numbers. Missing is None."""

    def read(_: int, block: Block) -> tuple[cells.Keys, dict[int, str]]:
        keys = block.read(rule.name, cells.keys, rule)
        present = np.flatnonzero(~keys.missing)
        distinct, first = np.unique(keys.values[present], return_index=True)
        words = block.take(present[first]).read(rule.name, cells.text).to_pylist()
        return keys, dict(zip(distinct.tolist(), words, strict=True))

    parts = list(source.map(read, [rule.name]))
    keys, absent = _joined([keys for keys, _ in parts])
    words = {key: word for _, some in reversed(parts) for key, word in some.items()}
    order = np.flatnonzero(~absent)[np.argsort(keys[~absent], kind="stable")]
    distinct, starts = np.unique(keys[order], return_index=True)
    values: list[str | None] = [*map(words.get, distinct.tolist()), None]
    members = [*np.split(order, starts)[1:], np.flatnonzero(absent)]
    found = [
        {"value": value, "rows": len(rows)} | measure(rows)
        for value, rows in zip(values, members, strict=True)
        if len(rows)
    ]
    return sorted(found, key=lambda metrics: metrics["rows"], reverse=True)


def _joined(parts: Sequence[cells.Keys]) -> cells.Keys:
    nothing = cells.Keys(np.zeros(0, np.int64), np.zeros(0, bool))
    return cells.Keys(*map(np.concatenate, zip(nothing, *parts, strict=True)))
