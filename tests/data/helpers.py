"""The way from files to batches, without a model, and plain references for the hashes."""

import itertools
import re

import numpy as np
import pytest
import xxhash

from jctr.data import Dataset, holdout
from jctr.data.config import DataConfig, Holdout
from jctr.data.features.config import FeaturesConfig, IdSettings
from jctr.data.features.fitting import fit_encoding
from jctr.data.features.inference import roles, types
from jctr.data.features.inference.sample import Sample
from jctr.data.io.source import Source
from jctr.errors import Error


def source(data, **config):
    return Source.open(data, "train", DataConfig(**config), "y")


def cells_of(rows, names=None):
    """Every row as its reader gives it, with text decoded."""
    names = names or rows.files[0].columns
    blocks = rows.map(lambda _, block: [block.column(n).to_pylist() for n in names], names)
    found = (row for columns in blocks for row in zip(*columns, strict=True))
    return [[cell.decode() if isinstance(cell, bytes) else cell for cell in row] for row in found]


def held_out(rows, **config):
    return rows.split(holdout.rows(rows, Holdout(**config)))


def fitted(train, **features):
    """An encoding whose label is `y`. Each table follows the settings of its column."""
    config, sample = FeaturesConfig(**{"label": "y", **features}), Sample(train)
    if config.dense is None and config.categorical is None:
        dense, categorical, times, _ = roles.guess(sample, config)
        found = {"dense": dense, "categorical": categorical, "times": config.times + times}
        config = config.model_copy(update=found)
    config = types.with_times(sample, config)
    rules = {column.table_name: column for column in config.categorical or ()}
    rules |= dict.fromkeys(config.time_fields, IdSettings(min_count=1))
    rules |= {cross.name: cross for cross in config.crosses}
    return fit_encoding(train, config, types.columns(sample, config), rules)


def dataset(train, encoding, batch_size, **options):
    return Dataset(encoding=encoding, splits={"train": train}, batch_size=batch_size, **options)


def encode(data, encoding=None, *, config=None, labelled=True, **features):
    """Every row as one batch, under `encoding` or else one fitted to the same rows."""
    rows = source(data, **(config or {}))
    encoding = encoding or fitted(rows, **features)
    (batch,) = dataset(rows, encoding, rows.rows, labelled=labelled).batches("train")
    return batch


def identity(name, **settings):
    return {"name": name, "ids": "identity", **settings}


def plain(name):
    return {"name": name, "transform": "none"}


def bags(batch, devices=1):
    """For each row and list column, its (id, weight) pairs."""
    ids, weights, offsets, _ = batch.lists
    weights = np.ones(len(ids)) if weights is None else weights
    cuts = zip(*(np.split(array, devices) for array in (ids, weights, offsets)), strict=True)
    return [
        [list(zip(ids[a:b], weights[a:b], strict=True)) for a, b in itertools.pairwise(row)]
        for ids, weights, offsets in cuts
        for row in offsets
    ]


def assert_same(got, want):
    """Compares batches, or lists of them."""
    np.testing.assert_equal(got, want)


def refusal(action, *args, **options):
    """The message of the `jctr.Error` that a call must raise."""
    with pytest.raises(Error) as caught:
        action(*args, **options)
    return str(caught.value)


def signed(value):
    return (value + 2**63) % 2**64 - 2**63


def key(text):
    """The id rule."""
    match = re.fullmatch(r"(0|-?[1-9][0-9]*)(\.0+)?", text)
    if match and -(2**63) <= int(match[1]) < 2**64:
        return signed(int(match[1]))
    return signed(xxhash.xxh64_intdigest(text.encode()))


def fmix64(value):
    value %= 2**64
    for factor in 0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53:
        value = (value ^ value >> 33) * factor % 2**64
    return value ^ value >> 33
