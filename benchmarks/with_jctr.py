"""jctr, through its public step and through its command."""

import contextlib
import io
import re
import runpy
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gpu_time
import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import workloads
import yaml
from flax.traverse_util import flatten_dict
from workloads import Workload

import jctr

_EPOCHS = 4
_step_in_place = jax.jit(jctr.train_step, static_argnums=0, donate_argnums=1)


def config(workload: Workload) -> dict[str, Any]:
    """What defines the workload. Every other setting is jctr's default."""
    optimizer = {"name": workload.optimizer, "learning_rate": workload.learning_rate}
    start = {"initial_accumulator_value": workloads.ADAGRAD_START}
    columns = [
        {"name": f"C{n + 1}", "rows": size} | ({"pooling": "sum"} if ids > 1 else {})
        for n, (size, ids) in enumerate(zip(workload.sizes, workload.ids_per_slot, strict=True))
    ]
    return {
        "data": {"holdout": 0},
        "features": {
            "label": "label",
            "dense": [{"name": f"I{n + 1}", "transform": "log"} for n in range(workloads.DENSE)],
            "categorical": columns,
        },
        "embedding": {
            "dim": workload.dim,
            "ids": "identity",
            "optimizer": None,
            "l2": 0,
            "dtype": workload.table_dtype,
        },
        "model": workload.model | {"dropout": 0},
        "optimizer": optimizer | (start if workload.optimizer == "adagrad" else {}),
        "train": {"batch_size": workload.batch, "eval_every": None},
        "mesh": {"nodes": 1, "local": 1},
    }


def table(workload: Workload, batches: int) -> pa.Table:
    drawn = (workloads.draw(workload, number) for number in range(batches))
    labels, counts, ids = map(np.concatenate, zip(*drawn, strict=True))
    columns = {"label": labels} | {f"I{n + 1}": column for n, column in enumerate(counts.T)}
    for n, (start, stop) in enumerate(workload.slot_bounds):
        own = ids[:, start:stop].ravel()
        columns[f"C{n + 1}"] = (
            own if stop - start == 1 else pa.FixedSizeListArray.from_arrays(own, stop - start)
        )
    return pa.table(columns)


class Stepper:
    """Trains in place, on batches that are already on the device."""

    def __init__(self, workload: Workload, settings: dict[str, Any]) -> None:
        rows = table(workload, workloads.BATCHES)
        self.spec, data = jctr.prepare(settings, train=rows, overrides={"train.shuffle": False})
        self.workload, self.state = workload, jctr.init(self.spec, jax.random.key(0))
        self.batches = jax.device_put(list(data.batches("train")), self.state.step.sharding)
        self.stacked = jax.tree.map(lambda *arrays: jnp.stack(arrays), *self.batches)
        self.infos: list[jctr.Info] = []

    def all_batches(self) -> None:
        self.state, info = jctr.train_steps(self.spec, self.state, self.stacked)
        self.infos.append(info)

    def milliseconds(self, *, singly: bool = False) -> float:
        def step(number: int) -> None:
            if singly:
                self.state, _ = _step_in_place(self.spec, self.state, self.batches[number])
            elif number == 0:
                self.all_batches()

        return workloads.milliseconds(self.workload, step, self.wait)

    def wait(self) -> None:
        jax.block_until_ready(self.state)


def step(workload: Workload, scratch: Path, *, profile: bool = False) -> dict[str, Any]:
    """Times `train_steps`, and leaves the baselines its first weights and losses."""
    stepper = Stepper(workload, config(workload))
    weights = _first_weights(workload, stepper.spec, stepper.state)
    twice_first = np.array([0, *range(workloads.BATCHES - 1)])
    checked = jax.tree.map(lambda array: array[twice_first], stepper.stacked)
    stepper.state, info = jctr.train_steps(stepper.spec, stepper.state, checked)
    np.savez(scratch / "start.npz", **weights, losses=info.loss[:2])
    taken = stepper.milliseconds()
    if profile:
        with gpu_time.kernel_times() as spent:
            stepper.all_batches()
            stepper.wait()
        gpu_time.show(spent, workloads.BATCHES)
    held = sum(array.nbytes for array in jax.tree.leaves(stepper.state.tables)) / 2**30
    return {"jctr": taken, "tables_gib": held, "peak_gib": _peak_gib()}


