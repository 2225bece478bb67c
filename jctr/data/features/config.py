"""Settings that say what each column means, and how its ids become rows."""

import zoneinfo
from collections import Counter
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import Field, NonNegativeInt, PositiveInt

from jctr._util.paths import path_text
from jctr._util.settings import Settings, Several
from jctr.errors import suggest

MAX_TABLE_ROWS = 2**31 - 2**16
"""Rows are numbered in int32, with room left for the missing and rare rows and for padding."""

USUAL_MIN_COUNT = 5
USUAL_MISSING = (
    *("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan"),
    *("null", "NULL", "None", "\\N", "?"),
)
MAX_COLUMNS = 10_000
MAX_LABELS = 256
MAX_LIST_IDS = 1 << 16
MAX_MAGNITUDE = 2.0**31
"""Of a weight or a dense input. Models multiply them, and larger ones overflow float32."""

Ids = Literal["vocabulary", "hash", "identity", "dynamic"]
Pooling = Literal["sum", "mean", "attention", "transformer", "gru", "conv", "recent"]
_COMPARING = "attention", "transformer"
IdType = Literal["text", "integer", "number", "boolean", "time"]
Task = Literal["binary", "regression"]
Part = Literal["place", "hour", "weekday", "minute", "day", "month"]
Value = Annotated[
    str, pydantic.BeforeValidator(lambda given: str(given) if isinstance(given, bool) else given)
]
"""One that a column may hold."""


class IdSettings(Settings):
    """How keys become the rows of a table."""

    ids: Ids = "vocabulary"
    """An id reads a row of its own in a `vocabulary` or a `dynamic` table, a bucket by its `hash`,
    or by `identity` the row of its number."""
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
    """A column to predict."""

    shorthand: ClassVar = "name"

    name: str
    """The column that holds it."""
    task: Task = "binary"
    """`regression` predicts the mean of a number."""
    weight: float = Field(default=1.0, ge=0, le=MAX_MAGNITUDE)
    """The factor on its loss."""
    given: str | None = None
    """A binary label without which this one is 0, as a conversion is without a click."""
    positive: Several[Value] | None = None
    """The values that are a click, if the label isn't 0/1, -1/1, true/false or yes/no."""
    negative: Several[Value] | None = None
    """Those that aren't. None takes the one other value, or the other ratings."""
    soft: bool = False
    """Takes any number from 0 to 1 as it is, and -1 for a missing label."""

    @property
    def numeric(self) -> bool:
        """Whether its values are numbers, and not the names of two classes."""
        return self.soft or self.task == "regression"

    @pydantic.model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.positive is not None) + self.soft + (self.task == "regression") > 1:
            raise ValueError("give only one of `positive`, `soft` and `task: regression`.")
        if self.positive == () or (self.negative and not self.positive):
            raise ValueError("name the values that are a click under `positive`.")
        return self


def _bare_if_alone(given: Any) -> Any:
    return given[0] if isinstance(given, list | tuple) and len(given) == 1 else given


def _how_many(given: Any) -> str:
    return "a list" if isinstance(given, list | tuple) else "one label"


Labels = Annotated[
    Annotated[Label, pydantic.Tag("one label")]
    | Annotated[tuple[Label, ...], pydantic.Tag("a list")],
    pydantic.Discriminator(_how_many),
    pydantic.BeforeValidator(_bare_if_alone),
]


class Input(Settings):
    """A column that the model reads."""

    shorthand: ClassVar = "name"

    name: str
    """The field's name, and by default its column's."""
    column: str | None = None
    """The column to read, if it isn't `name`. This lets one column feed several fields."""
    missing: Several[Value] = ()
    """What is missing in this column alone, such as the 0 that pads a list."""
    serve_as: Value | None = None
    """The value to take wherever rows lack one. Rows to be scored then needn't have the column."""

    @property
    def source(self) -> str:
        return self.column or self.name


class Dense(Input):
    """A column of numbers, or of vectors. `auto` gives a number's standardised log and bucket."""

    transform: Literal["auto", "log", "standard", "bucket", "none"] = "auto"
    """`log` and `standard` change the value, and `bucket` gives it a vector by its rank instead."""
    buckets: int = Field(default=32, ge=2, le=2**16)
    """The most that it is cut into."""
    separator: str | None = Field(default=None, min_length=1)
    """What parts the numbers of a vector that is written without brackets."""

    @property
    def bucketed(self) -> bool:
        return self.transform in ("auto", "bucket")


