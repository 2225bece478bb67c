"""Labels and weights, where a misread value costs most."""

import re
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jctr._util.console import note
from jctr.data.features.config import MAX_MAGNITUDE, USUAL_MISSING, FeaturesConfig, Label
from jctr.data.features.schema import Schema, Totals
from jctr.data.io import cells
from jctr.data.io.block import Block
from jctr.data.io.source import Source
from jctr.errors import Error, show

Classes = tuple[tuple[str, ...], tuple[str, ...]]

_MOST_CLASSES = 20
_TOTALS_ROWS = 1 << 24
_CLICKED = {"1": 1, "true": 1, "yes": 1, "0": 0, "-1": 0, "false": 0, "no": 0}
_CAPITALISED = {spell(word): word for word in ("True", "False") for spell in (str.lower, str.upper)}
_WHOLE = r"^\+?(-?\d+)(\.0*)?$"
_REMEDY = (
    "Use 0/1, -1/1, true/false or yes/no, or set features.label.positive, as in [4, 5] for "
    "ratings. Remove any row that isn't data, such as a second header or a spreadsheet's empty row."
)


def count(block: Block, label: Label) -> Counter[str | None]:
    """How often a block has each spelling of a label that isn't soft."""
    if label.soft:
        return Counter()
    if (plain := block.zeros_and_ones(label.name)) is not None:
        return +Counter[str | None]({"0": int((plain == 0).sum()), "1": int((plain == 1).sum())})
    if label.positive is None:  # a bad label is better found now than mid-run
        block.read(label.name, labels, None)
    words, index = block.read(label.name, spellings)
    seen = Counter[str | None]()
    for word, count in zip(words, np.bincount(index), strict=True):
        seen[word] += int(count)
    return seen


def fit(label: Label, seen: Counter[str | None]) -> Classes | None:
    """The negative and positive labels, if the config names the positive ones."""
    if label.positive is None:
        if {"-1", "0", "1"} <= seen.keys():
            raise Error(
                f"Column {label.name!r} holds -1, 0 and 1, but a label has two values. Write every "
                "negative one way, and remove any rows whose label is unknown."
            )
        return None
    positive = _spelt(label.positive)
    others = tuple(word for word, _ in seen.most_common() if word and word not in positive)
    if not positive or (not seen.keys() & positive and len(others) > 1):
        raise Error(
            f"Column {label.name!r} doesn't hold {_listed(label.positive, 'or')}, but "
            f"{', '.join(map(show, others[:5]))}. Set features.label.positive to one of those, "
            "in quotes."
        )
    if label.negative is not None:
        return tuple(word for word in _spelt(label.negative) if word not in positive), positive
    # In text, a third value may be a misspelt click, and a negative number may mean "unknown".
    ratings = all(re.fullmatch(r"\d+(\.\d+)?", word) for word in (*others, *positive))
    if ratings and 1 < len(others) <= _MOST_CLASSES:
        note(f"In column {label.name!r}, {_listed(sorted(others, key=float), 'and')} are no click.")
        return others, positive
    return others[:1], positive


def clicked(block: Block, label: Label) -> np.ndarray:
    """Which rows are clicks, before the other values are known."""
    if label.soft:
        return _read(block, label.name, soft_labels) > 0.5
    if label.positive is None:
        return _read(block, label.name, labels, None) == 1
    (words, index), positive = block.read(label.name, spellings), _spelt(label.positive)
    return np.array([word in positive for word in words], bool)[index]


