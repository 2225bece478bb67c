"""Guesses the role of each column from the first rows of a file."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jctr.data import cells
from jctr.data.config import Categorical, Dense, FeaturesConfig
from jctr.data.readers.base import plain
from jctr.data.source import Source

_ROWS = 10_000
_ID_WORDS = "id|ids|key|code|zip|zipcode|hash|idx|uid|user|item|movie|product|ad|category|type"
_ID_NAME = re.compile(rf"(^|_)({_ID_WORDS})(_?\d+)?$|^id_|^c_?\d+$|(user|item|movie)id$")
_SEPARATORS = "|,;"


class Guess(NamedTuple):
    dense: tuple[Dense, ...]
    categorical: tuple[Categorical, ...]
    separators: dict[str, str]
    """Columns that look like lists, and what seems to separate their items."""


def unused_columns(source: Source, features: FeaturesConfig) -> list[str]:
    """The columns of the first file that `features` gives no role. Unnamed ones are left out."""
    used = {"", *map(plain, [*features.needed, *features.ignore])}
    return [name for name in source.files[0].columns if plain(name) not in used]


def guess(source: Source, features: FeaturesConfig) -> Guess:
    """Text is categorical and fractions are dense. Integers are ids if so named, else bucketed."""
    names = unused_columns(source, features.model_copy(update={"crosses": ()}))
    if stated := source.files[0].features:
        dense, categorical = stated
        return Guess(
            tuple(column for column in dense if column.name in names),
            tuple(column for column in categorical if column.name in names),
            {},
        )
    block = source.first_block([features.label.name, *names])
    block = block.take(np.arange(min(len(block), _ROWS)))
    roles = [block.read(name, _role, name, features.missing) for name in names]
    categorical = tuple(role for role in roles if isinstance(role, Categorical))
    separators = {c.name: block.read(c.name, _separator) for c in categorical}
    return Guess(
        tuple(role for role in roles if isinstance(role, Dense)),
        categorical,
        {name: separator for name, separator in separators.items() if separator},
    )


def _role(column: pa.Array, name: str, missing: tuple[str, ...]) -> Dense | Categorical:
    try:
        values = cells.numbers(column, missing)
    except cells.BadCell:
        return Categorical(name=name)
    values = values[~np.isnan(values)]
    if (values != np.round(values)).any():
        return Dense(name=name)
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name.strip()).lower()
    # An empty column may turn out to hold anything, and only ids can be anything.
    if _ID_NAME.search(words) or not len(values) or pa.types.is_boolean(column.type):
        return Categorical(name=name)
    return Dense(name=name, transform="bucket")


def _separator(column: pa.Array) -> str | None:
    if pa.types.is_nested(column.type):
        return None
    words = cells.text(column, ())
    found = (s for s in _SEPARATORS if pc.match_substring(words, s).true_count > len(words) / 10)
    return next(found, None)
