"""libsvm (`label id:value ...`) and libffm (`label field:id:value ...`)."""

import contextlib
import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jctr.data.config import DataConfig, LibsvmLayout
from jctr.data.features.config import MAX_LIST_IDS, MAX_MAGNITUDE, Categorical
from jctr.data.io import base, cells, lines
from jctr.data.io.block import Block
from jctr.data.io.text import lookalikes
from jctr.errors import Error, show

MAX_FIELDS = 1000
_FIELD_NAMES = tuple(f"field_{n}" for n in range(MAX_FIELDS))
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_ENTRY = rf"(?P<id>\d+):(?P<value>{_NUMBER})$"
_BLANK = re.compile(rb"(?<![^\r\n])(?:[ \t]*#[^\r\n]*| +(?![^\r\n]))")
_SYNTAX = lines.Syntax(b"#", _BLANK, comments=True)


class _Entries(NamedTuple):
    labels: pa.Array
    queries: pa.Array
    items: pa.Array
    rows: np.ndarray
    fields: np.ndarray
    """libffm's field numbers, or for libsvm each entry's position in its row."""


def open_libsvm(path: str, config: DataConfig, label: str, *, with_fields: bool) -> base.File:
    """Opens a file as columns of weighted lists, named `field_0`, `field_1` and so on.

    libsvm has no fields. If its rows are equally long, the n-th entry of each is taken as field n,
    unless `config.libsvm` says otherwise. Its whole row is also offered as one list, `features`.
    """
    head = _entries(lines.head(path, config.skip_lines, _SYNTAX), with_fields)
    count, layout = int(head.fields.max(initial=-1)) + 1, None
    if not with_fields:
        layout = config.libsvm if isinstance(config.libsvm, LibsvmLayout) else None
        count = layout.fields if layout else _common_length(head)
    fields = _FIELD_NAMES[:count]
    columns = (label, *fields) if with_fields else (label, *fields, "features")
    features = tuple(Categorical(name=name) for name in fields or columns[1:])
    empty = _FIELD_NAMES[count:] if with_fields else ()
    columns += ("qid",) if head.queries.null_count < len(head.queries) else ()
    parse = functools.partial(_parse, (*columns, *empty), with_fields, count, layout)
    hint = " A libsvm file has numbered fields only if its rows are equally long."
    return base.File(
        path,
        columns,
        lines.index(path, config.skip_lines, parse, _SYNTAX),
        *base.digests(path),
        hint="" if with_fields else hint,
        features=((), features),
        empty_columns=empty,
    )


def layout_of(paths: Sequence[str], skip_lines: int) -> LibsvmLayout | None:
    """What the first rows of these files have in common, if they are equally long."""
    heads = []
    for path in paths:
        with contextlib.suppress(lines.Empty):
            heads.append(_entries(lines.head(path, skip_lines, _SYNTAX), False))
    count, *others = set(map(_common_length, heads)) or {0}
    if others or not count:
        return None
    ids = np.concatenate([_ids(head.items) for head in heads]).reshape(-1, count)
    ranked = np.sort(ids)
    if (ids[:, :-1] < ids[:, 1:]).all() or (ranked.max(axis=0)[:-1] < ranked.min(axis=0)[1:]).all():
        return LibsvmLayout(fields=count, order=ids[0].argsort(stable=True).argsort().tolist())
    # Hashed ids have no order, and then only its place tells an entry's field.
    commonest = tuple(int(own[counts.argmax()]) for own, counts in map(np.unique_counts, ids.T))
    in_place, elsewhere = _sightings(ids, commonest)
    return LibsvmLayout(fields=count, commonest=commonest if 20 * elsewhere < in_place else None)


def _sightings(ids: np.ndarray, commonest: Sequence[int]) -> tuple[int, int]:
    """How often the fields' commonest ids are in their own places, and how often in others."""
    known = np.array(commonest, np.uint64)
    in_place = int((ids == known).sum())
    return in_place, int(np.isin(ids, known).sum()) - in_place


def _common_length(entries: _Entries) -> int:
    lengths = np.bincount(entries.rows, minlength=len(entries.labels))
    return int(lengths[0]) if lengths.min() == lengths.max() <= MAX_FIELDS else 0


def _ids(items: pa.Array) -> np.ndarray:
    return items.field("id").to_numpy().view(np.uint64)


