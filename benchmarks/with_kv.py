"""The hash table, through `jctr.kv`: one synchronised call, as HierarchicalKV times its own."""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import gpu_time
import jax
import numpy as np

from jctr import kv

DIMS = (8, 64)
LOADS = (0.5, 1.0)
HITS = 0.6
Timer = Callable[..., tuple[float, Any]]


def _in_place(operation: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(operation, donate_argnums=0)


def _wall_time(call: Callable[..., Any], *inputs: Any) -> tuple[float, Any]:
    jax.block_until_ready(inputs)
    started = time.perf_counter()
    result = jax.block_until_ready(call(*inputs))
    return 1000 * (time.perf_counter() - started), result


def _kernel_time(call: Callable[..., Any], *inputs: Any) -> tuple[float, Any]:
    jax.block_until_ready(inputs)
    with gpu_time.kernel_times() as spent:
        result = jax.block_until_ready(call(*inputs))
    return spent.total(), result


_nothing = jax.jit(lambda number: number + 1)
_erase = _in_place(kv.erase)
_erase_none = _in_place(lambda table: kv.erase_if_v2(table, lambda _, value, __: value[2] < 0))
_INSERTS = {
    "insert_or_assign": _in_place(kv.insert_or_assign),
    "find_or_insert": _in_place(kv.find_or_insert),
}


class Bench:
    """An LRU table of consecutive keys."""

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

    def times(self, operation: str, calls: int, timed: Timer) -> list[float]:
        """Makes the calls in turn, each with keys of its own, and checks their results."""
        if operation in _INSERTS:
            return self._insert(_INSERTS[operation], calls, timed)
        if operation == "empty_call":
            return [timed(_nothing, self.table.epoch)[0] for _ in range(calls)]
        return self._find(calls, timed) if operation == "find" else self._erase_if(calls, timed)

    def _find(self, calls: int, timed: Timer) -> list[float]:
        times, masks = [], []
        for keys in [kv.keys(self._held(self.batch)) for _ in range(calls)]:
            spent, (_, found) = timed(kv.find, self.table, keys)
            times.append(spent)
            masks.append(found)
        _expect(np.all(masks), "find missed a key that is held")
        return times

    def _insert(self, insert: Callable[..., Any], calls: int, timed: Timer) -> list[float]:
        hits, times, statuses, batches = round(HITS * self.batch), [], [], []
        for _ in range(calls):
            new = self._new(self.batch - hits)
            mixed = self.rng.permutation(np.concatenate([self._held(hits), new]))
            batches.append((kv.keys(mixed), kv.keys(new)))
        for keys, new in batches:
            spent, (self.table, *_, status) = timed(insert, self.table, keys, self.rows)
            times.append(spent)
            statuses.append(status)
            if self.load < 1:
                self.table, _ = _erase(self.table, new)  # back to the load being measured
        counts = (np.array(statuses) == kv.Status.HIT).sum(axis=1)
        _expect((counts == hits).all(), "an insert had the wrong number of hits")
        return times

    def _erase_if(self, calls: int, timed: Timer) -> list[float]:
        times = []
        for _ in range(calls):
            spent, (self.table, erased) = timed(_erase_none, self.table)
            _expect(erased.item() == 0, "erase_if_v2 erased a row that doesn't match")
            times.append(spent)
        return times

    def _new(self, count: int) -> np.ndarray:
        self.issued += count
        return np.arange(self.issued - count, self.issued)

    def _held(self, count: int) -> np.ndarray:
        """Distinct keys from the newest quarter of the table's, which are too new to be evicted."""
        stride = self.table.capacity // 4 // count
        offsets = stride * self.rng.permutation(count) + self.rng.integers(stride, size=count)
        return self.filled - 1 - offsets


def run(*, tiny: bool, profile: bool) -> dict[str, Any]:
    """Milliseconds by "operation/dim/load": the median of 11 calls, after one to warm up."""
    capacity, batch, calls = (2**12, 2**7, 2) if tiny else (2**26, 2**20, 11)
    results: dict[str, Any] = {}
    for dim in DIMS:
        bench = Bench(capacity, dim, batch)
        for load in LOADS:
            bench.fill(load)
            for operation in ("find", *_INSERTS, "erase_if_v2", "empty_call"):
                times = bench.times(operation, 1 + calls, _wall_time)
                results[name := f"{operation}/{dim}/{load}"] = statistics.median(times[1:])
                print(f"{name}: {results[name]:.3f} ms", file=sys.stderr, flush=True)
                if profile and operation != "empty_call":
                    spent = bench.times(operation, 1, _kernel_time)[0]
                    results[f"{operation} kernels/{dim}/{load}"] = spent
        del bench  # before the next table is made
    return results


def _expect(holds: Any, fault: str) -> None:
    if not holds:
        raise SystemExit(f"The kv benchmark stopped: {fault}.")
