"""Tells which release of HugeCTR a config's JSON was written for, and respells it as one."""

from collections.abc import Iterator
from typing import Any

from jctr.hugectr.config import BLOCKS, Version

_TELLTALES: dict[Version, set[str]] = {
    "2.1": {"vocabulary_size"},
    "2.3": {"update_type", "num_epochs", "max_eval_batches", "max_eval_samples"},
    "2.2.1": {"float_label_dense", "cuda_graph", "atomic_update"},
}
_LATER_KEYS = {
    "workspace_size_per_gpu_in_mb",
    "nnz_per_slot",
    "is_fixed_length",
    "max_vocabulary_size_global",
}


def version(tree: dict[str, Any]) -> Version:
    objects = list(_objects(tree))
    for release, keys in _TELLTALES.items():
        if any(keys & each.keys() for each in objects):
            return release
    counted = any(type(each.get("cache_eval_data")) is int for each in objects)
    return "2.2.1" if counted or any(o.get("format") == "Parquet" for o in objects) else "2.2"


def sign_of_python_api(tree: dict[str, Any]) -> str | None:
    """What shows that a config is a graph that HugeCTR's Python API wrote, if anything does."""
    for each in _objects(tree):
        if found := sorted(_LATER_KEYS & each.keys()):
            return f"It has the key {found[0]}"
        if each.get("combiner") in ("sum", "mean"):
            return "Its combiner is a word"
    return "It has only layers" if tree.keys() == {"layers"} else None


def respell(tree: dict[str, Any], release: Version) -> None:
    """Renames keys and fills in defaults, in place. What is malformed is left to be reported."""
    if isinstance(solver := tree.get("solver"), dict):
        _solver(solver, release)
    for each in list(_objects(tree)):
        if isinstance(each.get("optimizer"), dict):
            _optimizer(each["optimizer"])
        if release == "2.1" and isinstance(param := each.get("fc_param"), dict):
            each["fc_param"] = {"weight_init": "XavierUniform", "bias_init": "Zero"} | param
        if each.get("type") == "WeightMultiply":  # its name from 3.0
            each["type"] = "Multiply"
        if str(each.get("type")).endswith("Loss"):
            _rename(each, "lambda", "strength")


def _solver(solver: dict[str, Any], release: Version) -> None:
    if release == "2.1":
        solver.setdefault("input_key_type", "I64")
    if "max_iter" not in solver:
        solver.setdefault("num_epochs", 1)
    batch = solver.setdefault("batchsize_eval", solver.get("batchsize"))
    _rename(solver, "max_eval_batches", "eval_batches")
    if isinstance(solver.get("max_eval_samples"), int) and isinstance(batch, int) and batch > 0:
        solver["eval_batches"] = -(-solver.pop("max_eval_samples") // batch)


def _optimizer(optimizer: dict[str, Any]) -> None:
    if isinstance(optimizer.get("global_update"), bool):
        optimizer.setdefault("update_type", "Global" if optimizer["global_update"] else "Local")
        del optimizer["global_update"]
    elif "global_update" in optimizer:  # so that the value is refused, not the key ignored
        optimizer.setdefault("update_type", optimizer.pop("global_update"))
    for kind, block in BLOCKS.items():
        if kind != optimizer.get("type"):
            optimizer.pop(block, None)
    if isinstance(adam := optimizer.get("adam_hparam"), dict):
        _rename(adam, "alpha", "learning_rate")


def _rename(settings: dict[str, Any], old: str, new: str) -> None:
    if old in settings:
        settings.setdefault(new, settings.pop(old))


def _objects(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _objects(child)
