"""What a run and an export both do: score raw rows."""

import abc
import collections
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
from jctr.metrics import slices
from jctr.metrics.labelled import Labelled, predicted
from jctr.metrics.pointwise import Values
from jctr.metrics.scores import Accumulator, Metric, Scores, by_name, checked_metrics
from jctr.serving import context as contexts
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

    def predict(self, data: Any, *, context: Mapping[str, Any] | None = None) -> np.ndarray:
        """The click probability of each row, in order. No label is needed.

        With several labels this is `[rows, labels]`. A regression gives its prediction.

        >>> run.predict({"user": [0, 1], "ad": [0, 0]}) > 0.5
        array([ True, False])
        >>> run.predict({"ad": [0, 1, 2]}, context={"user": 0}).shape
        (3,)

        Args:
            data: The rows.
            context: By column, the values that all the rows share, such as one user's.
        """
        source = self._open(data, labelled=False, context=context)
        total, _ = self._accumulate(source, labelled=False, shared=bool(context))
        targets = self._encoding.schema.labels
        found = predicted(targets, total.arrays(len(targets))[0])
        return found if len(targets) > 1 else found[:, 0]

    def write_predictions(
        self, data: Any, output: str | os.PathLike[str], *, keep: str | Sequence[str] = ()
    ) -> dict[str, Any]:
        """Streams a `probability` for each row to a file, which appears whole or not at all.

        A regression's column is `prediction`. With several labels, each name ends in `_LABEL`.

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
                yield scores.logits

        names = [keep] if isinstance(keep, str) else list(dict.fromkeys(keep))
        predictions.check(output, source, labels := self._encoding.schema.labels, names)
        if self._writes:
            predictions.write(output, source, labels, logits(), names)
        else:
            collections.deque(logits() if source.rows else (), 0)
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
        row. A regression has `rmse`, `mae`, `r2` and `calibration`. With several labels these are
        the first's, and `labels` has each one's by name.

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
        scored = Labelled.of(schema.labels, total)
        groups = None if group is None else slices.read_groups(source, schema.as_ids(group))
        found = scored.metrics(own, groups) | {"unseen": unseen}
        if by is not None:
            rule = schema.as_ids(by)
            found["slices"] = slices.by_value(source, rule, lambda at: scored.take(at).metrics(own))
        return found

    def importance(
        self, data: Any, *, repeats: int = 5, confidence: float = 0.95, target: str | None = None
    ) -> pa.Table:
        """What each column is worth: how much worse labelled rows score with its values shuffled.

        The Arrow table has `column`, `auc_drop` and `logloss_rise`, largest drop first, and the
        interval of each as `_low` and `_high`. A regression has `mse_rise` in their place.

        >>> run.importance(rows, repeats=2)["column"].to_pylist()
        ['user', 'ad']

        Args:
            data: Rows that weren't trained on. Of more than 131,072, a sample is taken.
            repeats: How many times each column is shuffled.
            confidence: That of each interval, over the rows and the shuffles.
            target: The label to measure. None is the first.
        """
        if not isinstance(repeats, int) or repeats < 2 or not 0 < confidence < 1:
            raise Error("Importance takes 2 or more repeats, and a confidence such as 0.95.")
        source, apart = self._open(data, labelled=True), dataclasses.replace(self)
        schema = self._encoding.schema
        at = schema.label_place(target)

        def score(rows: pa.Table) -> tuple[Values, Values, Values]:
            """By a copy, since shuffled rows are nothing for the drift check to go by."""
            scores = apart._score(apart._open(rows, labelled=True), labelled=True)
            return Labelled.of(schema.labels, Accumulator.of(scores)).column(at)

        label = schema.labels[at]
        return importance.by_permutation(score, source, schema, label, repeats, confidence)

    def plot_importance(self, data: Any, *, ax: "Axes | None" = None) -> "Axes":
        """Draws each column's drop in AUC. `data` is labelled rows, or what `importance` gave."""
        names = data.column_names if isinstance(data, pa.Table) else ()
        known = "auc_drop_low" in names or "mse_rise_low" in names
        return plots.importance(data if known else self.importance(data), ax=ax)

    def plot_roc(
        self, data: Any, *, ax: "Axes | None" = None, label: str = "", target: str | None = None
    ) -> "Axes":
        """Draws the ROC curve of labelled rows, on `ax` or else in a new figure.

        Each binary label has a curve, unless `target` names one. `label` goes in the legend.
        """
        return plots.roc(*self._to_plot(data, target), ax=ax, label=label)

    def plot_calibration(
        self,
        data: Any,
        *,
        bins: int = 10,
        ax: "Axes | None" = None,
        label: str = "",
        target: str | None = None,
    ) -> "Axes":
        """Draws the click rate against the mean probability, in `bins` of equally many rows.

        Each binary label has a line, unless `target` names one, which may be a regression.
        """
        return plots.calibration(*self._to_plot(data, target), bins=bins, ax=ax, label=label)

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
        own = predictions.names(self._encoding.schema.labels)
        return file.columns[-1] not in (predictions.PROBABILITY, *own)

    @property
    def _writes(self) -> bool:
        """False in all but one of several processes that score together."""
        return True

    def _totals(self, counts: np.ndarray) -> np.ndarray:
        """What all processes counted, given what this one did."""
        return counts

    def _open(
        self, data: Any, *, labelled: bool, context: Mapping[str, Any] | None = None
    ) -> Source:
        schema = self._encoding.schema
        if isinstance(data, list | tuple) and not data:
            return Source.of([])  # no rows, and so no names to check
        is_label = layout.like_labels(schema.labels[0])
        files = readers.open_files(data, "given", self._files, schema.label, is_label)
        source = Source.of(
            contexts.added(derived.offering(files, self._encoding.optional), context)
        )
        source.require(schema.columns(labelled=labelled))
        return source

    def _accumulate(
        self, source: Source, *, labelled: bool, shared: bool = False
    ) -> tuple[Accumulator, dict[str, int]]:
        """All the rows' scores, and by column how many ids were unseen."""
        total = Accumulator.of(self._score(source, labelled=labelled) if source.rows else ())
        if shared and source.rows:  # to the drift check, one user's candidates are one row
            return total, self._report_unseen(total.unseen / source.rows, 1)
        return total, self._report_unseen(total.unseen, source.rows)

    def _to_plot(self, data: Any, target: str | None) -> tuple[Labelled, list[int]]:
        """The scored rows, and the places of the labels to draw."""
        schema = self._encoding.schema
        binary = [at for at, own in enumerate(schema.labels) if not own.regression]
        places = binary if binary and target is None else [schema.label_place(target)]
        total, _ = self._accumulate(self._open(data, labelled=True), labelled=True)
        return Labelled.of(schema.labels, total), places

    @functools.cached_property
    def _monitor(self) -> drift.Monitor:
        return drift.Monitor(self._encoding.schema, self.metrics.get("valid"))

    def _report_unseen(self, counts: Any, rows: int) -> dict[str, int]:
        """The counts by name. This ends a call, and warns of any drift."""
        self._monitor.report(totals := self._totals(np.asarray(counts)), rows)
        return by_name([field.name for field in self._encoding.schema.fields], totals)
