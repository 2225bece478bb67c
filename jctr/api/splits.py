"""From a config to data: opens the splits, and settles the columns' roles."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from jctr._util import progress
from jctr._util.console import note, warn
from jctr._util.host import host_memory
from jctr._util.paths import cache_folder
from jctr.api import defaults
from jctr.api.config_files import to_yaml
from jctr.config import Config, FeaturesConfig
from jctr.data import holdout, overlap, synthetic
from jctr.data.config import DataConfig, Synthetic
from jctr.data.features.config import Input
from jctr.data.features.encoding import Encoding, Observer
from jctr.data.features.inference import checks, roles, types
from jctr.data.features.inference.sample import Sample
from jctr.data.io import derived, readers
from jctr.data.io.cells import Column
from jctr.data.io.peers import Peers
from jctr.data.io.source import Source
from jctr.data.loader.dataset import Dataset
from jctr.data.spool import Spool
from jctr.errors import Error, show
from jctr.metrics.auc import auc
from jctr.routing.mesh import own_devices
from jctr.routing.processes import objects_of_all, processes_here
from jctr.training.state import Spec

SPLITS = "train", "valid", "test"


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Data(Dataset):
    """The splits of a run, with the config that they were prepared from."""

    config: Config = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class Opened:
    """A config whose features are all stated, and its splits."""

    config: Config
    splits: Mapping[str, Source]
    columns: Mapping[str, Column]
    """By input, how the training data says that it is to be read."""
    best_possible_auc: Mapping[str, float | None]
    """By split, if the data is synthetic."""
    held_out: bool
    """Whether `valid`, if there is one, was taken from the training data."""
    sparse: bool
    """Whether a log of middling size has a column whose ids are mostly rare."""

    def resolved(self, *, own_loss: bool) -> "Opened":
        rows = {name: source.rows for name, source in self.splits.items()}
        config = defaults.resolved(self.config, rows, sparse=self.sparse, own_loss=own_loss)
        return dataclasses.replace(self, config=config)


def open_splits(config: Config, given: Mapping[str, Any], *, overlapping: bool = False) -> Opened:
    """Indexes the files or tables of each split, and holds out rows if there is no `valid`."""
    label, ceilings = config.features.labels[0].name, {}
    found = {name: getattr(config.data, name) or given.get(name) for name in SPLITS}
    if found["train"] is None and config.data.synthetic:
        for stream, name in enumerate(SPLITS):
            if found[name] is None:
                found[name], ceilings[name] = _generate(config.data.synthetic, label, stream)
    if found["train"] is None:
        raise Error("There is no training data. Set data.train=PATH, or pass train= to jctr.fit.")
    with progress.phase("Counting rows"):
        config = config.model_copy(update={"data": readers.settled(config.data, found["train"])})
        files = {
            name: readers.open_files(data, name, config.data, label)
            for name, data in found.items()
            if data is not None
        }
    files = files if overlapping else overlap.apart(files)
    optional = [column.source for column in config.features.inputs if column.serve_as is not None]
    splits = {
        name: among_peers(Source.of(derived.offering(own, () if name == "train" else optional)))
        for name, own in files.items()
    }
    for name, source in splits.items():
        source.require(config.features.needed)
        if not source.rows:
            raise Error(f"{source.files[0].name} has no rows. Give {name} data that has some.")
    sample = Sample(splits["train"])
    features = types.with_times(sample, _with_roles(config.features, sample))
    config = config.model_copy(update={"features": features})
    columns = types.columns(sample, features)
    types.note_padding(features, columns)
    for finding in checks.findings(sample, features, columns):
        warn(finding)
    splits["train"].parsed.spool = spool(config.data)
    if config.train.mode == "validation":
        splits = {name: dataclasses.replace(source, cores=1) for name, source in splits.items()}
    if held_out := "valid" not in splits:
        by = config.data.holdout.column
        order = types.order(sample, features, by) if by else None
        rows = holdout.rows(splits["train"], config.data.holdout, order)
        splits["train"], held = splits["train"].split(rows)
        splits |= {"valid": held} if held.rows else {}
    return Opened(config, splits, columns, ceilings, held_out, checks.is_sparse(sample, columns))


def dataset(
    config: Config,
    encoding: Encoding,
    spec: Spec,
    splits: Mapping[str, Source],
    *,
    labelled: bool = True,
    sampled: Sequence[str] = (),
    observe: Observer | None = None,
) -> Data:
    """`sampled` names the splits that `data.negative_sampling` holds for."""
    shuffled = config.train.shuffle and config.train.mode != "validation"
    for source in splits.values():
        source.require(encoding.schema.columns(labelled=labelled))
    return Data(
        config=config,
        encoding=encoding,
        splits=splits,
        batch_size=int(config.train.batch_size),
        spool=next(iter(splits.values())).parsed.spool,
        seed=config.train.seed if shuffled else None,
        negative_sampling=dict.fromkeys(sampled, config.data.negative_sampling),
        labelled=labelled,
        observe=observe,
        devices=spec.layout.mesh.size,
        own_devices=own_devices(spec.layout.mesh),
    )


def among_peers(source: Source) -> Source:
    if not jax.distributed.is_initialized():  # asking more would wait for the devices to start
        return source
    peers = Peers(jax.process_index(), jax.process_count(), objects_of_all)
    return dataclasses.replace(source, peers=peers)


def spool(config: DataConfig) -> Spool:
    share = host_memory() / processes_here() / 3
    folder = Path(config.cache) if isinstance(config.cache, str) else cache_folder()
    memory = share if config.host_gib is None else config.host_gib * 2**30
    return Spool(memory, None if config.cache is False else folder)


def _generate(config: Synthetic, label: str, stream: int) -> tuple[pa.Table, float | None]:
    """One split of synthetic data, and the AUC of its true probabilities."""
    rows = config.rows if stream == 0 else max(config.rows // 10, 1)
    sized = config.model_copy(update={"rows": rows})
    table = pa.concat_tables(synthetic.chunks(sized, label, stream=stream))
    best = auc(table[synthetic.TRUTH].to_numpy(), table[label].to_numpy(), np.ones(rows))
    return table.drop_columns(synthetic.TRUTH), best


def _with_roles(features: FeaturesConfig, sample: Sample) -> FeaturesConfig:
    if features.dense is not None or features.categorical is not None:
        if unused := roles.unused_columns(sample.source, features):
            note(f"Columns not listed under features, and so unused: {', '.join(unused)}")
        return features
    guess = roles.guess(sample, features)
    found: dict[str, Sequence[Input]] = {"dense": guess.dense, "categorical": guess.categorical}
    if times := (*features.times, *guess.times):
        found["times"] = times
    stated = {role: list(map(_as_written, own)) for role, own in found.items()}
    # YAML would leave a bare ^ or ; unquoted, where it is easy to miss.
    shown = re.sub(r"separator: ([\^;])", r"separator: '\1'", to_yaml({"features": stated}))
    note(f"Guessed the columns' roles. To change one, paste this into the config:\n{shown}")
    for name, value in guess.almost_numbers.items():
        warn(
            f"column {show(name)} looks like numbers, but is read as ids because of "
            f"{show(value)}. If that means missing, list it under features.missing. Otherwise "
            "write numbers without a unit."
        )
    features = FeaturesConfig.model_validate(dict(features) | stated)
    if unused := roles.unused_columns(sample.source, features):
        note(f"Columns of fractions in lists of varying length, and so unused: {', '.join(unused)}")
    return features


def _as_written(column: Input) -> str | dict[str, Any]:
    stated = column.model_dump(exclude_defaults=True)
    return stated if len(stated) > 1 else column.name
