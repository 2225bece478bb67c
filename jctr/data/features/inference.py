"""Guesses the role of each column from the first rows of a file."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jctr.data.features.config import Categorical, Dense, FeaturesConfig
from jctr.data.io import cells
from jctr.data.io.base import plain
from jctr.data.io.source import Source

_ROWS = 10_000
_ID_WORDS = "id|ids|key|code|zip|zipcode|hash|idx|uid|user|item|movie|product|ad|category|type"
_ID_NAME = re.compile(rf"(^|_)({_ID_WORDS})(_?\d+)?$|^id_|^c_?\d+$|(user|item|movie)id$")
_SEPARATORS = "|,;"
_WRITTEN_NUMBER = r"^[-+(\x{2212}]?\p{Sc}?\d+([.,'\pZ]\d{3})*([.,]\d+)?\pZ?[-)%\p{Sc}]?$"
_INDEX_NAMES = "", "Unnamed: 0", "__index_level_0__"
"""What pandas calls its row index in a CSV, in a frame read from that, and in Parquet."""


class Guess(NamedTuple):
    dense: tuple[Dense, ...]
    categorical: tuple[Categorical, ...]
    separators: dict[str, str]
    """Columns that look like lists, and what seems to separate their items."""
    almost_numbers: dict[str, str]
    """Categorical columns that look like numbers, and a value of each that isn't one."""


def unused_columns(source: Source, features: FeaturesConfig) -> list[str]:
    """The columns of the first file that `features` gives no role, but for a saved row index."""
    used = set(map(plain, [*_INDEX_NAMES, *features.needed, *features.ignore]))
    return [name for name in source.files[0].columns if plain(name) not in used]


def guess(source: Source, features: FeaturesConfig) -> Guess:
    """Text is categorical and fractions are dense. Integers are ids if so named, else bucketed."""
    if source.files[0].features:
        return _stated(source, features)
    names = unused_columns(source, features.model_copy(update={"crosses": ()}))
    block = source.first_block([features.label.name, *names])
    block = block.take(np.arange(min(len(block), _ROWS)))
    roles = [block.read(name, _role, name, features.missing) for name in names]
    categorical = tuple(role for role in roles if isinstance(role, Categorical))
    separators = {c.name: block.read(c.name, _separator) for c in categorical}
    odd = {c.name: block.read(c.name, _odd_number, features.missing) for c in categorical}
    return Guess(
        tuple(role for role in roles if isinstance(role, Dense)),
        categorical,
        {name: separator for name, separator in separators.items() if separator},
        {name: value for name, value in odd.items() if value and not _named_like_id(name)},
    )


def _stated(source: Source, features: FeaturesConfig) -> Guess:
    """The roles that the format gives. A sparse file may lack fields that a later one has."""
    taken = set(map(plain, features.roles))
    stated = [file.features for file in source.files if file.features]
    dense = {c.name: c for columns, _ in stated for c in columns if plain(c.name) not in taken}
    ids = {c.name: c for _, columns in stated for c in columns if plain(c.name) not in taken}
    return Guess(tuple(dense.values()), tuple(ids.values()), {}, {})


def _role(column: pa.Array, name: str, missing: tuple[str, ...]) -> Dense | Categorical:
    try:
        values = cells.numbers(column, missing)
    except cells.BadCell:
        return Categorical(name=name)
    values = values[~np.isnan(values)]
    if (values != np.round(values)).any():
        return Dense(name=name)
    # An empty column may turn out to hold anything, and only ids can be anything.
    if _named_like_id(name) or not len(values) or _is_boolean(column, missing):
        return Categorical(name=name)
    return Dense(name=name, transform="bucket")


def _is_boolean(column: pa.Array, missing: tuple[str, ...]) -> bool:
    words = cells.text(column, missing)
    return bool(pc.match_substring_regex(words, "^(true|false)$", ignore_case=True).true_count)


def _named_like_id(name: str) -> bool:
    return bool(_ID_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name.strip()).lower()))


def _odd_number(column: pa.Array, missing: tuple[str, ...]) -> str | None:
    """The first value that isn't a number, if most are numbers as people write them."""
    if pa.types.is_nested(column.type):
        return None
    words = cells.text(column, missing).drop_null()
    if 2 * pc.match_substring_regex(words, _WRITTEN_NUMBER).true_count <= len(words):
        return None
    try:
        cells.numbers(words, ())
    except cells.BadCell as bad:
        return words[bad.row].as_py()
    return None


def _separator(column: pa.Array) -> str | None:
    if pa.types.is_nested(column.type):
        return None
    words = cells.text(column, ())
    found = (s for s in _SEPARATORS if pc.match_substring(words, s).true_count > len(words) / 10)
    return next(found, None)
