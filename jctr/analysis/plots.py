"""Learning curves, ROC, calibration and importance. Matplotlib is imported only to draw."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from jctr.errors import Error, show
from jctr.metrics import pointwise
from jctr.metrics.auc import auc
from jctr.metrics.auc import roc as roc_curve
from jctr.metrics.labelled import Labelled, predicted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

History = Sequence[Mapping[str, Any]]

CURVES_SIZE = 9, 3
"""Of a figure with both panels, in inches."""
_ROC_POINTS = 2000
_STYLES = "-", "--", ":", "-."


def curves(history: History, *, axes: "Sequence[Axes] | None", label: str) -> "Sequence[Axes]":
    """The losses on the first of two axes, and each label's validation AUC or R2 on the second."""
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
    shown = ["AUC"]
    if judged := {record["step"]: record["valid"] for record in history if "valid" in record}:
        last, colour, shown = [*judged.values()][-1], line.get_color(), []

        def draw(ax: "Axes", values: Sequence[Any], name: str, style: str = "-") -> None:
            points = list(judged), np.array(values, float)
            ax.plot(*points, f".{style}", color=colour, label=_legend(label, name))
            ax.legend()

        if loss := next((key for key in ("combined_loss", "logloss") if key in last), None):
            draw(losses, [own.get(loss) for own in judged.values()], "valid")
        each = [own.get("labels") or {"valid": own} for own in judged.values()]
        for (name, found), style in zip(each[-1].items(), itertools.cycle(_STYLES), strict=False):
            shown.append("AUC" if "auc" in found else "R2")
            draw(aucs, [own.get(name, {}).get(shown[-1].lower()) for own in each], name, style)
    losses.legend()
    losses.set(xlabel="step", ylabel="loss")
    aucs.set(xlabel="step", ylabel=" or ".join(dict.fromkeys(shown)))
    return axes


def roc(scored: Labelled, places: Sequence[int], *, ax: "Axes | None", label: str) -> "Axes":
    """A curve for the label at each of `places`."""
    for at in places:
        if scored.targets[at].regression:
            raise Error(f"{scored.targets[at].name!r} is a regression, which has no ROC curve.")
        if (area := auc(*(column := scored.column(at)))) is None:
            raise Error("A ROC curve needs both clicks and non-clicks. Give rows that have both.")
        false, true = roc_curve(*column)
        # Points evenly spaced along the curve, since millions would look the same.
        shown = np.unique(np.searchsorted(false + true, np.linspace(0, 2, _ROC_POINTS)))
        ax, detail = _with_diagonal(ax), _detail(scored, at, f"AUC {area:.4f}")
        ax.plot(false[shown], true[shown], label=_legend(label, detail))
    assert ax is not None
    ax.set(xlabel="false positive rate", ylabel="true positive rate")
    ax.legend(loc="lower right")
    return ax


def calibration(
    scored: Labelled, places: Sequence[int], *, bins: int, ax: "Axes | None", label: str
) -> "Axes":
    """A line for the label at each of `places`, which are all of one task."""
    if not isinstance(bins, int | np.integer) or bins < 1:
        raise Error(f"bins is {show(bins)}. Give an integer of 1 or more.")
    scored = scored._replace(logits=predicted(scored.targets, scored.logits))
    for at in places:
        if not (column := scored.column(at))[2].any():
            raise Error("A calibration plot needs rows with some weight. Give data that has them.")
        ax, detail = _with_diagonal(ax), _detail(scored, at, f"{len(column[0]):,} rows")
        ax.plot(*pointwise.calibration(*column, bins), "o-", label=_legend(label, detail))
    assert ax is not None
    if scored.targets[places[0]].regression:
        ax.set(xlabel="mean prediction", ylabel="mean label")
    else:
        ax.set(xlabel="mean probability", ylabel="click rate")
    ax.legend(loc="upper left")
    return ax


def importance(table: pa.Table, *, ax: "Axes | None") -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(5, 1 + len(table) / 4), layout="constrained")[1]
    key = "auc_drop" if "auc_drop" in table.column_names else "mse_rise"
    drop, low, high = (table[f"{key}{end}"].to_numpy() for end in ("", "_low", "_high"))
    names = [_legend(name, "").removesuffix(", ") for name in table["column"].to_pylist()]
    ax.barh(range(len(table)), drop, xerr=[drop - low, high - drop], tick_label=names)
    ax.yaxis.set_inverted(True)
    ax.set(xlabel=f"{'drop in AUC' if key == 'auc_drop' else 'rise in MSE'} when shuffled")
    return ax


def _with_diagonal(ax: "Axes | None") -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(4.5, 4), layout="constrained")[1]
    if not ax.lines:
        ax.axline((0, 0), slope=1, color="0.7", linewidth=1)
    return ax


def _detail(scored: Labelled, at: int, text: str) -> str:
    return f"{scored.targets[at].name}, {text}" if len(scored.targets) > 1 else text


def _legend(label: str, detail: str) -> str:
    """Matplotlib would read `$` as mathematics, and hide an entry that starts with `_`."""
    text = f"{label}, {detail}" if label else detail
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")
