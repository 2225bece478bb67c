"""How long after the command `dlrm` has taken its first step, with empty caches and with warm."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import with_jctr
import workloads
import yaml


def run(*, tiny: bool) -> dict[str, float]:
    workload = workloads.WORKLOADS["dlrm"]
    workload = workloads.shrunk(workload) if tiny else workload
    with tempfile.TemporaryDirectory() as scratch:
        records, settings = Path(scratch, "train.bin"), Path(scratch, "config.yaml")
        with records.open("wb") as file:
            file.writelines(np.column_stack(workloads.draw(workload, n)) for n in range(40))
        settings.write_text(yaml.safe_dump(with_jctr.config(workload)))
        command = "-m", "jctr.train", settings, f"data.train={records}", "train.steps=1"
        own = {"PYTHONPATH": os.pathsep.join(sys.path), "XDG_CACHE_HOME": scratch}
        environment = os.environ | own | {"JAX_COMPILATION_CACHE_DIR": ""}
        return {name: _seconds(command, environment) for name in ("cold_seconds", "warm_seconds")}


def _seconds(command: tuple[object, ...], environment: dict[str, str]) -> float:
    """Until the log has the line for the step."""
    started, log = time.perf_counter(), ""
    arguments = [sys.executable, *map(str, command), "output=false"]
    with subprocess.Popen(arguments, env=environment, stderr=subprocess.PIPE, text=True) as job:
        for line in job.stderr:
            if line.startswith("epoch "):
                return time.perf_counter() - started
            log += line
    raise SystemExit(log)
