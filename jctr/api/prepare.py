"""`prepare`: all that comes before the first step, from a config to a `Spec` and its data."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import optax

from jctr._util import threads, usual_loops
from jctr.api import counting, inheritance, plan
from jctr.api.config_files import ConfigLike, load_config
from jctr.api.daily import warm_start
from jctr.api.splits import SPLITS, Data, Opened, dataset, open_splits
from jctr.config import Config
from jctr.data.features.encoding import Encoding
from jctr.kernels import launch
from jctr.kernels.cache import use_compilation_cache
from jctr.models import config as models
from jctr.routing.processes import bootstrap
from jctr.training.devices import memory
from jctr.training.state import Loss, Spec


def prepare(
    config: ConfigLike,
    *,
    train: Any = None,
    valid: Any = None,
    test: Any = None,
    overrides: Mapping[str, Any] | None = None,
    model: nn.Module | None = None,
    loss: Loss | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> tuple[Spec, Data]:
    """Fits the feature encoding and plans the tables, for a training loop of one's own.

    It takes the arguments of `fit`, and allocates nothing on a device.

    >>> spec, data = jctr.prepare(config, train=rows)
    >>> next(data.batches("train")).labels.shape
    (128,)
    """
    given = {"train": train, "valid": valid, "test": test}
    config = inheritance.settled(config, overrides, given, has_model=model is not None)
    opened, model = open_run(config, model, given)
    opened = opened.resolved(own_loss=loss is not None)
    return assemble(opened, fit_encoding(opened), model, loss=loss, transformation=optimizer)


def join_job(config: Config) -> None:
    mesh = config.mesh
    bootstrap(coordinator=mesh.coordinator, processes=mesh.processes, rank=mesh.rank)


def open_run(
    config: Config, model: nn.Module | None, given: Mapping[str, Any], *, overlapping: bool = False
) -> tuple[Opened, nn.Module]:
    """The config with nothing left to guess, its data and its model."""
    join_job(config)
    model = models.build(config.model) if model is None else model
    config = config.model_copy(update={"model": models.describe(model)})
    if config.train.warm_start is not None:
        config = warm_start.aligned(config)
    threads.in_background(_start_up, config)
    usual_loops.wait()
    opened = open_splits(config, given, overlapping=overlapping)
    use_compilation_cache()
    return dataclasses.replace(opened, config=plan.with_precision(opened.config)), model


def _start_up(config: Config) -> None:
    """A GPU takes a second or two to start, and its kernels half of one to import."""
    if (capability := launch.cuda_capability(jax.devices()[0])) and config.train.kernels:
        launch.obstacle(capability)


def fit_encoding(opened: Opened) -> Encoding:
    config = opened.config
    earlier = None if config.train.warm_start is None else warm_start.earlier_encoding(config)
    encoding = plan.fit(config, opened.splits["train"], opened.columns, earlier)
    return counting.stated(opened, encoding, earlier)


def assemble(opened: Opened, encoding: Encoding, model: nn.Module, **own: Any) -> tuple[Spec, Data]:
    if encoding.schema.counted:  # so that a run's own config prepares the inputs that it has
        opened = dataclasses.replace(
            opened, config=load_config(opened.config, {"features.counts": True})
        )
    spec = plan.make_spec(opened.config, encoding.schema, model, **own)
    spec = plan.with_first_rows(spec, opened.config, encoding)
    sampled = ("train", "valid") if opened.held_out else ("train",)
    data = dataset(opened.config, encoding, spec, opened.splits, sampled=sampled)
    return plan.sized_for(spec, data, "train"), data


def summary(spec: Spec, data: Data, needs: memory.Needs) -> str:
    layout = spec.layout
    rows = ", ".join(f"{data.rows(split):,} {split}" for split in SPLITS if split in data.splits)
    nodes, local = layout.mesh.devices.shape
    devices = layout.mesh.devices.flat[0].device_kind
    if layout.mesh.size > 1:
        devices = f"{nodes} x {local} {devices}, route {layout.route}"
    sizes = {placed.table.name: placed.table.rows for s in layout.stacks for placed in s.placed}
    cached = f" {memory.show_bytes(needs.on_host)} of tables lie on the host." * bool(needs.on_host)
    return (
        f"Rows: {rows}, in batches of {data.batch_size:,}. "
        f"{data.config.model.name} with {needs.dense_weights:,} dense weights and "
        f"{sum(sizes.values()):,} table rows, in "
        f"{layout.dtype} on {devices}{' with Triton kernels' if layout.kernel_capability else ''}."
        f"{cached}"
    )
