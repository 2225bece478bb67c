"""Finds columns that can be read but would mislead a model, in a sample of the training rows."""

import contextlib
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from jctr._util import threads
from jctr.data import hashing
from jctr.data.features.config import FeaturesConfig
from jctr.data.features.inference import structure
from jctr.data.features.inference.sample import Sample, Words
from jctr.data.io import cells
from jctr.data.io.cells import Column
from jctr.errors import show

_ROWS = 20_000
_LEAST_SPARSE_ROWS, _MOST_SPARSE_ROWS, _RARE_SIGHTINGS = 1 << 13, 1 << 22, 100
_LEAST_ROWS = 50
_LEAST_OF_A_CLASS = 10
_GIVEN_AWAY = 0.9
"""The share of clicks less the share of other rows that lie on one side of some threshold."""
_ROUNDED_ID = r"\d\.\d+[eE]\+\d\d"
_DROP = "Move it to features.ignore"


def findings(
    sample: Sample, features: FeaturesConfig, columns: Mapping[str, Column]
) -> Iterator[str]:
    """A sentence for each suspect column. Values that can't be read are left for fitting."""
    numbers = {config.source for config in features.dense or ()}
    inputs = [columns[c.name] for c in (*(features.dense or ()), *(features.categorical or ()))]
    rules = list({rule.name: rule for rule in inputs if not rule.width}.values())
    clicked = [own for own in map(sample.clicked, features.labels) if own is not None]

    def finding(rule: cells.Column) -> str | None:
        problem = None
        with contextlib.suppress(cells.BadCell):
            if rule.name not in numbers:
                problem = _of_ids(sample, rule, clicked)
            elif (values := sample.numbers(rule.name, rule.missing)) is not None:
                problem = _of_numbers(values, clicked)
        return problem and f"column {show(rule.name)} {problem}"

    return filter(None, threads.map_parallel(finding, rules))


def is_sparse(sample: Sample, columns: Mapping[str, Column]) -> bool:
    """Whether a model could learn some column's ids by heart, over the several epochs that a log of
    this size takes."""

    def is_rare(rule: Column) -> bool:
        found = structure.lists(sample, rule) if rule.listed else None
        if not (values := found.items if found else sample.words(rule.name)):
            return False
        sampled = len(found.lengths) if found else values.counts.sum() + values.nulls
        rare = values.counts * sample.source.rows < _RARE_SIGHTINGS * sampled
        return bool(values.counts[rare].sum() > (values.counts.sum() + values.nulls) / 4)

    ids = (rule for rule in columns.values() if rule.type in ("text", "integer"))
    return _LEAST_SPARSE_ROWS <= sample.source.rows <= _MOST_SPARSE_ROWS and any(map(is_rare, ids))


def _of_numbers(values: np.ndarray, clicked: list[np.ndarray]) -> str | None:
    present = _some(values)[~np.isnan(_some(values))]
    whole = (present == np.round(present)).all()  # fractions differ as a matter of course
    return _leak(values, clicked, ordered=True) or (_unique(present) if whole else None)


def _of_ids(sample: Sample, rule: Column, clicked: list[np.ndarray]) -> str | None:
    parts = sample.parts(rule.name)
    if rule.listed:
        bags = np.concatenate([_bag_keys(part, rule) for part in parts])
        return _leak(bags, clicked, ordered=False)
    keys, absent = map(np.concatenate, zip(*(cells.keys(p, rule) for p in parts), strict=True))
    leak = _leak(np.where(absent, np.iinfo(np.int64).min, keys), clicked, ordered=False)
    typed = cells.is_number(parts[0].type)
    return leak or _unique(keys[~absent]) or _rounded(None if typed else sample.words(rule.name))


def _bag_keys(column: pa.Array, rule: Column) -> np.ndarray:
    """One key for each list, the same for lists of the same ids."""
    keys, _, rows = cells.key_lists(column, rule)
    sums = np.zeros(len(column), np.int64)
    np.add.at(sums, rows, hashing.of_keys(keys))
    return sums


def _some(values: np.ndarray) -> np.ndarray:
    return values[:: 1 + len(values) // _ROWS]


def _leak(values: np.ndarray, labels: list[np.ndarray], *, ordered: bool) -> str | None:
    _, codes = np.unique(_some(values), return_inverse=True)
    for clicked in map(_some, labels):
        # Each value's click rate is learned on half the rows and tried on the others, as otherwise
        # any column of rare values would seem to know the label.
        seen, clicks = (np.bincount(codes[::2], w, len(codes)) for w in (None, clicked[::2]))
        rates = ((clicks + clicked.mean()) / (seen + 1))[codes[1::2]]
        if _separates(rates, clicked[1::2]) or (ordered and _separates(codes, clicked)):
            return (
                f"gives {'a' if len(labels) > 1 else 'the'} label away: by itself it tells clicks "
                f"from other rows almost without fail. {_DROP}, unless it is known before the "
                "click."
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


def _rounded(values: Words | None) -> str | None:
    if not values or not len(found := values.matching(_ROUNDED_ID)):
        return None
    return (
        f"holds {show(found[0].as_py())}, which looks like an id that a spreadsheet has rounded. "
        "Save the column again as text."
    )
