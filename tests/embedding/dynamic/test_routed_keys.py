"""Keys that go to their owners, against one device that has them all."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

import jctr
from benchmarks import collectives
from jctr.embedding import capacity, traffic
from jctr.embedding.dynamic import admission
from jctr.training.storage import snapshot
from tests import helpers

admit = jax.jit(admission.admit, static_argnums=0)


def prepared(mesh, route, eviction, room=None, rows=256):
    """Three fields share a crowded table, and a small sketch makes ids collide."""
    rng, count = np.random.default_rng(0), 192 * 6
    table = helpers.clicks(count) | {"user": rng.zipf(1.1, count) % 900}
    table |= {"friend": rng.integers(0, 900, count)}
    shared = {"table": "people", "rows": rows, "initial_rows": rows, "eviction": eviction}
    columns = [{"name": "user"}, {"name": "friend"}, {"name": "tags", "separator": "|"}]
    config = helpers.config(
        features={"dense": [], "categorical": [*(c | shared for c in columns), "item"]},
        embedding={"ids": "dynamic", "min_count": 2, "sketch_size": 2048, "eviction": eviction},
        model={"name": "dcn", "hidden": [8]},
        train={"batch_size": 192, "shuffle": False},
        mesh={"nodes": mesh[0], "local": mesh[1], "route": route},
    )
    spec, data = jctr.prepare(config, train=table)
    layout = capacity.sized(spec.layout, data.fullest_batch("train"))
    if room:
        directories = tuple(dataclasses.replace(d, capacities=room) for d in layout.directories)
        layout = dataclasses.replace(layout, directories=directories)
    return dataclasses.replace(spec, layout=layout), data


@functools.cache
def admitted(*settings):
    """The last state, each step's turnover, and the rows that its single ids were given."""
    spec, data = prepared(*settings)
    state, steps = jctr.init(spec, jax.random.key(0)), []
    for step, batch in enumerate(data.batches("train"), 1):
        ids, tables, batch, turnover = jax.block_until_ready(
            admit(spec.layout, state.ids, state.tables, batch, np.int32(step))
        )
        state = dataclasses.replace(state, ids=ids, tables=tables)
        steps.append((turnover, batch.keys))
    return snapshot.take(spec, state), *map(np.array, zip(*steps, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mesh", "route", "eviction", "room"),
    helpers.sampled(
        USUAL := ((3, 2), "three_hop", "lfu", (8, 8)),
        *(
            (mesh, route, eviction, room)
            for mesh, route in [((2, 4), "rail"), ((2, 2), "flat"), ((1, 3), "rail")]
            for eviction, room in [("lru", (8, 8)), ("lfu", None)]
        ),
        usual=[USUAL],
    ),
)
def test_any_route_in_any_number_of_rounds_admits_as_one_device_does(mesh, route, eviction, room):
    got, want = admitted(mesh, route, eviction, room), admitted((1, 1), "flat", eviction)
    assert want[1][:, 2].sum() > 0
    helpers.assert_same_arrays(got[0], want[0])
    np.testing.assert_array_equal(got[1], want[1])
    np.testing.assert_array_equal(got[2], want[2])


def compiled(*settings, **options):
    spec, data = prepared(*settings, **options)
    state, batch = jctr.init.eval_shape(spec, jax.random.key(0)), data.fullest_batch("train")
    in_place = jax.jit(admission.admit, static_argnums=0, donate_argnums=(1, 2))
    return (
        spec.layout,
        batch,
        in_place.lower(spec.layout, state.ids, state.tables, batch, 1).compile(),
    )


@pytest.mark.parametrize(
    ("route", "eviction"),
    helpers.sampled(
        ("rail", "lru"), ("flat", "lfu"), ("three_hop", "lfu"), usual=[("rail", "lru")]
    ),
)
def test_reported_bytes_are_the_compiled_ones_and_no_table_is_copied(route, eviction):
    layout, batch, program = compiled((2, 2), route, eviction, rows=1 << 24)
    sent = [
        m for m in collectives.messages(program.as_text(), 2, 2) if m.collective != "all-reduce"
    ]
    reported = traffic.bytes_by_hop(layout, batch)
    crossing = sum(m.size for m in sent if m.source // 2 != m.dest // 2)
    assert reported["dynamic ids, network"] == crossing > 0
    assert reported["dynamic ids, local"] == sum(m.size for m in sent) - crossing
    assert program.memory_analysis().temp_size_in_bytes < layout.key_spaces["people"].slots // 4
