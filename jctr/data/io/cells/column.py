"""The rule by which a column is read. Training fixes it, and the model stores it."""

import contextlib
import dataclasses
import functools
import math
from typing import Literal

from jctr.data.features.config import IdType, Part

Type = IdType | Literal["verbatim"]
"""`verbatim` is text that is neither normalised nor searched for brackets: version 1's ids."""


@dataclasses.dataclass(frozen=True)
class Column:
    name: str = ""
    type: Type = "text"
    """That of its values, or of the items of its lists."""
    missing: tuple[str, ...] = ()
    """What is missing, besides a null and an empty value."""
    fill: str | None = None
    """The value that a missing one stands for."""
    optional: bool = False
    """Whether rows to be scored may come without the column."""
    listed: bool = False
    weighted: bool = False
    separator: str | None = None
    weight_separator: str | None = None
    width: int | None = None
    """If it holds vectors, their length."""
    format: str | None = None
    """How its times are written, if not as ISO 8601 or since the epoch."""
    zone: str = "UTC"
    part: Part | None = None
    """What is read of a time."""

    @functools.cached_property
    def sentinels(self) -> dict[str, float]:
        """Those of `missing` that are numbers, such as -999, which a typed column can hold too."""
        found = {}
        for word in self.missing:
            with contextlib.suppress(ValueError):
                found[word] = float(word)
        return {word: value for word, value in found.items() if not math.isnan(value)}

    @functools.cached_property
    def plain(self) -> bool:
        """Whether an integer is itself, so that a reader may pass it straight on."""
        return not (self.sentinels or self.fill or self.type in ("boolean", "time"))

    @functools.cached_property
    def rule(self) -> "Column":
        """What it shares with the columns that are read the same way."""
        return dataclasses.replace(self, name="")
