"""From a config and its encoding to a `Spec`: the tables, their places and the arithmetic."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax

from jctr._util.console import note
from jctr.analysis import arithmetic
from jctr.api.plan.tables import key_spaces, paces, table_settings, table_specs
from jctr.config import Config
from jctr.data.features import pretrained
from jctr.data.features.encoding import Encoding
from jctr.data.features.schema import Schema
from jctr.data.loader.dataset import Dataset
from jctr.embedding.capacity import sized
from jctr.embedding.dynamic.directory import make_directories
from jctr.embedding.layout import Layout, TableSpec, stack_tables
from jctr.errors import Error
from jctr.kernels import launch
from jctr.models.graph.model import Graph
from jctr.models.inputs import Projection
from jctr.models.sequences import Sequence
from jctr.routing.all_to_all import choose_route
from jctr.routing.mesh import make_mesh
from jctr.training.devices import memory
from jctr.training.heads import Head
from jctr.training.state import Prior, Spec
from jctr.training.storage import snapshot


def with_first_rows(spec: Spec, config: Config, encoding: Encoding) -> Spec:
    files = pretrained.paths(config.features).items()
    readers = ((n, functools.partial(pretrained.rows, path, encoding, n)) for n, path in files)
    return dataclasses.replace(spec, first_rows=tuple(readers))


def with_precision(config: Config) -> Config:
    """`config` with the arithmetic that the process's default and the device give it written in."""
    resolved = config.precision.resolved(launch.cuda_capability(jax.devices()[0]))
    return config.model_copy(update={"precision": resolved})


def make_spec(config: Config, schema: Schema, model: nn.Module, **own: Any) -> Spec:
    """A spec whose exchange buffers are yet to be sized. `own` may hold a loss or an optimizer."""
    return _fitted(_as_stated(config, schema, model, **own), config)


def scoring_spec(config: Config, schema: Schema, model: nn.Module) -> Spec:
    return _fitted(snapshot.for_scoring(_as_stated(config, schema, model)), config)


def _fitted(spec: Spec, config: Config) -> Spec:
    """With the tables whose placement is `auto` on the host, if only that makes the model fit."""
    layout, settings, samples = spec.layout, table_settings(config), int(config.train.batch_size)
    tables = [placed.table for stack in layout.stacks for placed in stack.placed]
    kept = {table.name: reason for table in tables if (reason := _why_not_on_host(table))}
    for table in (table for table in layout.on_host if table.name in kept):
        raise Error(
            f"Table {table.name!r} can't have `placement: host`, since {kept[table.name]}. Give it "
            "another placement."
        )
    if not tables or memory.needs(spec, samples).met:
        return spec
    movable = {name for name, own in settings.items() if own.placement == "auto"} - kept.keys()
    tables = [dataclasses.replace(t, placement="host") if t.name in movable else t for t in tables]
    stacks = stack_tables(tables, layout.stacks[0].first_list, *layout.mesh.devices.shape)
    moved = dataclasses.replace(spec, layout=dataclasses.replace(layout, stacks=stacks))
    return moved if memory.needs(moved, samples).met else spec


