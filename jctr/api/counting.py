"""Gives a model counts and click rates as inputs, if validation says that they help."""

from collections.abc import Callable

from jctr._util import progress
from jctr._util.console import note, verbosity
from jctr.api.splits import Opened
from jctr.data.features import counts
from jctr.data.features.encoding import Encoding
from jctr.data.features.inference.sample import SMALL_LOG_ROWS
from jctr.data.features.schema import Schema
from jctr.errors import Error

_LEAST_VALID_ROWS = 1 << 9

Judge = Callable[[Encoding], float]
"""Trains briefly, and gives a score that is higher for a better model."""


def stated(opened: Opened, encoding: Encoding, earlier: Encoding | None) -> Encoding:
    """With counts if the config asks for them, or if the run that it starts from had them."""
    train, setting, schema = opened.splits["train"], opened.config.features.counts, encoding.schema
    if setting is False:
        return encoding
    if earlier and (old := earlier.schema.counted) and _same_clicks(earlier.schema, schema):
        same = {field.name for field in earlier.schema.fields_of("id")}
        same &= {field.name for field in schema.fields_of("id")}
        if all(same.issuperset(group) for group in old.groups):
            schema = schema.model_copy(update={"counted": old})
            sums = counts.added_to(earlier.counts, train, schema)
            return encoding.changed(schema=schema, counts=sums)
    if setting == "auto":
        return encoding
    groups = counts.groups(schema)
    if train.rows * len(groups) > counts.MOST_KEYS:
        raise Error(
            f"features.counts takes at most {counts.MOST_KEYS // len(groups):,} training rows of "
            "these columns. Set it to false: so many rows teach the embeddings as much."
        )
    return _with_counts(opened, encoding, groups)


def chosen(opened: Opened, encoding: Encoding, judge: Judge) -> Encoding:
    """Settles `features.counts: auto`, for a new run."""
    config, splits = opened.config, opened.splits
    rows, valid = splits["train"].rows, splits["valid"].rows if "valid" in splits else 0
    open_to_it = config.features.counts == "auto" and not config.train.warm_start
    sized = opened.sparse and rows <= SMALL_LOG_ROWS and valid >= _LEAST_VALID_ROWS
    if not (open_to_it and sized and encoding.schema.totals and encoding.vocabularies):
        return encoding
    groups = counts.groups(encoding.schema)
    if (counted := _with_counts(opened, encoding, groups)) is encoding:
        return encoding
    with progress.phase("Trying counts and click rates as inputs"), verbosity(False):
        helps = judge(counted) > judge(encoding)
    note(f"By validation, the ids' counts and click rates {'are' if helps else 'are not'} inputs.")
    return counted if helps else encoding


def _same_clicks(earlier: Schema, schema: Schema) -> bool:
    """A model's only label may be renamed."""
    before, now = counts.label(earlier), counts.label(schema)
    return now is not None and (before == now or len(earlier.labels) == len(schema.labels) == 1)


def _with_counts(opened: Opened, encoding: Encoding, groups: list[tuple[str, ...]]) -> Encoding:
    if not groups:
        return encoding
    counted, arrays = counts.fit(opened.splits["train"], encoding.schema, groups)
    schema = encoding.schema.model_copy(update={"counted": counted})
    return encoding.changed(schema=schema, counts=arrays) if counted else encoding
