"""Trains under a HugeCTR config."""

import dataclasses
import functools
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from jctr._util.console import note, warn
from jctr._util.paths import user_path
from jctr.api import fit, inheritance
from jctr.api.config_files import load_config, read_json
from jctr.api.prepare import open_run
from jctr.api.run import Run
from jctr.api.splits import Opened
from jctr.config import Config as NativeConfig
from jctr.config import FeaturesConfig
from jctr.data.io import cells
from jctr.errors import Error
from jctr.hugectr import log, parsing, translation
from jctr.hugectr.config import Config
from jctr.hugectr.solver import SolverCallback, first_state
from jctr.training.storage import checkpoints

_OWN_SECTIONS = "train", "mesh", "precision", "output", "overwrite"
"""Overrides of these go to jctr's config, and all others to the JSON."""


@dataclasses.dataclass(frozen=True)
class Job:
    path: str
    config: Config
    native: NativeConfig


def is_hugectr(path: str) -> bool:
    """Whether a file is a JSON object with HugeCTR's sections, which jctr's own configs lack."""
    try:
        tree = read_json(path)
    except Error:
        return False
    return isinstance(tree, dict) and bool({"solver", "layers"} & tree.keys())


def load(path: str, overrides: Mapping[str, Any]) -> Job:
    """Reads and translates a config. It is checked before any data is read."""
    own = {key: value for key, value in overrides.items() if key.split(".")[0] in _OWN_SECTIONS}
    config, warnings = parsing.load(path, {k: v for k, v in overrides.items() if k not in own})
    for warning in warnings:
        warn(warning)
    if config.solver.max_iter == 0:
        raise Error(f"{path}: solver.max_iter is 0, so there is nothing to do. Give 1 or more.")
    user_path(config.solver.snapshot_prefix)  # a URI is refused now, not at the first snapshot
    config = _as_stored(config, inheritance.checkpoint_in_output(own))
    settings = translation.native(config, seed=(config.solver.seed or 0) % 2**32)
    return Job(path, config, load_config(settings, own))


def train(job: Job) -> Run:
    started, solver = time.monotonic(), job.config.solver
    log.event(started, "init_start")
    log.line(log.VERSION)
    log.line(f"Config file: {job.path}")
    if solver.mixed_precision:
        log.line(f"Mixed Precision training with scaler: {solver.mixed_precision} is enabled.")
    settings = inheritance.settled(_on_devices(job), resuming=True)
    opened, model = open_run(settings, None, {}, overlapping=True)  # HugeCTR reads what it is told
    mesh = opened.config.mesh
    for device in jax.local_devices()[: mesh.local]:
        log.line(f"Device {device.id}: {device.device_kind}")
    return fit.fit_opened(
        _with_lists(opened, job.config),
        model,
        first_state=functools.partial(first_state, job.config),
        callbacks=[SolverCallback(job.config, opened.config.train, started)],
    )


def _as_stored(config: Config, latest: Path | None) -> Config:
    """Format version 1 held a Hash embedding that has a `slot_size_array` as a OneHot one."""
    if latest is None:
        return config
    tables = checkpoints.read_manifest(latest).encoding.tables
    ranged = {table.name for table in tables if table.ids == "identity"}
    embeddings = tuple(
        each.model_copy(update={"type": "LocalizedSlotSparseEmbeddingOneHot"})
        if each.stated_sizes and ranged >= config.fields(each).keys()
        else each
        for each in config.embeddings
    )
    return config.model_copy(update={"embeddings": embeddings})


def _on_devices(job: Job) -> NativeConfig:
    """The config on as many devices as it was written for, or else on those there are."""
    wanted, mesh, present = job.config.solver.gpus, job.native.mesh, jax.device_count()
    if mesh.nodes or mesh.local:
        return job.native
    if wanted > present:
        note(
            f"The config is for {wanted} GPUs. It runs on the {present} "
            f"{jax.devices()[0].device_kind} here, with the same global batch and total capacity."
        )
    if jax.process_count() > 1:
        return job.native
    mesh = mesh.model_copy(update={"local": min(wanted, present)})
    return job.native.model_copy(update={"mesh": mesh})


def _with_lists(opened: Opened, config: Config) -> Opened:
    """Pools the slots that hold anything but one key somewhere, in either data set."""
    slots = config.data.columns.slots
    blocks = [source.first_block(slots) for source in opened.splits.values()]
    lists = {name for block in blocks for name in slots if cells.is_list(block.column(name).type)}
    missing = opened.config.features.missing  # a resumed run has its own
    features = FeaturesConfig(**translation.features(config, lists=lists), missing=missing)
    settings = opened.config.model_copy(update={"features": features})
    return dataclasses.replace(opened, config=settings)
