"""Tables that are already in memory: pandas, Polars, Arrow, or a dict of columns."""

import functools
import hashlib
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from jctr.data.block import Block
from jctr.data.readers import base
from jctr.errors import Error

_LISTS = list, tuple, set, np.ndarray


def open_table(data: Any, name: str) -> base.File:
    """Opens a table. A column is converted only once it is wanted, so an unused one can't fail."""
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        named = [(str(column), data.iloc[:, at]) for at, column in enumerate(data.columns)]
    elif isinstance(data, Mapping):
        named = [(str(column), values) for column, values in data.items()]
    elif hasattr(data, "__arrow_c_stream__"):
        table = pa.table(data)
        named = list(zip(table.column_names, table.columns, strict=True))
    else:
        raise Error(
            f"{name} is a {type(data).__name__}. Give a path, a list of paths, or a pandas, "
            "Polars or Arrow table."
        )
    columns = tuple(column for column, _ in named)
    lengths = {len(values) if hasattr(values, "__len__") else -1 for _, values in named}
    if len(lengths) != 1 or -1 in lengths:
        raise Error(f"{name} must have columns, each a sequence, all of one length.")
    (rows,) = lengths
    converting = threading.Lock()

    @functools.cache
    def arrow(at: int) -> pa.ChunkedArray:
        return _to_arrow(named[at][1])

    def parse(start: int, count: int, names: Sequence[str]) -> Block:
        with converting:  # or every thread would convert the same whole column
            whole = [arrow(at) for at in base.find_columns(name, columns, names)]
        wanted = [column.slice(start, count) for column in whole]
        return Block(pa.table(wanted, names=names), lambda row: f"{name}, row {start + row + 1}")

    def fingerprint() -> str:
        digest = hashlib.sha256(repr((columns, rows)).encode())
        sample = np.arange(0, rows, max(1, rows // base.CHUNK_ROWS))
        for at in range(len(columns)):
            digest.update(repr(arrow(at).take(sample).to_pylist()).encode())
        return digest.hexdigest()

    return base.File(name, columns, base.even_chunks(rows, parse), fingerprint)


def _to_arrow(values: Any) -> pa.ChunkedArray:
    try:
        column = (
            values if isinstance(values, pa.ChunkedArray) else pa.array(values, from_pandas=True)
        )
    except (pa.ArrowException, OverflowError):
        column = _mixed_as_text(values)
    column = column.cast(base.without_views(column.type))
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def _mixed_as_text(values: Any) -> pa.Array:
    """Mixed Python objects, such as 7 beside "a7", as their text, like a CSV's."""

    def text(value: Any) -> str | None:
        return (
            None if value is None or (isinstance(value, float) and value != value) else str(value)
        )

    if not any(isinstance(value, _LISTS) for value in values):
        return pa.array(map(text, values), pa.large_string())
    lists = (value if isinstance(value, _LISTS) else [value] for value in values)
    return pa.array([list(map(text, items)) for items in lists], pa.large_list(pa.large_string()))
