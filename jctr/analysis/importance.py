"""What each column is worth to a model: how much worse it scores with that column shuffled."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from jctr._util import progress
from jctr.data.features.schema import Schema, Target
from jctr.data.io.block import Block
from jctr.data.io.source import Source
from jctr.errors import Error
from jctr.metrics import intervals
from jctr.metrics.auc import auc
from jctr.metrics.pointwise import Values

MOST_ROWS = 1 << 17

Score = Callable[[pa.Table], tuple[Values, Values, Values]]
"""From raw rows to their logits, labels and weights."""


def by_permutation(
    score: Score, source: Source, schema: Schema, target: Target, repeats: int, confidence: float
) -> pa.Table:
    """Raw values are shuffled, so whatever is made of a column goes with it."""
    rows, rng = _in_memory(source, schema), np.random.default_rng(0)
    whole, measures = score(rows), intervals.measures(regression=target.regression)
    if not target.regression and auc(*whole) is None:
        raise Error("Importance needs both clicks and other rows. Give data that has both.")
    if not whole[2].any():
        raise Error(f"Importance needs rows that have {target.name!r}. Give data that has some.")
    usual = {metric: measure(*whole) for metric, measure in measures.items()}
    together, found = _together(schema), []
    names = list(together)
    with progress.counting("Shuffling columns", len(names) * len(rows)) as counted:
        for name in counted(iter(names), [len(rows)] * len(names)):
            row, own = dict[str, Any](column=name), together[name]
            orders = (rng.permutation(len(rows)) for _ in range(repeats))
            each = [score(_shuffled(rows, own, order)) for order in orders]
            for metric, measure in measures.items():
                key, sign = ("auc_drop", -1) if metric == "auc" else (f"{metric}_rise", 1)
                shuffled = intervals.over_seeds([measure(*scored) for scored in each])
                interval = intervals.difference(shuffled, usual[metric], confidence)
                mean, *ends = (sign * x + 0.0 for x in interval)
                row |= {key: mean, f"{key}_low": min(ends), f"{key}_high": max(ends)}
            found.append(row)
    table = pa.Table.from_pylist(found)
    return table.sort_by([(table.column_names[1], "descending")])


def _together(schema: Schema) -> dict[str, list[str]]:
    """By column, those that are shuffled with it. Aligned lists go as one."""
    found = {name: [name] for name in schema.columns(labelled=False)}
    for leader in schema.fields_of("sequence"):
        for field in schema.along(leader):
            own, other = (
                next(key for key in found if each.columns[0].name in found[key])
                for each in (leader, field)
            )
            found[own] += found.pop(other) if other != own else []
    return found


def _shuffled(rows: pa.Table, names: list[str], order: np.ndarray) -> pa.Table:
    return pa.table({n: rows[n].take(order) if n in names else rows[n] for n in rows.column_names})


def _in_memory(source: Source, schema: Schema) -> pa.Table:
    """Rows from all over the files, with numbers free of any file's own marks."""
    names, share = schema.columns(labelled=True), MOST_ROWS / max(source.rows, 1)
    numbers = {n.column.name for n in schema.numbers if n.column.type == "number"}
    numbers |= {
        *filter(None, [schema.weight]),
        *(t.name for t in schema.labels if t.soft or t.regression),
    }

    def read(number: int, block: Block) -> pa.Table:
        if share < 1:
            block = block.take(
                np.flatnonzero(np.random.default_rng(number).random(len(block)) < share)
            )
        return pa.table({n: block.read(n, lambda own: own, numerals=n in numbers) for n in names})

    try:
        return pa.concat_tables(source.map(read, names), promote_options="permissive")
    except pa.ArrowException as error:
        raise Error(
            f"Importance needs rows, in files whose columns have like types: {error}."
        ) from None
