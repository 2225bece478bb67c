"""The fitted description of a model's inputs: everything but the vocabularies themselves."""

import dataclasses
import math
from typing import Any, Literal

from jctr._util.settings import Settings
from jctr.data.features.config import Ids, Pooling, Task
from jctr.data.io.cells import Column
from jctr.errors import Error, show, suggest


class Pretrained(Settings):
    """The vectors that a table starts from."""

    width: int
    scale: float
    """The root mean square of their numbers."""


class IdSpace(Settings):
    """A key space. Its first `id_rows` rows belong to ids, the rest to missing and rare values.

    A dynamic table has no `id_rows`: the rows of its ids follow these, and training keeps them.
    """

    name: str
    ids: Ids
    id_rows: int
    rows: int
    first_id: int = 0
    pretrained: Pretrained | None = None


class Field(Settings):
    """One embedded input: a column of ids or lists, the bucket of a number, or a cross."""

    name: str
    kind: Literal["id", "bucket", "cross", "sequence", "list"]
    columns: tuple[Column, ...]
    table: str
    missing_row: int
    rare_row: int | None = None
    pooling: Pooling | Literal["unscaled_attention"] | None = None
    """None for a sequence that is pooled with its `leader`."""
    candidate: str | None = None
    leader: str | None = None
    """The sequence that this one is along."""
    length: int = 1
    """How many columns of `Batch.keys` it has, if it is a sequence."""
    longest: int | None = None
    """If it is a sequence, the most ids in a row of the sample that was fitted."""


class Number(Settings):
    """A numeric column. As a dense input it is `(f(x) - shift) / scale`, or 0 if missing."""

    name: str
    column: Column
    dense: bool
    log: bool = False
    """Whether f(x) is sign(x) ln(1 + |x|) rather than x."""
    shift: float = 0.0
    scale: float = 1.0
    edges: tuple[float, ...] | None = None
    """If it is bucketed, the smallest value of each bucket but the first."""
    exact: bool = False
    """Whether values meet the edges in float64. Otherwise it is float32, as any format has."""
    limits: tuple[float, float] | None = None
    """What x is clipped to."""


class Vector(Settings):
    """A column of vectors. As dense inputs they are `(x - shift) / scale`, or 0 if missing."""

    name: str
    column: Column
    shift: tuple[float, ...]
    scale: tuple[float, ...]


class Target(Settings):
    """A label. In `Batch.labels`, a missing one is -1, or NaN if it is a regression's."""

    name: str
    task: Task = "binary"
    weight: float = 1.0
    given: str | None = None
    soft: bool = False
    classes: tuple[tuple[str, ...], tuple[str, ...]] | None = None
    """The values that aren't a click and those that are, if the config names them."""
    scale: float = 1.0
    """The unit in which the model learns a regression: its standard deviation."""

    @property
    def regression(self) -> bool:
        return self.task == "regression"


class Moments(Settings):
    """Weighted sums for one label, over the training rows in which any that it is `given` is 1."""

    asked: float
    known: float
    """The weight of those of them that have the label."""
    total: float
    squares: float

    @property
    def mean(self) -> float:
        return self.total / (self.known or 1)

    @property
    def deviation(self) -> float:
        """The standard deviation, or 0 if that is lost in rounding."""
        variance = self.squares / (self.known or 1) - self.mean**2
        return math.sqrt(variance) if variance > 1e-12 * self.mean**2 else 0.0


class Totals(Settings):
    """Sums over the training rows."""

    rows: float
    weight: float
    """Of those that have some label."""
    labels: tuple[Moments, ...]

    def base(self, at: int, target: Target) -> float:
        """A constant model's output. Half a row is added to each class, so that it is finite."""
        own, half = self.labels[at], self.weight / self.rows / 2 if self.weight else 1
        if target.regression:
            return own.mean / target.scale
        return math.log((own.total + half) / (own.known - own.total + half))


class Counted(Settings):
    """The fields, and pairs of them, whose ids' counts and click rates are dense inputs."""

    groups: tuple[tuple[str, ...], ...]
    rate: float
    """The click rate of an id that was never seen."""
    shifts: tuple[float, ...]
    """Each group's mean log count."""


class Profile(Settings):
    """What a `Meter` found in a sample of the training rows."""

    marks: dict[str, tuple[float, float, float]]
    """By number: a low value, a small part of the median, and a high value."""
    filters: dict[str, str]
    """By hashed column, a bit for each of its commonest ids, in base 64."""
    shares: tuple[float, ...]
    rows: int