def _entries(chunk: lines.Lines, with_fields: bool) -> _Entries:
    text = pc.split_pattern_regex(pa.array([chunk.data.decode(errors="replace")]), "[\r\n]+")[0]
    rows = text.values.filter(pc.not_equal(text.values, ""))
    rows = pc.ascii_trim_whitespace(pc.replace_substring_regex(rows, "#.*", ""))
    if (blank := pc.index(rows, "").as_py()) >= 0:
        raise Error(f"{chunk.locate(blank)}: only tabs, and no row. Remove the line.")
    # Rows that are only to be scored may come without a label.
    rows = pc.replace_substring_regex(rows, r"^[^\s:]*:", r" \0")
    queries = pa.nulls(len(rows), pa.string())
    if b"qid:" in chunk.data:
        queries = pc.struct_field(pc.extract_regex(rows, r"^\S*\s+qid:(?P<qid>\S+)"), "qid")
        rows = pc.replace_substring_regex(rows, r"^(\S*)\s+qid:\S+", r"\1")
    words = pc.ascii_split_whitespace(rows)
    if (long := pc.list_value_length(words).to_numpy() > 1 + MAX_LIST_IDS).any():
        raise Error(
            f"{chunk.locate(int(long.argmax()))}: more than {MAX_LIST_IDS:,} entries. Shorten "
            "the row."
        )
    tails = pc.list_slice(words, 1)
    entries, parents = pc.list_flatten(tails), pc.list_parent_indices(tails).to_numpy()
    start = r"^(?P<field>\d{1,3}):" if with_fields else "^"
    parts = pc.extract_regex(entries, start + _ENTRY)
    weights = pc.cast(pc.struct_field(parts, "value"), pa.float32())
    if (bad := ~(np.abs(weights.to_numpy(zero_copy_only=False)) <= MAX_MAGNITUDE)).any():
        at = int(bad.argmax())
        if "|" in rows[parents[at]].as_py():
            raise Error(f"{chunk.locate(parents[at])} {lookalikes.VOWPAL_WABBIT}")
        form = f"field:id:value, with a field below {MAX_FIELDS}" if with_fields else "id:value"
        raise Error(
            f"{chunk.locate(parents[at])}: {show(entries[at].as_py())} is not of the form {form}. "
            "Mend the line, keep values within 2^31, or set data.format."
        )
    ids = cells.keys(parts.field("id")).values
    items = pa.StructArray.from_arrays([ids, weights], fields=list(cells.WEIGHTED_ID))
    if with_fields:
        fields = pc.cast(parts.field("field"), pa.int64()).to_numpy()
    else:
        fields = np.arange(len(parents)) - np.searchsorted(parents, parents)
    return _Entries(pc.list_element(words, 0), queries, items, parents, fields)


def _arranged(entries: _Entries, layout: LibsvmLayout) -> _Entries:
    """Without the zeros of rows that are too long, and with fields by the ranks of their ids."""
    too_long = np.bincount(entries.rows)[entries.rows] > layout.fields
    kept = np.flatnonzero(~(too_long & (entries.items.field("weight").to_numpy() == 0)))
    rows = entries.rows[kept]
    fields = np.arange(len(rows)) - np.searchsorted(rows, rows)
    if layout.order is not None:
        kept = kept[np.lexsort((_ids(entries.items)[kept], rows))]
        fields = np.argsort(layout.order).take(fields, mode="clip")
    return entries._replace(items=entries.items.take(kept), rows=rows, fields=fields)


def _parse(
    columns: Sequence[str],
    with_fields: bool,
    count: int,
    layout: LibsvmLayout | None,
    chunk: lines.Lines,
    rows: int,
    names: Sequence[str],
) -> Block:
    entries = written = _entries(chunk, with_fields)
    if len(entries.labels) != rows:
        raise lines.changed(chunk.path)
    wanted = base.find_columns(chunk.path, columns, names)
    by_field = any(at > 0 and columns[at] in _FIELD_NAMES for at in wanted)
    entries = _arranged(written, layout) if by_field and layout else written
    if by_field and with_fields and (beyond := entries.fields >= count).any():
        raise Error(
            f"{chunk.locate(entries.rows[beyond.argmax()])}: field {entries.fields[beyond][0]} is "
            "above every field at the start of the file. Move a row that has it to the top."
        )
    lengths = np.bincount(entries.rows, minlength=rows)
    if by_field and not with_fields and (odd := lengths != count).any():
        raise Error(
            f"{chunk.locate(int(odd.argmax()))}: {lengths[odd][0]} entries where "
            f"{'the training' if layout else 'earlier'} rows have {count}. To read each row as one "
            "list, train with features.categorical=[features]."
        )
    if by_field and layout and layout.commonest:
        in_place, elsewhere = _sightings(_ids(entries.items).reshape(rows, -1), layout.commonest)
        if elsewhere > max(in_place, 1):
            raise Error(
                f"From {chunk.locate(0)} on, entries are in another order than in the training "
                "rows, where only its place tells an entry's field. Write them in that order."
            )

    def column(at: int) -> pa.Array:
        if at == 0 or columns[at] == "qid":
            return entries.queries if at else entries.labels
        items, parents = written.items, written.rows
        if columns[at] != "features":
            chosen = entries.fields == _FIELD_NAMES.index(columns[at])
            items, parents = entries.items.filter(chosen), entries.rows[chosen]
        return pa.LargeListArray.from_arrays(np.searchsorted(parents, np.arange(rows + 1)), items)

    return Block(pa.table([column(at) for at in wanted], names=names), chunk.locate)
