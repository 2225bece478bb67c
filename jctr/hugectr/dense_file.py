"""HugeCTR's dense model file, bare float32 weights layer after layer, and its batch-norm file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util

from jctr._util.atomic import atomic_file, write_text
from jctr._util.paths import user_path
from jctr.errors import Error
from jctr.models.graph.model import Graph

_STATISTICS = "mean", "var"


def name(prefix: str, step: int) -> Path:
    return user_path(f"{prefix}_dense_{step}.model")


def statistics_name(path: Path) -> Path:
    return path.with_name(f"{path.name}.ntp.json")


def write(path: Path, graph: Graph, variables: Mapping[str, Any]) -> None:
    """Writes a graph's `params`, and beside them its `batch_stats` if it has any."""
    if norms := _norms(graph):
        entries = ",\n".join(_entry(variables["batch_stats"][layer]) for layer in norms)
        write_text(statistics_name(path), f'{{\n  "layers": [\n{entries}\n  ]\n}}\n')
    weights = traverse_util.flatten_dict(variables.get("params", {}))
    with atomic_file(path) as temporary, temporary.open("wb") as file:
        for place in _order(graph):
            file.write(np.asarray(weights[place], "<f4").tobytes())


def read(path: Path, graph: Graph, like: Mapping[str, Any]) -> dict[str, Any]:
    """The `params` in a file, and the `batch_stats` if their file is beside it.

    `like` has the shapes of the graph's variables, as `Graph.check` gives them.
    """
    shapes = traverse_util.flatten_dict(like.get("params", {}))
    ends = np.cumsum([0, *(shapes[place].size for place in _order(graph))])
    try:
        if (size := path.stat().st_size) != (wanted := 4 * int(ends[-1])):
            raise Error(
                f"{path} ends at offset {size}: it has {size:,} bytes, but this config's "
                f"{ends[-1]:,} dense weights take {wanted:,}. Check that it is whole, and that it "
                "was written under the same layers."
            )
        runs = np.split(np.fromfile(path, "<f4"), ends[1:])
    except OSError as error:
        raise Error(f"{path} can't be read: {error.strerror}. Check the path.") from None
    params = {p: run.reshape(shapes[p].shape) for p, run in zip(_order(graph), runs, strict=False)}
    variables = {"params": traverse_util.unflatten_dict(params)}
    if (norms := _norms(graph)) and (side := statistics_name(path)).exists():
        widths = {layer: like["batch_stats"][layer]["mean"].size for layer in norms}
        variables["batch_stats"] = _read_statistics(side, widths)
    return variables


def _order(graph: Graph) -> list[tuple[str, ...]]:
    layers = graph.named_layers().items()
    return [(module, *place) for module, layer in layers for place in layer.weights]


def _norms(graph: Graph) -> list[str]:
    return [module for module, layer in graph.named_layers().items() if layer.type == "BatchNorm"]


def _entry(statistics: Mapping[str, Any]) -> str:
    mean, var = (", ".join(map("{:f}".format, statistics[key].tolist())) for key in _STATISTICS)
    return f'    {{"type": "BatchNorm", "mean": [{mean}], "var": [{var}]}}'


def _read_statistics(path: Path, widths: Mapping[str, int]) -> dict[str, Any]:
    try:
        layers = json.loads(path.read_bytes())["layers"]
        found = [{key: np.array(each[key], np.float32) for key in _STATISTICS} for each in layers]
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise Error(
            f"{path} can't be read as the mean and var of each BatchNorm layer: {error}. Mend or "
            "remove it."
        ) from None
    shapes = [list(array.shape) for each in found for array in each.values()]
    if shapes != (wanted := [[width] for width in widths.values() for _ in _STATISTICS]):
        raise Error(
            f"{path} has means and variances of sizes {shapes}, but this config's BatchNorm layers "
            f"need {wanted}. Check that it was written under the same layers."
        )
    return dict(zip(widths, found, strict=True))
