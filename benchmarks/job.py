"""The whole job, from the command to a saved and scored model, with only the files and label named.

The log has the shape of Criteo's Kaggle log, and lies in the page cache.
"""

import itertools
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import results
import workloads

from jctr.data import synthetic
from jctr.data.config import Synthetic
from jctr.data.io.writers import write_tables

_FILES = 15
_CACHES = "XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"


def run(*, tiny: bool) -> results.Figures:
    rows, figures = 2000 if tiny else 3_000_000, {}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        environment = os.environ | {cache: str(scratch / "caches" / cache) for cache in _CACHES}
        environment |= {"PYTHONPATH": os.pathsep.join(sys.path), "JAX_COMPILATION_CACHE_DIR": ""}
        (scratch / "job.yaml").write_text("features: {label: label}\noutput: run\n")

        def timed(name: str, *arguments: object) -> None:
            figures[name] = _phases([sys.executable, *map(str, arguments)], scratch, environment)
            print(name, figures[name], file=sys.stderr, flush=True)

        def train(name: str, log: tuple[Path, Path], *settings: str) -> None:
            shutil.rmtree(scratch / "run", ignore_errors=True)
            files = f"data.train={log[0]}", f"data.test={log[1]}"
            timed(name, "-m", "jctr.train", "job.yaml", *files, *settings)

        log = _write_log(scratch, rows, "tsv", first_seed=0)
        timed("PyTorch", Path(__file__).with_name("job_in_torch.py"), *log)
        train("Empty caches", log, "train.epochs=2")
        log = _write_log(scratch, rows, "tsv", first_seed=100)
        train("The next log", log, "train.epochs=2")
        for _ in range(2):  # the first fills the caches
            timed("`predict`", "-m", "jctr", "predict", "run", log[1], "--output", "scores.csv")
        train("`epochs` unset", log)
        train("Ids in hex", _write_log(scratch, rows, "tsv", 100, in_hex=True), "train.epochs=2")
        train("Parquet", _write_log(scratch, rows, "parquet", 100), "train.epochs=2")
    return figures


def _phases(
    command: list[str], folder: Path, environment: dict[str, str]
) -> dict[str, float | None]:
    started, log, marks = time.perf_counter(), "", dict[str, float]()
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=folder, env=environment, **piped) as job:
        for line in job.stdout:
            log += line
            marks[line.partition(" ")[0]] = time.perf_counter() - started
    total = time.perf_counter() - started
    if job.returncode:
        raise SystemExit(log)
    if "epoch" not in marks:
        return {"In all": total}
    return {
        "Start, read and count": marks["Rows:"],
        "Encode and train": marks["epoch"] - marks["Rows:"],
        "Score, save and exit": total - marks["epoch"],
        "In all": total,
        "Test AUC": float(re.findall(r"^test +AUC (\S+)", log, re.MULTILINE)[0]),
    }


def _write_log(
    scratch: Path, rows: int, suffix: str, first_seed: int, *, in_hex: bool = False
) -> tuple[Path, Path]:
    """A folder of training files, in place of the last, and a test file."""
    shutil.rmtree(folder := scratch / "log", ignore_errors=True)
    sizes = {folder / f"{n:02}.{suffix}": rows for n in range(_FILES)}
    sizes[test := scratch / f"test.{suffix}"] = rows * 3 // 4
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        seeds = range(first_seed, first_seed + len(sizes))
        list(pool.map(_write_file, sizes, sizes.values(), seeds, [in_hex] * len(sizes)))
    os.sync()  # or the run's own writes would queue behind these
    return folder, test


def _write_file(path: Path, rows: int, seed: int, in_hex: bool) -> None:
    config = Synthetic(rows=rows, seed=seed, dense=workloads.DENSE, sizes=workloads.KAGGLE)
    tables = (table.drop_columns(synthetic.TRUTH) for table in synthetic.chunks(config))
    if not in_hex:
        write_tables(path, tables)
        return
    options = pyarrow.csv.WriteOptions(delimiter="\t", quoting_style="none", quoting_header="none")
    path.parent.mkdir(exist_ok=True)
    first = _in_hex(next(tables))
    with pyarrow.csv.CSVWriter(path, first.schema, write_options=options) as writer:
        for table in itertools.chain([first], map(_in_hex, tables)):
            writer.write_table(table)


def _in_hex(table: pa.Table) -> pa.Table:
    """Each id as the 8 digits of a hash, as Criteo publishes them."""
    for at, name in enumerate(table.column_names):
        if name.startswith("C"):
            hashes = table[name].fill_null(0).to_numpy().astype(np.uint32) * 2_654_435_761
            digits = np.frombuffer(hashes.tobytes().hex().encode(), "S8")
            column = pa.array(digits, mask=table[name].is_null().to_numpy()).cast(pa.string())
            table = table.set_column(at, name, column)
    return table
