"""Python's and NumPy's columns as Arrow's."""

import contextlib
import itertools
import json
from typing import Any

import numpy as np
import pyarrow as pa

from jctr.data.io.cells.as_text import MIXED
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
    untyped = str(kind) == "object"
    return _of_objects(list(values)) if untyped else _converted(values)


def _of_objects(values: list[Any]) -> pa.Array:
    kinds = {kind for kind in set(map(type, values)) if kind.__name__ not in _ABSENT}
    if len(kinds) > 1:  # NaN is pandas' null
        values = [None if _is_absent(value) else value for value in values]
        kinds = set(map(type, values)) - {type(None)}
    if not any(listed := [issubclass(kind, _LISTS) for kind in kinds]):
        return _converted(values) if _are_alike(values, kinds) else _as_text(values)
    lists: list[Any] = [value if isinstance(value, _LISTS) else () for value in values]
    offsets = np.cumsum([0, *map(len, lists)])
    absent = pa.array([not isinstance(value, _LISTS) for value in values])
    items = itertools.chain.from_iterable(lists)
    if not all(listed):
        one = _as_text([None if isinstance(value, _LISTS) else value for value in values])
        many = pa.LargeListArray.from_arrays(offsets, _as_text(items), mask=absent)
        return pa.StructArray.from_arrays([one, many], fields=list(MIXED))
    arrays = {(v.dtype, v.shape[1:]) for v in lists if len(v)} if kinds == {np.ndarray} else set()
    if len(arrays) == 1 and arrays.pop()[0] != np.dtype(object):
        flat = to_arrow(np.concatenate([own for own in lists if len(own)]))
    elif len(flat := list(items)) and all(isinstance(item, dict) for item in flat):
        names = list(dict.fromkeys(name for item in flat for name in item))
        if len(names) > _MOST_KEYS:  # each becomes a field of every item
            raise Error(
                f"The dicts in a column of lists have over {_MOST_KEYS} different keys. Give each "
                "item the same few, such as `id` and `weight`."
            )
        fields = [_of_objects([item.get(name) for item in flat]) for name in names]
        flat = pa.StructArray.from_arrays(fields, list(map(str, names)))
    else:
        flat = _of_objects(flat)
    return pa.LargeListArray.from_arrays(offsets, flat, mask=absent)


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
        if _is_absent(value) or isinstance(value, bytes):
            return value if isinstance(value, bytes) else None
        if isinstance(value, dict):
            value = json.dumps({str(key): own for key, own in value.items()}, default=_for_json)
        return str(value).encode(errors="surrogatepass")  # refused where the cell is read

    return pa.array(map(text, values), pa.large_binary())


def _for_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else None if _is_absent(value) else str(value)
