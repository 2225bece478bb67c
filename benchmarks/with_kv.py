"""The hash table, through `jctr.kv`: one synchronised call, as HierarchicalKV times its own, and
one of many inside a `jit`, as a step makes it."""

import functools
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
TOGETHER = 8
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


def _erase_none(table: kv.Table) -> Any:
    return kv.erase_if_v2(table, lambda _, value, __: value[2] < 0)


_nothing = jax.jit(lambda number: number + 1)
_erase = _in_place(kv.erase)
_insert = _in_place(kv.insert_or_assign)
_find_each = jax.jit(lambda table, batches: [kv.find(table, keys) for keys in batches])
_WRITES = {
    "insert_or_assign": kv.insert_or_assign,
    "find_or_insert": kv.find_or_insert,
    "erase_if_v2": _erase_none,
}


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _in_turn(operation: str, table: kv.Table, calls: list[Any]) -> tuple[kv.Table, list[Any]]:
    results = []
    for arguments in calls:
        table, *result = _WRITES[operation](table, *arguments)
        results.append(result)
        table = jax.lax.optimization_barrier(table)  # or calls that read the same rows would share
    return table, results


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
            self.table, _ = _insert(self.table, kv.keys(keys), self.rows)
        self.load, self.filled = load, self.issued

    def milliseconds(self, operation: str, together: int, timed: Timer) -> float:
        """For one of so many calls in a `jit`, each with keys of its own. Results are checked."""
        if operation == "empty_call":
            return timed(_nothing, self.table.epoch)[0]
        run = {"find": self._find, "erase_if_v2": self._erase_if}.get(operation, self._insert)
        return run(operation, together, timed) / together

    def _find(self, _: str, together: int, timed: Timer) -> float:
        batches = [kv.keys(self._held(self.batch)) for _ in range(together)]
        spent, results = timed(_find_each, self.table, batches)
        _expect(all(found.all() for _, found in results), "find missed a key that is held")
        return spent

    def _insert(self, operation: str, together: int, timed: Timer) -> float:
        hits = round(HITS * self.batch)
        new = [self._new(self.batch - hits) for _ in range(together)]
        mixed = (self.rng.permutation(np.concatenate([self._held(hits), own])) for own in new)
        calls = [(kv.keys(keys), self.rows) for keys in mixed]
        spent, (self.table, results) = timed(
            functools.partial(_in_turn, operation), self.table, calls
        )
        counts = [(np.asarray(status) == kv.Status.HIT).sum() for *_, status in results]
        _expect(counts == [hits] * together, "an insert had the wrong number of hits")
        for keys in new if self.load < 1 else ():
            self.table, _ = _erase(self.table, kv.keys(keys))  # back to the load being measured
        self.filled = self.filled if self.load < 1 else self.issued
        return spent

    def _erase_if(self, operation: str, together: int, timed: Timer) -> float:
        call = functools.partial(_in_turn, operation)
        spent, (self.table, results) = timed(call, self.table, [()] * together)
        _expect(not np.any(results), "erase_if_v2 erased a row that doesn't match")
        return spent

    def _new(self, count: int) -> np.ndarray:
        self.issued += count
        return np.arange(self.issued - count, self.issued)

    def _held(self, count: int) -> np.ndarray:
        """Distinct keys from the newest quarter of the table's, which are too new to be evicted."""
        stride = self.table.capacity // 4 // count
        offsets = stride * self.rng.permutation(count) + self.rng.integers(stride, size=count)
        return self.filled - 1 - offsets


def run(*, tiny: bool, profile: bool) -> dict[str, Any]:
    """Milliseconds by "operation/dim/load": a median, after one call to warm up."""
    capacity, batch, calls = (2**12, 2**7, 2) if tiny else (2**26, 2**20, 11)
    results: dict[str, Any] = {}
    for dim in DIMS:
        bench = Bench(capacity, dim, batch)
        for load in LOADS:
            bench.fill(load)
            for operation in ("find", *_WRITES, "empty_call"):
                ways = {"": (1, calls, _wall_time)}
                if operation != "empty_call":
                    ways[", in a `jit`"] = TOGETHER, 3, _wall_time
                    ways |= {", its kernels": (TOGETHER, 1, _kernel_time)} if profile else {}
                for way, (together, count, timed) in ways.items():
                    times = [
                        bench.milliseconds(operation, together, timed) for _ in range(1 + count)
                    ]
                    results[name := f"{operation}{way}/{dim}/{load}"] = statistics.median(times[1:])
                    print(f"{name}: {results[name]:.3f} ms", file=sys.stderr, flush=True)
        del bench  # before the next table is made
    return results


def _expect(holds: Any, fault: str) -> None:
    if not holds:
        raise SystemExit(f"The kv benchmark stopped: {fault}.")
