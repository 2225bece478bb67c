"""From a config and its encoding to a `Spec`: the tables, their places and the arithmetic."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import flax.linen as nn
import jax

from jctr._util.console import note, warn
from jctr.analysis import arithmetic
from jctr.config import Config, EmbeddingConfig
from jctr.data.features import pretrained, profile
from jctr.data.features.columns import labels
from jctr.data.features.config import USUAL_MIN_COUNT
from jctr.data.features.encoding import Encoding
from jctr.data.features.fitting import fit_encoding
from jctr.data.features.schema import Pretrained, Schema
from jctr.data.io.cells import Column
from jctr.data.io.source import Source
from jctr.data.loader.dataset import Dataset
from jctr.embedding.capacity import sized
from jctr.embedding.dynamic.directory import DEFAULT_MAX_ROWS, MAX_LOAD, KeySpace, make_directories
from jctr.embedding.layout import Layout, TableSpec, stack_tables
from jctr.embedding.optimizers import SparseOptimizer
from jctr.errors import Error
from jctr.kernels import launch
from jctr.models.graph.model import Graph
from jctr.models.inputs import Projection
from jctr.models.sequences import Sequence
from jctr.routing.all_to_all import choose_route
from jctr.routing.mesh import make_mesh
from jctr.training.devices import memory
from jctr.training.heads import Head
from jctr.training.optimizer import OptimizerConfig
from jctr.training.state import Prior, Spec
from jctr.training.storage import snapshot

_OPTAX_NAMES = {
    "b1": "beta1",
    "b2": "beta2",
    "eps": "epsilon",
    "momentum": "momentum",
    "initial_accumulator_value": "initial_accumulator",
}


def table_settings(config: Config) -> dict[str, EmbeddingConfig]:
    """By table: `embedding`, overridden by what its columns say."""
    features, stated = config.features, dict[str, dict[str, Any]]()
    for column in features.categorical or ():
        own = stated.setdefault(column.table_name, {})
        for key, value in column.overrides.items():
            if own.setdefault(key, value) != value:
                raise Error(
                    f"The columns that share table {column.table_name!r} disagree on `{key}`. "
                    "Give it once."
                )
    for cross in features.crosses:
        # A cross's key is a hash, which can't be a row number.
        ids = cross.overrides.get("ids", config.embedding.ids)
        stated[cross.name] = cross.overrides | {"ids": "vocabulary" if ids == "identity" else ids}
    for number in (column for column in features.dense or () if column.bucketed):
        if number.name in stated:
            raise Error(f"{number.name!r} names a table and a bucketed column. Rename the table.")
        stated[number.name] = number.overrides
    for name in features.time_fields:
        stated[name] = {"ids": "vocabulary", "rows": None}
    for name in pretrained.paths(features):
        if stated[name].setdefault("ids", "vocabulary") != "vocabulary":
            raise Error(f"Table {name!r} is pretrained, so it needs `ids: vocabulary`. Set that.")
    return {name: config.embedding.model_copy(update=own) for name, own in stated.items()}


def fit(
    config: Config, train: Source, columns: Mapping[str, Column], earlier: Encoding | None = None
) -> Encoding:
    # A graph's weights alone must give its scores, as in HugeCTR.
    running = labels.RunningTotals(config.features, config.data.negative_sampling)
    totals = None if config.model.name == "graph" else running
    encoding = fit_encoding(
        train, config.features, columns, table_settings(config), earlier, totals
    )
    stated = {column.name: column.max_length for column in config.features.categorical or ()}
    for field in (own for own in encoding.schema.fields_of("sequence") if own.leader is None):
        if field.longest == 1:
            warn(
                f"column {field.name!r} is a sequence, but no row has more than one id in it. If "
                "its cells hold several, give it their `separator`."
            )
        elif stated[field.name] is None or (field.longest or 0) > field.length:
            note(
                f"Column {field.name!r} has lists of up to {field.longest:,} ids. In training and "
                f"scoring, a list is cut to its last {field.length:,}; `max_length` changes that."
            )
    if totals is None:
        return encoding
    sums, before = totals.of(train), earlier.schema.labels if earlier else ()
    found = {
        "totals": sums,
        "labels": labels.with_scales(encoding.schema.labels, sums, before),
        "profile": profile.fit(encoding, train),
    }
    return encoding.changed(schema=encoding.schema.model_copy(update=found))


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
    spaces = {space.name: space for space in _key_spaces(config, schema)}
    tables = [
        dataclasses.replace(
            table,
            dim=table.dim * config.ensemble,
            decays=table.decays and table.optimizer.can_decay,
        )
        for table in _tables(config, schema, model, spaces)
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


def _paces(config: Config) -> tuple[float, float]:
    """The decay, and the factor on the tables' rates."""
    decay, scale = config.embedding.decay, config.embedding.rate_scale
    return 0 if decay == "auto" else decay, 1 if scale == "auto" else scale


