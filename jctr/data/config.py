"""Settings for reading files and for turning their columns into features."""

import os
from collections import Counter
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import Field, NonNegativeInt, PositiveInt

from jctr._settings import Settings, Several

MAX_TABLE_ROWS = 2**31 - 2**16
"""Rows are numbered in int32, with room left for the missing and rare rows and for padding."""


def path_text(given: Any) -> Any:
    return os.fspath(given) if isinstance(given, os.PathLike) else given


Paths = Several[Annotated[str, pydantic.BeforeValidator(path_text)]]


class Holdout(Settings):
    """The training rows set aside for validation when `data.valid` isn't given."""

    shorthand: ClassVar = "share"

    share: float = Field(default=0.1, ge=0, lt=1)
    by: Literal["random", "last"] = "random"


class RawLayout(Settings):
    """The record of a HugeCTR Raw file, which has no header to say so itself."""

    dense: NonNegativeInt = 13
    slots: NonNegativeInt = 26
    floats: bool = False


class Synthetic(Settings):
    """Generated clicks, which stand in for the files that aren't given."""

    rows: PositiveInt = 600_000
    seed: NonNegativeInt = 0
    dense: NonNegativeInt = 3
    sizes: Several[PositiveInt] = (2000, 1000, 300, 100, 24, 8)


class DataConfig(Settings):
    """Where the rows are, and how their files are laid out."""

    train: Paths | None = None
    valid: Paths | None = None
    test: Paths | None = None
    holdout: Holdout = Holdout()
    negative_sampling: float = Field(default=1.0, ge=1, le=1)
    format: Literal["auto", "text", "parquet", "libsvm", "libffm", "raw"] = "auto"
    columns: tuple[str, ...] | None = None
    delimiter: str | None = Field(default=None, pattern=r"^[\x01-\x09\x1f-\x21\x23-\x7e]$")
    skip_lines: NonNegativeInt = 0
    raw: RawLayout = RawLayout()
    synthetic: Synthetic | None = None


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
