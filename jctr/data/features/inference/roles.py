"""Guesses the role of each column from its values."""

from typing import Any, NamedTuple

import numpy as np

from jctr._util import threads
from jctr.data.features.columns import numeric
from jctr.data.features.config import Categorical, Dense, FeaturesConfig, Input, Time
from jctr.data.features.inference import structure, time_formats, types
from jctr.data.features.inference.sample import SMALL_LOG_ROWS, Sample, Words, named
from jctr.data.io import cells
from jctr.data.io.base import plain
from jctr.data.io.source import Source

_ID_WORDS = "id|ids|key|code|zip|zipcode|hash|idx|uid|user|item|movie|product|ad|category|type"
_ID_NAME = rf"(^|_)({_ID_WORDS})(_?\d+)?$|^id_|^c_?\d+$|(user|item|movie)id$"
_VERSION, _DIGITS_OF_A_CODE = r"(^|_)(version|ver)$", r"0\d+|\+\d{8,}"
_INDEX_NAMES = "", "Unnamed: 0", "__index_level_0__"
"""What pandas calls its row index in a CSV, in a frame read from that, and in Parquet."""
_BUCKETS = Dense.model_fields["buckets"].default
_SIGMAS, _SHORT_HISTORY = 4, 32
_ALIKE = 0.6
"""The cosine between two columns' counts of their ids, above which they are the same ids."""


class Guess(NamedTuple):
    dense: tuple[Dense, ...]
    categorical: tuple[Categorical, ...]
    times: tuple[Time, ...]
    almost_numbers: dict[str, str]
    """Categorical columns that look like numbers, and a value of each that isn't one."""


def unused_columns(source: Source, features: FeaturesConfig) -> list[str]:
    """The columns of the first file that `features` gives no role, but for a saved row index."""
    structs = [name.partition(".")[0] for name in features.needed]
    used = set(map(plain, [*_INDEX_NAMES, *features.needed, *structs, *features.ignore]))
    return [name for name in source.files[0].columns if plain(name) not in used]


def guess(sample: Sample, features: FeaturesConfig) -> Guess:
    """For the columns that have no role yet. The fields of a struct are columns too."""
    if sample.source.files[0].features:
        return _stated(sample.source, features)
    taken = set(map(plain, [*_INDEX_NAMES, *features.roles, *(t.source for t in features.times)]))
    names = [name for name in sample.source.files[0].columns if plain(name) not in taken]
    sample.load([(first := features.labels[0]).name, *names])
    leaves = threads.map_parallel(lambda name: structure.leaves(sample, name), names)
    names = [leaf for name, own in zip(names, leaves, strict=True) for leaf in own or [name]]
    sample.load(names := [name for name in names if plain(name) not in taken])
    missing, clicked = types.missing_in(features), sample.clicked(first)
    each = threads.map_parallel(lambda name: _roles(sample, name, missing, clicked), names)
    found = [role for own in each for role in own]
    ids = [role for role in found if isinstance(role, Categorical)]
    odd = {c.name: _odd_number(sample.words(c.name), missing) for c in ids if not c.separator}
    return Guess(
        tuple(role for role in found if isinstance(role, Dense)),
        _with_candidates(sample, ids, missing),
        tuple(role for role in found if isinstance(role, Time)),
        {name: value for name, value in odd.items() if value and not named(name, _ID_NAME)},
    )


def _stated(source: Source, features: FeaturesConfig) -> Guess:
    """The roles that the format gives. A sparse file may lack fields that a later one has."""
    taken = set(map(plain, features.roles))
    stated = [file.features for file in source.files if file.features]
    dense = {c.name: c for columns, _ in stated for c in columns if plain(c.name) not in taken}
    ids = {c.name: c for _, columns in stated for c in columns if plain(c.name) not in taken}
    return Guess(tuple(dense.values()), tuple(ids.values()), (), {})


def _roles(
    sample: Sample, name: str, missing: tuple[str, ...], clicked: np.ndarray | None
) -> list[Input]:
    if structure.is_listed(sample, name, missing):
        return _of_lists(sample, name, missing)
    values, like_id = sample.words(name), named(name, _ID_NAME)
    # An empty column may turn out to hold anything, and only ids can be anything.
    if not values or not len((values := values.without(missing)).words) or values.are(types.TRUTH):
        return [Categorical(name=name)]
    is_code = values.share(_DIGITS_OF_A_CODE) > 0.05 or named(name, _VERSION)
    if is_code or (like_id and values.are(cells.INTEGER)):
        return [Categorical(name=name)]
    if time_formats.are_times(name, values):
        return [Time(name=name)]
    if (numbers := sample.numbers(name, missing)) is None:
        if mark := structure.separator(values):
            return _of_lists(sample, name, missing, separator=mark)
        return [Categorical(name=name)]
    present = ~np.isnan(numbers)
    if (numbers != np.round(numbers))[present].any():
        return [Dense(name=name)]
    if like_id or np.abs(numbers[present]).max(initial=0) >= 2**53:
        return [Categorical(name=name)]
    labels = None if clicked is None else clicked[present]
    # Ids can't have thousands marks, and a duration isn't one.
    if values.are(cells.INTEGER) and _act_as_ids(numbers[present], labels):
        return [Categorical(name=name), Dense(name=f"{name}.size", column=name, transform="bucket")]
    return [Dense(name=name, transform="bucket" if sample.source.rows > SMALL_LOG_ROWS else "auto")]


