"""Checks the keys, rows and scores of one call against the table."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jctr.errors import Error
from jctr.kv import strategies, wide
from jctr.kv.table import Table
from jctr.kv.words import Words


def keys(given: Any) -> Words:
    found = wide.keys(given)
    if len(found.shape) != 1:
        raise Error(
            f"The keys have shape {found.shape}, but a call takes one axis of keys. Flatten them, "
            "or put a single key in a list."
        )
    return found.words


def rows(table: Table, keys: Words, given: Any) -> Float[Array, "n dim"]:
    values = _array(given, "values")
    if values.shape != (len(keys), table.dim):
        raise Error(
            f"The values have shape {values.shape}, but {len(keys):,} keys in a table of dim "
            f"{table.dim} need {(len(keys), table.dim)}. Give one row for each key."
        )
    if not any(jnp.issubdtype(values.dtype, kind) for kind in (jnp.floating, jnp.integer)):
        raise Error(f"The values are {values.dtype}. Pass real numbers.")
    return jnp.asarray(values.astype(table.values.dtype))


def scores(strategy: str, keys: Words, given: Any) -> Words | None:
    if strategy in strategies.TIMED:
        if given is not None:
            raise Error(
                f"The {strategy} strategy scores by the table's clock, so it takes no scores. "
                "Leave them out, or create the table with strategy='customized'."
            )
        return None
    if given is None:
        meaning = "count to add" if strategy in strategies.COUNTED else "score"
        raise Error(f"This call needs scores under the {strategy} strategy: each key's {meaning}.")
    found = wide.score_words(given)
    _check_one_each("scores", found.shape[:-1], keys)
    return found


def flags(keys: Words, given: Any) -> Bool[Array, " n"]:
    found = _array(given, "accumulate")
    _check_one_each("accumulate", found.shape, keys)
    if found.size and found.dtype != bool:
        raise Error(f"accumulate is {found.dtype}. Pass booleans, such as kv.contains gives.")
    return jnp.asarray(found, bool)


def _array(given: Any, name: str) -> Any:
    try:
        return given if isinstance(given, jax.Array) else np.asarray(given)
    except ValueError:
        raise Error(f"{name} holds lists of unequal length. Pass one array.") from None


def _check_one_each(name: str, shape: tuple[int, ...], keys: Words) -> None:
    if shape != (len(keys),):
        raise Error(f"{name} has shape {shape}, but there are {len(keys):,} keys. Give one each.")
