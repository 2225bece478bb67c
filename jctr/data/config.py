"""Settings for finding and reading files."""

import os
from typing import Annotated, Any, ClassVar, Literal

import pydantic
from pydantic import Field, NonNegativeInt, PositiveInt

from jctr._settings import Settings, Several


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