def _of_lists(sample: Sample, name: str, missing: tuple[str, ...], **own: Any) -> list[Input]:
    found = structure.lists(sample, cells.Column(name, missing=missing, **own))
    if found and found.are_vectors:
        return [Dense(name=name, **own)]
    if found and found.fractional and not found.weighted:
        return []  # measurements of varying number are neither a vector nor ids
    return [Categorical(name=name, **own)]


def _act_as_ids(values: np.ndarray, clicked: np.ndarray | None) -> bool:
    """Whether integers that share a bucket differ in their click rates or in how common they are,
    far more than neighbouring amounts do."""
    distinct, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    if (counts[1:-1] > 4 * np.maximum(counts[:-2], counts[2:]) + 8).sum() > _BUCKETS:
        return True
    if clicked is None or len(distinct) <= _BUCKETS:
        return False
    buckets = np.searchsorted(numeric.edges_of(values, _BUCKETS), distinct, "right")
    clicks, rows = np.bincount(codes, clicked), np.bincount(buckets, counts)[buckets]
    rates = np.bincount(buckets, clicks)[buckets] / rows
    # Over the pairs of rows that have the same value, the sum of the products of their residuals.
    squares = clicks * (1 - rates) ** 2 + (counts - clicks) * rates**2
    shared = counts < rows
    agreement = ((clicks - counts * rates) ** 2 - squares)[shared].sum()
    by_chance = 2 * (counts * (counts - 1.0) * (rates * (1 - rates)) ** 2)[shared].sum()
    return bool(agreement > _SIGMAS * np.sqrt(by_chance + 1))


def _with_candidates(
    sample: Sample, columns: list[Categorical], missing: tuple[str, ...]
) -> tuple[Categorical, ...]:
    """A list shares the table of a column of single ids if it holds the same ones."""
    listed = [c for c in columns if c.separator or structure.is_listed(sample, c.name, missing)]
    singles = {c.name: sample.words(c.name) for c in columns if c not in listed}

    def linked(column: Categorical) -> Categorical:
        rule = cells.Column(column.name, missing=missing, separator=column.separator)
        if not (found := structure.lists(sample, rule)) or found.weighted:
            return column
        items = found.items.without([*missing, *filter(None, [found.padding])])
        scores = {name: _likeness(items, v.without(missing)) for name, v in singles.items() if v}
        best = max(scores, key=scores.__getitem__, default="")
        if scores.get(best, 0) <= _ALIKE:
            return column
        pooling = "recent" if found.lengths.max() <= _SHORT_HISTORY else None
        return column.model_copy(update={"candidate": best, "pooling": pooling})

    return tuple(linked(column) if column in listed else column for column in columns)


def _likeness(a: Words, b: Words) -> float:
    """The cosine of their ids' frequencies. Integer codes of any two things overlap, so those must
    also end at about the same one, and be too many for that to be chance."""
    keys = [cells.keys(values.words).values for values in (a, b)]
    _, in_a, in_b = np.intersect1d(keys[0], keys[1], return_indices=True)
    if not a.are(cells.INTEGER):
        covered = a.counts[in_a].sum() / max(a.counts.sum(), 1)
        return min(covered, 2 * len(in_b) / max(len(b.words), 1))
    if len(in_a) < _BUCKETS or not 0.9 < (keys[0].max() + 1.0) / max(keys[1].max(), 1) < 1.1:
        return 0
    pairs = [values.counts @ (values.counts - 1.0) + 1 for values in (a, b)]
    return a.counts[in_a] @ b.counts[in_b] / np.sqrt(np.prod(pairs))


def _odd_number(values: Words | None, missing: tuple[str, ...]) -> str | None:
    """A value that isn't a number, if most are numbers as people write them."""
    if not values or (values := values.without(missing)).share(structure.WRITTEN_NUMBER) <= 0.5:
        return None
    odd = values.words.filter(~cells.matching(values.words, cells.NUMBER))
    return odd[0].as_py() if len(odd) else None
