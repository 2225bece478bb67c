"""Measures how fast HugeCTR's formats are read into batches, in samples a second of CPU time.

    python benchmarks/readers.py [--rows N]

The samples have Criteo's shape and come from the page cache. Time is counted over all threads, so
the figure is for one core, however many there are. It is the best of five epochs.
"""

import functools
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import results

from jctr.data import Dataset
from jctr.data.config import DataConfig
from jctr.data.features.config import FeaturesConfig, IdSettings
from jctr.data.features.fitting import fit_encoding
from jctr.data.features.inference import types
from jctr.data.features.inference.sample import Sample
from jctr.data.io.hugectr import sample_writers
from jctr.data.io.hugectr.sample_writers import ROWS_PER_FILE, write_norm, write_parquet
from jctr.data.io.samples import Columns, Samples
from jctr.data.io.source import Source

COLUMNS = Columns.numbered(1, 13, 26)
KEYS = 1 << 20
BATCH = 16_384
WRITERS = {
    "Norm, Sum, I32": functools.partial(write_norm, check="Sum", key_type="I32"),
    "Norm, Sum, I64": functools.partial(write_norm, check="Sum", key_type="I64"),
    "Norm, None, I32": functools.partial(write_norm, check="None", key_type="I32"),
    "Parquet": functools.partial(write_parquet, key_type="I64"),
}


def chunks(rows: int) -> Iterator[Samples]:
    rng = np.random.default_rng(0)
    for start in range(0, rows, ROWS_PER_FILE):
        size = min(ROWS_PER_FILE, rows - start)
        labels, dense = rng.integers(0, 2, (size, 1)), rng.integers(0, 1000, (size, 13))
        yield Samples(labels, dense, rng.integers(0, KEYS, (size, 26)))


def write(form: str, folder: Path, rows: int) -> Path:
    if form == "Raw":
        sample_writers.write_raw(folder / "a.bin", chunks(rows), floats=False)
        return folder / "a.bin"
    suffix = "parquet" if form == "Parquet" else "data"
    files = sample_writers.write_files(
        lambda number: folder / f"{number}.{suffix}", chunks(rows), WRITERS[form], ROWS_PER_FILE
    )
    sample_writers.write_metadata(files, COLUMNS)
    sample_writers.write_file_list(folder / "list.txt", list(files))
    return folder / "list.txt"


def rate(path: Path, seed: int | None) -> float:
    """Millions of samples a second, from opening the files to the last batch of an epoch."""

    def source() -> Source:
        return Source.open(path, "train", DataConfig(), "label")

    opened = source()
    dense, slots = opened.files[0].features
    features = FeaturesConfig(label="label", dense=dense, categorical=slots)
    rules = dict.fromkeys(COLUMNS.slots, IdSettings(ids="identity", rows=KEYS))
    encoding = fit_encoding(opened, features, types.columns(Sample(opened), features), rules)

    def epoch() -> None:
        data = Dataset(encoding=encoding, splits={"train": source()}, batch_size=BATCH, seed=seed)
        for _ in data.batches("train"):
            pass

    return opened.rows / min(cpu_seconds(epoch) for _ in range(5)) / 1e6


def cpu_seconds(work: Callable[[], None]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("--rows", type=int, default=100 * ROWS_PER_FILE)
    arguments, figures = parser.parse_args(), {}
    for form in [*WRITERS, "Raw"]:
        with tempfile.TemporaryDirectory() as folder:
            path = write(form, Path(folder), arguments.rows)
            figures[form] = {"In order": rate(path, None), "Shuffled": rate(path, 0)}
    results.report("readers", "Millions of samples a second", figures, record=arguments.record)


if __name__ == "__main__":
    main()