def _why_not_on_host(table: TableSpec) -> str | None:
    reasons = {
        "it is dynamic": table.dynamic,
        "its optimizer updates all rows at every step": table.optimizer.update == "all",
        "this job has several processes": jax.process_count() > 1,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _as_stated(config: Config, schema: Schema, model: nn.Module, **own: Any) -> Spec:
    mesh = make_mesh(config.mesh.nodes, config.mesh.local)
    capability = launch.cuda_capability(mesh.devices.flat[0])
    for_kernels = capability if config.train.kernels else None
    if for_kernels is not None and (obstacle := launch.obstacle(for_kernels)):
        note(f"Using XLA in place of the faster Triton kernels: {obstacle}.")
        for_kernels = None
    precision = config.precision.resolved(capability)
    first_list = len(schema.slots) - len(schema.fields_of("list"))
    spaces = {space.name: space for space in key_spaces(config, schema)}
    tables = [
        dataclasses.replace(
            table,
            dim=table.dim * config.ensemble,
            decays=table.decays and table.optimizer.can_decay,
        )
        for table in table_specs(config, schema, model, spaces)
    ]
    counted = any(space.min_count > 1 for space in spaces.values())
    layout = Layout(
        stacks=stack_tables(tables, first_list, *mesh.devices.shape),
        mesh=mesh,
        route=choose_route(config.mesh.route, *mesh.devices.shape),
        kernel_capability=for_kernels,
        dtype=precision.compute,
        directories=make_directories(list(spaces.values()), mesh.size),
        sketch_size=config.embedding.sketch_size if counted else 0,
    )
    given = {name: value for name, value in own.items() if value is not None}
    if isinstance(model, Graph):
        given = {"loss": model.loss.per_row, "penalty": model.penalty} | given
    spec = Spec(
        model=model,
        layout=layout,
        fields=tuple(field.name for field in schema.fields),
        heads=tuple(_heads(schema)),
        sequences=tuple(_sequences(schema)),
        members=config.ensemble,
        projections=() if isinstance(model, Graph) else tuple(_projections(config, schema)),
        dense_inputs=len(schema.dense_names),
        optimizer=config.optimizer,
        precision=precision,
        loss_scale=precision.loss_scale,
        logit_offset=math.log(config.data.negative_sampling),
        prior=None if isinstance(model, Graph) else _prior(config, schema),
        # Processes that timed for themselves could end up with different programs.
        algorithm_search=config.train.algorithm_search and jax.process_count() == 1,
        **given,
    )
    try:
        hash(spec)
    except TypeError:
        raise Error(
            f"{type(model).__name__} has a field that can't be hashed, which compiling needs. "
            "Use tuples in place of lists."
        ) from None
    arithmetic.check_layers(spec)
    return spec


def sized_for(spec: Spec, data: Dataset, split: str) -> Spec:
    """`spec` with exchange buffers that suit the batches of a split."""
    layout = spec.layout
    shards = [stack.shards for stack in layout.stacks] + [d.shards for d in layout.directories]
    if max(shards, default=1) == 1 or not data.rows(split):
        return spec
    whole = dataclasses.replace(data, devices=1, own_devices=range(1))
    return dataclasses.replace(spec, layout=sized(layout, whole.fullest_batch(split)))


def _heads(schema: Schema) -> Iterator[Head]:
    for at, target in enumerate(schema.labels):
        head = Head(target.name, target.scale if target.regression else None, target.weight)
        if target.given is not None:
            assert schema.totals
            own, given = schema.totals.labels[at], schema.label_place(target.given)
            answered = own.known / own.asked if own.known else 1.0
            head = dataclasses.replace(head, given=given, answered=answered)
        yield head


def _sequences(schema: Schema) -> Iterator[Sequence]:
    for field in schema.fields_of("sequence"):
        own = field.model_dump(include={"name", "pooling", "length", "candidate"})
        yield Sequence(**own, along=tuple(other.name for other in schema.along(field)))


def _projections(config: Config, schema: Schema) -> Iterator[Projection]:
    by_table, start = table_settings(config), sum(number.dense for number in schema.numbers)
    for table in (table for table in schema.tables if table.pretrained):
        fields = tuple((f.name, f.length) for f in schema.fields if f.table == table.name)
        own: Any = table.pretrained
        yield Projection(name=table.name, dim=by_table[table.name].dim, fields=fields, **dict(own))
    for vector in schema.vectors:
        dim, width = by_table.get(vector.name, config.embedding).dim, len(vector.shift)
        yield Projection(name=vector.name, width=width, dim=dim, start=start)
        start += width


def _prior(config: Config, schema: Schema) -> Prior | None:
    if (totals := schema.totals) is None:
        return None
    share = min(int(config.train.batch_size) / totals.rows, 1)
    bases = tuple(itertools.starmap(totals.base, enumerate(schema.labels)))
    base = bases if len(bases) > 1 else bases[0]
    return Prior(base, totals.weight * share or 1.0, share, *paces(config))
