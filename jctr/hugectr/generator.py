"""Random data of the shape that a config reads, as HugeCTR's `data_generator` writes it."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from jctr._util.console import note
from jctr._util.paths import user_path
from jctr.data import synthetic
from jctr.data.io.base import CHUNK_ROWS
from jctr.data.io.hugectr import sample_writers
from jctr.data.io.samples import Samples
from jctr.errors import Error
from jctr.hugectr.config import Config

TAILS = {"long": 0.9, "medium": 1.1, "short": 1.3}
"""The exponent of the keys' power law."""

_CHUNK_KEYS = 1 << 22


def write_norm(
    config: Config,
    folder: Path,
    vocabulary_size: int,
    max_nnz: int,
    *,
    files: int,
    samples: int,
    tail: str | None,
    seed: int,
) -> None:
    """Slot k of S holds 1 to `max_nnz` keys, each below `vocabulary_size` and k modulo S."""
    data, key_type = config.data, config.solver.input_key_type
    slots = data.slot_num
    for sparse in data.sparse:
        if sparse.slot_num * max_nnz > sparse.max_feature_num_per_sample:
            raise Error(
                f"{sparse.top} has {sparse.slot_num} slots, and {max_nnz} keys in each exceed its "
                f"max_feature_num_per_sample of {sparse.max_feature_num_per_sample}. Lower max_nnz."
            )
    limit = 2**32 if key_type == "I32" else 2**63
    if not slots <= vocabulary_size < limit:
        raise Error(
            f"vocabulary_size is {vocabulary_size:,}. For {slots} slots of {key_type} keys, give "
            f"one from {slots} to {limit - 1:,}."
        )
    choices = np.array([len(range(slot, vocabulary_size, slots)) for slot in range(slots)], int)

    def draw(rng: np.random.Generator, rows: int) -> Samples:
        counts = rng.integers(1, max_nnz + 1, (rows, slots), np.int32)
        slot = np.repeat(np.tile(np.arange(slots), rows), counts.ravel())
        keys = _below(rng, choices[slot], tail) * slots + slot
        return Samples(*_floats(config, rng, rows), keys, counts)

    write = functools.partial(sample_writers.write_norm, check=data.check, key_type=key_type)
    for split, listing, rng in _sets(config, seed):
        paths = [folder / split / f"gen_{number}.data" for number in range(files)]
        for path in paths:
            write(path, (draw(rng, len(rows)) for rows in _chunks(samples, slots * max_nnz)))
        _finish(listing, paths)


def write_parquet(config: Config, *, files: int, samples: int, tail: str | None, seed: int) -> None:
    """Each set goes in a folder beside its list."""
    sizes, key_type = _slot_sizes(config), config.solver.input_key_type

    def draw(rng: np.random.Generator, rows: int) -> Samples:
        return Samples(*_floats(config, rng, rows), _below(rng, np.tile(sizes, (rows, 1)), tail))

    for split, listing, rng in _sets(config, seed):
        paths = [listing.parent / split / f"gen_{number}.parquet" for number in range(files)]
        for path in paths:
            chunks = (draw(rng, len(rows)) for rows in _chunks(samples, len(sizes)))
            sample_writers.write_parquet(path, chunks, key_type=key_type)
        sample_writers.write_metadata(dict.fromkeys(paths, samples), config.data.columns)
        _finish(listing, paths)


def write_raw(config: Config, *, tail: str | None, seed: int) -> None:
    """Record r has label r modulo 2, and its dense value j is j."""
    data, sizes = config.data, _slot_sizes(config)
    wanted: dict[Path, int] = {}
    for source, count in (data.source, data.num_samples), (data.eval_source, data.eval_num_samples):
        if source and count:
            wanted[user_path(source)] = max(count, wanted.get(user_path(source), 0))
    for path in wanted:
        if path.exists():
            raise Error(f"{path} already exists. Remove it, or name another file in the config.")
    rng = np.random.default_rng(seed)

    def draw(rows: range) -> Samples:
        labels = np.tile(np.arange(rows.start, rows.stop)[:, None] % 2, data.label.label_dim)
        dense = np.tile(np.arange(data.dense.dense_dim), (len(rows), 1))
        return Samples(labels, dense, _below(rng, np.tile(sizes, (len(rows), 1)), tail))

    for path, count in wanted.items():
        chunks = map(draw, _chunks(count, len(sizes)))
        sample_writers.write_raw(path, chunks, floats=data.float_label_dense)
        note(f"Wrote {count:,} samples to {path}")


def _sets(config: Config, seed: int) -> Iterator[tuple[str, Path, np.random.Generator]]:
    """The folder, list and generator of each set that has no list yet."""
    sources = {"train": config.data.source, "val": config.data.eval_source}
    for stream, (split, source) in enumerate(sources.items()):
        if source and user_path(source).exists():
            note(f"{source} exists, so the {split} set is left alone")
        elif source:
            yield split, user_path(source), np.random.default_rng([seed, stream])


def _finish(listing: Path, paths: list[Path]) -> None:
    sample_writers.write_file_list(listing, paths)
    note(f"Wrote {len(paths):,} files in {paths[0].parent}, and listed them in {listing}")


def _slot_sizes(config: Config) -> np.ndarray:
    if not (sizes := config.data.slot_size_array) or min(sizes) < 1:
        raise Error(
            f"To generate {config.data.format} data, the Data layer needs a slot_size_array of "
            "positive sizes. Add it."
        )
    return np.array(sizes)


def _chunks(rows: int, keys_per_row: int) -> Iterable[range]:
    step = min(max(_CHUNK_KEYS // max(keys_per_row, 1), 1), CHUNK_ROWS)
    return (range(start, min(start + step, rows)) for start in range(0, rows, step))


def _floats(config: Config, rng: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
    labels, dense = config.data.label.label_dim, config.data.dense.dense_dim
    return rng.random((rows, labels), np.float32), rng.random((rows, dense), np.float32)


def _below(rng: np.random.Generator, sizes: np.ndarray, tail: str | None) -> np.ndarray:
    """An integer below each size: uniform, or from a power law."""
    if tail is None:
        return rng.integers(0, sizes)
    return synthetic.power_law(rng.random(sizes.shape), sizes, TAILS[tail])