class Categorical(Input, IdSettings):
    """A column of ids, or of lists of them."""

    type: IdType | None = None
    """What every value is converted to. None takes it from the training data."""
    separator: str | None = Field(default=None, min_length=1)
    """What parts the ids of a list that is written as text."""
    weight_separator: Annotated[str, Field(min_length=1)] | Literal[False] | None = None
    """What parts an id from its weight. None is `:` if the items are like `a:0.5`."""
    pooling: Pooling | None = None
    """How a list's vectors become one. None is their mean, or with weights their sum."""
    table: str | None = None
    """Columns that name the same one share its rows. None is the column's name."""
    candidate: str | None = None
    """The column of single ids whose table this list shares, and to which attention compares it."""
    along: Several[str] = ()
    """Other lists, which say more about each of this one's items, such as its category."""
    max_length: int | None = Field(default=None, gt=0, le=4096)
    """How many of its last ids a sequence keeps. None is the longest in training, up to 100."""
    pretrained: Annotated[str, pydantic.BeforeValidator(path_text)] | None = None
    """A file with the columns `id` and `vector`, from which the table starts."""
    frozen: bool = False
    """Whether training leaves the `pretrained` vectors as they are."""

    @property
    def ordered(self) -> bool:
        """Whether this is a sequence: a list that keeps its order until the model pools it."""
        return self.pooling not in (None, "sum", "mean") or bool(self.along)

    @pydantic.model_validator(mode="after")
    def _keys_apply(self) -> Self:
        if self.frozen and not self.pretrained:
            raise ValueError(f"column {self.name!r} is frozen, but has no `pretrained` vectors.")
        if self.max_length and not self.ordered:
            raise ValueError(
                f"column {self.name!r} has a max_length, which only applies with `pooling` "
                "attention, transformer, gru, conv or recent, or `along`. Set one, or remove it."
            )
        return self

    @property
    def table_name(self) -> str:
        return self.table or self.name


class Time(Input):
    """A column of times. Each of its parts is a field, named as in `time.hour`."""

    parts: Several[Part] | None = None
    """None is hour, weekday and place, less any that dates or times of day lack."""
    format: str | None = None
    """As for `strptime`. None recognises the usual ones. ISO 8601 is read in any case."""
    zone: str = "UTC"
    """That in which hours and days are counted, and of a time that names none."""

    @pydantic.field_validator("zone")
    @classmethod
    def _known(cls, zone: str) -> str:
        if zone != "UTC" and zone not in zoneinfo.available_timezones():
            raise ValueError(f"there is no time zone {zone!r}. Name one such as Europe/Oslo.")
        return zone

    @property
    def fields(self) -> dict[str, Part]:
        return {f"{self.name}.{part}": part for part in self.parts or ()}


class Cross(IdSettings):
    """One id for each combination of the values of some columns."""

    shorthand: ClassVar = "columns"

    columns: tuple[str, ...] = Field(min_length=2)
    """Those whose values are combined."""

    @property
    def name(self) -> str:
        return "*".join(self.columns)


