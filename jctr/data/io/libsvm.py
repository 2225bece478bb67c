"""libsvm (`label id:value ...`) and libffm (`label field:id:value ...`)."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jctr.data.features.config import MAX_LIST_IDS, MAX_MAGNITUDE, Categorical
from jctr.data.io import base, cells, lines
from jctr.data.io.block import Block
from jctr.errors import Error, show

MAX_FIELDS = 1000
_FIELD_NAMES = tuple(f"field_{n}" for n in range(MAX_FIELDS))
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_ENTRY = rf"(?P<id>\d+):(?P<value>{_NUMBER})$"


class _Entries(NamedTuple):
    labels: pa.Array
    items: pa.Array
    rows: np.ndarray
    fields: np.ndarray
    """libffm's field numbers, or for libsvm each entry's position in its row."""


def open_libsvm(path: str, skip_lines: int, label: str, *, with_fields: bool) -> base.File:
    """Opens a file as columns of weighted lists, named `field_0`, `field_1` and so on.

    libsvm has no fields. If its rows are equally long, the n-th entry of each is taken as field n.
    Its whole row is also offered as one list, `features`.
    """
    head = _entries(lines.head(path, skip_lines), with_fields)
    lengths = np.bincount(head.rows, minlength=len(head.labels))
    positional = lengths.min() == lengths.max() <= MAX_FIELDS
    count = int(head.fields.max(initial=-1)) + 1 if with_fields or positional else 0
    fields = _FIELD_NAMES[:count]
    columns = (label, *fields) if with_fields else (label, *fields, "features")
    empty = _FIELD_NAMES[count:] if with_fields else ()
    parse = functools.partial(_parse, (*columns, *empty), with_fields, count)
    hint = " A libsvm file has numbered fields only if its rows are equally long."
    return base.File(
        path,
        columns,
        lines.index(path, skip_lines, parse),
        *base.digests(path),
        hint="" if with_fields else hint,
        features=((), tuple(Categorical(name=name) for name in fields or columns[1:])),
        empty_columns=empty,
    )


def _entries(chunk: lines.Lines, with_fields: bool) -> _Entries:
    text = pc.split_pattern_regex(pa.array([chunk.data.decode(errors="replace")]), "[\r\n]+")[0]
    rows = text.values.filter(pc.not_equal(text.values, ""))
    rows = pc.ascii_trim_whitespace(pc.replace_substring_regex(rows, "#.*", ""))
    if (blank := pc.index(rows, "").as_py()) >= 0:
        raise Error(
            f"{chunk.locate(blank)}: only a comment or tabs, and no row. Remove the line, or if "
            "it comes first, set data.skip_lines."
        )
    # Rows that are only to be scored may come without a label.
    words = pc.ascii_split_whitespace(pc.replace_substring_regex(rows, r"^[^\s:]*:", r" \0"))
    if (long := pc.list_value_length(words).to_numpy() > 1 + MAX_LIST_IDS).any():
        raise Error(
            f"{chunk.locate(int(long.argmax()))}: more than {MAX_LIST_IDS:,} entries. Shorten "
            "the row."
        )
    tails = pc.list_slice(words, 1)
    entries, parents = pc.list_flatten(tails), pc.list_parent_indices(tails).to_numpy()
    parts = pc.extract_regex(
        entries, r"^(?P<field>\d{1,3}):" + _ENTRY if with_fields else "^" + _ENTRY
    )
    weights = pc.cast(pc.struct_field(parts, "value"), pa.float32())
    if (bad := ~(np.abs(weights.to_numpy(zero_copy_only=False)) <= MAX_MAGNITUDE)).any():
        at = int(bad.argmax())
        form = f"field:id:value, with a field below {MAX_FIELDS}" if with_fields else "id:value"
        raise Error(
            f"{chunk.locate(parents[at])}: {show(entries[at].as_py())} is not of the form {form}. "
            "Mend the line, keep values within 2^31, or set data.format."
        )
    ids = cells.keys(parts.field("id"), ()).values
    items = pa.StructArray.from_arrays([ids, weights], fields=list(cells.WEIGHTED_ID))
    if with_fields:
        fields = pc.cast(parts.field("field"), pa.int64()).to_numpy()
    else:
        fields = np.arange(len(parents)) - np.searchsorted(parents, parents)
    return _Entries(pc.list_element(words, 0), items, parents, fields)


def _parse(
    columns: Sequence[str],
    with_fields: bool,
    count: int,
    chunk: lines.Lines,
    rows: int,
    names: Sequence[str],
) -> Block:
    entries = _entries(chunk, with_fields)
    if len(entries.labels) != rows:
        raise lines.changed(chunk.path)
    wanted = base.find_columns(chunk.path, columns, names)
    by_field = any(at > 0 and columns[at] != "features" for at in wanted)
    if by_field and with_fields and (beyond := entries.fields >= count).any():
        raise Error(
            f"{chunk.locate(entries.rows[beyond.argmax()])}: field {entries.fields[beyond][0]} is "
            "above every field at the start of the file. Move a row that has it to the top."
        )
    lengths = np.bincount(entries.rows, minlength=rows)
    if by_field and not with_fields and (odd := lengths != count).any():
        raise Error(
            f"{chunk.locate(int(odd.argmax()))}: {lengths[odd][0]} entries where earlier rows have "
            f"{count}. To read each row as one list, set features.categorical=[features]."
        )

    def column(at: int) -> pa.Array:
        if at == 0:
            return entries.labels
        chosen = np.ones(len(entries.rows), bool)
        if columns[at] != "features":
            chosen = entries.fields == at - 1
        offsets = np.searchsorted(entries.rows[chosen], np.arange(rows + 1))
        return pa.LargeListArray.from_arrays(offsets, entries.items.filter(chosen))

    return Block(pa.table([column(at) for at in wanted], names=names), chunk.locate)
