"""Notices input that is unlike the training data, as when a column's format or unit has changed."""

import dataclasses
import math
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jctr._util.console import note
from jctr.data.batch import Batch
from jctr.data.features.profile import Meter
from jctr.data.features.schema import Schema
from jctr.data.io.block import Block, Distinct
from jctr.metrics.scores import by_name
from jctr.serving import context

MIN_ROWS, _ROWS_OF_A_SMALL_CALL = 100, 5
"""A small request is often one user's, whose values are new all together. It counts for less."""
_WINDOW_ROWS = 2000
"""Counts start again after so many, or a long healthy past would hide a change."""
_QUIET_SECONDS = 3600
_FINDINGS = {
    "missing": "is missing in {share:.0%} of the rows",
    "below": "is below {marks[0]:.6g} in {share:.0%} of the rows",
    "tiny": "is between 0 and {marks[1]:.3g} in {share:.0%} of the rows",
    "long": "has far larger numbers in {share:.0%} of the rows",
    "above": "is above {marks[2]:.6g} in {share:.0%} of the rows",
    "time": "is years from training's times in {share:.0%} of the rows",
    "familiar": "has a familiar id in {share:.0%} of the rows",
}
_ADVICE = "Check that it is written as it was in training, or train on newer data."

Finding = tuple[tuple[str, str], str]
"""Its kind and column, and a sentence."""


@dataclasses.dataclass
class _Window:
    counts: Any = 0
    unseen: Any = 0
    rows: int = 0
    evidence: int = 0
    next_look: int = MIN_ROWS


class Monitor:
    """Adds up the calls to one model, from any thread, and says each thing once an hour."""

    def __init__(self, schema: Schema, valid: Mapping[str, Any] | None) -> None:
        self._schema, self._valid, self._lock = schema, valid, threading.Lock()
        self._meter = schema.profile and Meter(schema, schema.profile.marks, schema.profile.filters)
        self._said: dict[tuple[str, str], float] = {}
        self._window = _Window()

    def observe(self, block: Block, numbers: Distinct, batch: Batch) -> None:
        if self._meter:
            counts = np.stack(self._meter.count(block, numbers, batch), dtype=float)
            with self._lock:
                self._window.counts += counts * context.row_weight(block)

    def report(self, unseen: np.ndarray, rows: int) -> None:
        """Ends a call, given by field how many of its ids were unseen."""
        with self._lock:
            window = self._window
            window.unseen, window.rows = window.unseen + unseen, window.rows + rows
            window.evidence += rows if rows >= MIN_ROWS else min(rows, _ROWS_OF_A_SMALL_CALL)
            if window.evidence < window.next_look:
                return
            window.next_look = window.evidence + MIN_ROWS
            if window.evidence >= _WINDOW_ROWS or rows >= MIN_ROWS:
                self._window = _Window()
            counts = by_name([field.name for field in self._schema.fields], window.unseen)
            found = (
                *unseen_ids(self._schema, counts, window.rows, self._valid),
                *self._changes(window),
            )
            for key, sentence in found:
                if time.monotonic() >= self._said.get(key, -math.inf) + _QUIET_SECONDS:
                    self._said[key] = time.monotonic()
                    note(f"Warning: column {key[1]!r} {sentence}. {_ADVICE}")

    def _changes(self, window: _Window) -> Iterator[Finding]:
        if not (self._meter and (profile := self._schema.profile)) or not np.ndim(window.counts):
            return
        checks = zip(self._meter.checks, profile.shares, *window.counts.tolist(), strict=True)
        for (kind, name), usual, hits, tries in checks:
            share, rows = hits / max(tries, 1), min(tries, window.evidence, profile.rows)
            if kind == "familiar":
                far = share < usual * 0.6 and _is_certain(usual, share, rows)
            else:
                far = _is_far_more(share, usual) and _is_certain(share, usual, rows)
            if far and not (rule := self._schema.inputs[name]).optional:
                said = kind if kind in ("missing", "familiar") else "range"
                wording = _FINDINGS["time" if rule.part and said == "range" else kind]
                found = wording.format(share=share, marks=profile.marks.get(name))
                yield (said, rule.name), f"{found}, against {usual:.0%} in training"


def unseen_ids(
    schema: Schema, unseen: Mapping[str, int], rows: int, valid: Mapping[str, Any] | None
) -> Iterator[Finding]:
    """Each column with far more unseen ids a row than `valid`'s metrics record."""
    if rows < MIN_ROWS or not valid or not valid["rows"]:
        return
    for field in schema.fields:
        share = unseen.get(field.name, 0) / rows
        usual = valid["unseen"].get(field.name, 0) / valid["rows"]
        # A later day is new to a model of a few days, and no fault of the input.
        if field.columns[0].part or not _is_certain(share, usual, min(rows, valid["rows"])):
            continue
        if field.kind in ("list", "sequence"):
            far = share > 2 * usual + 0.1
            found = f"has {share:.2f} unseen ids a row, against {usual:.2f}"
        else:
            far = _is_far_more(share, usual)
            found = f"has an unseen id in {share:.0%} of the rows, against {usual:.0%}"
        if far:
            yield ("unseen", field.name), f"{found} in validation"


def _is_far_more(share: float, usual: float) -> bool:
    """A share can't double once it is over a half, but the rest can halve."""
    return share > min(2 * usual + 0.1, (1 + usual) / 2)


def _is_certain(more: float, less: float, rows: float) -> bool:
    return more - less > 4 * math.sqrt(max(less, 0.25) / max(rows, 1))
