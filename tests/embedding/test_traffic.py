import json
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import jctr
from benchmarks import collectives
from jctr.embedding import traffic
from jctr.embedding.lookup import lookup, update
from tests import helpers


@pytest.mark.parametrize(
    ("route", "placement", "rows"),
    [("three_hop", "rows", 5000), ("flat", "replicated", 30), ("rail", "replicated", 5000)],
)
def test_reported_bytes_are_those_of_the_compiled_program(route, placement, rows):
    config = helpers.config(
        features={"categorical": ["user", {"name": "tags", "separator": "|"}]},
        embedding={"ids": "hash", "rows": rows, "placement": placement, "dim": 16},
        model={"name": "dcn"},
        mesh={"nodes": 2, "local": 2, "route": route},
    )
    spec, data = jctr.prepare(config, train=helpers.clicks())

    @jax.jit
    def round_trip(tables, batch):
        rows, trace = lookup(spec.layout, tables, batch)
        return update(spec.layout, tables, trace, rows, step=1, rate_scale=1.0)

    tables, batch = jctr.init(spec, jax.random.key(0)).tables, data.fullest_batch("train")
    sent = list(collectives.messages(round_trip.lower(tables, batch).compile().as_text(), 2, 2))
    if placement == "rows":  # the few words by which devices agree on a round aren't reported
        sent = [message for message in sent if message.collective != "all-reduce"]
    reported = traffic.bytes_by_hop(spec.layout, batch)
    crossing = sum(count for hop, count in reported.items() if "network" in hop)
    assert crossing == sum(m.size for m in sent if m.source // 2 != m.dest // 2) > 0
    assert sum(reported.values()) == sum(message.size for message in sent)


@pytest.mark.exhaustive
def test_dlrm_on_two_nodes_of_eight_sends_a_quarter_of_a_plain_exchange_at_most():
    script = Path(collectives.__file__).with_name("traffic.py")
    printed = subprocess.run([sys.executable, script], check=True, stdout=subprocess.PIPE).stdout
    assert 0.1 < json.loads(printed)["ratio"] <= 0.25
    assert 1 < json.loads(printed)["dynamic"]["width 128"]["ratio_at_most"] <= 1.3
