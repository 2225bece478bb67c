"""Lookup and update by themselves, on any mesh, against NumPy."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jctr
from jctr.data.batch import Batch, Lists, cut_lists
from jctr.embedding import store, tables
from jctr.embedding.layout import Layout, TableSpec, stack_tables
from jctr.embedding.lookup import lookup, update
from jctr.embedding.optimizers import SparseOptimizer
from jctr.routing import make_mesh

SGD = SparseOptimizer(name="sgd", learning_rate=1)


def layout_of(shape, sizes, *, lists=0, route="flat", room=(64, 64), **table):
    """A table of width 2 for each field. The last `lists` fields are lists."""
    table = {"optimizer": SGD, "placement": "rows", "init_scale": 1.0} | table
    described = [
        TableSpec(name=str(n), rows=rows, dim=2, fields=(n,), **table)
        for n, rows in enumerate(sizes)
    ]
    stacks = stack_tables(described, len(sizes) - lists, *shape)
    stacks = tuple(dataclasses.replace(stack, capacities=room) for stack in stacks)
    return Layout(stacks=stacks, mesh=make_mesh(*shape), route=route)


def created(layout):
    return jax.jit(tables.init, static_argnums=0)(layout, jax.random.key(0))


def weights(layout, arrays):
    found = store.read(layout, arrays, "all")
    return [np.asarray(found[name]) for name in sorted(found) if name[3] == "weights"]


@functools.partial(jax.jit, static_argnums=0)
def step(layout, arrays, keys, lists, d_rows):
    (rows,), trace = lookup(layout, arrays, Batch(keys, None, None, None, lists))
    new = update(layout, arrays, trace, (d_rows,), step=jnp.int32(1), rate_scale=jnp.float32(1))
    return rows, new, trace.extra_rounds


@pytest.mark.parametrize(
    ("shape", "route", "placement", "room"),
    [
        ((1, 1), "flat", "rows", (64, 64)),
        ((1, 2), "flat", "replicated", (64, 64)),
        ((1, 4), "flat", "rows", (64, 64)),
        ((2, 2), "rail", "table", (2, 3)),
        ((3, 2), "three_hop", "rows", (2, 2)),
    ],
)
def test_one_sgd_step_with_repeated_ids_equals_numpy(shape, route, placement, room):
    rng, sizes, batch = np.random.default_rng(0), [41, 3, 29], 24
    layout = layout_of(shape, sizes, lists=1, route=route, room=room, placement=placement)
    keys = np.stack([rng.integers(-1, size, batch) for size in sizes[:2]], axis=1)
    bounds = np.cumsum([0, *rng.integers(0, 5, batch)])
    ids, factors = rng.integers(0, sizes[2], bounds[-1]), rng.random(bounds[-1], np.float32)
    offsets = np.stack([bounds[:-1], bounds[1:]], axis=1)
    lists = cut_lists(Lists(ids, factors, offsets), layout.mesh.size, 64)
    d_rows, arrays = rng.normal(size=(batch, 3, 2)).astype(np.float32), created(layout)

    rows, new, extra_rounds = step(layout, arrays, keys, lists, d_rows)

    before = weights(layout, arrays)
    want_rows, want = np.zeros((batch, 3, 2)), [table.astype(float) for table in before]
    entries = [(sample, field, key, 1) for (sample, field), key in np.ndenumerate(keys) if key >= 0]
    entries += [
        (n, 2, ids[at], factors[at]) for n, span in enumerate(offsets) for at in range(*span)
    ]
    for sample, field, key, factor in entries:
        want_rows[sample, field] += factor * before[field][key]
        want[field][key] -= factor * d_rows[sample, field]
    np.testing.assert_allclose(rows, want_rows, atol=1e-6)
    np.testing.assert_allclose(np.vstack(weights(layout, new)), np.vstack(want), atol=1e-5)
    assert (extra_rounds > 0) == (room[0] < 64)


def test_a_mean_over_two_shards_is_the_mean_beside_a_sum():
    layout = layout_of((1, 2), [4, 4], lists=2)
    arrays = jax.tree.map(lambda array: jnp.full_like(array, 2), created(layout))
    ids, factors = np.array([0, 1, 2, 3] * 2), np.array([0.5, 0.5, 1, 1] * 2, np.float32)
    lists = Lists(ids, factors, np.array([[0, 2, 4]] * 2))
    rows, *_ = step(layout, arrays, np.zeros((2, 0), int), lists, np.zeros((2, 2, 2), np.float32))
    np.testing.assert_array_equal(rows[..., 0], [[2, 4], [2, 4]])


@pytest.mark.parametrize("placement", ["rows", "replicated"])
@pytest.mark.parametrize("rows", [4, 400])  # a replicated table is summed densely only if small
def test_adam_updates_a_row_once_from_the_sum_over_devices(placement, rows):
    adam = SparseOptimizer(name="adam", learning_rate=0.1)
    layout = layout_of((1, 2), [rows], optimizer=adam, placement=placement, room=(1, 1))
    keys, arrays = np.array([0, 1, 1, 3, 3, 0, 1, 2, 2, 3])[:, None], created(layout)
    _, new, _ = step(layout, arrays, keys, None, np.ones((10, 1, 2), np.float32))
    moved = weights(layout, arrays)[0] - weights(layout, new)[0]
    np.testing.assert_allclose(moved[:4], 0.1, rtol=1e-5)
    assert not moved[4:].any()
    mean = np.asarray(store.read(layout, new, "all")["tables", "embedding", "0", "mean"])
    np.testing.assert_allclose(mean[:4, 0], [0.2, 0.3, 0.2, 0.3], rtol=1e-5)


def test_one_uneven_table_a_device_with_every_id_used():
    sizes = [100_000, 3, 3, 3]
    layout = layout_of((1, 4), sizes, placement="table", room=(8192, 8192))
    assert sorted(placed.device for placed in layout.stacks[0].placed) == [0, 1, 2, 3]
    keys, arrays = np.arange(100_000)[:, None] % sizes, created(layout)
    rows, new, _ = step(layout, arrays, keys, None, np.ones((100_000, 4, 2), np.float32))
    for field, (old, now) in enumerate(
        zip(weights(layout, arrays), weights(layout, new), strict=True)
    ):
        np.testing.assert_array_equal(rows[:, field], old[keys[:, field]])
        np.testing.assert_allclose(now, old - np.bincount(keys[:, field])[:, None], rtol=1e-6)


def test_first_values_are_uniform_and_the_same_on_every_mesh(monkeypatch):
    monkeypatch.setattr("jctr.checkpoint.rows.CHUNK_BYTES", 8000)
    sizes = [4091, 3, 4091]
    one = layout_of((1, 1), sizes)
    want = weights(one, created(one))
    for layout in layout_of((2, 2), sizes), layout_of((1, 3), sizes, placement="table"):
        for arrays in (
            created(layout),
            store.write(layout, store.zeros(layout), store.read(one, created(one), "own")),
        ):
            np.testing.assert_array_equal(np.vstack(weights(layout, arrays)), np.vstack(want))
            assert arrays[0]["weights"].addressable_shards[0].data.shape[0] <= 4091
    columns = np.hstack([want[0], want[2], np.roll(want[0], 1, axis=0)]).T
    assert np.abs(np.corrcoef(columns) - np.eye(6)).max() < 0.06
    np.testing.assert_allclose(np.quantile(columns, [0, 0.25, 0.5, 1]), [-1, -0.5, 0, 1], atol=0.03)


def test_the_planner_replicates_only_small_tables():
    def shards(rows, nodes, local):
        table = TableSpec(name="t", rows=rows, dim=2, fields=(0,), optimizer=SGD)
        return stack_tables([table], 1, nodes, local)[0].shards

    assert [shards(900, 2, 8), shards(5000, 2, 8), shards(5000, 1, 8), shards(10**6, 1, 8)] == [
        1,
        16,
        1,
        8,
    ]


def test_tables_past_int32_addresses_are_split_or_refused():
    big = [TableSpec(name=str(n), rows=2**30, dim=2, fields=(n,), optimizer=SGD) for n in range(3)]
    assert [s.shards * s.shard_rows for s in stack_tables(big, 3, 2, 4)] == [2**30] * 3
    with pytest.raises(jctr.Error, match="placement: rows"):
        stack_tables([dataclasses.replace(big[0], placement="table")], 1, 2, 4)
