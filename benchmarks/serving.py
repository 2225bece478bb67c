"""Measures how long an exported Criteo DeepFM takes to score raw rows, encoding included.

    python benchmarks/serving.py [--train train.tsv.gz] [--calls N]

The model has the default sizes and trains for one epoch, on Criteo's file if one is given and else
on generated rows of its shape. A request is a list of dicts of Python values, with text ids and
missing values, as a JSON body would give them. Every call scores other rows.
"""

import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pyarrow as pa
import pyarrow.csv
import results

import jctr

DENSE = [f"I{n}" for n in range(1, 14)]
IDS = [f"C{n}" for n in range(1, 27)]
SIZES = 1, 10, 100, 1000


def generated(rows: int = 100_000) -> pa.Table:
    rng = np.random.default_rng(0)

    def with_gaps(values: np.ndarray) -> pa.Array:
        return pa.array(values, mask=rng.random(rows) < 0.15)

    dense = {name: with_gaps(rng.zipf(1.5, rows) % 10_000) for name in DENSE}
    hashes = {name: rng.zipf(1.1, rows) % 1_000_000 * 2654435761 % 2**32 for name in IDS}
    ids = {name: with_gaps(np.char.mod("%08x", values)) for name, values in hashes.items()}
    return pa.table({"label": rng.random(rows) < 0.25, **dense, **ids})


def criteo(path: Path) -> pa.Table:
    return pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(column_names=["label", *DENSE, *IDS]),
        pyarrow.csv.ParseOptions(delimiter="\t"),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(IDS, pa.string()), strings_can_be_null=True
        ),
    )


def milliseconds(model: Any, rows: list[dict[str, Any]], size: int, calls: int) -> np.ndarray:
    model.predict(rows[:size])  # compiles
    times = np.empty(calls)
    for call, first in enumerate(np.random.default_rng(0).integers(0, len(rows) - size, calls)):
        request, start = rows[first : first + size], time.perf_counter()
        model.predict(request)
        times[call] = 1000 * (time.perf_counter() - start)
    return times


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("--train", type=Path)
    parser.add_argument("--calls", type=int, default=2000)
    arguments = parser.parse_args()
    table = criteo(arguments.train) if arguments.train else generated()
    run = jctr.fit("criteo", train=table, overrides={"model": "deepfm", "train.epochs": 1})
    rows = table[:20_000].drop_columns("label").to_pylist()
    with tempfile.TemporaryDirectory() as folder:
        model = jctr.load(run.export(folder))
    figures, device = {}, jax.devices()[0].device_kind
    for size in SIZES:
        median, slow = np.percentile(milliseconds(model, rows, size, arguments.calls), [50, 99])
        figures[f"{size:,}"] = {"Median": median, "99th percentile": slow}
    corner = "Milliseconds, by rows in a call"
    results.report("serving", corner, figures, record=arguments.record, device=device)


if __name__ == "__main__":
    main()
