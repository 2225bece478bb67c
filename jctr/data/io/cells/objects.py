"""Python's and NumPy's columns as Arrow's."""

import contextlib
import itertools
import json
from typing import Any

import numpy as np
import pyarrow as pa

from jctr.data.io.cells.as_text import MIXED, WITH_DICTS
from jctr.errors import Error

_MOST_KEYS = 64
_LISTS = list, tuple, set, np.ndarray
_ABSENT = "NoneType", "NAType", "NaTType"


def to_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    """A column in which no value has been changed to suit the others."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "__arrow_c_stream__") and not hasattr(values, "iloc"):
        with contextlib.suppress(pa.ArrowException):  # Arrow lacks some types, such as Int128
            return pa.chunked_array(values)
        return _as_text(values)
    if isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1]:
        flat, width = to_arrow(values.ravel()), values.shape[1]
        return flat if width == 1 else pa.FixedSizeListArray.from_arrays(flat, width)
    kind = getattr(values, "dtype", "object")
    if str(getattr(getattr(kind, "categories", None), "dtype", kind)).startswith("interval"):
        return _as_text(values)
    if str(kind) != "object":
        return _converted(values)
    column = _of_objects(values := list(values))
    if column.type == pa.large_binary() and any(isinstance(value, dict) for value in values):
        with contextlib.suppress(pa.ArrowInvalid):  # what isn't UTF-8 is refused where it is read
            return WITH_DICTS.wrap_array(column.cast(pa.large_string()))
    return column


def _of_objects(values: list[Any]) -> pa.Array:
    if len(kinds := _kinds(values)) > 1:  # NaN is pandas' null
        values = [None if _is_absent(value) else value for value in values]
        kinds = set(map(type, values)) - {type(None)}
    if not any(listed := [issubclass(kind, _LISTS) for kind in kinds]):
        return _converted(values) if _are_alike(values, kinds) else _as_text(values)
    if not all(listed):
        return _mixed(values)
    lists: list[Any] = [value if isinstance(value, _LISTS) else None for value in values]
    present = [own for own in lists if own is not None and len(own)]
    arrays = {(own.dtype, own.shape[1:]) for own in present} if kinds == {np.ndarray} else set()
    if len(arrays) == 1 and arrays.pop()[0] != np.dtype(object):
        return _cut(to_arrow(np.concatenate(present)), lists)
    items = list(itertools.chain(*present))
    if len(forms := set(map(_form, _kinds(items)))) > 1:  # such as bare ids beside weighted ones
        return _mixed(values)
    return _cut(_struct(items) if dict in forms else _of_objects(items), lists)


def _kinds(values: list[Any]) -> set[type]:
    return {kind for kind in set(map(type, values)) if kind.__name__ not in _ABSENT}


def _form(kind: type) -> type:
    """`dict`, `list`, or `object` for any single value."""
    if issubclass(kind, dict):
        return dict
    return list if issubclass(kind, _LISTS) else object


def _struct(items: list[Any]) -> pa.Array:
    dicts = [item if isinstance(item, dict) else {} for item in items]
    names = list(dict.fromkeys(itertools.chain(*dicts)))
    if len(names) > _MOST_KEYS:  # each becomes a field of every item
        raise Error(
            f"The dicts in a column of lists have over {_MOST_KEYS} different keys. Give each "
            "item the same few, such as `id` and `weight`."
        )
    fields = [_of_objects([item.get(name) for item in dicts]) for name in names]
    if not fields:
        return pa.nulls(len(items))
    return pa.StructArray.from_arrays(fields, list(map(str, names)))


def _mixed(values: list[Any]) -> pa.Array:
    ones, lists = list[Any](), list[Any]()
    for value in values:
        listed = isinstance(value, _LISTS)
        if listed and any(isinstance(item, (*_LISTS, dict)) for item in value):
            ones.append(json.dumps(list(value), default=_for_json))
            lists.append(())
        else:
            ones.append(None if listed else value)
            lists.append(value if listed else None)
    items = _as_text(item for own in lists if own is not None for item in own)
    return pa.StructArray.from_arrays([_as_text(ones), _cut(items, lists)], fields=list(MIXED))


def _cut(items: pa.Array, lists: list[Any]) -> pa.Array:
    offsets = np.cumsum([0, *(0 if own is None else len(own) for own in lists)])
    absent = pa.array([own is None for own in lists])
    return pa.LargeListArray.from_arrays(offsets, items, mask=absent)


def _are_alike(values: list[Any], kinds: set[type]) -> bool:
    """Arrow would give all the first one's type and zone, and every dict the keys of all."""
    if kinds == {int, float}:
        return all(abs(value) < 2**53 for value in values if type(value) is int)
    if len(kinds) > 1 or dict in kinds:
        return False
    timed = any(hasattr(kind, "tzinfo") for kind in kinds)
    return not timed or len({v.tzinfo for v in values if type(v) in kinds}) == 1


def _converted(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError, TypeError):
        return _as_text(values)


def _is_absent(value: Any) -> bool:
    return type(value).__name__ in _ABSENT or (isinstance(value, float) and value != value)


def _as_text(values: Any) -> pa.Array:
    """Python objects, such as 7 beside "a7", as the bytes of their text, like a CSV's."""

    def text(value: Any) -> bytes | None:
        if _is_absent(value):
            return None
        if isinstance(value, bytes):
            return value
        if isinstance(value, dict):
            value = json.dumps({str(key): own for key, own in value.items()}, default=_for_json)
        return str(value).encode(errors="surrogatepass")  # refused where the cell is read

    return pa.array(map(text, values), pa.large_binary())


def _for_json(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return None if _is_absent(value) else str(value)
