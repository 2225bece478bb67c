"""The pooled gather."""

import triton
import triton.language as tl


@triton.jit
def pool(
    table: tl.tensor,
    ids: tl.tensor,
    weights: tl.tensor,
    offsets: tl.tensor,
    pooled: tl.tensor,
    WEIGHTED: tl.constexpr,
    BATCH: tl.constexpr,
    BAGS: tl.constexpr,
    DIM: tl.constexpr,
    SAMPLES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Sums one list column for a few samples, whose lists tend to be about equally long."""
    sample = tl.program_id(0).to(tl.int64) * SAMPLES + tl.arange(0, SAMPLES)
    bag = tl.program_id(1)
    column = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    bounds = offsets + sample * (BAGS + 1) + bag
    start = tl.load(bounds, sample < BATCH, 0)
    length = tl.load(bounds + 1, sample < BATCH, 0) - start

    total = tl.zeros((SAMPLES, COLUMNS), tl.float32)
    for n in range(tl.max(length)):
        row = tl.load(ids + start + n, n < length, -1).to(tl.int64)[:, None]
        values = tl.load(table + row * DIM + column, (row >= 0) & (column < DIM), 0.0)
        values = values.to(tl.float32)
        if WEIGHTED:
            total += values * tl.load(weights + start + n, n < length, 0.0)[:, None]
        else:
            total += values
    place = (sample[:, None] * BAGS + bag) * DIM + column
    tl.store(pooled + place, total, (sample[:, None] < BATCH) & (column < DIM))
