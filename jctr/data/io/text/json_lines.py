"""JSON Lines: an object on each line, whose keys are the columns."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from jctr._util import threads
from jctr.data.io import base, in_memory, lines
from jctr.data.io.block import Block
from jctr.errors import Error, show

_PROBE_ROWS, _MAX_NESTED_KEYS, _MAX_BRACKETS = 500, 500, 2000

Kinds = dict[str, pa.DataType | None]
"""The keys of a chunk, each with its type, or None if Arrow can't be trusted to read it."""


def open_json_lines(path: str, skip_lines: int) -> base.File:
    """Parses the whole file once, since any row may be the first to have a key."""
    by_chunk: dict[int, Kinds] = {}
    of_file: Kinds = {}

    def parse(chunk: lines.Lines, rows: int, names: Sequence[str]) -> Block | tuple[int, Kinds]:
        if chunk.first_line not in by_chunk:  # the first pass
            return chunk.first_line, _kinds(chunk, rows)
        keys = [columns[at] for at in base.find_columns(path, columns, names)]
        found = _columns(chunk, rows, by_chunk[chunk.first_line], keys)
        for key in keys:
            if key not in found or found[key].type == pa.null():
                found[key] = pa.nulls(rows, of_file[key])
        return Block(pa.table([found[key] for key in keys], names=names), chunk.locate)

    _check_start(lines.head(path, skip_lines, size=1 << 16))
    parts = lines.index(path, skip_lines, parse)
    tasks: Iterator[Any] = (task for p in parts for task in p.read(range(len(p.rows)), ()))
    for line, kinds in threads.run_ahead(tasks, threads=threads.cores(), ahead=threads.cores()):
        by_chunk[line] = kinds
        of_file |= {key: own for key, own in kinds.items() if of_file.get(key) in (None, pa.null())}
        base.check_width(path, len(of_file))
    columns = tuple(of_file)
    return base.File(path, columns, parts, *base.digests(path))


def _check_start(head: lines.Lines) -> None:
    _, first = next(head.numbered())
    if first.lstrip().startswith(b"["):
        raise Error(
            f"{head.locate(0)}: a JSON array starts here, and jctr reads JSON Lines. Write one "
            "object on each line, as pandas does with orient='records', lines=True."
        )


def _kinds(chunk: lines.Lines, rows: int) -> Kinds:
    # Arrow gives every row room for every nested key, which is ruinous if the keys are ids.
    probe = itertools.islice(_objects(chunk), _PROBE_ROWS)
    nested = {key for row in probe for value in row.values() for key in _keys(value)}
    unfit = len(nested) > _MAX_NESTED_KEYS or any(map(_is_risky, chunk.data.splitlines()))
    if unfit or (table := _read(chunk, rows, None)) is None:
        return dict.fromkeys(key for row in _objects(chunk) for key in row)
    named = zip(table.column_names, table.columns, strict=True)
    return {key: None if _rounded(column) else _without_times(column.type) for key, column in named}


def _is_risky(line: bytes) -> bool:
    """Some versions of Arrow take `null` for a row, and overflow their stack on deep nesting."""
    deep = len(line) > _MAX_BRACKETS and line.count(b"[") + line.count(b"{") > _MAX_BRACKETS
    return deep or line.lstrip()[:1] not in b"{"


def _columns(chunk: lines.Lines, rows: int, kinds: Kinds, keys: Sequence[str]) -> dict[str, Any]:
    """Those of the keys that the chunk has."""
    own = {key: kinds[key] for key in keys if key in kinds}
    if own and None not in own.values() and (table := _read(chunk, rows, pa.schema(own))):
        return {key: table[key] for key in own}
    values = [[row.get(key) for key in own] for row in _objects(chunk)]
    if len(values) != rows:
        raise lines.changed(chunk.path)
    return {key: in_memory.to_arrow([row[at] for row in values]) for at, key in enumerate(own)}


def _read(chunk: lines.Lines, rows: int, schema: pa.Schema | None) -> pa.Table | None:
    """None if the chunk is faulty, or has values of several types under one key."""
    others = "infer" if schema is None else "ignore"
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(chunk.data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(chunk.data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=others),
        )
        table.validate(full=True)
    except (pa.ArrowException, UnicodeError):
        return None
    return table if len(table) == rows else None


def _objects(chunk: lines.Lines) -> Iterator[dict[str, Any]]:
    for number, line in chunk.numbered():
        try:
            row = json.loads(line.decode())
        except UnicodeError:
            problem = "not UTF-8 text. Save the file as UTF-8"
        except (ValueError, RecursionError) as error:
            problem = f"not JSON ({getattr(error, 'msg', error)}). Write one whole object a line"
        else:
            if isinstance(row, dict):
                yield row
                continue
            problem = f"{show(row)} is not a JSON object. Write each row as one"
        raise Error(f"{chunk.path}, line {number}: {problem}.")


def _keys(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        if isinstance(value := pending.pop(), dict):
            yield from value
            pending += value.values()
        elif isinstance(value, list):
            pending += value


def _rounded(column: pa.ChunkedArray) -> bool:
    """Whether any float is so large that it may have been an integer with other last digits."""
    if pa.types.is_struct(column.type):
        return any(map(_rounded, column.flatten()))
    if pa.types.is_list(column.type):
        return _rounded(pc.list_flatten(column))
    return pa.types.is_floating(column.type) and (pc.max(pc.abs(column)).as_py() or 0) >= 2**53


def _without_times(kind: pa.DataType) -> pa.DataType:
    """Arrow takes strings for times if all of a chunk's look like them."""
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _without_times(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_without_times(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind
