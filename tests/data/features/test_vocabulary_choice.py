import numpy as np

from jctr.data.features import vocabulary_choice
from jctr.data.features.config import IdSettings
from jctr.data.features.vocabulary_choice import NONE, Counts, choose
from tests.data.helpers import fitted, source


def day(keys, earlier=NONE, **rule):
    return choose(lambda: [Counts.of(np.array(keys))], IdSettings(**rule), earlier)


def test_sightings_add_up_over_runs():
    found, rows = NONE, []
    for _ in range(5):
        found = day([1] * 9 + [2] * 4 + [3], found, min_count=5)
        rows.append(found.keys.tolist())
    assert rows == [[1], [1, 2], [1, 2], [1, 2], [1, 2, 3]]


def test_the_ids_that_wait_are_bounded_and_a_steady_one_gets_through(monkeypatch):
    monkeypatch.setattr(vocabulary_choice, "WAITING_IDS", 20)
    found = day(np.repeat(np.arange(100, 200), 4), min_count=5)
    for n in range(1, 9):
        found = day([7, 7, *range(1000 * n, 1000 * n + 500)], found, min_count=5)
        assert found.sightings.shape[1] <= 20 + len(found.keys)
    assert found.keys.tolist() == [7]


def test_stale_ids_make_room_in_a_full_vocabulary_and_stay_in_one_with_room():
    full = roomy = day([1] * 40 + [2] * 30, min_count=5)
    for _ in range(3):
        today = [2] * 10 + [3] * 10
        full, roomy = day(today, full, min_count=5, rows=2), day(today, roomy, min_count=5)
    assert (full.keys.tolist(), roomy.keys.tolist()) == ([2, 3], [1, 2, 3])


def test_the_default_count_falls_only_where_it_would_leave_most_repeated_ids_out():
    rng = np.random.default_rng(0)
    flat, skewed = rng.integers(0, 2500, 3000), rng.zipf(1.2, 3000)
    assert (day(flat).min_count, day(skewed).min_count) == (2, 5)
    assert len(day(flat).keys) == (np.bincount(flat) >= 2).sum()


def test_a_hash_table_of_no_stated_size_has_room_for_its_ids():
    rows = {"y": np.arange(60_000) % 2, "many": np.arange(60_000), "few": np.arange(60_000) % 9}
    columns = [{"name": name, "ids": "hash"} for name in ("many", "few")]
    tables = fitted(source(rows), categorical=columns).schema.tables
    assert [table.id_rows for table in tables] == [400_000, 100_000]