class FeaturesConfig(Settings):
    """What each column means. With neither `dense` nor `categorical`, both are inferred."""

    label: Labels
    """The column to predict, or a list of them."""
    weight: str | None = None
    """The column of each row's weight."""
    ignore: Several[str] = ()
    """Columns to leave out where roles are guessed."""
    dense: Several[Dense] | None = None
    """Columns of numbers, or of vectors."""
    categorical: Several[Categorical] | None = None
    """Columns of ids, or of lists of them."""
    times: Several[Time] = ()
    """Columns of dates and times."""
    crosses: tuple[Cross, ...] = ()
    """Fields made of several columns."""
    counts: bool | Literal["auto"] = "auto"
    """Whether the ids' counts and click rates are inputs. With `auto`, validation decides."""
    missing: Several[Value] | None = None
    """What is missing in every column. None is `NA`, `null` and the like, unless they are ids."""

    @property
    def inputs(self) -> list[Input]:
        return [*(self.dense or ()), *(self.categorical or ()), *self.times]

    @property
    def labels(self) -> tuple[Label, ...]:
        return self.label if isinstance(self.label, tuple) else (self.label,)

    @property
    def targets(self) -> list[str]:
        return [*(label.name for label in self.labels), *filter(None, [self.weight])]

    @property
    def leaders(self) -> dict[str, str]:
        """For each list that is `along` another, that one."""
        return {name: column.name for column in self.categorical or () for name in column.along}

    @property
    def time_fields(self) -> dict[str, Part]:
        return {name: part for time in self.times for name, part in time.fields.items()}

    @property
    def roles(self) -> list[str]:
        """The names that have been given a role."""
        return [*self.targets, *self.ignore, *(c.name for c in self.inputs), *self.time_fields]

    @property
    def only_crossed(self) -> list[str]:
        """The columns of crosses that are no field by themselves."""
        fields = {*self.time_fields, *(c.name for c in self.inputs if not isinstance(c, Time))}
        crossed = (name for cross in self.crosses for name in cross.columns)
        return list(dict.fromkeys(name for name in crossed if name not in fields))

    @property
    def needed(self) -> list[str]:
        """The columns that training reads, the labels first."""
        return [*self.targets, *(column.source for column in self.inputs), *self.only_crossed]

    @pydantic.field_validator("categorical")
    @classmethod
    def _link_candidates(cls, columns: tuple[Categorical, ...] | None) -> Any:
        aligned = _aligned(columns or ())
        plain = (c for c in columns or () if not (c.separator or c.pooling or c.candidate))
        singles = {column.name: column.table_name for column in plain if column.name not in aligned}
        comparing = aligned | {c.name for c in columns or () if c.pooling in _COMPARING}
        return columns and tuple(_with_candidate(c, singles, c.name in comparing) for c in columns)

    @pydantic.model_validator(mode="after")
    def _one_role_a_column(self) -> Self:
        for name, count in Counter([*self.roles, *(cross.name for cross in self.crosses)]).items():
            if count > 1:
                raise ValueError(f"column {name!r} is listed {count} times. Give it one role.")
        for cross in self.crosses:
            if any(label.name in cross.columns for label in self.labels):
                raise ValueError(f"the cross {cross.name!r} holds the label. Remove it.")
        return self

    @pydantic.model_validator(mode="after")
    def _labels_agree(self) -> Self:
        if not 0 < len(self.labels) <= MAX_LABELS or not any(own.weight for own in self.labels):
            raise ValueError(f"list from 1 to {MAX_LABELS} labels, and give one a weight above 0.")
        by_name = {label.name: label for label in self.labels}
        for label in self.labels:
            _check_given(label, by_name)
        return self


def _check_given(label: Label, by_name: dict[str, Label]) -> None:
    chain = {label.name}
    while (name := label.given) is not None:
        if name not in by_name or by_name[name].numeric:
            raise ValueError(
                f"label {label.name!r} is given {name!r}, which is not a label of two classes. "
                "List it as one under features.label."
            )
        if name in chain:
            raise ValueError(f"label {name!r} is given itself, in the end. Remove a `given`.")
        chain.add((label := by_name[name]).name)


def _aligned(columns: tuple[Categorical, ...]) -> set[str]:
    """The lists that have others `along` them, and those others."""
    by_name, found = {column.name: column for column in columns}, set[str]()
    for column, name in ((own, other) for own in columns for other in own.along):
        if (other := by_name.get(name)) is None:
            raise ValueError(
                f"column {column.name!r} has {name!r} along it, which is not listed as "
                f"categorical. {suggest(name, by_name)}"
            )
        if other.along or name in found:
            raise ValueError(
                f"column {name!r} is along {column.name!r}, so it can't be under another `along`, "
                "nor have its own. Name all the aligned lists once, under one of them."
            )
        if other.max_length not in (None, column.max_length):
            raise ValueError(
                f"column {name!r} is cut as {column.name!r} is. Give `max_length` to that one."
            )
        found |= {name, column.name}
    return found


def _with_candidate(column: Categorical, singles: dict[str, str], compares: bool) -> Categorical:
    """`column` with its candidate's table, or, if it `compares`, with its table's candidate."""
    if column.candidate is None:
        sharing = [name for name, table in singles.items() if table == column.table_name]
        if compares and len(sharing) == 1:
            return column.model_copy(update={"candidate": sharing[0]})
        if column.pooling == "attention":
            raise ValueError(
                f"column {column.name!r} is pooled by attention, which needs a `candidate`: the "
                "column of single ids that its items are compared with. Name one."
            )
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
