"""`jctr evaluate` and `jctr predict`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from jctr._util import atomic
from jctr._util.console import is_primary, note, printable
from jctr._util.paths import user_path
from jctr.analysis.summary import number
from jctr.api.run import load
from jctr.cli._columns import aligned
from jctr.cli.train import Overrides, joined
from jctr.serving.folder import is_export
from jctr.serving.scorer import Scorer
from jctr.training.callbacks.progress_log import describe_metrics, describe_unseen

ModelFolder = Annotated[Path, typer.Argument(help="A run's folder, or an export.")]
DataPath = Annotated[str, typer.Argument(help="A file, folder or glob.")]
_OF_SLICES = {"auc": "AUC", "logloss": "log loss", "rmse": "RMSE", "calibration": "calibration"}


def evaluate(
    run: ModelFolder,
    file: DataPath,
    overrides: Overrides = None,
    by: Annotated[str | None, typer.Option(help="Also score each value of this column.")] = None,
    group: Annotated[str | None, typer.Option(help="Also give AUC within this column.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score labelled rows with a run's best model, or with an export."""
    if (model := _opened(run, overrides)) is None:
        return
    metrics = model.evaluate(file, by=by, group=group)
    if not is_primary():
        return
    if metrics["unseen"]:
        note(describe_unseen(metrics["unseen"]))
    if as_json:
        print(json.dumps(metrics))
        return
    if "labels" in metrics:
        print(describe_metrics(metrics))
    else:
        overall = {key: value for key, value in metrics.items() if key != "grouped_auc"}
        print(f"{describe_metrics(overall)}  rows {metrics['rows']:,}")
        if "groups" in metrics:
            print(f"grouped AUC {number(metrics['grouped_auc'])}  groups {metrics['groups']:,}")
    if by is not None and "labels" in metrics:
        for name, own in metrics["labels"].items():
            slices = [each | each["labels"][name] for each in metrics["slices"]]
            print(f"\n{printable(name)}:", _slice_table(by, slices, own), sep="\n")
    elif by is not None:
        print(_slice_table(by, metrics["slices"], metrics))


def predict(
    run: ModelFolder,
    file: DataPath,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .csv, .tsv or .parquet file.")],
    overrides: Overrides = None,
    keep: Annotated[
        list[str] | None, typer.Option(help="A column to copy to the output. May be repeated.")
    ] = None,
) -> None:
    """Write a `probability` for each row and label, in order. No label is needed."""
    output = user_path(output)
    if (model := _opened(run, overrides)) is None:
        return
    report = model.write_predictions(file, output, keep=keep or ())
    if report["unseen"]:
        note(describe_unseen(report["unseen"]))
    note(f"Wrote {report['rows']:,} rows to {output}")


def _opened(folder: Path, overrides: Sequence[str] | None) -> Scorer | None:
    """A job's processes score a run together. An export is left to the first of them."""
    changes = joined(overrides)
    alone = is_export(atomic.current(user_path(folder)))
    return None if alone and not is_primary() else load(folder, overrides=changes)


def _slice_table(by: str, slices: Sequence[Mapping[str, Any]], overall: Mapping[str, Any]) -> str:
    keys = [key for key in _OF_SLICES if key in overall]
    rows = [(by, "rows", *(_OF_SLICES[key] for key in keys))]
    for found in slices:
        value = "(missing)" if found["value"] is None else found["value"]
        rows.append((value, found["rows"], *(number(found[key]) for key in keys)))
    return aligned(rows, labels=1)
