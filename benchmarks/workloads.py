"""The benchmark's models and data, and what its contenders share."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

# The number of distinct ids in each categorical column of Criteo's two logs.
TERABYTE = (
    *(39884406, 39043, 17289, 7420, 20263, 3, 7120, 1543, 63, 38532951, 2953546, 403346, 10),
    *(2208, 11938, 155, 4, 976, 14, 39979771, 25641295, 39664984, 585935, 12972, 108, 36),
)
KAGGLE = (
    *(1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194),
    *(27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572),
)
# How many ids each column of a sample has in MLPerf's DLRM-DCNv2.
MULTI_HOT = (3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1)
DENSE = 13
BATCHES = 6
ADAGRAD_START = 1e-6


@dataclasses.dataclass(frozen=True)
class Workload:
    model: dict[str, Any]
    sizes: tuple[int, ...]
    dim: int
    optimizer: str
    learning_rate: float
    batch: int
    ids_per_slot: tuple[int, ...] = (1,) * 26
    table_dtype: str = "float32"
    tiny: bool = False

    @property
    def starts(self) -> np.ndarray:
        """For each of a sample's ids, where its slot begins in one table that holds them all."""
        return np.repeat(np.cumsum([0, *self.sizes[:-1]]), self.ids_per_slot)

    @property
    def slot_bounds(self) -> list[tuple[int, int]]:
        """Which of a sample's ids each slot has."""
        ends = np.cumsum(self.ids_per_slot).tolist()
        return list(zip([0, *ends], ends, strict=False))


def _capped(sizes: Sequence[int], most: int) -> tuple[int, ...]:
    return tuple(min(size, most) for size in sizes)


_BOTTOM, _TOP = [512, 256], [1024, 1024, 512, 256]
_DLRM = {"name": "dlrm", "bottom": _BOTTOM, "top": _TOP}
_DCNV2 = {"name": "dcnv2", "bottom": [*_BOTTOM, 128], "hidden": _TOP, "structure": "stacked"}
_HOT, _HOT_SIZES = zip(
    *sorted(zip(MULTI_HOT, _capped(TERABYTE, 4_000_000), strict=True)), strict=True
)

WORKLOADS = {
    "dlrm": Workload(_DLRM, _capped(TERABYTE, 10**7), 128, "sgd", 0.1, 55_296),
    "dlrm_small": Workload(_DLRM, _capped(TERABYTE, 10**7), 128, "sgd", 0.1, 6912),
    "dlrm_whole": Workload(_DLRM, TERABYTE, 128, "sgd", 0.1, 55_296, table_dtype="bfloat16"),
    "deepfm": Workload(
        {"name": "deepfm", "hidden": [400] * 3}, _capped(KAGGLE, 10**7), 16, "adam", 0.001, 16_384
    ),
    "dcnv2": Workload(
        _DCNV2 | {"cross_layers": 3, "rank": 512}, _HOT_SIZES, 128, "adagrad", 0.001, 6912, _HOT
    ),
}


def shrunk(workload: Workload) -> Workload:
    """The same model at a size that a CPU runs in moments."""
    narrow = {key: [8] * len(v) if isinstance(v, list) else v for key, v in workload.model.items()}
    model = narrow | ({"rank": 4} if "rank" in narrow else {})
    sizes = _capped(workload.sizes, 100)
    return dataclasses.replace(workload, model=model, sizes=sizes, dim=8, batch=32, tiny=True)


class Samples(NamedTuple):
    labels: np.ndarray
    counts: np.ndarray
    """The dense columns before their logarithm."""
    ids: np.ndarray


def draw(workload: Workload, number: int) -> Samples:
    """One batch. The r-th most frequent id of a slot has a chance of about r ** -1.1."""
    rng = np.random.default_rng(number)
    sizes, power = np.repeat(workload.sizes, workload.ids_per_slot), -0.1
    uniform = rng.random((workload.batch, len(sizes)))
    ranks = ((1 + uniform * ((sizes + 1.0) ** power - 1)) ** (1 / power) - 1).astype(np.int64)
    ids = np.minimum(ranks, sizes - 1) * 2_654_435_761 % sizes  # hot rows aren't neighbours
    counts = rng.integers(0, 8, (workload.batch, DENSE), np.int32)
    return Samples(
        (rng.random(workload.batch) < 0.25).astype(np.int32), counts, ids.astype(np.int32)
    )


def check_losses(workload: Workload, losses: Sequence[float], reference: Sequence[float]) -> None:
    """From jctr's weights, a baseline must have jctr's loss before and after a step."""
    if not np.allclose(losses, reference, rtol=1e-4 if workload.tiny else 5e-3):
        raise SystemExit(f"The baseline's losses are {list(losses)}, and jctr's {list(reference)}.")


def milliseconds(workload: Workload, step: Callable[[int], Any], wait: Callable[[], Any]) -> float:
    """The median of three runs over rotating batches, after one to warm up."""
    steps, times = BATCHES * (1 if workload.tiny else 32 if workload.batch < 20_000 else 8), []
    for _ in range(4):
        started = time.perf_counter()
        for number in range(steps):
            step(number % BATCHES)
        wait()
        times.append((time.perf_counter() - started) / steps)
    return 1000 * statistics.median(times[1:])
