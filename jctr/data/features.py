"""Settings that say what each column means, and how its ids become rows."""

from collections import Counter
from typing import Any, ClassVar, Literal, Self

import pydantic
from pydantic import Field, PositiveInt

from jctr._settings import Settings, Several

MAX_TABLE_ROWS = 2**31 - 2**16
"""Rows are numbered in int32, with room left for the missing and rare rows and for padding."""


class IdSettings(Settings):
    """How keys become the rows of a table."""

    ids: Literal["vocabulary", "hash", "identity"] = "vocabulary"
    min_count: PositiveInt = 5
    rows: int | None = Field(default=None, gt=0, le=MAX_TABLE_ROWS)


class Label(Settings):
    """The column to predict. With `positive`, that value is a click and one other value isn't."""

    shorthand: ClassVar = "name"

    name: str
    positive: str | None = None

    @pydantic.field_validator("name", mode="before")
    @classmethod
    def _one_label(cls, given: Any) -> Any:
        if isinstance(given, list | tuple):
            raise ValueError("jctr trains on one label, not a list. Name one column.")
        return given

    @pydantic.field_validator("positive", mode="before")
    @classmethod
    def _boolean_as_text(cls, given: Any) -> Any:
        return str(given) if isinstance(given, bool) else given


class Dense(Settings):
    """A numeric column. `auto` gives the model both its standardised log and its bucket."""

    shorthand: ClassVar = "name"

    name: str
    transform: Literal["auto", "log", "standard", "bucket", "none"] = "auto"
    buckets: int = Field(default=32, ge=2, le=2**16)

    @property
    def bucketed(self) -> bool:
        return self.transform in ("auto", "bucket")


class Categorical(IdSettings):
    """A column of ids. It holds lists if it has a `separator` or `pooling`, or is of list type."""

    shorthand: ClassVar = "name"

    name: str
    separator: str | None = Field(default=None, min_length=1)
    pooling: Literal["sum", "mean"] | None = None
    table: str | None = None

    @property
    def table_name(self) -> str:
        return self.table or self.name


class Cross(IdSettings):
    """One id for each combination of the values of some columns."""

    shorthand: ClassVar = "columns"

    columns: tuple[str, ...] = Field(min_length=2)

    @property
    def name(self) -> str:
        return "*".join(self.columns)


class FeaturesConfig(Settings):
    """What each column means. With neither `dense` nor `categorical`, both are inferred."""

    label: Label
    weight: str | None = None
    ignore: Several[str] = ()
    dense: Several[Dense] | None = None
    categorical: Several[Categorical] | None = None
    crosses: tuple[Cross, ...] = ()
    missing: Several[str] = (
        *("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan"),
        *("null", "NULL", "None", "\\N", "?"),
    )

    @property
    def roles(self) -> list[str]:
        """The columns that have been given a role."""
        inputs: list[Dense | Categorical] = [*(self.dense or ()), *(self.categorical or ())]
        weight = [self.weight] if self.weight else []
        return [self.label.name, *weight, *self.ignore, *(column.name for column in inputs)]

    @property
    def needed(self) -> list[str]:
        """The columns that training reads, the label first."""
        crossed = [name for cross in self.crosses for name in cross.columns]
        return [*(name for name in self.roles if name not in self.ignore), *crossed]

    @pydantic.model_validator(mode="after")
    def _one_role_a_column(self) -> Self:
        for name, count in Counter([*self.roles, *(cross.name for cross in self.crosses)]).items():
            if count > 1:
                raise ValueError(f"column {name!r} is listed {count} times. Give it one role.")
        for cross in self.crosses:
            if self.label.name in cross.columns:
                raise ValueError(f"the cross {cross.name!r} holds the label. Remove it.")
        return self
