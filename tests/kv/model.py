"""The table's rules in plain Python, one bucket and one key at a time."""

import numpy as np

from jctr import kv
from jctr.kv import Status

FULL, LOW = 2**64 - 1, 2**32 - 1
EDGES = np.array([0, 1, 2**32 - 1, 2**32, 2**63, 2**64 - 4, 2**64 - 2, 2**64 - 1], np.uint64)


def mix(key):
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        key = (key ^ key >> 33) * factor & FULL
    return key ^ key >> 33


def new_score(strategy, old, given, clock, epoch):
    return {
        "lru": clock,
        "lfu": min(old + given, FULL),
        "epoch_lru": epoch << 32 | clock & LOW,
        "epoch_lfu": epoch << 32 | min((old & LOW) + (given & LOW), LOW),
        "customized": given,
    }[strategy]


def admit(held, offers, strategy, clock, epoch, *, width=128, may_evict=True):
    """Changes one bucket's {key: score}, given (key, score, may_insert) offers.

    Returns each key's status, and the {key: score} that were evicted or refused.
    """
    status, new = {}, {}
    for key, given, _ in offers:
        scores = held if key in held else new
        scores[key] = new_score(strategy, scores.get(key, 0), given, clock, epoch)
        status[key] = Status.HIT if key in held else Status.SKIPPED
    wanted = {key for key, _, may_insert in offers if may_insert and key in new}
    residents, left = sorted(held, key=lambda key: (held[key], key)), {}
    for key in sorted(wanted, key=lambda key: (new[key], key), reverse=True):
        if len(held) < width:
            status[key] = Status.INSERTED
        elif may_evict and residents and (strategy == "lfu" or new[key] >= held[residents[0]]):
            victim, status[key] = residents.pop(0), Status.EVICTED
            left[victim] = held.pop(victim)
            if victim in status:
                status[victim] = Status.DISPLACED
        else:
            status[key], left[key] = Status.REFUSED, new[key]
            continue
        held[key] = new[key]
    return status, left


class Table:
    """Entries as {key: (row, score)}. Methods take a list of (key, row, score) inputs."""

    def __init__(self, capacity, strategy):
        self.capacity, self.strategy = capacity, strategy
        self.entries, self.clock, self.epoch = {}, 0, 0

    def insert(self, inputs):
        """Returns each key's status, and the entries that were evicted or refused."""
        self.clock += 1
        rows = {key: row for key, (row, _) in self.entries.items()}
        rows |= {key: row for key, row, _ in inputs}
        scores, status, left = {}, {}, {}
        for bucket in range(-(-self.capacity // 128)):
            own = {key for key in rows if mix(key) % self.capacity // 128 == bucket}
            held = {key: score for key, (_, score) in self.entries.items() if key in own}
            offers = [(key, score, True) for key, _, score in inputs if key in own]
            time, width = (self.clock, self.epoch), min(self.capacity, 128)
            found, gone = admit(held, offers, self.strategy, *time, width=width)
            scores, status, left = scores | held, status | found, left | gone
        self.entries = {key: (rows[key], score) for key, score in scores.items()}
        return status, {key: (rows[key], score) for key, score in left.items()}

    def assign(self, inputs, *, rows, scores):
        self.clock += scores
        for key, row, given in inputs:
            if key in self.entries:
                old_row, old = self.entries[key]
                score = new_score(self.strategy, old, given, self.clock, self.epoch)
                self.entries[key] = (row if rows else old_row, score if scores else old)


def listed(page):
    """A page's entries as {key: (row, score)}."""
    count, arrays = int(page.count), [np.asarray(array) for array in page[:3]]
    assert not any(array[count:].any() for array in arrays)
    keys, rows, scores = (array[:count].tolist() for array in arrays)
    assert len(set(keys)) == count
    return {key: (tuple(row), score) for key, row, score in zip(keys, rows, scores, strict=True)}


def contents(table):
    return listed(kv.export_batch(table, table.capacity))
