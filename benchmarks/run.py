"""Times jctr and its baselines on the same work, each in a process of its own.

python benchmarks/run.py [WORKLOAD ...] [--json FILE] [--tiny]
"""

import argparse
import importlib
import json
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import workloads
from workloads import WORKLOADS, Workload

sys.path.append(str(Path(__file__).resolve().parents[1]))  # a checkout needn't be installed

# jctr is first, since the others start from its weights.
CONTENDERS = {
    "jctr": "with_jctr.step",
    "jctr_singly": "with_jctr.singly",
    "jctr_from_file": "with_jctr.from_file",
    "jctr_dynamic": "with_jctr.dynamic",
    "huge_ctr": "with_hugectr_config.run",
    "torch_tuned": "with_torch.tuned",
    "torch_eager": "with_torch.eager",
    "xla": "with_xla.run",
}
OTHERS = {"kv": "with_kv.run", "text": "with_text.run", "auc": "auc.run", "start": "start.run"}
NAMES = [*WORKLOADS, *OTHERS]


def applies(contender: str, workload: Workload) -> bool:
    if workload.table_dtype != "float32":
        return contender == "jctr"  # the others' tables wouldn't fit
    if contender in ("jctr_dynamic", "huge_ctr"):
        return workload.model["name"] == "dlrm"
    if contender == "jctr_from_file":
        return max(workload.ids_per_slot) == 1  # a Raw record has one id a slot
    if contender == "torch_tuned":
        return workload.optimizer == "sgd"  # index_add_ can't do an optimizer that has state
    return True


def call(function: str, *args: Any, **options: Any) -> dict[str, Any]:
    module, name = function.split(".")
    return getattr(importlib.import_module(module), name)(*args, **options)


def call_apart(function: str, *args: Any, **options: Any) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(call, function, *args, **options).result()


def measure(workload: Workload, contenders: list[str], profile: bool) -> dict[str, Any]:
    results: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for contender in (name for name in contenders if applies(name, workload)):
            options = {"profile": profile} if contender == "jctr" else {}
            found = call_apart(CONTENDERS[contender], workload, Path(scratch), **options)
            peaks = [peak for peak in (results.get("peak_gib"), found.get("peak_gib")) if peak]
            results |= found | {"peak_gib": max(peaks, default=None)}
            print(f"{contender}: {results[contender]:.3f} ms", file=sys.stderr, flush=True)
    return results


def print_table(results: dict[str, Any], names: list[str]) -> None:
    print(f"{results['device']}: milliseconds a step, and GiB")
    print(" " * 16, *(f"{name:>12}" for name in names))
    for row in [*CONTENDERS, "tables_gib", "peak_gib"]:
        values = [results[name].get(row) for name in names]
        print(f"{row:16}", *(f"{'-':>12}" if v is None else f"{v:12.3f}" for v in values))


def print_kv(device: str, times: dict[str, float]) -> None:
    rows: dict[str, dict[str, float]] = {}
    for name, time in times.items():
        operation, _, case = name.partition("/")
        rows.setdefault(operation, {})[case] = time
    print(f"{device}: the hash table, in milliseconds a call")
    print(f"{'dim/load':24}", *(f"{case:>12}" for case in rows["find"]))
    for operation, row in rows.items():
        print(f"{operation:24}", *(f"{time:12.3f}" for time in row.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(NAMES))
    parser.add_argument("--json", type=Path, help="also write the results here")
    parser.add_argument("--tiny", action="store_true", help="shrink everything to fit a CPU")
    parser.add_argument("--skip", nargs="+", default=[], choices=list(CONTENDERS)[1:])
    parser.add_argument(
        "--profile", action="store_true", help="list the GPU time of jctr's kernels"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(NAMES):
        parser.error(f"no workload {unknown.pop()!r}; choose from {', '.join(NAMES)}")

    names, results = arguments.workloads or NAMES, {"device": None}
    contenders = [name for name in CONTENDERS if name not in arguments.skip]
    for name in names:
        if name in OTHERS:
            options = {"profile": arguments.profile} if name == "kv" else {}
            results[name] = call_apart(OTHERS[name], tiny=arguments.tiny, **options)
        else:
            workload = workloads.shrunk(WORKLOADS[name]) if arguments.tiny else WORKLOADS[name]
            results[name] = measure(workload, contenders, arguments.profile)
        results["device"] = results[name].pop("device", results["device"])
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=2) + "\n")
    if steps := [name for name in names if name in WORKLOADS]:
        print_table(results, steps)
    if "kv" in names:
        print_kv(results["device"], results["kv"])
    for name in (name for name in names if name in OTHERS and name != "kv"):
        print(f"{name}:", ", ".join(f"{what} {value:.2f}" for what, value in results[name].items()))


if __name__ == "__main__":
    main()