def encode(block: Block, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """Each row's labels, and its weight."""
    if schema.soft_labels:
        columns = [_read(block, name, soft_labels) for name in schema.soft_labels]
        clicks = np.stack(columns, axis=1) if len(columns) > 1 else columns[0]
    elif schema.classes is None:
        clicks = _read(block, schema.label, labels, None)
    else:
        clicks = block.read(schema.label, labels, schema.classes)
    if schema.weight:
        return clicks, block.read(schema.weight, weights, numerals=True)
    return clicks, np.ones(len(block), np.float32)


class RunningTotals:
    """Adds up the labels of whichever chunks it is shown, on any thread."""

    def __init__(self, features: FeaturesConfig) -> None:
        self._features, self._sums = features, dict[int, tuple[float, ...]]()

    def add(self, number: int, block: Block) -> None:
        label, weight = self._features.label, self._features.weight
        clicks = _read(block, label.name, soft_labels) if label.soft else clicked(block, label)
        if weight or label.soft:
            each = (block.read(weight, weights, numerals=True) if weight else 1) * (clicks >= 0)
            self._sums[number] = len(block), each.sum(dtype=float), (each * clicks).sum(dtype=float)
        else:
            self._sums[number] = len(block), len(block), float(np.count_nonzero(clicks))

    def of(self, source: Source) -> Totals:
        """Of every row, or of a large sample if the rows would have to be read just for this."""
        sample = source if source.parsed.wanted else source.sample(_TOTALS_ROWS)
        for some in sample, source.whole():  # the only clicks may be held out
            if not self._sums:
                list(some.map(self.add, self._features.targets))
            sums = np.sum([self._sums.pop(number) for number in sorted(self._sums)], axis=0)
            rows, weight, clicks = sums * source.rows / some.rows
            if (found := Totals(rows=rows, weight=weight, clicks=clicks)).has_both_classes:
                break
        return found


def check(schema: Schema) -> None:
    """Refuses training data from which nothing can be learned."""
    if (found := schema.totals) is None or found.has_both_classes:
        return
    if not found.weight:
        raise Error(
            f"Column {schema.weight or schema.label!r} gives no training row any weight, so there "
            "is nothing to learn from. Check that it is the right column."
        )
    raise Error(
        f"By column {schema.label!r}, {'every' if found.clicks else 'no'} training row "
        f"{'that has a weight ' * bool(schema.weight)}is a click. A model needs rows of both "
        "classes: check the label, and how the rows were chosen."
    )


def empty(schema: Schema, rows: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Rows without labels get 0, and a weight of 1."""
    count = len(schema.soft_labels)
    return np.zeros((rows, count) if count > 1 else rows, np.float32), np.ones(rows, np.float32)


def _read(block: Block, name: str, reader: Callable[..., np.ndarray], *args: object) -> np.ndarray:
    plain = block.zeros_and_ones(name)
    return (
        block.read(name, reader, *args, numerals=reader is soft_labels) if plain is None else plain
    )


def spellings(column: pa.Array) -> tuple[list[str | None], np.ndarray]:
    """The distinct labels as text, with `1.0` as `1`, and which of them each row holds."""
    words = column if cells.is_number(column.type) else cells.text(column, ())
    coded = pc.dictionary_encode(words, null_encoding="encode")
    words = pc.replace_substring_regex(cells.text(coded.dictionary, ()), _WHOLE, r"\1")
    # Python writes True and Polars true.
    return [_CAPITALISED.get(word, word) for word in words.to_pylist()], coded.indices.to_numpy()


def _spelt(values: Iterable[str]) -> tuple[str, ...]:
    """Labels as `spellings` writes them."""
    return tuple(filter(None, spellings(pa.array(values, pa.string()))[0]))


def _listed(words: Iterable[str], conjunction: str) -> str:
    *others, last = map(show, words)
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def labels(column: pa.Array, classes: Classes | None) -> np.ndarray:
    """1 for a click and 0 otherwise. `classes` names the negative and the positive values."""
    if classes is None and cells.is_number(column.type):
        numbers = cells.numbers(column)
        cells.refuse((numbers != 0) & (np.abs(numbers) != 1), f"is not a label. {_REMEDY}")
        return (numbers == 1).astype(np.float32)
    words, index = spellings(column)
    if classes is None:
        values = [_CLICKED.get((word or "").lower(), np.nan) for word in words]
        problem = f"is not a label. {_REMEDY}"
    else:
        known = {word: value for value, own in enumerate(classes) for word in own}
        values = [known.get(word or "", np.nan) for word in words]
        problem = (
            f"is not one of the labels {_listed(known, 'and')}. Correct it, or train with every "
            "value under features.label.positive or features.label.negative."
        )
    found = np.array(values, np.float32)[index]
    cells.refuse(np.isnan(found), problem)
    return found


def soft_labels(column: pa.Array) -> np.ndarray:
    values = cells.numbers(column)
    usable = ((values >= 0) & (values <= 1)) | (values == -1)
    cells.refuse(~usable, "is not a soft label. Use a number from 0 to 1, or -1 for none.")
    return values.astype(np.float32)


def weights(column: pa.Array) -> np.ndarray:
    """Sample weights, none negative or huge."""
    values = cells.numbers(column, cells.Column(type="number", missing=USUAL_MISSING))
    usable = (values >= 0) & (values <= MAX_MAGNITUDE)
    cells.refuse(~usable, "is not a weight. Give every row a weight from 0 to 2^31.")
    return values.astype(np.float32)
