"""Prints a benchmark's table, and with `--record` keeps it in results.json for the docs."""

import argparse
import importlib.metadata
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

FILE = Path(__file__).with_name("results.json")

Figures = dict[str, dict[str, float | None]]
"""By row, and then by column."""


def parser(description: str) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description.splitlines()[0])
    made.add_argument("--record", action="store_true", help=f"keep the figures in {FILE.name}")
    return made


def report(
    name: str,
    corner: str,
    figures: Figures,
    *,
    record: bool,
    device: str = "cpu",
    merge: bool = False,
) -> None:
    """With `merge`, the rows join those that were recorded, under the command that makes all."""
    # A path of this machine would tell a reader nothing.
    words = [Path(word).name.upper() if "/" in word else word for word in sys.argv[1:]]
    command = ["python", f"benchmarks/{Path(sys.argv[0]).name}", *words]
    entry = {"machine": _machine(device), "command": " ".join(command).replace(" --record", "")}
    print(markdown(entry := entry | {"corner": corner, "figures": figures}), end="\n\n")
    if record:
        kept = json.loads(FILE.read_bytes())
        if merge:
            rows = kept.get(name, {}).get("figures", {}) | figures
            entry |= {"figures": dict(sorted(rows.items())), "command": _whole(entry["command"])}
        kept[name] = entry
        FILE.write_text(json.dumps(kept, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def _whole(command: str) -> str:
    """Without the names of any sets that follow a folder."""
    return re.sub(r"(?<=[A-Z])( [a-z_]+)+", "", command)


def markdown(entry: dict[str, Any]) -> str:
    columns = list({column: 0 for row in entry["figures"].values() for column in row})
    rows = [[entry["corner"], *columns], ["---", *["--:"] * len(columns)]]
    for name, row in entry["figures"].items():
        rows.append([name, *(_shown(row.get(column), column) for column in columns)])
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"{table}\n\nFrom `{entry['command']}`, on {entry['machine']}."


def _shown(value: float | None, column: str) -> str:
    if value is None:
        return ""
    if value >= 100:
        return f"{value:,.0f}"
    return format(value, ".4f" if "AUC" in column or "log loss" in column else ".3g")


def _machine(device: str) -> str:
    described = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    cpu = (re.findall(r"model name\s*: (.*)", described) or ["a CPU"])[0]
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    gpu = "" if device == "cpu" else f"{device} beside "
    return f"{gpu}{cores} cores of {cpu}, with jax {importlib.metadata.version('jax')}"