class Schema(Settings):
    """How the columns of a file become a batch."""

    labels: tuple[Target, ...]
    weight: str | None
    missing: tuple[str, ...]
    """What is missing in a column that the model doesn't read."""
    numbers: tuple[Number, ...]
    vectors: tuple[Vector, ...] = ()
    """In `Batch.dense`, they follow the numbers."""
    counted: Counted | None = None
    """These follow the vectors."""
    fields: tuple[Field, ...]
    """In the order of `Batch.keys` (ids, buckets, crosses, sequences), then `Batch.lists`."""
    tables: tuple[IdSpace, ...]
    weighted_lists: bool = False
    list_ids_per_row: float = 0.0
    """The room that a batch first makes for its lists."""
    totals: Totals | None = None
    """None if the model doesn't start from them, as a graph doesn't."""
    profile: Profile | None = None

    @property
    def label(self) -> str:
        """The first label's name."""
        return self.labels[0].name

    def label_place(self, name: str | None) -> int:
        """The column of `Batch.labels` that a user asks for. None is the first."""
        names = [target.name for target in self.labels]
        if name is not None and name not in names:
            raise Error(f"This model has no label {show(name)}. {suggest(str(name), names)}")
        return 0 if name is None else names.index(name)

    @property
    def slots(self) -> list[Field]:
        """The field of each column of `Batch.keys`, and then of each of `Batch.lists`."""
        return [field for field in self.fields for _ in range(field.length)]

    @property
    def dynamic(self) -> set[str]:
        """The names of the dynamic tables."""
        return {table.name for table in self.tables if table.ids == "dynamic"}

    def fields_of(self, *kinds: str) -> list[Field]:
        return [field for field in self.fields if field.kind in kinds]

    def along(self, leader: Field) -> list[Field]:
        return [field for field in self.fields if field.leader == leader.name]

    @property
    def numeric(self) -> list[Number | Vector]:
        return [*self.numbers, *self.vectors]

    @property
    def dense_names(self) -> list[str]:
        """What is behind each column of `Batch.dense`."""
        names = [number.name for number in self.numbers if number.dense]
        names += [vector.name for vector in self.vectors for _ in vector.shift]
        groups = self.counted.groups if self.counted else ()
        return names + [
            f"{kind} of {'*'.join(own)}" for kind in ("rate", "count") for own in groups
        ]

    @property
    def inputs(self) -> dict[str, Column]:
        """By its name in the config, how each is read."""
        fields = {f.name: f.columns[0] for f in self.fields if f.kind != "cross"}
        crossed = {c.name: c for f in self.fields_of("cross") for c in f.columns}
        return crossed | fields | {each.name: each.column for each in self.numeric}

    def columns(self, *, labelled: bool) -> list[str]:
        """The columns to read."""
        inputs = [each.column.name for each in self.numeric]
        inputs += [column.name for field in self.fields for column in field.columns]
        targets = [*(target.name for target in self.labels), *filter(None, [self.weight])]
        return list(dict.fromkeys([*(targets if labelled else []), *inputs]))

    def as_ids(self, name: str) -> Column:
        """How to read any column as single ids, as when rows are grouped by it."""
        own = (f.columns[0] for f in self.fields_of("id") if not f.columns[0].part)
        rule = next((c for c in own if c.name == name), Column(name, missing=self.missing))
        return dataclasses.replace(rule, fill=None)


def from_version_1(schema: dict[str, Any]) -> dict[str, Any]:
    """Its columns had no types, and one list of missing values."""
    numbers = {number["name"] for number in schema["numbers"]}

    def column(name: str, kind: str, separator: str | None = None) -> dict[str, Any]:
        listed, numeric = kind in ("list", "sequence"), kind in ("bucket", "cross")
        return {
            "name": name,
            "type": "number" if numeric and name in numbers else "verbatim",
            "missing": schema["missing"],
            "listed": listed,
            "weighted": kind == "list" and schema["weighted_lists"],
            "separator": separator,
        }

    for field in schema["fields"]:
        separator = field.pop("separator")
        if field["pooling"] == "attention":
            field["pooling"] = "unscaled_attention"
        field["columns"] = [column(name, field["kind"], separator) for name in field["columns"]]
    for number in schema["numbers"]:
        number["column"] = column(number["name"], "bucket")
    classes, soft = schema.pop("classes"), schema.pop("soft_labels", ())
    classes = classes and [[word] if word else [] for word in classes]
    names = dict.fromkeys([schema.pop("label"), *soft])
    return schema | {"labels": [{"name": n, "soft": bool(soft), "classes": classes} for n in names]}
