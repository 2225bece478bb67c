"""How a run and a comparison show themselves in a notebook. Every piece of text is escaped."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

import jax

from jctr.analysis import plots
from jctr.data.features.schema import Schema
from jctr.training.state import Spec, State

_METRICS = {
    "auc": "AUC",
    "pr_auc": "PR-AUC",
    "logloss": "log loss",
    "normalized_entropy": "normalised entropy",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
    "calibration": "calibration",
}
_NAMES_SHOWN = 12


def facts(spec: Spec, state: State, schema: Schema) -> dict[str, str]:
    """What the model reads, how large it is, and where it runs."""
    mesh, inputs = spec.layout.mesh, schema.columns(labelled=False)
    more = f" and {len(inputs) - _NAMES_SHOWN:,} more" if len(inputs) > _NAMES_SHOWN else ""
    dense = sum(leaf.size for leaf in jax.tree.leaves(state.params))
    tables = (placed.table for stack in spec.layout.stacks for placed in stack.placed)
    rows = sum({table.name: table.rows for table in tables}.values())
    return {
        "label": ", ".join(target.name for target in schema.labels),
        "columns": ", ".join(inputs[:_NAMES_SHOWN]) + more,
        "size": f"{dense:,} dense weights and {rows:,} table rows",
        "weights of step": f"{int(state.step):,}",
        "runs in": f"{spec.layout.dtype} on {mesh.size} x {mesh.devices.flat[0].device_kind}",
    }


def html(
    title: str,
    facts: Mapping[str, str],
    metrics: Mapping[str, Mapping[str, Any]],
    history: plots.History,
) -> str:
    """A run's facts, its metrics and its learning curves."""
    parts = [f"<h4>{escape(title)}</h4>", table((), facts.items())]
    each = {
        split if name is None else f"{split}, {name}": own
        for split, found in metrics.items()
        for name, own in found.get("labels", {None: found}).items()
    }
    keys = [key for key in _METRICS if any(key in own for own in each.values())]
    scores = [
        (name, *(number(own[key]) if key in own else "" for key in keys), f"{own['rows']:,}")
        for name, own in each.items()
    ]
    if scores:
        parts.append(table(("", *(_METRICS[key] for key in keys), "rows"), scores))
    if history:
        parts.append(f'<img alt="Learning curves" src="data:image/png;base64,{_curves(history)}">')
    return block(parts)


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """An HTML table whose first column names its rows."""

    def cells(tag: str, texts: Sequence[str]) -> str:
        return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

    body = "".join(f"<tr>{cells('th', row[:1])}{cells('td', row[1:])}</tr>" for row in rows)
    head = f"<thead><tr>{cells('th', heading)}</tr></thead>" if heading else ""
    return f"<table>{head}<tbody>{body}</tbody></table>"


def block(parts: Iterable[str]) -> str:
    """The classes keep a notebook from typesetting text between dollar signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4f}"


def _curves(history: plots.History) -> str:
    from matplotlib.figure import Figure  # pyplot would show the figure a second time

    figure, image = Figure(figsize=plots.CURVES_SIZE, layout="constrained"), io.BytesIO()
    plots.curves(history, axes=tuple(figure.subplots(1, 2)), label="")
    figure.savefig(image, format="png", dpi=90)
    return base64.b64encode(image.getvalue()).decode()
