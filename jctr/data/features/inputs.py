"""A config's inputs, sorted by how they are encoded."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from jctr.data.features.config import Categorical, Dense, FeaturesConfig
from jctr.data.features.schema import Field
from jctr.data.io import derived
from jctr.data.io.base import find_columns
from jctr.data.io.cells import Column
from jctr.data.io.parsed import Wanted
from jctr.data.io.source import Source
from jctr.errors import Error


class Inputs(NamedTuple):
    """A config's inputs by how they are encoded. The fields don't have their rows yet."""

    numbers: list[tuple[Dense, Column]]
    vectors: list[tuple[Dense, Column]]
    singles: list[Field]
    crosses: list[Field]
    many: list[Field]
    listed: list[Categorical]

    @classmethod
    def of(cls, features: FeaturesConfig, columns: Mapping[str, Column]) -> "Inputs":
        parts, categorical = features.time_fields, features.categorical or ()
        places = [Dense(name=name) for name, part in parts.items() if part == "place"]
        dense = [(config, columns[config.name]) for config in (*(features.dense or ()), *places)]
        tables = {c.name: c.table_name for c in categorical if not columns[c.name].listed}
        tables |= {name: name for name, part in parts.items() if part != "place"}
        listed, leaders = [c for c in categorical if c.name not in tables], features.leaders
        listed.sort(key=lambda column: not (column.ordered or column.name in leaders))
        return cls(
            [(config, column) for config, column in dense if not column.width],
            [(config, column) for config, column in dense if column.width],
            [draft(name, "id", [columns[name]], table) for name, table in tables.items()],
            [draft(c.name, "cross", map(columns.get, c.columns), c.name) for c in features.crosses],
            [draft(c.name, "list", [columns[c.name]], c.table_name) for c in listed],
            listed,
        )


def draft(name: str, kind: Any, columns: Iterable[Any], table: str) -> Field:
    """A field that hasn't yet been given its missing and rare rows."""
    return Field(name=name, kind=kind, columns=tuple(columns), table=table, missing_row=0)


def wanted(features: FeaturesConfig, inputs: Inputs) -> Wanted:
    """What to keep of each chunk, so as to fit and encode it without parsing it again."""
    labels, numbers = features.labels, tuple(column for _, column in inputs.numbers)
    plain = [field.columns[0] for field in inputs.singles]
    bucketed = [column for config, column in inputs.numbers if config.bucketed]
    crossed = dict.fromkeys(column for field in inputs.crosses for column in field.columns)
    plain += [column for column in crossed if column not in (*plain, *bucketed)]
    nested = [*(field.columns[0] for field in inputs.many), *(c for _, c in inputs.vectors)]
    of_classes = {label.name for label in labels if not label.numeric}
    return Wanted(
        ids=tuple(plain),
        numbers=numbers,
        others=(*features.targets, *(column.name for column in nested)),
        flags=tuple(own.name for own in labels if own.positive is None and own.task == "binary"),
        numerals=tuple(name for name in features.targets if name not in of_classes),
    )


def check(source: Source, features: FeaturesConfig, columns: Mapping[str, Column]) -> None:
    source.require(features.needed)
    _check_label_is_no_input(source, features)
    _check_crosses(features, columns)
    _check_candidates(features.categorical or (), {n for n, own in columns.items() if own.listed})
    if not columns:
        raise Error(
            f"There is nothing to learn from in {source.files[0].name}. "
            "List columns under features.dense or features.categorical."
        )


def _check_label_is_no_input(source: Source, features: FeaturesConfig) -> None:
    """Names match in any letter case, so two that differ may still be one column."""
    file = source.files[0]
    needed = [name for name in features.needed if name not in derived.origins(file, [name])]
    places = find_columns(file.name, (*file.columns, *file.empty_columns), needed)
    names, labels = {label.name for label in features.labels}, set[int]()
    for name, place in zip(needed, places, strict=True):
        if place in labels:
            raise Error(
                f"{name!r} is the label of {file.name}, so it can't be a feature too. Remove it "
                "from features."
            )
        if name in names:
            labels.add(place)


def _check_crosses(features: FeaturesConfig, columns: Mapping[str, Column]) -> None:
    unfit = {name for name, column in columns.items() if column.listed or column.width}
    unfit |= {column.name for column in features.dense or () if not column.bucketed}
    for cross in features.crosses:
        if found := unfit & set(cross.columns):
            raise Error(
                f"The cross {cross.name!r} can't use {found.pop()!r}. Cross single ids, or numbers "
                "whose transform is `bucket` or `auto`."
            )


def _check_candidates(columns: Sequence[Categorical], listed: set[str]) -> None:
    for column in columns:
        if column.candidate and (column.name not in listed or column.candidate in listed):
            raise Error(
                f"Column {column.name!r} has the candidate {column.candidate!r}, so it must hold "
                "lists, and the candidate single ids. Give it a `separator`, or name another."
            )
