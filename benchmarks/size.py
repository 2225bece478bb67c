"""Time a row and peak host memory of train, evaluate and predict, as a Criteo-shaped file grows.

python benchmarks/size.py [--rows 2000000 20000000]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import results
from workloads import KAGGLE

SMALL_MODEL = (
    "embedding.ids=hash",
    "embedding.rows=100000",
    "model.hidden=[16]",
    "train.batch_size=8192",
)


def measured(*arguments: object) -> tuple[float, float]:
    """A command's seconds and peak resident GiB."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "jctr", *map(str, arguments)]
    job = subprocess.Popen(command, cwd=Path(__file__).parents[1], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(job.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed.")
    return time.perf_counter() - started, usage.ru_maxrss / 2**20


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000])
    options, figures = parser.parse_args(), {}
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as scratch:
            log, run = Path(scratch, "log.tsv"), Path(scratch, "run")
            shape = "--dense", 13, "--sizes", ",".join(map(str, KAGGLE)), "--no-header"
            measured("generate", log, "--rows", rows, *shape)
            data = f"data.train={log}", "data.holdout=0", "data.host_gib=0.5"
            commands = {
                "train": ("criteo", *data, *SMALL_MODEL, "train.epochs=1", f"output={run}"),
                "evaluate": (run, log),
                "predict": (run, log, "--output", Path(scratch, "scores.parquet")),
            }
            for name, arguments in commands.items():
                seconds, peak = measured(name, *arguments)
                size, row = f"{rows / 1e6:g}M rows", figures.setdefault(name, {})
                row |= {f"µs a row, {size}": 1e6 * seconds / rows, f"Peak GiB, {size}": peak}
    results.report("size", "Command", figures, record=options.record)


if __name__ == "__main__":
    main()
