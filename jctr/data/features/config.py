"""Settings that say what each column means, and how its ids become rows."""

from collections import Counter
from typing import Any, ClassVar, Literal, Self

import pydantic
from pydantic import Field, NonNegativeInt, PositiveInt

from jctr._util.settings import Settings, Several
from jctr.errors import suggest

MAX_TABLE_ROWS = 2**31 - 2**16
"""Rows are numbered in int32, with room left for the missing and rare rows and for padding."""

USUAL_MIN_COUNT = 5
MAX_COLUMNS = 10_000
MAX_LIST_IDS = 1 << 16
MAX_MAGNITUDE = 2.0**31
"""Of a weight or a dense input. Models multiply them, and larger ones overflow float32."""

Ids = Literal["vocabulary", "hash", "identity", "dynamic"]
Pooling = Literal["sum", "mean", "attention", "gru", "conv"]


class IdSettings(Settings):
    """How keys become the rows of a table."""

    ids: Ids = "vocabulary"
    min_count: PositiveInt | Literal["auto"] = "auto"
    """With `vocabulary` or `dynamic` ids, the sightings that earn an id its own row. `auto` is 5,
    or down to 2 in a vocabulary most of whose repeated ids would otherwise have none."""
    rows: int | None = Field(default=None, gt=0, le=MAX_TABLE_ROWS)
    """The most ids in a vocabulary or a dynamic table, or the size of a hash or identity table."""
    first_id: NonNegativeInt = 0
    """With `identity` ids, the one that reads row 0."""
    eviction: Literal["lru", "lfu", "never"] = "lru"
    """Whom a full dynamic table drops. With `never`, a full table is an error."""
    initial_rows: int | None = Field(default=None, gt=0, le=MAX_TABLE_ROWS)
    """The least room that a dynamic table starts with. None suits it to the batch size."""


class Label(Settings):
    """The column to predict. With `positive`, that value is a click and one other value isn't."""

    shorthand: ClassVar = "name"

    name: str
    positive: str | None = None
    soft: bool = False
    """Takes any number from 0 to 1 as it is, and -1 for a label that a graph's loss ignores."""
    auxiliary: Several[str] = ()
    """Further soft labels, for a graph whose loss takes several. Only `name` is scored."""

    @pydantic.model_validator(mode="after")
    def _soft_or_not(self) -> Self:
        if (self.positive is not None and self.soft) or (self.auxiliary and not self.soft):
            raise ValueError("`positive` can't go with `soft`, and `auxiliary` needs it.")
        return self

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
    column: str | None = None
    """The column to read, if it isn't `name`. This lets one column feed several fields."""
    separator: str | None = Field(default=None, min_length=1)
    pooling: Pooling | None = None
    table: str | None = None
    candidate: str | None = None
    """The column of single ids whose table this list shares, and to which attention compares it."""
    max_length: int | None = Field(default=None, gt=0, le=4096)
    """How many of its last ids a sequence keeps. None is the longest in training, up to 100."""

    @property
    def ordered(self) -> bool:
        """Whether this is a sequence: a list whose pooling is a layer of the model."""
        return self.pooling in ("attention", "gru", "conv")

    @pydantic.model_validator(mode="after")
    def _only_sequences_are_cut(self) -> Self:
        if self.max_length and not self.ordered:
            raise ValueError(
                f"column {self.name!r} has a max_length, which only applies with `pooling` "
                "attention, gru or conv. Set one of those, or remove it."
            )
        return self

    @property
    def source(self) -> str:
        return self.column or self.name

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
        targets = [self.label.name, *self.label.auxiliary, *([self.weight] if self.weight else [])]
        return [*targets, *self.ignore, *(column.name for column in inputs)]

    @property
    def needed(self) -> list[str]:
        """The columns that training reads, the label first."""
        crossed = [name for cross in self.crosses for name in cross.columns]
        sources = {column.name: column.source for column in self.categorical or ()}
        return [*(sources.get(n, n) for n in self.roles if n not in self.ignore), *crossed]

    @pydantic.field_validator("categorical")
    @classmethod
    def _link_candidates(cls, columns: tuple[Categorical, ...] | None) -> Any:
        plain = (c for c in columns or () if not (c.separator or c.pooling or c.candidate))
        singles = {column.name: column.table_name for column in plain}
        return columns and tuple(_with_candidate(column, singles) for column in columns)

    @pydantic.model_validator(mode="after")
    def _one_role_a_column(self) -> Self:
        for name, count in Counter([*self.roles, *(cross.name for cross in self.crosses)]).items():
            if count > 1:
                raise ValueError(f"column {name!r} is listed {count} times. Give it one role.")
        for cross in self.crosses:
            if self.label.name in cross.columns:
                raise ValueError(f"the cross {cross.name!r} holds the label. Remove it.")
        return self


def _with_candidate(column: Categorical, singles: dict[str, str]) -> Categorical:
    """`column` with its candidate's table, or, for attention, with the candidate of its table."""
    if column.candidate is None and column.pooling == "attention":
        sharing = [name for name, table in singles.items() if table == column.table_name]
        if len(sharing) != 1:
            raise ValueError(
                f"column {column.name!r} is pooled by attention, which needs a `candidate`: the "
                "column of single ids that its items are compared with. Name one."
            )
        return column.model_copy(update={"candidate": sharing[0]})
    if column.candidate is None:
        return column
    if column.candidate not in singles:
        remedy = suggest(column.candidate, singles) if singles else "List it as one."
        raise ValueError(
            f"the candidate of {column.name!r} is {column.candidate!r}, which is not a "
            f"categorical column of single ids. {remedy}"
        )
    if column.table not in (None, table := singles[column.candidate]):
        raise ValueError(
            f"column {column.name!r} has table {column.table!r}, but shares the table of its "
            f"candidate, {table!r}. Remove its `table`."
        )
    return column.model_copy(update={"table": table})
