"""Each table's settings, size and optimizer."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import flax.linen as nn

from jctr.config import Config, EmbeddingConfig
from jctr.data.features import pretrained
from jctr.data.features.config import USUAL_MIN_COUNT
from jctr.data.features.schema import Pretrained, Schema
from jctr.embedding.dynamic.directory import DEFAULT_MAX_ROWS, MAX_LOAD, KeySpace
from jctr.embedding.layout import TableSpec
from jctr.embedding.optimizers import SparseOptimizer
from jctr.errors import Error
from jctr.training.optimizer import OptimizerConfig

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


def paces(config: Config) -> tuple[float, float]:
    """The decay, and the factor on the tables' rates."""
    decay, scale = config.embedding.decay, config.embedding.rate_scale
    return 0 if decay == "auto" else decay, 1 if scale == "auto" else scale


def key_spaces(config: Config, schema: Schema) -> Iterator[KeySpace]:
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


def table_specs(
    config: Config, schema: Schema, model: nn.Module, spaces: Mapping[str, KeySpace]
) -> Iterator[TableSpec]:
    by_table, linear = table_settings(config), config.embedding.first_order
    first_order = getattr(model, "first_order", False)
    scales = (
        config.embedding.accumulator_scale or 1,
        float(config.embedding.step_scale) if first_order else 1,
    )
    decays = paces(config)[0] > 0 and schema.totals is not None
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
