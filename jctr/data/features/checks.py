"""Finds columns that can be read but would mislead a model, in a sample of the training rows."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jctr._util import threads
from jctr.data import hashing
from jctr.data.features.columns import labels
from jctr.data.features.config import Categorical, Dense, FeaturesConfig, Label
from jctr.data.io import cells
from jctr.data.io.block import Block
from jctr.data.io.source import Source
from jctr.errors import show

_CHUNKS, _ROWS_A_CHUNK = 4, 5_000
_LEAST_ROWS = 50
_LEAST_OF_A_CLASS = 10
_GIVEN_AWAY = 0.9
"""The share of clicks less the share of other rows that lie on one side of some threshold."""
_ROUNDED_ID = r"^\d\.\d+[eE]\+\d\d$"
_DROP = "Move it to features.ignore"


def findings(source: Source, features: FeaturesConfig) -> Iterator[str]:
    """A sentence for each suspect column. Values that can't be read are left for fitting."""
    columns: list[Dense | Categorical] = [*(features.dense or ()), *(features.categorical or ())]
    by_name = {c.source if isinstance(c, Categorical) else c.name: c for c in columns}
    blocks = _sample(source, list(dict.fromkeys([features.label.name, *by_name])))
    clicked = _clicked(blocks, features.label)

    def finding(name: str, column: Dense | Categorical) -> str | None:
        with contextlib.suppress(cells.BadCell):
            parts = [block.column(name) for block in blocks]
            if isinstance(column, Dense):
                problem = _of_numbers(parts, clicked, features.missing)
            else:
                problem = _of_ids(parts, column, clicked, features.missing)
            return problem and f"column {show(name)} {problem}"
        return None

    tasks = (functools.partial(finding, *named) for named in by_name.items())
    return filter(None, threads.run_ahead(tasks, threads=4, ahead=4))


def _sample(source: Source, names: Sequence[str]) -> list[Block]:
    """Rows of several chunks, since the first may hold only one class, in a random order."""

    def some(number: int, block: Block) -> Block:
        return block.take(np.random.default_rng(number).permutation(len(block))[:_ROWS_A_CHUNK])

    return list(source.spread(_CHUNKS).map(some, names))


def _clicked(blocks: Sequence[Block], label: Label) -> np.ndarray | None:
    def read(column: pa.Array) -> np.ndarray:
        if label.soft:
            return labels.soft_labels(column) > 0.5
        if label.positive is None:
            return labels.labels(column, None) == 1
        words, index = labels.spellings(column)
        return (np.array(words, object) == labels.spelling(label.positive))[index]

    try:
        return np.concatenate([read(block.column(label.name)) for block in blocks])
    except cells.BadCell:
        return None


def _of_numbers(
    parts: Sequence[pa.Array], clicked: np.ndarray | None, missing: Sequence[str]
) -> str | None:
    values = np.concatenate([cells.numbers(part, missing) for part in parts])
    present = values[~np.isnan(values)]
    whole = (present == np.round(present)).all()  # fractions differ as a matter of course
    return _leak(values, clicked, ordered=True) or (_unique(present) if whole else None)


def _of_ids(
    parts: Sequence[pa.Array],
    column: Categorical,
    clicked: np.ndarray | None,
    missing: Sequence[str],
) -> str | None:
    if column.separator or column.pooling or any(cells.is_list(part.type) for part in parts):
        bags = [_bag_keys(part, column.separator, missing) for part in parts]
        return _leak(np.concatenate(bags), clicked, ordered=False)
    found = [cells.keys(part, missing) for part in parts]
    keys, absent = map(np.concatenate, zip(*found, strict=True))
    leak = _leak(np.where(absent, np.iinfo(np.int64).min, keys), clicked, ordered=False)
    return leak or _unique(keys[~absent]) or _rounded(parts)


def _bag_keys(column: pa.Array, separator: str | None, missing: Sequence[str]) -> np.ndarray:
    """One key for each list, the same for lists of the same ids."""
    keys, _, rows = cells.key_lists(column, separator, missing)
    sums = np.zeros(len(column), np.int64)
    np.add.at(sums, rows, hashing.cross_keys(keys[:, None], np.zeros((len(keys), 1), bool)))
    return sums


def _leak(values: np.ndarray, clicked: np.ndarray | None, *, ordered: bool) -> str | None:
    if clicked is None:
        return None
    # Each value's click rate is learned on half the rows and tried on the others, as otherwise
    # any column of rare values would seem to know the label.
    _, codes = np.unique(values, return_inverse=True)
    seen, clicks = (np.bincount(codes[::2], w, len(codes)) for w in (None, clicked[::2]))
    rates = (clicks + clicked.mean()) / (seen + 1)
    if _separates(rates[codes[1::2]], clicked[1::2]) or (ordered and _separates(codes, clicked)):
        return (
            "gives the label away: by itself it tells clicks from other rows almost without fail. "
            f"{_DROP}, unless it is known before the click."
        )
    return None


def _separates(scores: np.ndarray, clicked: np.ndarray) -> bool:
    ones, zeros = np.sort(scores[clicked]), np.sort(scores[~clicked])
    if min(len(ones), len(zeros)) < _LEAST_OF_A_CLASS:
        return False
    cuts = np.unique(scores)
    gap = ones.searchsorted(cuts) / len(ones) - zeros.searchsorted(cuts) / len(zeros)
    return bool(np.abs(gap).max() >= _GIVEN_AWAY)


def _unique(present: np.ndarray) -> str | None:
    if len(present) < _LEAST_ROWS or len(np.unique(present)) < len(present):
        return None
    return f"is unique to each of {len(present):,} rows sampled. {_DROP} if it only names the row."


def _rounded(parts: Sequence[pa.Array]) -> str | None:
    for part in (part for part in parts if not cells.is_number(part.type)):
        words = cells.text(part, ())
        if len(rounded := words.filter(pc.match_substring_regex(words, _ROUNDED_ID))):
            return (
                f"holds {show(rounded[0].as_py())}, which looks like an id that a spreadsheet has "
                "rounded. Save the column again as text."
            )
    return None
