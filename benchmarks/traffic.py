"""Counts the bytes that the `dlrm` tables send between nodes in a step. It needs no GPU.

python benchmarks/traffic.py [--nodes 2] [--local 8]

The count is in float32, because a CPU's compiler widens the bfloat16 in a collective. The model
that follows it is in bfloat16, for larger meshes with as many samples on each device.
"""

import argparse
import json

import collectives
import jax
import numpy as np
import with_jctr
import workloads

import jctr
from jctr.embedding import traffic
from jctr.embedding.capacity import with_capacities
from jctr.embedding.layout import stack_tables
from jctr.embedding.lookup import lookup, update
from jctr.routing import costs
from jctr.routing.all_to_all import choose_route
from jctr.routing.mesh import ROUTES


def round_trip(spec: jctr.Spec, state: jctr.State, batch: jctr.Batch) -> object:
    """The tables' part of a step, with the rows standing in for their own gradients."""
    rows, trace = lookup(spec.layout, state.tables, batch)
    return update(spec.layout, state.tables, trace, rows, step=state.step, rate_scale=1.0)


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
    state, batch = jctr.init.eval_shape(spec, jax.random.key(0)), data.fullest_batch("train")
    program = jax.jit(round_trip, static_argnums=0).lower(spec, state, batch).compile().as_text()
    crossing = {"routed": 0, "summed": 0}
    for sent in collectives.messages(program, nodes, local):
        if sent.source // local != sent.dest // local:
            crossing["summed" if sent.collective == "all-reduce" else "routed"] += sent.size
    extra_rounds = mean_extra_rounds(config, rows)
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
