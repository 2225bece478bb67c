"""The same config gives the same model on every mesh, by every route and placement."""

import functools
import itertools
import re

import jax
import numpy as np
import pytest

import jctr
from jctr.training.storage import snapshot
from tests import helpers

pytestmark = pytest.mark.usefixtures("quick_compiles")

MESHES = [(1, 4), (2, 2), (2, 4), (4, 2), (3, 2)]
ROUTES = ["flat", "rail", "three_hop"]
PLACEMENTS = ["replicated", "rows", "table"]
OPTIMIZERS = ["sgd", "adagrad", "adam"]
RATES = {"sgd": 0.5, "adagrad": 0.05, "adam": 0.01}
SLOW, EXHAUSTIVE = pytest.mark.slow, pytest.mark.exhaustive


def after_20_steps(config, rows):
    spec, data = jctr.prepare(config, train=rows)
    state, infos = helpers.trained(spec, itertools.islice(data.batches("train"), 20))
    assert len(infos) == 20
    start = snapshot.take(spec, jctr.init(spec, jax.random.key(0)))
    return start, snapshot.take(spec, state), sum(int(info.extra_rounds) for info in infos)


@functools.cache
def every_kind(shape, route, placements):
    """One model with a one-hot and a multi-hot table for each optimizer, placed as given."""
    rows, columns = helpers.clicks(950), []
    for seed, (name, placement) in enumerate(zip(OPTIMIZERS, placements, strict=True)):
        drawn = helpers.clicks(950, seed=seed)
        rows |= {f"one_{name}": drawn["user"], f"many_{name}": drawn["tags"]}
        own = {
            "optimizer": {"name": name, "learning_rate": RATES[name], "epsilon": 1e-4},
            "placement": placement,
        }
        columns += [{"name": f"one_{name}"} | own, {"name": f"many_{name}", "separator": "|"} | own]
    config = helpers.config(
        features={"categorical": columns},
        model={"name": "dcn", "hidden": [8], "activation": "tanh", "dropout": 0.1},
        optimizer={"name": "sgd", "learning_rate": 0.1},
        mesh={"nodes": shape[0], "local": shape[1], "route": route},
    )
    return after_20_steps(config, rows)


def cases():
    quick = {((2, 2), "rail", 0), ((3, 2), "three_hop", 1)}
    for (m, shape), (r, route), turn in itertools.product(
        *map(enumerate, (MESHES, ROUTES)), range(3)
    ):
        # Three turns give each optimizer each placement.
        placements = tuple(PLACEMENTS[turn:] + PLACEMENTS[:turn])
        pairwise = turn == (m + r + 1) % 3  # any two of mesh, route and turn meet in these
        marks = [] if (shape, route, turn) in quick else SLOW if pairwise else EXHAUSTIVE
        yield pytest.param(shape, route, placements, marks=marks, id=f"{shape}-{route}-{turn}")


@pytest.mark.parametrize(("shape", "route", "placements"), list(cases()))
def test_a_mesh_gives_one_devices_weights(shape, route, placements):
    start, want, _ = every_kind((1, 1), "auto", ("auto",) * 3)
    for path in (path for path in want if path[-1] == "weights"):
        assert np.abs(want[path] - start[path]).max() > 1e-3
    helpers.assert_same_arrays(every_kind(shape, route, placements)[1], want, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "route"),
    [
        ((2, 2), "rail"),
        *(
            pytest.param(*case, marks=EXHAUSTIVE if at % 2 else SLOW)
            for at, case in enumerate(itertools.product([(2, 4), (3, 2)], ROUTES))
        ),
    ],
)
def test_a_batch_whose_keys_all_belong_to_one_device_loses_none(shape, route):
    batch = 240  # so that a device's share is several times the least buffer
    rows = helpers.clicks(20 * batch)
    # The first batch sizes the buffers, and is spread evenly. 24 divides by every device count.
    rows["user"] = np.random.default_rng(0).integers(0, 200, 20 * batch) * 24
    rows["user"][:batch] = np.arange(batch) % 24

    def run(nodes, local):
        config = helpers.config(
            features={"categorical": ["user"]},
            embedding={
                "ids": "identity",
                "placement": "rows",
                "optimizer": {"name": "adam", "learning_rate": 0.01, "epsilon": 1e-4},
            },
            model={"name": "deepfm", "hidden": [8], "activation": "tanh"},
            optimizer={"name": "sgd", "learning_rate": 0.1},
            train={"shuffle": False, "batch_size": batch},
            mesh={"nodes": nodes, "local": local, "route": route},
        )
        return after_20_steps(config, rows)

    _, got, extra_rounds = run(*shape)
    helpers.assert_same_arrays(got, run(1, 1)[1], rtol=0, atol=1e-5)
    assert extra_rounds > 0


@pytest.mark.parametrize("route", ROUTES)
def test_no_collective_moves_a_table(route):
    def collectives(rows):
        config = helpers.config(
            embedding={"ids": "identity", "rows": rows, "placement": "rows"},
            model={"name": "dcn", "hidden": [8]},
            mesh={"nodes": 2, "local": 2, "route": route},
        )
        spec, data = jctr.prepare(config, train=helpers.clicks())
        state, batch = jctr.init.eval_shape(spec, jax.random.key(0)), next(data.batches("train"))
        text = jctr.train_step.lower(spec, state, batch).compile().as_text()
        return re.findall(r"= (.*?) (all-\S+?|collective-permute)\(", text)

    found = collectives(40_003)
    assert {kind for _, kind in found} - {"collective-permute"} == {"all-to-all", "all-reduce"}
    sizes = [
        np.prod(list(map(int, dims.split(","))))
        for types, _ in found
        for dims in re.findall(r"\[([\d,]+)\]", types)
    ]
    assert max(sizes) < 1000


LISTS = [{"name": "tags", "separator": "|"}]
ONE_KIND = {
    "lists": {"categorical": LISTS},
    "a stack of lists": {"categorical": ["user", LISTS[0] | {"optimizer": "sgd"}]},
    "dynamic lists": {"dense": [], "categorical": [LISTS[0] | {"ids": "dynamic"}]},
    "dynamic ids": {"dense": [], "categorical": [{"name": "user", "ids": "dynamic"}]},
    "dynamic ids and fixed lists": {"categorical": [{"name": "user", "ids": "dynamic"}, *LISTS]},
    "fixed ids and dynamic lists": {"categorical": ["user", LISTS[0] | {"ids": "dynamic"}]},
}


@pytest.mark.parametrize("placement", ["rows", "replicated"])
@pytest.mark.parametrize("features", ONE_KIND.values(), ids=ONE_KIND)
def test_no_empty_array_enters_a_shard(features, placement):
    """One would crash jax 0.11 as it compiled, with no message."""
    config = helpers.config(
        features=features, embedding={"placement": placement}, model="dcn", mesh={"local": 2}
    )
    spec, data = jctr.prepare(config, train=helpers.clicks())
    state, batch = jctr.init.eval_shape(spec, jax.random.key(0)), next(data.batches("train"))
    for function in jctr.train_step, jctr.apply:
        program = function.lower(spec, state, batch).as_text()
        inputs = re.findall(r"sdy\.manual_computation.*", program)
        assert inputs
        assert not re.findall(r"tensor<(?:\w*x)?0x\w*>", "".join(inputs))
