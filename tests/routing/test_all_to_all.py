import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jctr
from jctr.routing import all_to_all, exchange, make_mesh
from jctr.routing.mesh import ROUTES, SHARDED

MESHES = [(1, 1), (1, 4), (4, 1), (2, 4), (4, 2), (3, 2), (2, 3)]


def on_each_device(mesh, function, *arrays):
    """Runs `function` on `arrays[d]` at each device d, and stacks what it returns."""

    def body(*own):
        return jax.tree.map(lambda x: x[None], function(*jax.tree.map(lambda x: x[0], own)))

    run = jax.jit(jax.shard_map(body, mesh=mesh, in_specs=SHARDED, out_specs=SHARDED))
    return jax.device_get(run(*arrays))


def numbered(devices, items, dtype):
    """Blocks `[sender, owner, item]` whose values are distinct, non-zero and exact in bfloat16."""
    return np.arange(1, devices**2 * items + 1).reshape(devices, devices, items).astype(dtype)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("nodes", "local"), MESHES)
def test_an_exchange_is_the_block_transpose_and_its_own_inverse_and_vjp(nodes, local, route):
    blocks = [numbered(nodes * local, 3, dtype) for dtype in (np.float32, jnp.bfloat16, np.uint32)]
    blocks[2] = ~blocks[2]  # too large to survive a trip through a float

    def send(arrays):
        return [exchange(array, route=route) for array in arrays]

    def run(arrays):
        floats = arrays[:2]
        (pulled_back,) = jax.vjp(send, floats)[1]([-array for array in floats])
        once = send(arrays)
        return once, send(once), pulled_back

    once, twice, pulled_back = on_each_device(make_mesh(nodes, local), run, blocks)

    transposed = [array.swapaxes(0, 1) for array in blocks]
    wanted = [*transposed, *blocks, *(-array for array in transposed[:2])]
    for got, want in zip([*once, *twice, *pulled_back], wanted, strict=True):
        assert got.dtype == want.dtype
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("route", ["auto", *ROUTES])
@pytest.mark.parametrize("block", [(), (2, 3), (0,)])
def test_blocks_may_have_any_shape(block, route):
    blocks = np.random.default_rng(0).random((6, 6, *block)) < 0.5
    got = on_each_device(make_mesh(3, 2), lambda x: exchange(x, route=route), blocks)
    np.testing.assert_array_equal(got, blocks.swapaxes(0, 1), strict=True)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("nodes", "local"), [(1, 4), (4, 1), (2, 4), (3, 2)])
def test_a_relay_may_merge_its_blocks_between_the_legs(nodes, local, route):
    devices, senders = nodes * local, 1 if route == "flat" else local
    blocks = numbered(devices, 2, np.int32)

    def run(own):
        held = all_to_all.to_relay(own, route)
        merged = held.sum(axis=1)
        arrived = all_to_all.to_owner(merged, route)
        returned = all_to_all.from_relay(held, route), all_to_all.from_owner(arrived, route)
        return all_to_all.owners_served(route), held, arrived, returned

    owners, held, arrived, returned = on_each_device(make_mesh(nodes, local), run, blocks)

    by_group = blocks.reshape(-1, senders, devices, 2)
    for relay in range(devices):
        real = owners[relay] < devices
        want = by_group[relay // senders][:, owners[relay][real]].swapaxes(0, 1)
        np.testing.assert_array_equal(held[relay][real], want)
        assert not held[relay][~real].any()
    for served in owners.reshape(len(by_group), -1):
        assert sorted(served[served < devices]) == list(range(devices))
    np.testing.assert_array_equal(arrived, by_group.sum(axis=1).swapaxes(0, 1))
    np.testing.assert_array_equal(returned[0], blocks)
    np.testing.assert_array_equal(returned[1], held.sum(axis=2))


@pytest.mark.parametrize("shape", [(4,), (4, 3, 4)])
def test_there_must_be_a_block_for_each_device(shape):
    with pytest.raises(jctr.Error, match="a first axis of 4"):
        on_each_device(make_mesh(2, 2), exchange, np.zeros(shape))


def test_an_exchange_outside_shard_map_says_where_it_belongs():
    with pytest.raises(jctr.Error, match=r"inside jax\.shard_map"):
        exchange(jnp.zeros(8))


def test_a_misspelt_route_gets_a_suggestion():
    with pytest.raises(jctr.Error, match="Did you mean 'three_hop'"):
        on_each_device(make_mesh(1, 1), lambda x: exchange(x, route="three-hop"), np.zeros((1, 1)))
