"""Notices a column whose ids the model no longer knows, as when their format has changed."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from jctr.data.features.schema import Schema

MIN_ROWS = 100
"""A small request is often one user's, so its ids are new all together."""


def warnings(
    schema: Schema, unseen: Mapping[str, int], rows: int, valid: Mapping[str, Any] | None
) -> Iterator[str]:
    """A sentence for each column with far more unseen ids a row than `valid`'s metrics record."""
    if rows < MIN_ROWS or not valid or not valid["rows"]:
        return
    for name, count in unseen.items():
        share, usual = count / rows, valid["unseen"].get(name, 0) / valid["rows"]
        chance = 4 * math.sqrt(max(usual, 0.25) / min(rows, valid["rows"]))
        if share - usual <= chance:
            continue
        if any(field.name == name for field in schema.fields_of("list", "sequence")):
            far = share > 2 * usual + 0.1
            found = f"has {share:.2f} unseen ids a row, against {usual:.2f}"
        else:  # a share can't double once it is over a half, but the known ids can halve
            far = share > min(2 * usual + 0.1, (1 + usual) / 2)
            found = f"has an unseen id in {share:.0%} of the rows, against {usual:.0%}"
        if far:
            yield (
                f"Warning: column {name!r} {found} in validation. Check that its ids are written "
                "as they were in training, or train on newer data."
            )
