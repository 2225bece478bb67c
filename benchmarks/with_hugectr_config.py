"""A DLRM workload as a HugeCTR config in mixed precision, trained by `huge_ctr` from a Raw file."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import with_jctr
import workloads
from workloads import Workload


def run(workload: Workload, scratch: Path) -> dict[str, Any]:
    """The time of the second third of a pass. The run is ended there, before it writes tables."""
    records, steps = with_jctr.raw_file(workload, scratch)
    (path := scratch / "dlrm.json").write_text(json.dumps(_config(workload, records, steps)))
    command = [sys.executable, "-c", "from jctr.cli.huge_ctr import main; main()"]
    with subprocess.Popen(
        [*command, "--train", path, "output=false"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdout=subprocess.PIPE,
        text=True,
    ) as job:
        lines = (re.search(r"Time\((\d+) iters\): ([\d.]+)s", line) for line in job.stdout)
        reports = filter(None, lines)
        second = next(reports, None) and next(reports, None)
        job.kill()
    if not second:
        raise SystemExit("huge_ctr failed.")
    return {"huge_ctr": 1000 * float(second[2]) / int(second[1])}


def _config(workload: Workload, records: Path, steps: int) -> dict[str, Any]:
    slots, sizes = len(workload.sizes), {"slot_size_array": workload.sizes}
    data = sizes | {
        "type": "Data",
        "format": "Raw",
        "source": str(records),
        "num_samples": steps * workload.batch,
        "check": "None",
        "label": {"top": "label", "label_dim": 1},
        "dense": {"top": "dense", "dense_dim": workloads.DENSE},
        "sparse": [
            {
                "top": "ids",
                "type": "LocalizedSlot",
                "slot_num": slots,
                "max_feature_num_per_sample": slots,
            }
        ],
    }
    table = {"sparse_embedding_hparam": sizes | {"embedding_vec_size": workload.dim, "combiner": 0}}
    bottom = list(_mlp("dense", [*workload.model["bottom"], workload.dim]))
    top = list(_mlp("pairs", workload.model["top"]))
    layers = [
        data,
        _layer("LocalizedSlotSparseEmbeddingOneHot", "ids", "rows") | table,
        *bottom,
        _layer("Interaction", [bottom[-1]["top"], "rows"], "pairs"),
        *top,
        _layer("InnerProduct", top[-1]["top"], "logit") | {"fc_param": {"num_output": 1}},
        _layer("BinaryCrossEntropyLoss", ["logit", "label"], "loss"),
    ]
    solver = {
        "lr_policy": "fixed",
        "max_iter": steps,
        "display": steps // 3,
        "snapshot": 10 * steps,
        "snapshot_prefix": f"{records.parent}/",
        "batchsize": workload.batch,
        "gpu": [0],
        "mixed_precision": 1024,
    }
    optimizer = {"type": "SGD", "sgd_hparam": {"learning_rate": workload.learning_rate}}
    return {"solver": solver, "optimizer": optimizer, "layers": layers}


def _mlp(bottom: str, widths: Sequence[int]) -> Iterator[dict[str, Any]]:
    for width in widths:
        yield _layer("FusedInnerProduct", bottom, f"{bottom}+") | {
            "fc_param": {"num_output": width}
        }
        bottom += "+"


def _layer(kind: str, bottom: str | list[str], top: str) -> dict[str, Any]:
    return {"type": kind, "bottom": bottom, "top": top}
