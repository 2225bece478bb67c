"""The hash table, through `jctr.kv`: one synchronised call, as HierarchicalKV times its own."""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jctr import kv

DIMS = (8, 64)
LOADS = (0.5, 1.0)
HITS = 0.6


def _in_place(operation: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(operation, donate_argnums=0)


_erase = _in_place(kv.erase)
_erase_none = _in_place(lambda table: kv.erase_if_v2(table, lambda _, value, __: value[2] < 0))
_INSERTS = {
    "insert_or_assign": _in_place(kv.insert_or_assign),
    "find_or_insert": _in_place(kv.find_or_insert),
}


class Bench:
    """An LRU table of consecutive keys. `time` makes one call and checks its result."""

    def __init__(self, capacity: int, dim: int, batch: int) -> None:
        self.table, self.batch, self.issued = kv.create(capacity, dim), batch, 0
        self.rng = np.random.default_rng(0)
        self.rows = jax.random.uniform(jax.random.key(0), (batch, dim))
        self.load, self.filled = 0.0, 0

    def fill(self, load: float) -> None:
        while kv.load_factor(self.table) < load - 0.001:
            keys = self._new(self.batch)
            self.table, _ = _INSERTS["insert_or_assign"](self.table, kv.keys(keys), self.rows)
        self.load, self.filled = load, self.issued

    def time(self, operation: str) -> float:
        if operation in _INSERTS:
            return self._insert(_INSERTS[operation])
        return self._find() if operation == "find" else self._erase_if()

    def _find(self) -> float:
        spent, (_, found) = _timed(kv.find, self.table, kv.keys(self._held(self.batch)))
        _expect(found.all(), "find missed a key that is held")
        return spent

    def _insert(self, insert: Callable[..., Any]) -> float:
        hits = round(HITS * self.batch)
        new = self._new(self.batch - hits)
        keys = kv.keys(self.rng.permutation(np.concatenate([self._held(hits), new])))
        spent, (self.table, *_, status) = _timed(insert, self.table, keys, self.rows)
        _expect((status == kv.Status.HIT).sum() == hits, "an insert had the wrong number of hits")
        if self.load < 1:
            self.table, _ = _erase(self.table, kv.keys(new))  # back to the load being measured
        return spent

    def _erase_if(self) -> float:
        spent, (self.table, erased) = _timed(_erase_none, self.table)
        _expect(erased == 0, "erase_if_v2 erased a row that doesn't match")
        return spent

    def _new(self, count: int) -> np.ndarray:
        self.issued += count
        return np.arange(self.issued - count, self.issued)

    def _held(self, count: int) -> np.ndarray:
        drawn = self.rng.choice(self.filled, 3 * self.batch, replace=False)
        held = drawn[np.asarray(kv.contains(self.table, drawn))]
        _expect(len(held) >= count, "too few of the keys inserted are still held")
        return held[:count]


def run(*, tiny: bool) -> dict[str, Any]:
    """Milliseconds by "operation/dim/load": the median of 11 calls, after one to warm up."""
    capacity, batch, calls = (2**12, 2**7, 2) if tiny else (2**26, 2**20, 11)
    results: dict[str, Any] = {"device": jax.devices()[0].device_kind}
    for dim in DIMS:
        bench = Bench(capacity, dim, batch)
        for load in LOADS:
            bench.fill(load)
            for operation in ("find", *_INSERTS, "erase_if_v2"):
                times = [bench.time(operation) for _ in range(1 + calls)]
                results[name := f"{operation}/{dim}/{load}"] = statistics.median(times[1:])
                print(f"{name}: {results[name]:.3f} ms", file=sys.stderr, flush=True)
        del bench  # before the next table is made
    return results


def _timed(call: Callable[..., Any], *inputs: Any) -> tuple[float, Any]:
    jax.block_until_ready(inputs)
    started = time.perf_counter()
    result = jax.block_until_ready(call(*inputs))
    return 1000 * (time.perf_counter() - started), result


def _expect(holds: Any, fault: str) -> None:
    if not holds:
        raise SystemExit(f"The kv benchmark stopped: {fault}.")
