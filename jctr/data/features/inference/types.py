"""Fixes the rule by which each column is read, from its settings and from the sample."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from jctr._util import threads
from jctr._util.console import note
from jctr.data.features.config import (
    USUAL_MISSING,
    Categorical,
    Dense,
    FeaturesConfig,
    IdType,
    Input,
    Time,
)
from jctr.data.features.inference import structure, time_formats
from jctr.data.features.inference.sample import Sample, Words
from jctr.data.io import cells, derived
from jctr.data.io.cells import Column
from jctr.errors import Error, show, suggest

_NAMES = "NA", "None"
"""Spellings of a null that are often a region or a choice."""
TRUTH = "(?i:true|false)"
_DECIMAL = r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]\d+)?"


def with_times(sample: Sample, features: FeaturesConfig) -> FeaturesConfig:
    """With the format and the parts of each time."""
    sample.load(features.needed)
    missing = missing_in(features)
    times = (time_formats.settled(t, sample.words(t.source), missing) for t in features.times)
    return features.model_copy(update={"times": tuple(times)})


def columns(sample: Sample, features: FeaturesConfig) -> dict[str, Column]:
    """By the name of each input."""
    sample.load(features.needed)
    crossed = [Categorical(name=name) for name in features.only_crossed]
    inputs: list[Dense | Categorical] = [
        *(features.dense or ()),
        *(features.categorical or ()),
        *crossed,
    ]

    def settled(config: Dense | Categorical) -> Column:
        if isinstance(config, Dense):
            return _of_numbers(sample, config, features)
        return _of_ids(sample, config, features)

    rules = threads.map_parallel(settled, inputs)
    found = dict(zip((config.name for config in inputs), rules, strict=True))
    for time in features.times:
        rule = _of_time(time, missing_in(features))
        found |= {name: dataclasses.replace(rule, part=part) for name, part in time.fields.items()}
    for rule in found.values():
        _check_field(sample, rule.name)
        _check_fill(rule)
    return found


def order(sample: Sample, features: FeaturesConfig, name: str) -> Column:
    """How to read a column by which rows come earlier and later."""
    sample.source.require([name])
    sample.load([name])
    missing = missing_in(features)
    time = next((time for time in features.times if time.source == name), None)
    if time is None and sample.numbers(name, missing) is not None:
        return Column(name, "number", missing)
    time = time or time_formats.settled(Time(name=name), sample.words(name), missing)
    return _of_time(time, missing)


def note_padding(features: FeaturesConfig, found: Mapping[str, Column]) -> None:
    for config in features.categorical or ():
        stated = {*config.missing, *missing_in(features), *time_formats.NEVER[2:]}
        if (rule := found[config.name]).listed and (pads := set(rule.missing) - stated):
            note(f"Column {config.name!r} is padded with {min(pads)}, which is left out.")


def missing_in(features: FeaturesConfig) -> tuple[str, ...]:
    """What is missing in any column but one of text."""
    return USUAL_MISSING if features.missing is None else features.missing


def missing_elsewhere(features: FeaturesConfig) -> tuple[str, ...]:
    """What is missing in a column that the model doesn't read, and whose type isn't known."""
    return tuple(w for w in missing_in(features) if features.missing or w not in _NAMES)


def _check_field(sample: Sample, name: str) -> None:
    """An absent field reads as null, so a misspelt one would go unnoticed."""
    for parent, _ in derived.origins(sample.source.files[0], [name]).values():
        if parent and all(part.null_count == len(part) for part in sample.parts(name)):
            sample.load([parent])
            if (known := structure.leaves(sample, parent)) and name not in known:
                raise Error(f"Column {parent!r} has no field {name!r}. {suggest(name, known)}")


def _check_fill(rule: Column) -> None:
    if rule.fill and (rule.listed or rule.width):
        raise Error(
            f"Column {rule.name!r} holds lists or vectors, which are empty where a row lacks them. "
            f"Give it `serve_as: ''` in place of {show(rule.fill)}."
        )
    try:
        if rule.optional:
            (cells.numbers if rule.type == "number" else cells.keys)(pa.nulls(1), rule)
    except cells.BadCell as bad:
        raise Error(f"The `serve_as` of column {rule.name!r}, {show(rule.fill)}, {bad}") from None


def _check_separator(sample: Sample, rule: Column) -> None:
    values = sample.words(rule.name)
    if rule.separator or not values or structure.is_listed(sample, rule.name, rule.missing):
        return
    bare = values.without([*rule.missing, *values.matching(cells.BRACKETED).to_pylist()])
    for mark in filter(None, (structure.separator(bare), *"|^;,")):
        if mark != rule.weight_separator and len(joined := bare.matching(rf".*\{mark}.*")):
            raise Error(
                f"Column {rule.name!r} is read as lists, but has no `separator`, so "
                f"{show(joined[0].as_py())} would be one id. Give it `separator: {mark!r}`, or if "
                "each cell is one id, remove its `pooling`."
            )


def _stated(config: Input, missing: tuple[str, ...], **own: Any) -> Column:
    optional, missing = config.serve_as is not None, (*missing, *config.missing)
    fill = config.serve_as or None
    return Column(config.source, missing=missing, fill=fill, optional=optional, **own)


def _of_time(time: Time, missing: tuple[str, ...]) -> Column:
    never = *missing, *time_formats.NEVER
    return _stated(time, never, type="time", format=time.format, zone=time.zone)


def _of_numbers(sample: Sample, config: Dense, features: FeaturesConfig) -> Column:
    rule = _stated(config, missing_in(features), type="number", separator=config.separator)
    if not (config.separator or structure.is_listed(sample, rule.name, rule.missing)):
        return rule
    found = structure.lists(sample, rule)
    usual = np.bincount(found.lengths, minlength=2).argmax() if found else 1
    return dataclasses.replace(rule, width=max(int(usual), 1))


def _of_ids(sample: Sample, config: Categorical, features: FeaturesConfig) -> Column:
    missing, values = missing_in(features), sample.words(config.source)
    rule = _stated(config, missing, separator=config.separator)
    aligned = config.along or config.name in features.leaders
    stated = bool(config.separator or config.pooling or config.weight_separator or aligned)
    shown = not (config.type and values) and structure.is_listed(sample, rule.name, missing)
    if stated or shown:
        rule, values = _of_lists(sample, config, rule)
    values = values or Words.none()
    kind = config.type or _type_of(values.without(rule.missing))
    rule = dataclasses.replace(rule, type=kind)
    if kind != "text" or features.missing is not None:
        return rule
    # In text, each of the usual words that occurs is an id. If the column has no null, though, the
    # commonest may be how the file spells one.
    words = [word for word in values.among(USUAL_MISSING) if word not in config.missing]
    if words and not (values.nulls or rule.fill):
        if words[0] in _NAMES and not _spells_null(sample, features, words[0]):
            rule = dataclasses.replace(rule, fill=words[0])
        else:
            del words[0]
    return dataclasses.replace(rule, missing=tuple(w for w in rule.missing if w not in words))


def _of_lists(sample: Sample, config: Categorical, rule: Column) -> tuple[Column, Words | None]:
    """The rule but for its type, and the items. A value that can't be read is met in fitting."""
    mark = config.weight_separator or None
    rule = dataclasses.replace(rule, listed=True, weight_separator=mark)
    _check_separator(sample, rule)
    found = structure.lists(sample, rule)
    if found and config.weight_separator is None and (mark := found.weight_separator):
        found = structure.lists(sample, rule := dataclasses.replace(rule, weight_separator=mark))
    if found is None:
        return rule, None
    padding = () if config.missing or not found.padding else (found.padding,)
    weighted = found.weighted or bool(rule.weight_separator)
    rule = dataclasses.replace(rule, weighted=weighted, missing=(*rule.missing, *padding))
    return rule, found.items


def _type_of(values: Words) -> IdType:
    if values.are(cells.WHOLE):
        return "integer"
    if values.are(TRUTH):
        return "boolean"
    with contextlib.suppress(cells.BadCell):
        if values.are(cells.ISO):
            cells.times(values.words, Column(type="time"))
            return "time"
        if values.are(_DECIMAL):
            # Versions such as 1.1 and 1.10 are one number, but two ids.
            distinct = np.unique(cells.numbers(values.words))
            return "number" if len(distinct) == len(values.words) else "text"
    return "text"


def _spells_null(sample: Sample, features: FeaturesConfig, word: str) -> bool:
    """Whether a column of numbers holds it too."""
    found = (sample.words(config.source) for config in features.inputs)
    return any(v and v.among([word]) and v.without([word]).are(cells.NUMBER) for v in found)
