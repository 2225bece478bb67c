"""Rows from all over the training files, since they may be sorted."""

import contextlib
import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self, TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jctr.data.features.columns import labels
from jctr.data.features.config import Label
from jctr.data.io import cells
from jctr.data.io.block import Block
from jctr.data.io.source import Source
from jctr.data.io.text import numerals
from jctr.errors import Error

SMALL_LOG_ROWS = 1 << 19
"""A longer log teaches embeddings all that dense inputs would tell, and those then slow them."""
_CHUNKS, _ROWS, _CELLS = 16, 1 << 16, 1 << 24
_COUNTABLE = pa.large_binary(), pa.string(), pa.int32(), pa.int64(), pa.float32(), pa.float64()
_FEW = 256
_WORD = r"(?i)(?!yes|no|true|false|.?inf|.?p[t\d]|.* day).*[a-df-z].*"

Method = TypeVar("Method", bound=Callable[..., object])


class Words(NamedTuple):
    """The distinct values of a column as text, commonest first."""

    words: pa.Array
    counts: np.ndarray
    nulls: int
    some: dict[str, int]
    """A few hundred of them and how many rows each stands for, at which Python is quicker than a
    call into Arrow."""

    @classmethod
    def of(cls, parts: Sequence[pa.Array]) -> Self:
        found = [part if part.type in _COUNTABLE else cells.text(part) for part in parts]
        values, each = zip(*(part.value_counts().flatten() for part in found), strict=True)
        words, counts = pa.concat_arrays(list(map(cells.text, values))), np.concatenate(each)
        nans = np.concatenate([own.is_null(nan_is_null=True) for own in values])
        absent = nans | cells.nulls(words)
        coded = words.filter(~absent).dictionary_encode()
        sums = np.bincount(coded.indices.to_numpy(), counts[~absent]).astype(int)
        order = np.argsort(-sums, kind="stable")
        return cls._of(coded.dictionary.take(order), sums[order], int(counts[absent].sum()))

    @classmethod
    def none(cls) -> Self:
        return cls.of([pa.nulls(0)])

    @classmethod
    def _of(cls, words: pa.Array, counts: np.ndarray, nulls: int) -> Self:
        if len(words) <= _FEW:
            every = dict(zip(words.to_pylist(), counts.tolist(), strict=True))
            return cls(words, counts, nulls, every)
        rows = np.arange(_FEW) * counts.sum() // _FEW
        picked = words.take(np.cumsum(counts).searchsorted(rows, "right"))
        return cls(words, counts, nulls, Counter(picked.to_pylist()))

    def without(self, missing: Sequence[str]) -> Self:
        kept = ~self._are_among(missing)
        if kept.all():
            return self
        return self._of(self.words.filter(kept), self.counts[kept], self.nulls)

    def among(self, spellings: Sequence[str]) -> list[str]:
        return self.words.filter(self._are_among(spellings)).to_pylist()

    def _are_among(self, spellings: Sequence[str]) -> np.ndarray:
        return np.asarray(pc.is_in(self.words, pa.array(spellings, self.words.type)))

    def matching(self, pattern: str) -> pa.Array:
        return self.words.filter(cells.matching(self.words, pattern))

    def are(self, pattern: str) -> bool:
        """Whether there are some, and all match."""
        matches = map(re.compile(pattern, re.DOTALL | re.ASCII).fullmatch, self.some)
        if not (self.some and all(matches)):
            return False
        return len(self.words) <= _FEW or bool(cells.matching(self.words, pattern).all())

    def share(self, pattern: str) -> float:
        """About how many of the rows that hold a value match."""
        matches = map(re.compile(pattern, re.DOTALL).fullmatch, self.some)
        rows = self.some.values()
        return sum(itertools.compress(rows, matches)) / max(sum(rows), 1)


def _once(method: Method) -> Method:
    """Unlike `functools.cache`, this lets a sample's chunks go as soon as the sample does."""

    @functools.wraps(method)
    def remembered(self: "Sample", *arguments: object) -> object:
        if (key := (method, arguments)) not in self._found:
            self._found[key] = method(self, *arguments)
        return self._found[key]

    return cast(Method, remembered)


class Sample:
    """Each column is read, and its values are counted, once."""

    def __init__(self, source: Source) -> None:
        self.source, self._blocks = source, dict[str, tuple[Block, ...]]()
        self._found: dict[object, object] = {}

    def load(self, names: Sequence[str]) -> None:
        """Reads those that are new in one pass. Their rows come in the same random order."""
        if not (new := [name for name in dict.fromkeys(names) if name not in self._blocks]):
            return
        rows = min(_ROWS, _CELLS // len(self.source.files[0].columns))
        some = self.source.spread(max(_CHUNKS, len(self.source.chunks) * rows // self.source.rows))
        share = rows / some.rows

        def chosen(number: int, block: Block) -> Block:
            order = np.random.default_rng(number).permutation(len(block))
            return block.take(order[: int(share * len(block)) + 1])

        blocks = tuple(some.map(chosen, new))
        self._blocks |= dict.fromkeys(new, blocks)

    def clicked(self, label: Label) -> np.ndarray | None:
        """None for a regression, or if some label can't be read, which fitting will report."""
        if label.task == "regression":
            return None
        with contextlib.suppress(Error):
            return np.concatenate([labels.clicked(b, label) for b in self._blocks[label.name]])
        return None

    @_once
    def numbers(self, name: str, missing: tuple[str, ...]) -> np.ndarray | None:
        """None if some value is no number."""
        rule, values = cells.Column(type="number", missing=missing), self.words(name)
        if values and values.without(missing).share(_WORD) > 0.5:
            return None
        with contextlib.suppress(cells.BadCell):
            if values and values.without(missing).are(cells.INTEGER):
                parts = self.parts(name)
            else:
                parts = _joined([numerals.loosely(block, name) for block in self._blocks[name]])
            return np.concatenate([cells.numbers(part, rule) for part in parts])
        return None

    @_once
    def parts(self, name: str) -> list[pa.Array]:
        """The column, in one piece unless its type varies from file to file."""
        return _joined([block.column(name) for block in self._blocks[name]])

    @_once
    def words(self, name: str) -> Words | None:
        """None unless it holds single values that can be read."""
        with contextlib.suppress(cells.BadCell):
            return Words.of(self.parts(name))
        return None


def named(name: str, pattern: str) -> bool:
    """Whether a column's name, as `snake_case`, matches anywhere."""
    return bool(re.search(pattern, re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name.strip()).lower()))


def _joined(parts: list[pa.Array]) -> list[pa.Array]:
    return [pa.concat_arrays(parts)] if len({part.type for part in parts}) == 1 else parts
