"""Times jctr and its baselines on the same work, each in a process of its own.

python benchmarks/run.py [WORKLOAD ...] [--json FILE] [--record] [--tiny]
"""

import importlib
import json
import multiprocessing
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import results
import workloads
from workloads import WORKLOADS, Workload

sys.path.append(str(Path(__file__).resolve().parents[1]))  # a checkout needn't be installed

# jctr is first, since the others start from its weights.
CONTENDERS = {
    "jctr": "with_jctr.step",
    "jctr_singly": "with_jctr.singly",
    "jctr_from_file": "with_jctr.from_file",
    "jctr_dynamic": "with_jctr.dynamic",
    "jctr_on_host": "with_jctr.on_host",
    "huge_ctr": "with_hugectr_config.run",
    "torch_tuned": "with_torch.tuned",
    "torch_eager": "with_torch.eager",
    "xla": "with_xla.run",
}
OTHERS = {"job": "job.run", "kv": "with_kv.run", "auc": "auc.run", "start": "start.run"}
NAMES = [*WORKLOADS, *OTHERS]
_ROWS = *CONTENDERS, "tables_gib", "peak_gib"


def applies(contender: str, workload: Workload) -> bool:
    if workload.table_dtype != "float32":
        return contender in ("jctr", "jctr_on_host")  # the others' tables wouldn't fit
    if contender == "jctr_on_host":
        return False
    if contender in ("jctr_dynamic", "huge_ctr"):
        return workload.model["name"] == "dlrm"
    if contender == "jctr_from_file":
        return max(workload.ids_per_slot) == 1  # a Raw record has one id a slot
    return True


def call(function: str, *args: Any, **options: Any) -> dict[str, Any]:
    module, name = function.split(".")
    return getattr(importlib.import_module(module), name)(*args, **options)


def call_apart(function: str, *args: Any, **options: Any) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(call, function, *args, **options).result()


def measure(workload: Workload, contenders: list[str], profile: bool) -> dict[str, Any]:
    times: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for contender in (name for name in contenders if applies(name, workload)):
            options = {"profile": profile} if contender == "jctr" else {}
            found = call_apart(CONTENDERS[contender], workload, Path(scratch), **options)
            peaks = [peak for peak in (times.get("peak_gib"), found.get("peak_gib")) if peak]
            times |= found | {"peak_gib": max(peaks, default=None)}
            print(f"{contender}: {times[contender]:.3f} ms", file=sys.stderr, flush=True)
    return times


def tables(found: dict[str, dict[str, Any]]) -> Iterator[tuple[str, str, results.Figures]]:
    """The name, the corner and the figures of each table."""
    if steps := [name for name in found if name in WORKLOADS]:
        rows = {row: {name: found[name].get(row) for name in steps} for row in _ROWS}
        yield "steps", "Milliseconds a step", {r: v for r, v in rows.items() if any(v.values())}
    if "kv" in found:
        calls: results.Figures = {}
        for name, time in found["kv"].items():
            call, dim, load = name.split("/")
            calls.setdefault(call, {})[f"Dim {dim}, load {load}"] = time
        yield "kv", "Milliseconds a call", calls
    if "job" in found:
        yield "job", "Seconds", found["job"]
    for name in (name for name in found if name in OTHERS and name not in ("job", "kv")):
        yield name, "Workload", {name: found[name]}


def main() -> None:
    parser = results.parser(__doc__)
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

    found, device = {}, call_apart("with_jctr.device")["device"]
    contenders = [name for name in CONTENDERS if name not in arguments.skip]
    for name in arguments.workloads or NAMES:
        if name in OTHERS:
            options = {"profile": arguments.profile} if name == "kv" else {}
            found[name] = call_apart(OTHERS[name], tiny=arguments.tiny, **options)
        else:
            workload = workloads.shrunk(WORKLOADS[name]) if arguments.tiny else WORKLOADS[name]
            found[name] = measure(workload, contenders, arguments.profile)
        if arguments.json:
            arguments.json.write_text(json.dumps({"device": device} | found, indent=2) + "\n")
    for table in tables(found):
        results.report(*table, record=arguments.record and not arguments.tiny, device=device)


if __name__ == "__main__":
    main()
