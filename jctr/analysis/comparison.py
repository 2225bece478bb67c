"""The result of `jctr.compare`."""

import dataclasses
from collections.abc import Mapping
from html import escape
from typing import Any, Self

import pyarrow as pa

from jctr._util.console import printable
from jctr.analysis import summary
from jctr.metrics import intervals
from jctr.metrics.intervals import Measured

_HEADING = "model", "AUC", "difference", "log loss", "difference", "verdict"


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison:
    """Models measured against the first of them. It shows itself as a table.

    Attributes:
        table: An Arrow table with a row for each `model`. For `auc` and for `logloss` it has the
            mean over seeds, then `_by_seed`, the `_difference` from the first model, and that
            difference's interval, `_low` and `_high`. The `verdict` is `better` or `worse` where
            the interval of the AUC leaves out 0, and otherwise `unclear`.
        split: The split that was scored: `test`, or else `valid`.
        confidence: The chance that the intervals of one metric all hold their true values.
    """

    table: pa.Table
    split: str
    confidence: float

    @classmethod
    def _of(
        cls, models: Mapping[str, Mapping[str, Measured]], split: str, confidence: float
    ) -> Self:
        baseline, rows = next(iter(models.values())), list[dict[str, Any]]()
        each = 1 - (1 - confidence) / (len(models) - 1)  # Bonferroni: more models, more flukes
        for name, measured in models.items():
            row: dict[str, Any] = {"model": name}
            for metric, own in measured.items():
                found = intervals.difference(own, baseline[metric], each)
                row |= {metric: own.by_seed.mean(), f"{metric}_by_seed": own.by_seed}
                parts = (f"{metric}_{part}" for part in ("difference", "low", "high"))
                row |= zip(parts, found, strict=True)
            verdict = "better" if row["auc_low"] > 0 else "worse" if row["auc_high"] < 0 else None
            rows.append(row | {"verdict": (verdict or "unclear") if rows else "baseline"})
        return cls(table=pa.Table.from_pylist(rows), split=split, confidence=confidence)

    def __repr__(self) -> str:
        rows = [_HEADING, *([printable(cell) for cell in row] for row in self._cells())]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return "\n".join([*lines, self._caption()])

    def _repr_html_(self) -> str:
        caption = f"<p>{escape(self._caption())}</p>"
        return summary.block([summary.table(_HEADING, self._cells()), caption])

    def _cells(self) -> list[tuple[str, ...]]:
        def cells(row: Mapping[str, Any], metric: str) -> tuple[str, str]:
            mean, low, high = (row[f"{metric}_{part}"] for part in ("difference", "low", "high"))
            interval = f"{mean:+.4f} [{low:+.4f}, {high:+.4f}]"
            return summary.number(row[metric]), "" if row["verdict"] == "baseline" else interval

        return [
            (row["model"], *cells(row, "auc"), *cells(row, "logloss"), row["verdict"])
            for row in self.table.to_pylist()
        ]

    def _caption(self) -> str:
        seeds = len(self.table["auc_by_seed"][0])
        chosen = ", which also chose each run's best step" if self.split == "valid" else ""
        return (
            f"Means of {seeds} seeds on the {self.split} split{chosen}, with "
            f"{100 * self.confidence:g}% intervals over rows and seeds."
        )
