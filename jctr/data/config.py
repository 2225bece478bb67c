"""Settings for finding and reading files."""

from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from jctr._util.paths import folder_text, path_text
from jctr._util.settings import Settings, Several

Paths = Several[Annotated[str, pydantic.BeforeValidator(path_text)]]


class Holdout(Settings):
    """The training rows set aside for validation when `data.valid` isn't given."""

    shorthand: ClassVar = "share"

    share: float = Field(default=0.1, ge=0, lt=1)
    """Of the training rows. 0 holds out none."""
    by: Literal["random", "last"] = "random"
    """`last` takes the latest rows."""
    column: str | None = None
    """A time or a number by which rows are last, in place of the order of the files."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _a_column_means_last(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and given.get("column")):
            return given
        if given.get("by") == "random":
            raise ValueError("`column` says which rows are last. Set `by: last`, or remove it.")
        return {"by": "last"} | given


class RawSamples(Settings):
    """How many records to use from the start of each file of a split. None takes them all."""

    train: PositiveInt | None = None
    """Of each training file."""
    valid: PositiveInt | None = None
    """Of each validation file."""
    test: PositiveInt | None = None
    """Of each test file."""


class RawLayout(Settings):
    """The record of a HugeCTR Raw file, which has no header to say so itself."""

    labels: PositiveInt = 1
    """How many each record has."""
    dense: NonNegativeInt = 13
    """Likewise."""
    slots: NonNegativeInt = 26
    """Likewise."""
    floats: bool = False
    """Whether labels and dense values are float32, and not integers."""
    samples: RawSamples = RawSamples()


class NormLayout(Settings):
    """What HugeCTR Norm files must be like. Whatever is None is taken from the files."""

    check: Literal["Sum", "None"] | None = None
    """Whether each record has a checksum."""
    key_type: Literal["I32", "I64"] | None = None
    """The width of a key."""
    labels: PositiveInt | None = None
    """How many each record has."""
    dense: NonNegativeInt | None = None
    """Likewise."""
    slots: NonNegativeInt | None = None
    """Likewise."""


class LibsvmLayout(Settings):
    """How the entries of a libsvm row become `field_0`, `field_1` and so on."""

    fields: int = Field(gt=0, le=1000)
    """How many entries a row has. One with more loses those whose value is zero."""
    order: tuple[NonNegativeInt, ...] | None = None
    """For each field, the rank of its id within a row. None takes the entries as written."""
    commonest: tuple[Annotated[int, Field(ge=0, lt=2**64)], ...] | None = None
    """Each field's commonest id. Rows that mostly have these in other places are refused."""

    @pydantic.model_validator(mode="after")
    def _covers_each_field(self) -> Self:
        if self.commonest is not None and len(self.commonest) != self.fields:
            raise ValueError(f"`commonest` must hold {self.fields} ids, one for each field.")
        if self.order is not None and sorted(self.order) != list(range(self.fields)):
            raise ValueError(f"`order` must hold each number from 0 to {self.fields - 1} once.")
        return self


class Synthetic(Settings):
    """Generated clicks, which stand in for the files that aren't given."""

    rows: PositiveInt = 600_000
    """For training. Validation and test each have a tenth as many."""
    seed: NonNegativeInt = 0
    """Each draws its own sample of one population."""
    dense: NonNegativeInt = 3
    """How many columns of numbers."""
    sizes: Several[PositiveInt] = (2000, 1000, 300, 100, 24, 8)
    """How many ids each categorical column has."""


class DataConfig(Settings):
    """Where the rows are, and how their files are laid out."""

    train: Paths | None = None
    """Files, folders or globs."""
    valid: Paths | None = None
    """Likewise. These choose the best model. With None, `holdout` gives them."""
    test: Paths | None = None
    """Likewise. These are scored once, at the end."""
    sort: Literal["natural", "text"] = "natural"
    """The order of the files of a folder or a glob. `natural` puts day_9 before day_10."""
    holdout: Holdout = Holdout()
    negative_sampling: float = Field(default=1.0, gt=0, le=1)
    """The share of its negatives that the training data has kept. Probabilities undo it."""
    format: Literal["auto", "text", "jsonl", "parquet", "libsvm", "libffm", "norm", "raw"] = "auto"
    """`auto` goes by each file's suffix, and for some formats by its first bytes."""
    columns: tuple[str, ...] | None = None
    """The names of the columns of text that has no header."""
    delimiter: str | None = None
    """One character, or several such as `::`. None is whichever fits the first line best."""
    quoted: bool | None = None
    """Whether a quote that starts a cell encloses its value. None is true, except in a
    tab-separated file whose quotes don't all do that."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of delimited text. None is the one that each file's numbers show."""
    skip_lines: NonNegativeInt = 0
    """How many lines to pass over at the start of each text file."""
    libsvm: Literal["auto"] | LibsvmLayout | None = "auto"
    """`auto` is that of the training rows. None takes each file's entries as they are written."""
    norm: NormLayout = NormLayout()
    raw: RawLayout = RawLayout()
    slot_sizes: Several[Annotated[int, Field(ge=0, le=2**40)]] | None = None
    """For Raw and lists of Parquet files: each key gains the sizes of the slots before its own."""
    cache: Annotated[bool | str | None, pydantic.BeforeValidator(folder_text)] = None
    """The folder for rows that don't fit in `host_gib`, while a run lasts. None and True mean the
    cache folder, and False keeps nothing on disk."""
    host_gib: NonNegativeFloat | None = None
    """The host memory that a process may keep rows in. None is a third of its share."""
    device_gib: NonNegativeFloat | None = None
    """How much of each device may hold rows. None is half of what the model leaves of a GPU."""
    synthetic: Synthetic | None = None

    @pydantic.field_validator("delimiter")
    @classmethod
    def _can_part_cells(cls, given: str | None) -> str | None:
        is_name = given and len(given) > 1 and any(c.isalnum() or c == "\\" for c in given)
        if given is not None and (is_name or not given or set(given) & set('"\r\n\0')):
            raise ValueError(
                f"{given!r} can't be a delimiter. Give its own characters, with no quote or line "
                'break. In YAML a tab is "\\t", in double quotes.'
            )
        return given
