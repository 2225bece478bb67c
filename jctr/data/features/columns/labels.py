"""Labels and weights, where a misread value costs most."""

import collections
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jctr._util.console import note
from jctr.data.features.config import MAX_MAGNITUDE, USUAL_MISSING, FeaturesConfig, Label
from jctr.data.features.schema import Moments, Schema, Target, Totals
from jctr.data.io import cells
from jctr.data.io.block import Block
from jctr.data.io.source import Source
from jctr.errors import Error, show

Classes = tuple[tuple[str, ...], tuple[str, ...]]

_MOST_CLASSES = 20
_NUMBERS = cells.Column(type="number", missing=USUAL_MISSING)
_TOTALS_ROWS = 1 << 24
_CLICKED = {"1": 1, "true": 1, "yes": 1, "0": 0, "-1": 0, "false": 0, "no": 0}
_CAPITALISED = {spell(word): word for word in ("True", "False") for spell in (str.lower, str.upper)}
_WHOLE = r"^\+?(-?\d+)(\.0*)?$"
_REMEDY = (
    "Use 0/1, -1/1, true/false or yes/no, or set features.label.positive, as in [4, 5] for "
    "ratings. Remove any row that isn't data, such as a second header or a spreadsheet's empty "
    "row. To predict a number, give the label `task: regression`."
)


def count(block: Block, label: Label, *, optional: bool) -> Counter[str | None]:
    """How often a block has each spelling of a label of two classes. An `optional` label, which is
    one of several, may be missing."""
    if label.numeric:
        return Counter()
    if (plain := block.zeros_and_ones(label.name)) is not None:
        return +Counter[str | None]({"0": int((plain == 0).sum()), "1": int((plain == 1).sum())})
    if label.positive is None:  # a bad label is better found now than mid-run
        block.read(label.name, labels, None, optional)
    (words, index), absent = block.read(label.name, spellings), _absent(label, optional)
    seen = Counter[str | None]()
    for word, count in zip(words, np.bincount(index), strict=True):
        seen[None if word in absent else word] += int(count)
    return seen


def draft(label: Label) -> Target:
    """A target that doesn't have its classes or its scale yet."""
    return Target(**label.model_dump(exclude={"positive", "negative"}))


def fit(label: Label, seen: Counter[str | None]) -> Target:
    return draft(label).model_copy(update={"classes": _classes(label, seen)})


def _classes(label: Label, seen: Counter[str | None]) -> Classes | None:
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
    return _before_fitting(block, label, True) > 0.5


