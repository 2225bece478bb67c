"""Files of pretrained vectors, with the columns `id` and `vector`."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jctr.data.config import DataConfig
from jctr.data.features.columns import vectors
from jctr.data.features.config import FeaturesConfig
from jctr.data.features.encoding import Encoding
from jctr.data.features.schema import Field, Pretrained
from jctr.data.features.vocabulary_choice import Counts, Vocabulary
from jctr.data.io import cells
from jctr.data.io.block import Block, Distinct
from jctr.data.io.source import Source
from jctr.errors import Error

_NAMES = "id", "vector"


class Rows(NamedTuple):
    numbers: np.ndarray
    vectors: np.ndarray


def paths(features: FeaturesConfig) -> dict[str, str]:
    """By table."""
    found: dict[str, str] = {}
    for column in features.categorical or ():
        if (path := column.pretrained) and found.setdefault(column.table_name, path) != path:
            raise Error(
                f"The columns that share table {column.table_name!r} disagree on `pretrained`. "
                "Give it once."
            )
    return found


def open_file(path: str) -> Source:
    source = Source.open(path, "pretrained", DataConfig(), _NAMES[0])
    source.require(_NAMES)
    return source


def fit(path: str, field: Field, counted: Vocabulary) -> tuple[Vocabulary, Pretrained]:
    """Gives every id of the file a row, whether or not the training data holds it."""
    parts = [(keys, np.square(own).sum(), own.shape[1]) for keys, own in _read(path, field)]
    if not (parts := [part for part in parts if len(part[0])]):
        raise Error(f"{path} holds no vector. Give a file with the columns `id` and `vector`.")
    each, squares, (width, *_) = zip(*parts, strict=True)
    given = Counts.of(np.concatenate(each))
    if repeats := int((given.counts - 1).sum()):
        raise Error(f"In {path}, {repeats:,} rows repeat an id. Give each id one vector.")
    if len(counted.keys) and not np.isin(counted.keys, given.keys).any():
        raise Error(
            f"{path} holds none of the ids of column {field.name!r}. Write them as that does."
        )
    new = given.only(~np.isin(given.keys, counted.keys))
    rowed, waiting = np.split(counted.sightings, [len(counted.keys)], axis=1)
    sightings = np.hstack([rowed, np.stack(new), waiting[:, ~np.isin(waiting[0], new.keys)]])
    scale = float(np.sqrt(sum(squares) / len(given.keys) / width)) or 1.0
    vocabulary = counted._replace(keys=np.append(counted.keys, new.keys), sightings=sightings)
    return vocabulary, Pretrained(width=width, scale=scale)


def rows(path: str, encoding: Encoding, table: str) -> Iterator[Rows]:
    """The file's vectors, a chunk at a time, and the row of the table that each belongs in."""
    field = next(field for field in encoding.schema.fields if field.table == table)
    for keys, found in _read(path, field):
        present = Distinct(keys[:, None], np.zeros((len(keys), 1), bool))
        numbers = encoding.finder.rows(present, [field])[:, 0]
        yield Rows(numbers[numbers != field.rare_row], found[numbers != field.rare_row])


def _read(path: str, field: Field) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Keys and vectors, less any row that lacks either."""
    source = open_file(path)
    ids = dataclasses.replace(field.columns[0], name=_NAMES[0], fill=None)

    def widest(_: int, block: Block) -> int:
        return np.bincount(block.read(_NAMES[1], cells.items, cells.Column()).rows).max(initial=0)

    width = next(filter(None, source.map(widest, _NAMES[1:])), 1)

    def read(_: int, block: Block) -> tuple[np.ndarray, np.ndarray]:
        keys, absent = block.read(ids.name, cells.keys, ids)
        found = vectors.read(block, cells.Column(_NAMES[1], "number", width=int(width)))
        kept = ~absent & ~np.isnan(found).all(axis=1)
        return keys[kept], np.nan_to_num(found[kept])

    return source.map(read, _NAMES)
