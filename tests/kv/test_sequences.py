"""Random sequences of every operation, against the plain Python model."""

import dataclasses

import numpy as np
import pytest

from jctr import kv
from tests import helpers
from tests.kv import model
from tests.kv.model import EDGES, contents, listed

N = 300


class Driver:
    """Each `do_` method runs one operation on both tables, and checks what it returns."""

    def __init__(self, strategy, capability):
        self.rng, self.seen = np.random.default_rng(len(strategy)), set()
        self.pool = np.concatenate([EDGES, self.rng.integers(0, 2**64, 900, np.uint64)])
        table = kv.create(256, 3, strategy=strategy, key_dtype="uint64")
        self.table, self.want = (
            dataclasses.replace(table, capability=capability),
            model.Table(256, strategy),
        )

    def run(self, name):
        rng = self.rng
        self.keys = rng.choice(self.pool[: rng.choice([30, 400, 908, 908])], N)
        self.rows = rng.integers(-9, 9, (N, 3)).astype(np.float32)
        scores = rng.choice(EDGES if rng.random() < 0.15 else np.arange(6, dtype=np.uint64), N)
        self.scores = None if self.want.strategy.endswith("lru") else scores
        rows = map(tuple, self.rows.tolist())
        self.inputs = list(zip(self.keys.tolist(), rows, scores.tolist(), strict=True))
        self.before = dict(self.want.entries)
        self.held = [key in self.before for key, *_ in self.inputs]
        getattr(self, name)()
        assert contents(self.table) == self.want.entries, name
        assert kv.size(self.table) == len(self.want.entries)

    def check_status(self, status, want):
        assert status.tolist() == [want[key] for key, *_ in self.inputs]
        self.seen |= set(want.values())

    def do_insert_or_assign(self):
        self.table, status = kv.insert_or_assign(self.table, self.keys, self.rows, self.scores)
        self.check_status(status, self.want.insert(self.inputs)[0])

    def do_insert_and_evict(self):
        self.table, status, page = kv.insert_and_evict(
            self.table, self.keys, self.rows, self.scores
        )
        want, left = self.want.insert(self.inputs)
        self.check_status(status, want)
        assert listed(page) == left
        assert sorted([*contents(self.table), *left]) == sorted(self.before.keys() | want.keys())

    def do_find_or_insert(self):
        self.table, rows, status = kv.find_or_insert(self.table, self.keys, self.rows, self.scores)
        known = {key: row for key, row, _ in self.inputs}
        known |= {key: row for key, (row, _) in self.before.items()}
        inputs = [(key, known[key], score) for key, _, score in self.inputs]
        self.check_status(status, self.want.insert(inputs)[0])
        np.testing.assert_array_equal(rows, [row for _, row, _ in inputs])

    def do_accum_or_assign(self):
        agrees = self.rng.random(N) < 0.8
        flags = agrees == self.held
        self.table, status = kv.accum_or_assign(
            self.table, self.keys, self.rows, flags, self.scores
        )
        sums, inputs = {key: row for key, (row, _) in self.before.items()}, []
        for key, row, score in (self.inputs[n] for n in np.flatnonzero(agrees)):
            if key in sums:
                row = sums[key] = tuple(np.add(sums[key], row).tolist())
            inputs.append((key, row, score))
        want, _ = self.want.insert(inputs)
        assert status[agrees].tolist() == [want[key] for key, *_ in inputs]
        assert (status[~agrees] == kv.Status.SKIPPED).all()

    def do_assign(self):
        self.table, found = kv.assign(self.table, self.keys, self.rows, self.scores)
        self.want.assign(self.inputs, rows=True, scores=True)
        assert found.tolist() == self.held

    def do_assign_scores(self):
        self.table, found = kv.assign_scores(self.table, self.keys, self.scores)
        self.want.assign(self.inputs, rows=False, scores=True)
        assert found.tolist() == self.held

    def do_assign_values(self):
        self.table, found = kv.assign_values(self.table, self.keys, self.rows)
        self.want.assign(self.inputs, rows=True, scores=False)
        assert found.tolist() == self.held

    def do_find(self):
        want = [self.before.get(key, ((0, 0, 0), 0)) for key, *_ in self.inputs]
        rows, found = kv.find(self.table, self.keys)
        scores, scored = kv.find_scores(self.table, self.keys)
        assert found.tolist() == scored.tolist() == self.held
        assert kv.contains(self.table, self.keys).tolist() == self.held
        np.testing.assert_array_equal(rows, [row for row, _ in want])
        assert np.asarray(scores).tolist() == [score for _, score in want]

    def do_erase(self):
        self.table, found = kv.erase(self.table, self.keys)
        self.forget(self.keys.tolist())
        assert found.tolist() == self.held

    def do_erase_if(self):
        def predicate(key, value, score):
            return (key >> 40 & 1 == 1) & (value[2] < 1) & (score % 3 != 0)

        matches = {key: entry for key, entry in self.before.items() if predicate(key, *entry)}
        pages = [kv.export_batch_if_v2(self.table, predicate, 200, at) for at in (0, 200, 400)]
        assert sorted(item for p in pages for item in listed(p).items()) == sorted(matches.items())
        assert kv.size_if(self.table, predicate) == len(matches)
        self.table, erased = kv.erase_if_v2(self.table, predicate)
        assert erased == len(matches)
        self.forget(matches)

    def do_set_global_epoch(self):
        self.want.epoch += 1
        self.table = kv.set_global_epoch(self.table, self.want.epoch)

    def reserve(self):
        self.table, self.want.capacity = kv.reserve(self.table, 300), 512

    def clear(self):
        self.table = kv.clear(self.table)
        self.forget(self.before)

    def forget(self, keys):
        for key in keys:
            self.want.entries.pop(key, None)


INSERTS = ["do_insert_or_assign", "do_insert_and_evict", "do_find_or_insert", "do_accum_or_assign"]
OTHERS = [name for name in vars(Driver) if name.startswith("do_") and name not in INSERTS]


@pytest.mark.slow
@pytest.mark.parametrize(
    "strategy",
    helpers.sampled(
        "lru", "lfu", "epoch_lru", "epoch_lfu", "customized", usual=["lru", "epoch_lfu"]
    ),
)
def test_random_sequences_match_the_model(strategy, capability):
    driver = Driver(strategy, capability)
    shuffled = driver.rng.permutation
    # Each new shape costs a compilation, so only the cheaper operations follow the growth.
    larger = [INSERTS[1]] * 6 + ["do_erase_if", "do_set_global_epoch"]
    sequence = [*shuffled(INSERTS * 8 + OTHERS * 2), "reserve", *shuffled(larger)]
    for name in [*sequence, "clear", INSERTS[1]]:
        driver.run(name)
    assert driver.seen >= {kv.Status.HIT, kv.Status.INSERTED, kv.Status.EVICTED}
