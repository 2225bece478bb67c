import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jctr
from jctr import kv
from tests.kv.model import contents, listed

RNG = np.random.default_rng(0)
KEYS = np.concatenate([[0, -1, 5, 2**40 + 5], RNG.integers(-(2**63), 2**63, 96)])
ROWS = RNG.integers(-4, 5, (100, 3)).astype(np.float32)
SCORES = RNG.integers(0, 2**64, 100, np.uint64)
ENTRIES = {int(k): (tuple(v.tolist()), int(s)) for k, v, s in zip(KEYS, ROWS, SCORES, strict=True)}


@pytest.fixture(scope="module")
def table():
    empty = kv.create(capacity=256, dim=3, strategy="customized")
    return kv.insert_or_assign(empty, KEYS, ROWS, SCORES)[0]


@pytest.mark.parametrize(
    "predicate",
    [
        lambda key, value, score: (key & 1 == 1) & (value[2] < 1.0),
        lambda key, value, score: (key == 2**40 + 5) | (key < -(2**62)),
        lambda key, value, score: score > np.uint64(2**63 + 1),
        lambda key, value, score: (value @ value < 20) & (value.argmax() == 1),
        lambda key, value, score: (key == KEYS[:7]).any(),
    ],
)
def test_predicates_see_whole_keys_rows_and_scores(table, predicate):
    @jax.jit
    def scan(table):
        page = kv.export_batch_if_v2(table, predicate, 256, 0)
        return page, kv.size_if(table, predicate), *kv.erase_if_v2(table, predicate)

    page, count, after, erased = scan(table)

    chosen = {int(entry[0]) for entry in zip(KEYS, ROWS, SCORES, strict=True) if predicate(*entry)}
    assert 0 < len(chosen) < 100
    assert count == erased == kv.size_if(table, predicate) == len(chosen)
    assert listed(page) == {key: ENTRIES[key] for key in chosen}
    assert contents(after) == {key: ENTRIES[key] for key in ENTRIES.keys() - chosen}
    assert not jax.config.jax_enable_x64


def test_a_predicate_may_close_over_traced_parameters(table):
    @jax.jit
    def count(table, least, since):
        return kv.size_if(table, lambda _, row, score: (row[0] >= least) & (score > since.join()))

    for least, since in [(0.0, SCORES[3]), (2.0, SCORES[8])]:
        want = np.sum((ROWS[:, 0] >= least) & np.greater(SCORES, since))
        assert count(table, least, kv.keys(since)) == want


def test_vacant_slots_never_match(table):
    table, _ = kv.erase(table, KEYS[:30])
    assert kv.size_if(table, lambda *_: True) == 70
    assert kv.erase_if_v2(table, lambda key, *_: key == 0)[1] == 0
    assert kv.export_batch_if_v2(table, lambda key, *_: jnp.isin(key, KEYS[:30]), 256).count == 0


def test_the_older_forms_take_key_and_score(table):
    def predicate(key, score):
        return (key > 0) & (score < 2**62)

    want = {key: entry for key, entry in ENTRIES.items() if predicate(key, entry[1])}
    assert listed(kv.export_batch_if(table, predicate, 256, 0)) == want
    after, erased = kv.erase_if(table, predicate)
    assert erased == len(want) > 0
    assert contents(after).keys() == ENTRIES.keys() - want.keys()


@pytest.mark.parametrize("n", [100, 300])
def test_pages_hold_each_entry_once(table, n):
    export = jax.jit(kv.export_batch, static_argnums=1)
    pages = [export(table, n, offset) for offset in range(0, 700, n)]
    assert {len(page.keys) for page in pages} == {n}
    assert sorted(item for page in pages for item in listed(page).items()) == sorted(
        ENTRIES.items()
    )
    assert kv.export_batch(table, n, 2**40).count == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: kv.erase_if_v2(t, lambda key, score: key > 0), r"of \(key, value, score\)"),
        (lambda t: kv.erase_if(t, lambda key, value, score: key > 0), r"of \(key, score\)"),
        (lambda t: kv.size_if(t, None), "must be a function"),
        (lambda t: kv.erase_if_v2(t, lambda k, v, s: v > 0), r"bool of shape \(3,\)"),
        (lambda t: kv.erase_if_v2(t, lambda k, v, s: k & 1), "gave int64"),
        (lambda t: kv.erase_if_v2(t, lambda k, v, s: None), "gave None"),
        (lambda t: kv.size_if(t, lambda k, v, s: k > 0 and s > 0), "Use &"),
        (lambda t: kv.size_if(t, lambda k, v, s: s > 2**63), "np.uint64"),
        (lambda t: kv.export_batch(t, -1), "n is -1"),
        (lambda t: kv.export_batch(t, 10, -1), "offset is -1"),
        (lambda t: jax.jit(kv.export_batch)(t, 10), "static"),
    ],
)
def test_mistakes_are_explained(table, call, message):
    with pytest.raises(jctr.Error, match=message):
        call(table)