def device() -> dict[str, str]:
    return {"device": jax.devices()[0].device_kind}


def singly(workload: Workload, _: Path) -> dict[str, Any]:
    """`train_step` under a `jit` that donates, a dispatch for each step."""
    return {"jctr_singly": Stepper(workload, config(workload)).milliseconds(singly=True)}


def dynamic(workload: Workload, _: Path) -> dict[str, Any]:
    """The step on dynamic tables of the same sizes, once the batches' ids have been admitted."""
    settings = config(workload)
    settings["embedding"]["ids"] = "dynamic"
    for column in settings["features"]["categorical"]:
        column["initial_rows"] = column["rows"]
    return {"jctr_dynamic": Stepper(workload, settings).milliseconds()}


def raw_file(workload: Workload, scratch: Path) -> tuple[Path, int]:
    steps = 9 if workload.tiny else 44_000_000 // max(workload.batch, 16_384)
    if not (records := scratch / "train.bin").exists():
        with records.open("wb") as file, ThreadPoolExecutor() as pool:
            file.writelines(
                pool.map(lambda n: np.column_stack(workloads.draw(workload, n)), range(steps))
            )
    return records, steps


def from_file(workload: Workload, scratch: Path) -> dict[str, Any]:
    """`python -m jctr.train` on a Raw file: the median of three epochs, after one to warm up."""
    (records, _), settings = raw_file(workload, scratch), scratch / "config.yaml"
    settings.write_text(yaml.safe_dump(config(workload)))
    sys.argv = ["jctr.train", str(settings), f"data.train={records}", "output=false"]
    with contextlib.redirect_stderr(log := _ShortLog()), contextlib.suppress(SystemExit):
        runpy.run_module("jctr.train", run_name="__main__")
    if len(log.rates) != _EPOCHS:
        raise SystemExit(log.getvalue())
    rate = statistics.median(log.rates[1:])
    return {"jctr_from_file": 1000 * workload.batch / rate, "peak_gib": _peak_gib()}


def on_host(workload: Workload, scratch: Path) -> dict[str, Any]:
    """`fit` with float32 tables in host memory: the last three quarters of one pass over a file."""
    (records, steps), times = raw_file(workload, scratch), []

    class Clock(jctr.Callback):
        def on_step(self, step: int, info: jctr.Info) -> None:
            times.append(time.perf_counter())
            if step == steps:
                raise InterruptedError

    changes = {"embedding.dtype": "float32", "embedding.placement": "host"}
    with contextlib.suppress(InterruptedError):
        jctr.fit(config(workload), train=records, overrides=changes, callbacks=[Clock()])
    # The last few steps are reported at once.
    first, last = steps // 4, steps - 1 - steps // 20
    return {"jctr_on_host": 1000 * (times[last] - times[first]) / (last - first)}


class _ShortLog(io.StringIO):
    """Ends the run once it has reported enough epochs."""

    @property
    def rates(self) -> list[int]:
        found = re.findall(r"^epoch .* ([\d,]+) samples/s", self.getvalue(), re.MULTILINE)
        return [int(rate.replace(",", "")) for rate in found]

    def write(self, text: str) -> int:
        before, written = len(self.rates), super().write(text)
        if before < _EPOCHS <= len(self.rates):
            raise SystemExit
        return written


def _first_weights(workload: Workload, spec: jctr.Spec, state: jctr.State) -> dict[str, np.ndarray]:
    """The dense weights, and the rows that the first batch reads."""
    ids = workloads.draw(workload, 0).ids
    rows, first = np.unique(ids + workload.starts, return_index=True)
    starts = [placed.start for placed in spec.layout.stacks[0].readers.values()]
    addresses = (ids + np.repeat(starts, workload.ids_per_slot)).ravel()[first]
    vectors = state.tables[0]["weights"][addresses]
    weights = flatten_dict(state.params, sep="/") | {"rows": rows, "vectors": vectors}
    assert state.calibration is not None
    weights["logit/bias"] += state.calibration.base
    return jax.device_get(weights)


def _peak_gib() -> float | None:
    stats = jax.devices()[0].memory_stats()
    return stats["peak_bytes_in_use"] / 2**30 if stats else None
