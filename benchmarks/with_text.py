"""`deepfm` with hashed ids on an uncompressed TSV in Criteo's format, and then from the cache."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import with_jctr
import workloads
from workloads import Workload

import jctr

_DISTINCT_BATCHES = 64
_MISSING = 0.14
"""The share of empty cells in Criteo's Kaggle log."""


def run(*, tiny: bool, rows: int = 50_000_000) -> dict[str, float]:
    """Millions of rows a second. `first_pass` counts all that `fit` does before a second epoch
    but compiling, such as counting the lines and making the tables."""
    workload = workloads.WORKLOADS["deepfm"]
    workload = workloads.shrunk(workload) if tiny else workload
    text, text_rows = _text(workload)
    copies = 2 if tiny else -(-rows // text_rows)
    settings = with_jctr.config(workload)
    settings["embedding"]["ids"] = "hash"
    settings["data"]["columns"] = with_jctr.table(workload, 1).column_names
    with tempfile.TemporaryDirectory() as scratch:
        (short := Path(scratch, "short.tsv")).write_bytes(text)
        with (log := Path(scratch, "log.tsv")).open("wb") as file:
            file.writelines([text] * copies)
            os.fsync(file)  # or the cache's writes would queue behind these
        # As many steps as the run that is timed, so that the same programs are compiled.
        steps = 2 * copies * _DISTINCT_BATCHES
        jctr.fit(settings, train=short, overrides={"train.steps": steps, "train.eval_every": steps})
        started = time.perf_counter()
        done = jctr.fit(settings, train=log, overrides={"train.epochs": 2, "data.cache": scratch})
        seconds = time.perf_counter() - started
    first, second = (record["samples_per_second"] / 1e6 for record in done.history)
    millions = copies * text_rows / 1e6
    return {
        "first_pass": millions / (seconds - millions / second),
        "first_epoch": first,
        "from_cache": second,
    }


def _text(workload: Workload) -> tuple[pa.Buffer, int]:
    table, rng = with_jctr.table(workload, _DISTINCT_BATCHES), np.random.default_rng(0)
    columns = {"label": table["label"]}
    for name in table.column_names[1:]:
        values = table[name].to_numpy()
        if name.startswith("C"):
            digits = (values.astype(np.uint32) * np.uint32(2_654_435_761)).tobytes().hex().encode()
            values = np.frombuffer(digits, "S8")
        columns[name] = pa.array(values, mask=rng.random(len(values)) < _MISSING)
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    pyarrow.csv.write_csv(pa.table(columns), sink := pa.BufferOutputStream(), options)
    return sink.getvalue(), len(table)
