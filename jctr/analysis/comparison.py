"""The result of `jctr.compare`."""

import dataclasses
import itertools
from collections.abc import Mapping
from html import escape
from typing import Any, Self

import pyarrow as pa

from jctr._util.console import printable
from jctr.analysis import summary
from jctr.metrics import intervals
from jctr.metrics.intervals import Measured

_TITLES = {"auc": "AUC", "logloss": "log loss", "mse": "MSE"}

ByLabel = Mapping[str, Mapping[str, Measured]]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison:
    """Models measured against the first of them. It shows itself as a table.

    Attributes:
        table: An Arrow table with a row for each `model`. For `auc` and for `logloss` it has the
            mean over seeds, then `_by_seed`, the `_difference` from the first model, and that
            difference's interval, `_low` and `_high`. The `verdict` is `better` or `worse` where
            the interval of the AUC leaves out 0, and otherwise `unclear`. A regression has `mse`
            in their place. With several labels, each model has a row for each `label`.
        split: The split that was scored: `test`, or else `valid`.
        confidence: The chance that the intervals of one metric all hold their true values.
    """

    table: pa.Table
    split: str
    confidence: float

    @classmethod
    def _of(cls, models: Mapping[str, ByLabel], split: str, confidence: float) -> Self:
        (first, baseline), rows = next(iter(models.items())), list[dict[str, Any]]()
        each = 1 - (1 - confidence) / (len(models) - 1)  # Bonferroni: more models, more flukes
        for label, name in itertools.product(baseline, models):
            row: dict[str, Any] = {"model": name} | ({"label": label} if len(baseline) > 1 else {})
            for metric, own in models[name][label].items():
                found = intervals.difference(own, baseline[label][metric], each)
                row |= {metric: own.by_seed.mean(), f"{metric}_by_seed": own.by_seed}
                parts = (f"{metric}_{part}" for part in ("difference", "low", "high"))
                row |= zip(parts, found, strict=True)
            rows.append(row | {"verdict": "baseline" if name == first else _verdict(row)})
        names = sorted(dict.fromkeys(itertools.chain(*rows)), key="verdict".__eq__)
        table = pa.table({name: [row.get(name) for row in rows] for name in names})
        return cls(table=table, split=split, confidence=confidence)

    def __repr__(self) -> str:
        rows = [[printable(cell) for cell in row] for row in self._cells()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return "\n".join([*lines, self._caption()])

    def _repr_html_(self) -> str:
        caption = f"<p>{escape(self._caption())}</p>"
        heading, *rows = self._cells()
        return summary.block([summary.table(heading, rows), caption])

    def _cells(self) -> list[tuple[str, ...]]:
        """The heading, and then the rows."""

        def cells(row: Mapping[str, Any], metric: str) -> tuple[str, str]:
            if row[metric] is None:
                return "", ""
            mean, low, high = (row[f"{metric}_{part}"] for part in ("difference", "low", "high"))
            interval = f"{mean:+.4f} [{low:+.4f}, {high:+.4f}]"
            return summary.number(row[metric]), "" if row["verdict"] == "baseline" else interval

        names, metrics = self._among("model", "label"), self._among(*_TITLES)
        found = [(*names, *(x for m in metrics for x in (_TITLES[m], "difference")), "verdict")]
        for row in self.table.to_pylist():
            measured = (cell for metric in metrics for cell in cells(row, metric))
            found.append((*(row[name] for name in names), *measured, row["verdict"]))
        return found

    def _among(self, *names: str) -> list[str]:
        return [name for name in names if name in self.table.column_names]

    def _caption(self) -> str:
        seeds = len(self.table[f"{self._among(*_TITLES)[0]}_by_seed"].drop_null()[0])
        chosen = ", which also chose each run's best step" if self.split == "valid" else ""
        return (
            f"Means of {seeds} seeds on the {self.split} split{chosen}, with "
            f"{100 * self.confidence:g}% intervals over rows and seeds."
        )


def _verdict(row: Mapping[str, Any]) -> str:
    gain = (
        (row["auc_low"], row["auc_high"]) if "auc" in row else (-row["mse_high"], -row["mse_low"])
    )
    return "better" if gain[0] > 0 else "worse" if gain[1] < 0 else "unclear"
