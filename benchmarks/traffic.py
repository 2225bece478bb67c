"""Counts the bytes that the `dlrm` tables send between nodes in a step. It needs no GPU.

python benchmarks/traffic.py [--nodes 2] [--local 8]

The count is in float32, because a CPU's compiler widens the bfloat16 in a collective. The model
that follows it is in bfloat16, for larger meshes with as many samples on each device.
"""

import argparse
import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import collectives
import jax
import numpy as np
import with_jctr
import workloads

import jctr
from jctr.embedding import traffic
from jctr.embedding.capacity import sized, with_capacities
from jctr.embedding.dynamic import admission
from jctr.embedding.layout import stack_tables
from jctr.embedding.lookup import lookup, update
from jctr.routing import costs
from jctr.routing.all_to_all import choose_route
from jctr.routing.mesh import LOCAL, ROUTES


def round_trip(spec: jctr.Spec, state: jctr.State, batch: jctr.Batch) -> object:
    """The tables' part of a step, with the rows standing in for their own gradients."""
    rows, trace = lookup(spec.layout, state.tables, batch)
    return update(spec.layout, state.tables, trace, rows, step=state.step, rate_scale=1.0)


def crossing_bytes(spec: jctr.Spec, batch: jctr.Batch) -> dict[str, int]:
    nodes, local = spec.layout.mesh.devices.shape
    state = jctr.init.eval_shape(spec, jax.random.key(0))
    program = jax.jit(round_trip, static_argnums=0).lower(spec, state, batch).compile().as_text()
    crossing = {"routed": 0, "summed": 0}
    for sent in collectives.messages(program, nodes, local):
        if sent.source // local != sent.dest // local:
            crossing["summed" if sent.collective == "all-reduce" else "routed"] += sent.size
    return crossing


@contextlib.contextmanager
def metered(nodes: int) -> Iterator[list[int]]:
    """Programs traced in this block note the bytes that cross nodes, each time they send any."""
    sent: list[int] = []

    def meter(collective: Callable[..., Any], share: float) -> Callable[..., Any]:
        def call(arrays: Any, axes: Any, *rest: Any, **options: Any) -> Any:
            if axes != LOCAL:
                size = round(share * sum(array.nbytes for array in jax.tree.leaves(arrays)))
                jax.debug.callback(lambda: sent.append(size))
            return collective(arrays, axes, *rest, **options)

        return call

    shares = {"all_to_all": 1 - 1 / nodes, "all_gather": nodes - 1, "ppermute": 1}
    meters = {name: meter(getattr(jax.lax, name), share) for name, share in shares.items()}
    with mock.patch.multiple(jax.lax, **meters):
        yield sent


def dynamic(config: dict, rows: object, static_rounds: float) -> dict[str, object]:
    """The same tables with dynamic ids, from empty. Their keys take as many rounds as the ids
    need, so those bytes are counted as the steps run, on tables of width 1."""
    changes = {"embedding.ids": "dynamic", "embedding.initial_rows": 1 << 19}
    spec, data = jctr.prepare(config, train=rows, overrides=changes | {"embedding.dim": 1})
    layout = sized(spec.layout, batch := data.fullest_batch("train"))
    state = jctr.init(spec, jax.random.key(0))
    admit = jax.jit(admission.admit, static_argnums=0, donate_argnums=(1, 2))
    count = jax.jit(lambda *inputs: lookup(layout, *inputs)[1].extra_rounds)
    ids, tables, keys, rounds = state.ids, state.tables, [], []
    with metered(len(layout.mesh.devices)) as sent:
        admit = admit.lower(layout, ids, tables, batch, np.int32(0)).compile()
    for step, each in enumerate(data.batches("train"), 1):
        ids, tables, each, _ = jax.block_until_ready(admit(ids, tables, each, np.int32(step)))
        jax.effects_barrier()
        keys.append(sum(sent) - sum(keys))
        rounds.append(int(count(tables, each)))

    def rows_bytes(dim: int, overrides: dict, extra_rounds: float) -> float:
        spec, data = jctr.prepare(config, train=rows, overrides=overrides | {"embedding.dim": dim})
        crossing = crossing_bytes(spec, data.fullest_batch("train"))
        return crossing["routed"] * (1 + extra_rounds) + crossing["summed"]

    found: dict[str, object] = {"keys": np.mean(keys), "keys_at_most": max(keys)}
    for dim in config["embedding"]["dim"], 16:
        static, own = rows_bytes(dim, {}, static_rounds), rows_bytes(dim, changes, np.mean(rounds))
        found[f"width {dim}"] = {
            "static": static,
            "dynamic": own + np.mean(keys),
            "ratio": (own + np.mean(keys)) / static,
            "ratio_at_most": (own + max(keys)) / static,
        }
    return found


def mean_extra_rounds(config: dict, rows: object) -> float:
    """Rounds depend on the ids alone, so tables of width 1 show how many there are."""
    spec, data = jctr.prepare(config, train=rows, overrides={"embedding.dim": 1})
    tables = jctr.init(spec, jax.random.key(0)).tables
    count = jax.jit(lambda *inputs: lookup(spec.layout, *inputs)[1].extra_rounds)
    return float(np.mean([int(count(tables, batch)) for batch in data.batches("train")]))


def modelled(spec: jctr.Spec, batch: jctr.Batch, nodes: int) -> dict[str, object]:
    """Sizes the buffers of a larger mesh from what this one's devices send."""
    senders, local = spec.layout.mesh.size, spec.layout.mesh.devices.shape[1]
    tables = [placed.table for stack in spec.layout.stacks for placed in stack.placed]
    (stack,) = (s for s in stack_tables(tables, len(tables), nodes, local) if s.shards > 1)
    each = 2 * (4 + 2 * stack.like.dim)
    blocks = [each * n for n in with_capacities(stack, batch, local, senders=senders).capacities]
    sent = {route: costs.traffic(route, nodes, local, *blocks) for route in ROUTES}
    plain = batch.keys.size / senders * local * (nodes - 1) * (each - 4)
    return {
        "auto": choose_route("auto", nodes, local),
        "ratio": {route: round(s.network_bytes / plain, 3) for route, s in sent.items()},
        "milliseconds": {route: round(1000 * costs.seconds(s), 2) for route, s in sent.items()},
    }


def measure(nodes: int, local: int, batches: int) -> dict[str, object]:
    workload = workloads.WORKLOADS["dlrm"]
    rows = with_jctr.table(workload, batches)
    config = with_jctr.config(workload) | {"mesh": {"nodes": nodes, "local": local}}
    spec, data = jctr.prepare(config, train=rows)
    batch, extra_rounds = data.fullest_batch("train"), mean_extra_rounds(config, rows)
    crossing = crossing_bytes(spec, batch)
    total = crossing["routed"] * (1 + extra_rounds) + crossing["summed"]
    # Every id goes to its owner, which returns a row and is sent a gradient.
    each = 4 + 2 * workload.dim * 4
    plain = batch.keys.size * each * (nodes - 1) // nodes
    return crossing | {
        "route": spec.layout.route,
        "extra_rounds": extra_rounds,
        "total": total,
        "plain_all_to_all": plain,
        "ratio": total / plain,
        "dynamic": dynamic(config, rows, extra_rounds),
        "by_hop": traffic.bytes_by_hop(spec.layout, batch),
        "model": {f"{n}x{local}": modelled(spec, batch, n) for n in (nodes, 16, 128)},
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2)
    parser.add_argument("--local", type=int, default=8)
    parser.add_argument("--batches", type=int, default=20)
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", options.nodes * options.local)
    print(json.dumps(measure(**vars(options)), indent=2))
