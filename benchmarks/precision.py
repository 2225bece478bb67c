"""The `dlrm` step time and Criteo AUC of each precision mode, as a Markdown table.

python benchmarks/precision.py --criteo FOLDER [--record] [--tiny]
"""

import multiprocessing
import os
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import results
import workloads

sys.path.append(str(Path(__file__).resolve().parents[1]))  # a checkout needn't be installed

MODES = {
    "highest": {"level": "highest"},
    "high": {"level": "high"},
    "medium": {"level": "medium"},
    "bfloat16": {"compute": "bfloat16"},
    "float16": {"compute": "float16"},
}
AUC_SPREAD = 0.002


def step(precision: dict[str, str], tiny: bool) -> dict[str, Any]:
    import jax
    import with_jctr

    workload = workloads.WORKLOADS["dlrm"]
    workload = workloads.shrunk(workload) if tiny else workload
    stepper = with_jctr.Stepper(workload, with_jctr.config(workload) | {"precision": precision})
    time = stepper.milliseconds()
    # A skipped step updates no rows, so it would flatter float16.
    skipped = sum(int(info.skipped.sum()) for info in stepper.infos)
    return {"ms": time, "skipped": skipped, "device": jax.devices()[0].device_kind}


def aucs(precision: dict[str, str], criteo: Path | None, seeds: int, tiny: bool) -> list[float]:
    """By seed, the test AUC of `dlrm` with the built-in config's settings."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the modes share the GPU
    import jctr

    settings: dict[str, Any] = {"model": "dlrm", "precision": precision}
    settings |= {"train.steps": 10} if tiny else {}
    for split in ("train", "valid", "test") if criteo else ():
        settings[f"data.{split}"] = str(criteo / f"{split}.*")
    runs = (
        jctr.fit("criteo" if criteo else "demo", overrides=settings | {"train.seed": seed})
        for seed in range(seeds)
    )
    return [run.metrics["test"]["auc"] for run in runs]


def apart(function: Callable[..., Any], *args: Any) -> Any:
    """Calls `function` in a process of its own, which frees the device's memory as it ends."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *args).result()


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("--criteo", type=Path, help="a folder with train.*, valid.* and test.*")
    parser.add_argument("--seeds", type=int, default=3, help="how many runs an AUC is the mean of")
    parser.add_argument("--tiny", action="store_true", help="shrink everything to fit a CPU")
    arguments = parser.parse_args()
    criteo, tiny = arguments.criteo, arguments.tiny
    if not (criteo or tiny):
        parser.error("give --criteo; only --tiny can do without, on synthetic clicks")

    figures, times, seeds = {}, {}, 1 if tiny else arguments.seeds
    with ThreadPoolExecutor(len(MODES)) as pool:
        scored = pool.map(lambda own: apart(aucs, own, criteo, seeds, tiny), MODES.values())
    for (mode, precision), found in zip(MODES.items(), scored, strict=True):
        times[mode] = apart(step, precision, tiny)
        figures[mode] = {"Skipped steps": times[mode]["skipped"], "AUC": statistics.mean(found)}
    for mode, row in figures.items():
        row["Step time over bfloat16's"] = times[mode]["ms"] / times["bfloat16"]["ms"]
    device = times["bfloat16"]["device"]
    results.report(
        "precision", "Mode", figures, record=arguments.record and not tiny, device=device
    )
    means = [row["AUC"] for row in figures.values()]
    if not tiny and max(means) - min(means) > AUC_SPREAD:
        raise SystemExit(f"The AUCs differ by more than {AUC_SPREAD}.")


if __name__ == "__main__":
    main()
