import numpy as np
import pytest

from jctr.embedding.cache import SlotMap


@pytest.mark.parametrize("filled", [False, True])
def test_a_table_that_is_counted_in_through_its_cache_has_the_counts(filled):
    rng, rows, slots = np.random.default_rng(0), 500, 45
    table, want, places = np.arange(rows), np.arange(rows), SlotMap(rows, slots, filled=filled)
    cache, left = table[:slots] * filled, np.zeros(rows, int)
    for turn in range(1, 200):
        ids = (rng.zipf(1.2, 45) * 7 % (rows + 1) - 1).astype(np.int32)
        found, moves = places.assign(ids, turn)
        assert (moves.left_in == left[moves.rows]).all()
        dirty = moves.evicted >= 0
        table[moves.evicted[dirty]], left[moves.evicted[dirty]] = cache[moves.slots[dirty]], turn
        cache[moves.slots] = table[moves.rows]
        assert ((found < 0) == (ids < 0)).all()
        np.testing.assert_array_equal(cache[found[ids >= 0]], want[ids[ids >= 0]])
        np.add.at(cache, found[ids >= 0], 1000)
        np.add.at(want, ids[ids >= 0], 1000)
    assert (left > 0).sum() > rows / 2


def test_rows_that_are_read_often_stay():
    places, hot = SlotMap(10_000, 256, filled=False), np.arange(20, dtype=np.int32)
    for turn in range(1, 200):
        cold = np.arange(20 * turn, 20 * turn + 20, dtype=np.int32)
        _, moves = places.assign(np.concatenate([hot[turn % 2 :: 2], cold]), turn)
        assert turn < 3 or not np.isin(moves.rows, hot).any()


def test_a_turn_may_fill_the_cache_but_not_overfill_it():
    places = SlotMap(100, 10, filled=True)
    assert len(set(places.assign(np.arange(5, 15, dtype=np.int32), 1)[0])) == 10
    assert places.assign(np.arange(11, dtype=np.int32), 2) is None
