"""What large tables cost in time and in host memory, as they are trained, saved and scored.

python benchmarks/large_tables.py checkpoint [--gib 25]
python benchmarks/large_tables.py memory [--gib 2]
"""

import contextlib
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import results
import yaml

import jctr
from jctr.training.storage import checkpoints

_GIB, _FIELDS, _BATCH, _SAVED_STEP = 2**30, 26, 1024, 40


def write_job(scratch: Path, rows: int, dim: int) -> Path:
    """DeepFM with Adagrad on hashed ids, whose tables have so many rows each."""
    rng = np.random.default_rng(0)
    columns = {f"C{n}": rng.integers(0, 5000, 20 * _BATCH) for n in range(_FIELDS)}
    table = pa.table(columns | {"label": rng.integers(0, 2, 20 * _BATCH)})
    pyarrow.parquet.write_table(table, scratch / "log.parquet")
    settings = {
        "data": {"train": str(scratch / "log.parquet")},
        "features": {"label": "label", "categorical": list(columns), "counts": False},
        "embedding": {"ids": "hash", "rows": rows, "dim": dim, "decay": 0},
        "model": {"name": "deepfm", "hidden": [16]},
        "train": {"batch_size": _BATCH, "epochs": 3},
    }
    (scratch / "job.yaml").write_text(yaml.safe_dump(settings))
    return scratch / "job.yaml"


def rows_for(gib: float, dim: int) -> int:
    """Each has an embedding and a first-order weight, and as much optimizer state."""
    return int(gib * _GIB / (_FIELDS * 2 * 4 * (dim + 1))) + 1


def checkpoint(scratch: Path, gib: float) -> results.Figures:
    job, seconds, marks = write_job(scratch, rows_for(gib, 128), 128), {}, []
    disk = _disk_speeds(scratch / "disk", min(gib, 8))

    def timed(name: str) -> contextlib.AbstractContextManager[object]:
        function: Callable[..., Any] = getattr(checkpoints, name)

        def call(*arguments: Any) -> Any:
            started = time.perf_counter()
            found = jax.block_until_ready(function(*arguments))
            seconds[name] = time.perf_counter() - started
            return found

        return mock.patch.object(checkpoints, name, call)

    class Clock(jctr.Callback):
        def on_step(self, step: int, info: jctr.Info) -> None:
            marks.append((time.perf_counter(), _peak_gib()))
            if step >= _SAVED_STEP + 10:
                raise InterruptedError  # so that no other checkpoint is made

    changes = {"output": scratch / "run", "train.checkpoint_every": _SAVED_STEP, "data.holdout": 0}
    changes |= {"train.eval_every": 100}
    for timing in "save", "read_state":
        with timed(timing), contextlib.suppress(InterruptedError):
            jctr.fit(job, overrides=changes, callbacks=[Clock()], verbose=False)
        for file in (scratch / "run").rglob("rows.*"):
            _forget(file)
    (before, base), (after, _) = marks[_SAVED_STEP - 1 : _SAVED_STEP + 1]
    saving = after - before + seconds["save"]
    return {
        "Save": {
            "GiB/s": gib / saving,
            "The disk's GiB/s": disk[0],
            "Seconds": saving,
            "Seconds of stall": after - before,
            "Host memory, in tables": (_peak_gib() - base) / gib,
        },
        "Restore": {
            "GiB/s": gib / seconds["read_state"],
            "The disk's GiB/s": disk[1],
            "Seconds": seconds["read_state"],
        },
    }


def memory(scratch: Path, gib: float) -> results.Figures:
    """Each command's peak, less its peak with tables of 1,000 rows."""
    figures: results.Figures = {}
    for name, processes in ("One process", 1), ("Each of four", 4):
        small, large = (_peaks(scratch, rows, processes) for rows in (1000, rows_for(gib, 16)))
        for command in large:
            held = gib / processes / (1 if command in ("fit", "warm start") else 2)
            figures.setdefault(command, {})[name] = (large[command] - small[command]) / held
    return figures


def _peaks(scratch: Path, rows: int, processes: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        job = write_job(Path(folder), rows, 16)
        scoring = "log.parquet", "--output", "scores.csv"
        commands = {
            "fit": ("train", job, "output=run"),
            "warm start": ("train", job, "output=next", "train.warm_start=run"),
            "export": ("export", "run", "model"),
            "predict": ("predict", "run", *scoring),
        } | ({"predict, exported": ("predict", "model", *scoring)} if processes == 1 else {})
        return {name: _peak_of(words, folder, processes) for name, words in commands.items()}


def _peak_of(words: tuple[object, ...], folder: str, processes: int) -> float:
    with socket.create_server(("127.0.0.1", 0)) as free:
        job = f"mesh.coordinator=127.0.0.1:{free.getsockname()[1]}", f"mesh.processes={processes}"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
    members = [
        subprocess.Popen(
            [sys.executable, "-m", "jctr", *map(str, words)]
            + ([*job, f"mesh.rank={rank}"] if processes > 1 else []),
            cwd=folder,
            env=environment,
            stdout=subprocess.DEVNULL,
        )
        for rank in range(processes)
    ]
    ends = [os.wait4(member.pid, 0) for member in members]
    if any(status for _, status, _ in ends):
        raise SystemExit(f"jctr {words[0]} failed.")
    return max(usage.ru_maxrss for *_, usage in ends) / 2**20


def _disk_speeds(path: Path, gib: float) -> tuple[float, float]:
    """Of writing a file to the disk, and of reading it from there."""
    block = bytearray(np.random.default_rng(0).bytes(_GIB // 64))
    count, started = int(64 * gib), time.perf_counter()
    with path.open("wb", buffering=0) as file:
        file.writelines([block] * count)
        os.fsync(file.fileno())
    writing = time.perf_counter() - started
    _forget(path)
    started = time.perf_counter()
    with path.open("rb", buffering=0) as file:
        while file.readinto(block):
            pass
    reading = time.perf_counter() - started
    path.unlink()
    return count / 64 / writing, count / 64 / reading


def _forget(path: Path) -> None:
    """Drops a file from the page cache."""
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _peak_gib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("what", choices=["checkpoint", "memory"])
    parser.add_argument("--gib", type=float, help="of the tables, with their optimizer's state")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.what == "checkpoint":
            figures = checkpoint(Path(scratch), options.gib or 25)
            corner, device = f"{options.gib or 25:g} GiB", jax.devices()[0].device_kind
        else:
            figures, corner, device = memory(Path(scratch), options.gib or 2), "Command", "cpu"
    results.report(f"large_{options.what}", corner, figures, record=options.record, device=device)


if __name__ == "__main__":
    main()
