"""Small data and configs that many tests share."""

import dataclasses
import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import yaml

import jctr
from jctr.checkpoint import storage
from jctr.models.layers import Widths
from jctr.training.storage import snapshot

DATA = Path(os.environ.get("JCTR_DATA", Path(__file__).parents[2] / "shared" / "data"))
MODELS = list(jctr.models.BY_NAME)
_EXHAUSTIVE = pytest.mark.exhaustive


def clicks(rows=200, *, seed=0):
    """Columns of every kind, with a label that depends on them."""
    rng = np.random.default_rng(seed)
    user, item, price = rng.zipf(1.3, rows) % 60, rng.integers(0, 11, rows), rng.gamma(2, 5, rows)
    chance = 1 / (1 + np.exp(2 * (user % 2) - item % 3 + 0.1 * price - 1))
    return {
        "click": (rng.random(rows) < chance).astype(int),
        "user": user,
        "item": item,
        "price": price,
        "tags": ["|".join(map(str, rng.integers(0, 25, n))) for n in rng.integers(0, 5, rows)],
    }


def config(**sections):
    """A tiny model over `clicks`, on one device in float32. Each section is merged in."""
    base = {
        "data": {"holdout": 0},
        "features": {
            "label": "click",
            "dense": [{"name": "price", "transform": "log"}],
            "categorical": ["user", "item"],
        },
        "embedding": {"dim": 4, "min_count": 1},
        "model": {"name": "deepfm", "hidden": [8]},
        "train": {"batch_size": 48, "epochs": 2},
        "precision": {"compute": "float32"},
        "mesh": {"nodes": 1, "local": 1},
    }
    merged = {k: base[k] | v for k, v in sections.items() if k in base and k != "model"}
    return base | sections | merged


def small_model(name):
    """The settings of a built-in model with one narrow layer in each of its MLPs."""
    options = dataclasses.fields(jctr.models.BY_NAME[name])
    return {"name": name} | {o.name: [8] for o in options if o.type is Widths and o.default}


def trained(spec, batches, *, seed=0):
    """The state after a step on each batch, and each step's info."""
    state, infos = jctr.init(spec, jax.random.key(seed)), []
    for batch in batches:
        # Virtual devices share two cores, and can starve each other if steps overlap.
        state, info = jax.block_until_ready(jctr.train_step(spec, state, batch))
        infos.append(info)
    return state, infos


def assert_same_arrays(got, want, **tolerance):
    assert got.keys() == want.keys()
    for path in want:
        compare = np.testing.assert_allclose if tolerance else np.testing.assert_array_equal
        compare(got[path], want[path], err_msg="/".join(path), **tolerance)


def table(spec, state, name, array="weights", role="embedding"):
    return snapshot.take(spec, state)["tables", role, name, array]


def write_job(folder, **sections):
    """A config file that trains on CSV files beside it, into the folder `run`."""
    data = {}
    for seed, (split, rows) in enumerate({"train": 200, "valid": 101, "test": 70}.items()):
        data[split] = str(folder / f"{split}.csv")
        pd.DataFrame(clicks(rows, seed=seed)).to_csv(data[split], index=False)
    sections = {"output": str(folder / "run")} | sections
    settings = config(**sections | {"data": data | sections.get("data", {})})
    (folder / "job.yaml").write_text(yaml.safe_dump(settings))
    return folder / "job.yaml"


def python(*arguments, launcher=(), devices=1, **options):
    """Starts Python in a new process that has this jctr and some CPU devices."""
    paths = str(Path(jctr.__file__).parents[1]), os.environ.get("PYTHONPATH")
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(devices),
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
    }
    command = [*launcher, sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, text=True, **options)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


def saved(folder, step):
    """Every array of one checkpoint."""
    arrays = storage.read_arrays(folder / "checkpoints" / str(step), lambda _: True)
    return {path: np.asarray(array) for path, array in arrays.items()}


def sampled(*cases, usual):
    """Test cases, of which all but the `usual` ones are left to `make test-exhaustive`."""
    return [
        pytest.param(*c if isinstance(c, tuple) else [c], marks=[] if c in usual else _EXHAUSTIVE)
        for c in cases
    ]