def _prior(config: Config, schema: Schema) -> Prior | None:
    if (totals := schema.totals) is None:
        return None
    share = min(int(config.train.batch_size) / totals.rows, 1)
    bases = tuple(itertools.starmap(totals.base, enumerate(schema.labels)))
    base = bases if len(bases) > 1 else bases[0]
    return Prior(base, totals.weight * share or 1.0, share, *_paces(config))


def _key_spaces(config: Config, schema: Schema) -> Iterator[KeySpace]:
    listed = {column.name: at for at, column in enumerate(config.features.categorical or ())}
    by_table = table_settings(config)
    for table in (table for table in schema.tables if table.ids == "dynamic"):
        settings = by_table[table.name]
        own = [(at, field) for at, field in enumerate(schema.slots) if field.table == table.name]
        own.sort(key=lambda slot: listed.get(slot[1].name, 0))
        space = KeySpace(
            name=table.name,
            rare_rows=tuple((at, f.missing_row + 1) for at, f in own),
            reserved=table.rows,
            min_count=USUAL_MIN_COUNT if settings.min_count == "auto" else settings.min_count,
            eviction=settings.eviction,
            max_ids=settings.rows or DEFAULT_MAX_ROWS,
        )
        yield space.with_room(settings.initial_rows or int(config.train.batch_size) / MAX_LOAD)


def _tables(
    config: Config, schema: Schema, model: nn.Module, spaces: Mapping[str, KeySpace]
) -> Iterator[TableSpec]:
    by_table, linear = table_settings(config), config.embedding.first_order
    first_order = getattr(model, "first_order", False)
    scales = (
        config.embedding.accumulator_scale or 1,
        float(config.embedding.step_scale) if first_order else 1,
    )
    decays = _paces(config)[0] > 0 and schema.totals is not None
    for keys in schema.tables:
        settings = by_table[keys.name]
        readers = {at: field for at, field in enumerate(schema.slots) if field.table == keys.name}
        table = TableSpec(
            name=keys.name,
            rows=keys.rows + (spaces[keys.name].slots if keys.name in spaces else 0),
            dim=settings.dim,
            dtype=settings.dtype,
            fields=tuple(readers),
            optimizer=settings.optimizer or _following(config.optimizer),
            l2=settings.l2,
            init_scale=settings.init_scale,
            placement=settings.placement,
            cache_rows=settings.cache_rows,
            decays=decays and not keys.pretrained,
            dynamic=keys.name in spaces,
            counted=keys.ids == "vocabulary",
        )
        crossed = all(field.kind == "cross" for field in readers.values())
        optimizer = table.optimizer.with_defaults(*scales, for_vectors=True)
        if keys.pretrained:
            frozen = any(
                c.frozen and c.table_name == keys.name for c in config.features.categorical or ()
            )
            yield _pretrained(table, optimizer, keys.pretrained, frozen=frozen)
        elif not crossed or getattr(model, "embed_crosses", True):
            yield dataclasses.replace(table, optimizer=optimizer)
        if first_order:
            yield dataclasses.replace(
                table,
                role="first_order",
                dim=len(schema.labels),
                dtype="float32",
                optimizer=(linear.optimizer or table.optimizer).with_defaults(
                    *scales, for_vectors=False
                ),
                l2=table.l2 if linear.l2 is None else linear.l2,
                init_scale=0.0,
            )


def _pretrained(
    table: TableSpec, usual: SparseOptimizer, vectors: Pretrained, *, frozen: bool
) -> TableSpec:
    """Adagrad's defaults are made to move the vectors as they would if their size were 1."""
    own, size = table.optimizer, vectors.scale
    if frozen:
        usual = SparseOptimizer(name="sgd", learning_rate=0)
        table = dataclasses.replace(table, l2=0)
    elif own.name == "adagrad" and own.learning_rate is None and own.initial_accumulator is None:
        scaled = {"learning_rate": usual.rate * size, "initial_accumulator": usual.start / size**2}
        usual = usual.model_copy(update=scaled)
    init_scale = table.init_scale * size
    return dataclasses.replace(table, dim=vectors.width, optimizer=usual, init_scale=init_scale)


def _following(dense: OptimizerConfig) -> SparseOptimizer:
    """The sparse form of the dense optimizer."""
    extra: Mapping[str, Any] = dense.model_extra or {}
    if (
        dense.name not in ("sgd", "momentum", "nesterov", "adagrad", "adam")
        or extra.keys() - _OPTAX_NAMES.keys()
    ):
        raise Error(
            f"With embedding.optimizer null the tables follow `optimizer`, but this {dense.name} "
            "has no sparse form. Name one, as in embedding.optimizer=adagrad."
        )
    options = {_OPTAX_NAMES[key]: value for key, value in extra.items()}
    name = "momentum" if dense.name == "sgd" and options.get("momentum") else dense.name
    return SparseOptimizer.model_validate(
        {
            "name": name,
            "learning_rate": dense.learning_rate,
            "convention": dense.convention,
            **options,
        }
    )
