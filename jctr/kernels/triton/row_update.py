"""The sum per row, fused with the optimizer.

Grouped entries are cut into chunks. A row whose entries cross a chunk's edge leaves a partial sum
in each of its chunks, and a second kernel adds those in order. No two programs write one row, so
the result is the same on every run.
"""

import triton
import triton.language as tl


@triton.jit
def _apply(
    arrays: tl.tensor,
    place: tl.tensor,
    gradient: tl.tensor,
    mask: tl.tensor,
    coefficients: tl.tensor,
    RULE: tl.constexpr,
) -> None:
    """`coefficients` holds the L2 factor and the step size, then the rule's own numbers."""
    if RULE == "store":
        tl.store(arrays[0] + place, gradient, mask)
    else:
        weights = tl.load(arrays[0] + place, mask)
        gradient += tl.load(coefficients) * weights
        if RULE == "adagrad":
            squares = tl.load(arrays[1] + place, mask) + gradient * gradient
            tl.store(arrays[1] + place, squares, mask)
            initial, epsilon = tl.load(coefficients + 2), tl.load(coefficients + 3)
            gradient /= tl.sqrt(squares + initial) + epsilon
        if RULE == "adam":
            mean, squares = tl.load(arrays[1] + place, mask), tl.load(arrays[2] + place, mask)
            mean += tl.load(coefficients + 2) * (gradient - mean)
            squares += tl.load(coefficients + 3) * (gradient * gradient - squares)
            tl.store(arrays[1] + place, mean, mask)
            tl.store(arrays[2] + place, squares, mask)
            gradient = mean / (tl.sqrt(squares) + tl.load(coefficients + 4))
        tl.store(arrays[0] + place, weights - tl.load(coefficients + 1) * gradient, mask)


@triton.jit
def _row_at(rows: tl.tensor, entry: tl.tensor, ENTRIES: tl.constexpr) -> tl.tensor:
    return tl.load(rows + entry, (entry >= 0) & (entry < ENTRIES), -1)


@triton.jit
def within_chunks(
    rows: tl.tensor,
    sources: tl.tensor,
    weights: tl.tensor,
    values: tl.tensor,
    coefficients: tl.tensor,
    arrays: tl.tensor,
    partials: tl.tensor,
    RULE: tl.constexpr,
    WEIGHTED: tl.constexpr,
    ENTRIES: tl.constexpr,
    DIM: tl.constexpr,
    CHUNK: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Sums a chunk's equal rows on the tensor cores, as a product with their equality matrix."""
    chunk = tl.program_id(0)
    first = chunk * CHUNK
    entry = first + tl.arange(0, CHUNK)
    column = (tl.program_id(1) if DIM > COLUMNS else 0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    row = _row_at(rows, entry, ENTRIES)
    source = tl.load(sources + entry, entry < ENTRIES, 0).to(tl.int64)[:, None]
    terms = tl.load(values + source * DIM + column, (row[:, None] >= 0) & (column < DIM), 0.0)
    if WEIGHTED:
        terms = terms.to(tl.float32) * tl.load(weights + entry, entry < ENTRIES, 0.0)[:, None]
    equal = (row[:, None] == row[None, :]).to(tl.float32).to(terms.dtype)
    sums = tl.dot(equal, terms, input_precision="tf32x3")

    leads = (row >= 0) & ((entry == first) | (row != _row_at(rows, entry - 1, ENTRIES)))
    began_earlier = row == _row_at(rows, first - 1, ENTRIES)
    crosses = began_earlier | (row == _row_at(rows, first + CHUNK, ENTRIES))
    partial = (2 * chunk.to(tl.int64) + tl.where(began_earlier, 0, 1))[:, None] * DIM + column
    tl.store(partials + partial, sums, (leads & crosses)[:, None] & (column < DIM))
    place = row.to(tl.int64)[:, None] * DIM + column
    _apply(arrays, place, sums, (leads & ~crosses)[:, None] & (column < DIM), coefficients, RULE)


@triton.jit
def across_chunks(
    rows: tl.tensor,
    partials: tl.tensor,
    coefficients: tl.tensor,
    arrays: tl.tensor,
    RULE: tl.constexpr,
    ENTRIES: tl.constexpr,
    DIM: tl.constexpr,
    CHUNK: tl.constexpr,
    COLUMNS: tl.constexpr,
    PARTIALS: tl.constexpr,
) -> None:
    """Finishes the row, if any, that begins in this chunk and runs on into the next."""
    chunk = tl.program_id(0).to(tl.int64)
    column = (tl.program_id(1) if DIM > COLUMNS else 0) * COLUMNS + tl.arange(0, COLUMNS)
    row = _row_at(rows, (chunk + 1) * CHUNK - 1, ENTRIES)
    runs_on = row == _row_at(rows, (chunk + 1) * CHUNK, ENTRIES)
    if (row >= 0) & runs_on & (row != _row_at(rows, chunk * CHUNK - 1, ENTRIES)):
        total = tl.load(partials + (2 * chunk + 1) * DIM + column, column < DIM, 0.0)
        sums = tl.zeros((PARTIALS, COLUMNS), tl.float32)
        chunk += 1
        while runs_on:
            later = (chunk + tl.arange(0, PARTIALS))[:, None]
            same = _row_at(rows, later * CHUNK, ENTRIES) == row
            place = 2 * later * DIM + column[None, :]
            sums += tl.load(partials + place, same & (column[None, :] < DIM), 0.0)
            chunk += PARTIALS
            runs_on = row == _row_at(rows, chunk * CHUNK, ENTRIES)
        total += tl.sum(sums, axis=0)
        _apply(arrays, row.to(tl.int64) * DIM + column, total, column < DIM, coefficients, RULE)
