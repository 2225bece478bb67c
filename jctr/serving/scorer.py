"""What a run and an export both do: score raw rows."""

import abc
import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from jctr._util.paths import user_path
from jctr.analysis import importance, plots
from jctr.data.config import DataConfig
from jctr.data.features.encoding import Encoding
from jctr.data.io import derived, readers
from jctr.data.io.source import Source
from jctr.data.io.text import layout
from jctr.errors import Error, show
from jctr.metrics import pointwise, slices
from jctr.metrics.pointwise import Values
from jctr.metrics.scores import Accumulator, Metric, Scores, by_name, checked_metrics, summarise
from jctr.serving import drift, predictions

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Scorer(abc.ABC):
    """A model with its feature encoding.

    Its methods take `data` as a path, folder or glob, a pandas, Polars or Arrow table, a dict of
    columns, or a list of dicts.
    """

    _encoding: Encoding = dataclasses.field(repr=False)
    metrics: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)

    def predict(self, data: Any) -> np.ndarray:
        """The click probability of each row, in order. No label is needed.

        >>> run.predict({"user": [0, 1], "ad": [0, 0]}) > 0.5
        array([ True, False])
        """
        total, _ = self._accumulate(self._open(data, labelled=False), labelled=False)
        return pointwise.probabilities(total.columns()[0])

    def write_predictions(
        self, data: Any, output: str | os.PathLike[str], *, keep: str | Sequence[str] = ()
    ) -> dict[str, Any]:
        """Streams a `probability` for each row to a file, which appears whole or not at all.

        >>> run.write_predictions(rows, "scores.csv", keep="user")["rows"]
        2000

        Args:
            data: The rows. No label is needed.
            output: A .csv, .tsv or .parquet file.
            keep: Columns of `data` to copy beside the probability, such as a row's id.

        Returns:
            `rows` and `unseen`, as `evaluate` gives them.
        """
        output, source = user_path(output), self._open(data, labelled=False)
        if output.is_file() and self._is_data(output, source):
            raise Error(
                f"The output is {output}, which holds input for this model. Name another file."
            )
        counts = np.zeros(len(self._encoding.schema.fields), int)

        def logits() -> Iterator[np.ndarray]:
            for scores in self._score(source, labelled=False):
                counts[:] += scores.unseen
                yield scores.logits[:, 0]

        names = [keep] if isinstance(keep, str) else list(dict.fromkeys(keep))
        predictions.write(output, source, logits(), names)
        return {"rows": source.rows, "unseen": self._report_unseen(counts, source.rows)}

    def evaluate(
        self,
        data: Any,
        *,
        by: str | None = None,
        group: str | None = None,
        metrics: Mapping[str, Metric] | None = None,
    ) -> dict[str, Any]:
        """The metrics of labelled rows.

        The keys are `auc`, `pr_auc`, `logloss`, `normalized_entropy` and `calibration` (None where
        the data leaves one undefined), `rows`, and `unseen`: by column, how many ids got its rare
        row.

        >>> run.evaluate(rows, group="ad")["groups"]
        5

        Args:
            data: The rows.
            by: A column. This adds `slices`: for each of its values, largest slice first, a dict
                of the `value`, its `rows` and their metrics.
            group: A column, such as the user. This adds `grouped_auc`, the mean AUC within its
                values, and `groups`, the number of them that hold both classes.
            metrics: Metrics of one's own, as for `fit`.
        """
        source, schema = self._open(data, labelled=True), self._encoding.schema
        for name in (name for name in (by, group) if name is not None):
            if not isinstance(name, str):
                raise Error(f"by= and group= each take the name of one column, not {show(name)}.")
            source.require([name])
        own = checked_metrics(metrics)
        total, unseen = self._accumulate(source, labelled=True)
        found = summarise(*(scored := total.columns()), own=own) | {"unseen": unseen}
        if group is not None:
            found |= slices.within_groups(slices.read_groups(source, schema.as_ids(group)), *scored)
        if by is not None:
            found["slices"] = slices.by_value(source, schema.as_ids(by), *scored, own=own)
        return found

    def importance(self, data: Any, *, repeats: int = 5, confidence: float = 0.95) -> pa.Table:
        """What each column is worth: how much worse labelled rows score with its values shuffled.

        The Arrow table has `column`, `auc_drop` and `logloss_rise`, largest drop first, and the
        interval of each as `_low` and `_high`.

        >>> run.importance(rows, repeats=2)["column"].to_pylist()
        ['user', 'ad']

        Args:
            data: Rows that weren't trained on. Of more than 131,072, a sample is taken.
            repeats: How many times each column is shuffled.
            confidence: That of each interval, over the rows and the shuffles.
        """
        if not isinstance(repeats, int) or repeats < 2 or not 0 < confidence < 1:
            raise Error("Importance takes 2 or more repeats, and a confidence such as 0.95.")
        source, apart = self._open(data, labelled=True), dataclasses.replace(self)
        schema = self._encoding.schema

        def score(rows: pa.Table) -> tuple[Values, Values, Values]:
            """By a copy, since shuffled rows are nothing for the drift check to go by."""
            return Accumulator.of(
                apart._score(apart._open(rows, labelled=True), labelled=True)
            ).columns()

        return importance.by_permutation(score, source, schema, repeats, confidence)

    def plot_importance(self, data: Any, *, ax: "Axes | None" = None) -> "Axes":
        """Draws each column's drop in AUC. `data` is labelled rows, or what `importance` gave."""
        known = isinstance(data, pa.Table) and "auc_drop_low" in data.column_names
        return plots.importance(data if known else self.importance(data), ax=ax)

    def plot_roc(self, data: Any, *, ax: "Axes | None" = None, label: str = "") -> "Axes":
        """Draws the ROC curve of labelled rows, on `ax` or else in a new figure."""
        return plots.roc(*self._columns(data), ax=ax, label=label)

    def plot_calibration(
        self, data: Any, *, bins: int = 10, ax: "Axes | None" = None, label: str = ""
    ) -> "Axes":
        """Draws the click rate against the mean probability, in `bins` of equally many rows."""
        return plots.calibration(*self._columns(data), bins=bins, ax=ax, label=label)

    @property
    @abc.abstractmethod
    def _files(self) -> DataConfig:
        """How files are laid out."""

    @abc.abstractmethod
    def _score(self, source: Source, *, labelled: bool) -> Iterator[Scores]:
        """Scores every row once, in order."""

    def _data_files(self) -> Iterator[str]:
        """Those that the model was trained and measured on, if it knows them."""
        return iter(())

    def _is_data(self, path: Path, source: Source) -> bool:
        """Whether a file is one that the model has read, or is not predictions and could be."""
        known = map(Path, [*(file.name for file in source.files), *self._data_files()])
        if any(other.is_file() and path.samefile(other) for other in known):
            return True
        try:
            (file, *_) = self._open(path, labelled=False).files
        except Error:
            return False
        return file.columns[-1] != predictions.PROBABILITY

    def _totals(self, counts: np.ndarray) -> np.ndarray:
        """What all processes counted, given what this one did."""
        return counts

    def _open(self, data: Any, *, labelled: bool) -> Source:
        schema = self._encoding.schema
        if isinstance(data, list | tuple) and not data:
            return Source.of([])  # no rows, and so no names to check
        is_label = layout.like_labels(schema.classes, soft=bool(schema.soft_labels))
        files = readers.open_files(data, "given", self._files, schema.label, is_label)
        source = Source.of(derived.offering(files, self._encoding.optional))
        source.require(schema.columns(labelled=labelled))
        return source

    def _accumulate(self, source: Source, *, labelled: bool) -> tuple[Accumulator, dict[str, int]]:
        """All the rows' scores, and by column how many ids were unseen."""
        total = Accumulator.of(self._score(source, labelled=labelled) if source.rows else ())
        return total, self._report_unseen(total.unseen, source.rows)

    def _columns(self, data: Any) -> tuple[Values, Values, Values]:
        return self._accumulate(self._open(data, labelled=True), labelled=True)[0].columns()

    @functools.cached_property
    def _monitor(self) -> drift.Monitor:
        return drift.Monitor(self._encoding.schema, self.metrics.get("valid"))

    def _report_unseen(self, counts: Any, rows: int) -> dict[str, int]:
        """The counts by name. This ends a call, and warns of any drift."""
        self._monitor.report(totals := self._totals(np.asarray(counts)), rows)
        return by_name([field.name for field in self._encoding.schema.fields], totals)