def encode(block: Block, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """Each row's labels, and its weight."""
    targets = schema.labels
    columns = _under_given(block, targets, [_read(block, t, len(targets) > 1) for t in targets])
    values = np.stack(columns, axis=1) if len(columns) > 1 else columns[0]
    return values, _weights(block, schema.weight)


def empty(schema: Schema, rows: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Rows without labels get 0, and a weight of 1."""
    count = len(schema.labels)
    return np.zeros((rows, count) if count > 1 else rows, np.float32), np.ones(rows, np.float32)


def is_known(values: np.ndarray, target: Target) -> np.ndarray:
    return ~np.isnan(values) if target.regression else values >= 0


class RunningTotals:
    """Adds up the labels of whichever chunks it is shown, on any thread."""

    def __init__(self, features: FeaturesConfig, negatives_kept: float = 1) -> None:
        self._features, self._negatives_kept = features, negatives_kept
        self._targets, self._sums = list(map(draft, features.labels)), dict[int, list[float]]()

    def add(self, number: int, block: Block) -> None:
        targets, each = self._targets, _weights(block, self._features.weight)
        columns = [_before_fitting(block, own, len(targets) > 1) for own in self._features.labels]
        columns = _under_given(block, targets, columns)
        known = list(map(is_known, columns, targets))
        by_name = {target.name: own for target, own in zip(targets, columns, strict=True)}
        sums = [len(block), (each * np.any(known, axis=0)).sum(dtype=float)]
        for at, (target, values) in enumerate(zip(targets, columns, strict=True)):
            # The first label is learned from the sample, and the others as if there were none.
            asked = each * np.where(columns[0] == 0, 1 / self._negatives_kept, 1) if at else each
            asked = asked if target.given is None else asked * (by_name[target.given] == 1)
            own, values = asked * known[at], np.where(known[at], values, 0)
            total = squares = (own * values).sum(dtype=float)
            if target.regression or target.soft:
                squares = (own * values.astype(float) ** 2).sum()
            sums += [asked.sum(dtype=float), own.sum(dtype=float), total, squares]
        self._sums[number] = sums

    def of(self, source: Source) -> Totals:
        """Of every row, or of a large sample if the rows would have to be read just for this."""
        self._sums = dict(collections.ChainMap(*source.peers.gather(self._sums)))
        sample = source if source.parsed.wanted else source.sample(_TOTALS_ROWS)
        for some in sample, source.whole():  # the only clicks may be held out
            if not self._sums:
                list(some.map(self.add, self._features.targets))
            sums = np.sum([self._sums.pop(number) for number in sorted(self._sums)], axis=0)
            rows, weight, *others = sums * source.rows / some.rows
            each = [
                Moments(**dict(zip(Moments.model_fields, own, strict=True)))
                for own in np.reshape(others, (len(self._targets), -1))
            ]
            if all(map(_varies, each, self._targets)):
                break
        return Totals(rows=rows, weight=weight, labels=tuple(each))


def with_scales(
    targets: Sequence[Target], totals: Totals, earlier: Sequence[Target]
) -> tuple[Target, ...]:
    """A regression keeps an `earlier` run's scale, for which that run's weights were learned."""
    kept = {target.name: target.scale for target in earlier if target.regression}
    return tuple(
        target.model_copy(update={"scale": kept.get(target.name, own.deviation or 1.0)})
        if target.regression
        else target
        for target, own in zip(targets, totals.labels, strict=True)
    )


def check(schema: Schema) -> None:
    """Refuses training data from which a label can't be learned."""
    if (totals := schema.totals) is None:
        return
    if not totals.weight:
        raise Error(
            f"Column {schema.weight or schema.label!r} gives no training row any weight, so there "
            "is nothing to learn from. Check that it is the right column."
        )
    for target, own in zip(schema.labels, totals.labels, strict=True):
        if _varies(own, target) or not own.asked:  # then the label that it is given has no click
            continue
        row = "training row" + " that has a weight" * bool(schema.weight)
        row += f" with {target.given!r}" * bool(target.given)
        if not own.known:
            finding = f"no {row} has a label. A model needs some"
        elif target.regression:
            finding = f"every {row} has {own.mean:.6g}. A regression needs values that differ"
        else:
            finding = f"{'every' if own.total else 'no'} {row} is a click. "
            finding += "A model needs rows of both classes"
        raise Error(
            f"By column {target.name!r}, {finding}: check the label, and how the rows were chosen."
        )


def _varies(own: Moments, target: Target) -> bool:
    return own.deviation > 0 if target.regression else 0 < own.total < own.known


def _read(block: Block, target: Target, optional: bool) -> np.ndarray:
    if target.classes is None and (plain := block.zeros_and_ones(target.name)) is not None:
        return plain
    if target.regression or target.soft:
        reader = amounts if target.regression else soft_labels
        return block.read(target.name, reader, optional, numerals=True)
    return block.read(target.name, labels, target.classes, optional)


def _before_fitting(block: Block, label: Label, optional: bool) -> np.ndarray:
    """Until the classes are known, any value but a positive one is no click."""
    if label.positive is None:
        return _read(block, draft(label), optional)
    words, index = block.read(label.name, spellings)
    values = dict.fromkeys(_absent(label, optional), -1) | dict.fromkeys(_spelt(label.positive), 1)
    return np.array([values.get(word, 0) for word in words], np.float32)[index]


def _absent(label: Label, optional: bool) -> set[str | None]:
    """The spellings of a missing label."""
    named = {*(label.positive or ()), *(label.negative or ())}
    return {None, *USUAL_MISSING} - named if optional else set()


def _under_given(
    block: Block, targets: Sequence[Target], columns: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """The columns, each with 0 wherever a label that it is given is 0."""
    places, found = {target.name: at for at, target in enumerate(targets)}, []
    for target, values in zip(targets, columns, strict=True):
        given = target.given
        while given is not None:
            without = columns[places[given]] == 0
            if (bad := without & is_known(values, target) & (values != 0)).any():
                problem = (
                    f"is in a row without {given!r}, which the label is `given`. Make it 0 or "
                    "empty in such rows, or remove `given` to predict it for them too."
                )
                raise block.error(int(bad.argmax()), target.name, problem)
            values, given = np.where(without, 0, values), targets[places[given]].given
        found.append(values)
    return found


def _weights(block: Block, name: str | None) -> np.ndarray:
    return block.read(name, weights, numerals=True) if name else np.ones(len(block), np.float32)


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


def labels(column: pa.Array, classes: Classes | None, optional: bool = False) -> np.ndarray:
    """1 for a click and 0 otherwise. `classes` names the negative and the positive values."""
    if classes is None and cells.is_number(column.type):
        absent = np.isnan(numbers := cells.numbers(column)) & optional
        bad = (numbers != 0) & (np.abs(numbers) != 1) & ~absent
        cells.refuse(bad, f"is not a label. {_REMEDY}")
        return (numbers == 1).astype(np.float32) - absent
    words, index = spellings(column)
    if classes is None:
        known = {word: _CLICKED.get((word or "").lower()) for word in words}
        problem = f"is not a label. {_REMEDY}"
    else:
        known = {word: value for value, own in enumerate(classes) for word in own}
        problem = (
            f"is not one of the labels {_listed([*classes[0], *classes[1]], 'and')}. Correct it, "
            "or train with every value under features.label.positive or features.label.negative."
        )
    for word in (None, *USUAL_MISSING) if optional else ():
        known[word] = -1 if known.get(word) is None else known[word]
    found = np.array([known.get(word) for word in words], np.float32)[index]
    cells.refuse(np.isnan(found), problem)
    return found


def soft_labels(column: pa.Array, optional: bool) -> np.ndarray:
    values = cells.numbers(column, _NUMBERS)
    values = np.where(np.isnan(values) & optional, -1, values)
    usable = ((values >= 0) & (values <= 1)) | (values == -1)
    cells.refuse(~usable, "is not a soft label. Use a number from 0 to 1, or -1 for none.")
    return values.astype(np.float32)


def amounts(column: pa.Array, optional: bool) -> np.ndarray:
    """The labels of a regression."""
    values = cells.numbers(column, _NUMBERS)
    usable = (np.abs(values) <= MAX_MAGNITUDE) | (np.isnan(values) & optional)
    cells.refuse(~usable, "is not a regression's label. Give a number from -2^31 to 2^31.")
    return values.astype(np.float32)


def weights(column: pa.Array) -> np.ndarray:
    """Sample weights, none negative or huge."""
    values = cells.numbers(column, _NUMBERS)
    usable = (values >= 0) & (values <= MAX_MAGNITUDE)
    cells.refuse(~usable, "is not a weight. Give every row a weight from 0 to 2^31.")
    return values.astype(np.float32)
