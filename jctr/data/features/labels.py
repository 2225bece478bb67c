"""Reads the label and weight columns, where a misread value costs most."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jctr.data.features.config import MAX_MAGNITUDE
from jctr.data.io import cells

_CLICKED = {"1": 1, "true": 1, "yes": 1, "0": 0, "-1": 0, "false": 0, "no": 0}
_WHOLE = r"^\+?(-?\d+)(\.0*)?$"
_REMEDY = (
    "Use 0/1, -1/1, true/false or yes/no, or set features.label.positive. Remove any row that "
    "isn't data, such as a second header or a spreadsheet's empty row."
)


def spellings(column: pa.Array) -> tuple[list[str | None], np.ndarray]:
    """The distinct labels as text, with `1.0` as `1`, and which of them each row holds."""
    words = column if cells.is_number(column.type) else cells.text(column, ())
    coded = pc.dictionary_encode(words, null_encoding="encode")
    words = pc.replace_substring_regex(cells.text(coded.dictionary, ()), _WHOLE, r"\1")
    return words.to_pylist(), coded.indices.to_numpy()


def spelling(value: str) -> str | None:
    """One label as `spellings` writes it."""
    return spellings(pa.array([value]))[0][0]


def labels(column: pa.Array, classes: tuple[str | None, str] | None) -> np.ndarray:
    """1 for a click and 0 otherwise. `classes` names the negative and the positive value."""
    if classes is None and cells.is_number(column.type):
        numbers = cells.numbers(column, ())
        cells.refuse((numbers != 0) & (np.abs(numbers) != 1), f"is not a label. {_REMEDY}")
        return (numbers == 1).astype(np.float32)
    words, index = spellings(column)
    if classes is None:
        values = [_CLICKED.get((word or "").lower(), np.nan) for word in words]
        problem = f"is not a label. {_REMEDY}"
    else:
        known = {word: value for value, word in enumerate(classes) if word is not None}
        values = [known.get(word or "", np.nan) for word in words]
        problem = f"is not one of the labels {' and '.join(map(repr, known))}. Correct it."
    found = np.array(values, np.float32)[index]
    cells.refuse(np.isnan(found), problem)
    return found


def soft_labels(column: pa.Array) -> np.ndarray:
    values = cells.numbers(column, ())
    usable = ((values >= 0) & (values <= 1)) | (values == -1)
    cells.refuse(~usable, "is not a soft label. Use a number from 0 to 1, or -1 for none.")
    return values.astype(np.float32)


def weights(column: pa.Array, missing: Sequence[str]) -> np.ndarray:
    """Sample weights, none negative or huge."""
    values = cells.numbers(column, missing)
    usable = (values >= 0) & (values <= MAX_MAGNITUDE)
    cells.refuse(~usable, "is not a weight. Give every row a weight from 0 to 2^31.")
    return values.astype(np.float32)
