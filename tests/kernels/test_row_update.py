import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jctr.embedding.optimizers import Decaying, SparseOptimizer, rule
from jctr.kernels import gather, interaction, row_update

ROWS = 300


def skewed_gradients(entries, dim, dtype, weighted):
    """Rows that come once, rows that fill thousands of entries, and padding; and their sums."""
    rng = np.random.default_rng(entries)
    rows = np.minimum(rng.zipf(1.4, entries), ROWS + 1) - 1
    rows = np.where(rows == ROWS, -1, rows).astype(np.int32)
    rows[0] = ROWS - 1
    values = jnp.asarray(rng.normal(size=(entries // 2 + 1, dim)), dtype)
    sources = rng.integers(0, len(values), entries).astype(np.int32)
    weights = rng.normal(size=entries).astype(np.float32) if weighted else np.ones(entries)
    sums = np.zeros((ROWS + 1, dim))
    np.add.at(sums, rows, np.asarray(values, float)[sources] * weights[:, None])
    ordered, order = map(np.asarray, row_update.sort_rows(jnp.asarray(rows)))
    gradients = row_update.Gradients(
        ordered, sources[order], weights[order] if weighted else None, values
    )
    return gradients, sums[:ROWS]


@pytest.mark.parametrize(
    ("entries", "dim", "dtype", "weighted"),
    [
        (1, 1, "float32", False),
        (64, 17, "float32", True),
        (9001, 128, "bfloat16", False),
        (9001, 1, "float32", False),
        (777, 300, "bfloat16", True),
    ],
)
def test_sums_match_numpy(capability, entries, dim, dtype, weighted):
    gradients, want = skewed_gradients(entries, dim, dtype, weighted)
    got = jax.jit(functools.partial(row_update.sum_rows, count=ROWS, capability=capability))(
        gradients
    )
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * np.abs(want).max())


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "entries", "dim", "dtype", "weighted"),
    [
        ("sgd", 9001, 128, "bfloat16", False),
        ("sgd", 33, 5, "float32", True),
        ("adagrad", 9001, 16, "bfloat16", True),
        ("adagrad", 9001, 1, "float32", False),
        ("adam", 9001, 130, "float32", False),
        ("ftrl", 999, 1, "float32", False),
        ("rowwise_adagrad", 999, 24, "bfloat16", False),
    ],
)
def test_update_matches_the_twin_and_repeats_exactly(gpu, name, entries, dim, dtype, weighted):
    gradients, _ = skewed_gradients(entries, dim, dtype, weighted)
    config, rng = SparseOptimizer(name=name, learning_rate=0.1), np.random.default_rng(0)
    arrays = [
        rng.uniform(0.5, 1, (ROWS, w)).astype(np.float32) for w in config.widths(dim).values()
    ]

    @functools.partial(jax.jit, static_argnums=2)
    def updated(arrays, gradients, capability):
        step = rule(config, 0.01, jnp.int32(3), jnp.float32(0.5))
        return row_update.update_rows(arrays, gradients, step, capability=capability)

    untouched = np.setdiff1d(np.arange(ROWS), gradients.rows)
    results = (updated(arrays, gradients, capability) for capability in (gpu, gpu, None))
    for before, got, again, twin in zip(arrays, *results, strict=True):
        np.testing.assert_allclose(got, twin, rtol=2e-4, atol=2e-5)
        np.testing.assert_array_equal(got, again)
        np.testing.assert_array_equal(np.asarray(got)[untouched], before[untouched])
        assert (got != before).any()


@pytest.mark.parametrize(("entries", "dim"), [(999, 1), (999, 16), (200_001, 16)])
def test_a_row_decays_by_the_steps_since_it_was_read(capability, entries, dim):
    gradients, sums = skewed_gradients(entries, dim, "float32", False)
    rng, config = np.random.default_rng(0), SparseOptimizer(learning_rate=0.1)
    weights, squares = rng.uniform(0.5, 1, (2, ROWS, dim)).astype(np.float32)
    last = np.repeat(rng.integers(0, 20, (ROWS, 1)) * 50, dim, axis=1).astype(np.float32)

    @jax.jit
    def updated(arrays, gradients):
        step = rule(
            config, 0, jnp.int32(960), jnp.float32(1), Decaying(jnp.float32(2), jnp.float32(1e-3))
        )
        return row_update.update_rows(arrays, gradients, step, capability=capability)

    epochs = np.where(last > 0, np.maximum((960 - last) / 1000 - 0.02, 0), 0)
    want = weights * np.exp(-2 * epochs) - 0.1 * sums / np.sqrt(squares + sums**2 + 1e-6)
    read = np.isin(np.arange(ROWS), gradients.rows)[:, None]
    got, _, stamps = updated([weights, squares, last], gradients)
    np.testing.assert_allclose(got, np.where(read, want, weights), atol=1e-4)
    np.testing.assert_array_equal(stamps, np.where(read, 960, last))


@pytest.mark.gpu
@pytest.mark.parametrize("twin", [False, True])
def test_the_last_row_of_a_table_past_two_to_the_31_elements(gpu, twin):
    rows, dim, capability = 2**24 + 3, 128, None if twin else gpu
    last = jnp.full(40, rows - 1, jnp.int32)

    @functools.partial(jax.jit, donate_argnums=0)
    def step(table):
        sgd = rule(SparseOptimizer(name="sgd", learning_rate=1), 0, jnp.int32(1), jnp.float32(1))
        gradients = row_update.grouped(last, jnp.full((40, dim), -0.05))
        return row_update.update_rows([table], gradients, sgd, capability=capability)[0]

    @jax.jit
    def read(table):
        one = gather.take(table, last[None, :1])
        bag = gather.pool(
            table, last, None, jnp.array([[0, 40]]), dtype="float32", capability=capability
        )
        origin = interaction.Origin(table, last[None, :1])
        product = interaction.interact(jnp.ones((1, dim)), one, origin, capability=capability)[
            0, dim
        ]
        return one, bag, product, table.max(axis=1).sum()

    one, bag, product, total = read(step(jnp.zeros((rows, dim))))
    for got, want in [(one, 2), (bag, 80), (product, 2 * dim), (total, 2)]:
        np.testing.assert_allclose(got, want, rtol=1e-5)


@pytest.mark.parametrize("below", [9, 2**30 - 2, 2**31 - 1])
def test_sort_each_is_a_stable_sort_of_each_with_padding_last(below):
    rows = np.random.default_rng(0).choice([-1, 0, 3, below - 1], (4, 50)).astype(np.int32)
    want = np.argsort(rows.view(np.uint32), axis=1, kind="stable")
    places = np.arange(rows.size, dtype=np.int32).reshape(rows.shape) // 2
    ordered, order = jax.jit(row_update.sort_each, static_argnums=2)(rows, places, below)
    np.testing.assert_array_equal(order, np.take_along_axis(places, want, 1))
    np.testing.assert_array_equal(ordered, np.take_along_axis(rows, want, 1))
