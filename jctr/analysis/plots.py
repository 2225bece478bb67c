"""Learning curves, ROC, calibration and importance. Matplotlib is imported only to draw."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from jctr.errors import Error, show
from jctr.metrics import pointwise
from jctr.metrics.auc import auc
from jctr.metrics.auc import roc as roc_curve
from jctr.metrics.pointwise import Values

if TYPE_CHECKING:
    from matplotlib.axes import Axes

History = Sequence[Mapping[str, Any]]

CURVES_SIZE = 9, 3
"""Of a figure with both panels, in inches."""
_ROC_POINTS = 2000


def curves(history: History, *, axes: "Sequence[Axes] | None", label: str) -> "Sequence[Axes]":
    """The losses on the first of two axes, and the validation AUC on the second."""
    if not history:
        raise Error("This run has no history to plot. Only jctr.fit records one.")
    if axes is None:
        from matplotlib import pyplot

        axes = tuple(pyplot.subplots(1, 2, figsize=CURVES_SIZE, layout="constrained")[1])
    if np.shape(axes) != (2,):  # type: ignore[arg-type]
        raise Error("The curves take two axes. Make them with pyplot.subplots(1, 2).")
    (losses, aucs), steps = axes, [record["step"] for record in history]
    trained = [record["loss"] for record in history]
    (line,) = losses.plot(steps, trained, ".--", label=_legend(label, "train"))
    if judged := [record for record in history if "valid" in record]:
        steps = [record["step"] for record in judged]
        for ax, metric in (losses, "logloss"), (aucs, "auc"):
            values = np.array([record["valid"][metric] for record in judged], float)
            ax.plot(steps, values, ".-", color=line.get_color(), label=_legend(label, "valid"))
            ax.legend()
    losses.legend()
    losses.set(xlabel="step", ylabel="loss")
    aucs.set(xlabel="step", ylabel="AUC")
    return axes


def roc(
    logits: Values, labels: Values, weights: Values, *, ax: "Axes | None", label: str
) -> "Axes":
    if (area := auc(logits, labels, weights)) is None:
        raise Error("A ROC curve needs both clicks and non-clicks. Give rows that have both.")
    false, true = roc_curve(logits, labels, weights)
    # Points evenly spaced along the curve, since millions would look the same.
    shown = np.unique(np.searchsorted(false + true, np.linspace(0, 2, _ROC_POINTS)))
    ax = _with_diagonal(ax)
    ax.plot(false[shown], true[shown], label=_legend(label, f"AUC {area:.4f}"))
    ax.set(xlabel="false positive rate", ylabel="true positive rate")
    ax.legend(loc="lower right")
    return ax


def calibration(
    logits: Values, labels: Values, weights: Values, *, bins: int, ax: "Axes | None", label: str
) -> "Axes":
    if not isinstance(bins, int | np.integer) or bins < 1:
        raise Error(f"bins is {show(bins)}. Give an integer of 1 or more.")
    if not weights.any():
        raise Error("A calibration plot needs rows with some weight. Give data that has them.")
    predicted, observed = pointwise.calibration(logits, labels, weights, bins)
    ax = _with_diagonal(ax)
    ax.plot(predicted, observed, "o-", label=_legend(label, f"{len(logits):,} rows"))
    ax.set(xlabel="mean probability", ylabel="click rate")
    ax.legend(loc="upper left")
    return ax


def importance(table: pa.Table, *, ax: "Axes | None") -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(5, 1 + len(table) / 4), layout="constrained")[1]
    drop, low, high = (table[f"auc_drop{end}"].to_numpy() for end in ("", "_low", "_high"))
    names = [_legend(name, "").removesuffix(", ") for name in table["column"].to_pylist()]
    ax.barh(range(len(table)), drop, xerr=[drop - low, high - drop], tick_label=names)
    ax.yaxis.set_inverted(True)
    ax.set(xlabel="drop in AUC when shuffled")
    return ax


def _with_diagonal(ax: "Axes | None") -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(4.5, 4), layout="constrained")[1]
    if not ax.lines:
        ax.axline((0, 0), slope=1, color="0.7", linewidth=1)
    return ax


def _legend(label: str, detail: str) -> str:
    """Matplotlib would read `$` as mathematics, and hide an entry that starts with `_`."""
    text = f"{label}, {detail}" if label else detail
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")
