"""The sum per row, fused with the optimizer.

Grouped entries are cut into chunks, and each chunk is added up in order. A row whose entries cross
a chunk's edge leaves partial sums, which are the entries of a further, much smaller launch. No two
programs write one row, so the result is the same on every run.
"""

import triton
import triton.language as tl


@triton.jit
def _stochastic_bfloat16(values: tl.tensor, seed: tl.tensor) -> tl.tensor:
    """Bit for bit as `precision.rounding.stored`."""
    bits = values.to(tl.uint32, bitcast=True)
    noise = bits ^ seed
    noise = (noise ^ (noise >> 16)) * 0x85EBCA6B
    noise = (noise ^ (noise >> 13)) * 0xC2B2AE35
    rounded = ((bits + (noise >> 16)) >> 16).to(tl.uint16).to(tl.bfloat16, bitcast=True)
    return tl.where(values == values, rounded, values.to(tl.bfloat16))


@triton.jit
def _apply(
    arrays: tl.tensor,
    place: tl.tensor,
    gradient: tl.tensor,
    mask: tl.tensor,
    coefficients: tl.tensor,
    seed: tl.tensor,
    RULE: tl.constexpr,
) -> None:
    """`coefficients` holds the L2 factor and the step size, then the rule's own numbers."""
    if RULE == "store":
        tl.store(arrays[0] + place, gradient, mask)
    else:
        weights = tl.load(arrays[0] + place, mask).to(tl.float32)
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
        weights -= tl.load(coefficients + 1) * gradient
        if arrays[0].dtype.element_ty == tl.bfloat16:
            tl.store(arrays[0] + place, _stochastic_bfloat16(weights, tl.load(seed)), mask)
        else:
            tl.store(arrays[0] + place, weights, mask)


@triton.jit
def _row_at(rows: tl.tensor, entry: tl.tensor, entries: tl.tensor) -> tl.tensor:
    return tl.load(rows + entry, (entry >= 0) & (entry < entries), -1)


@triton.jit
def sum_and_apply(
    rows: tl.tensor,
    sources: tl.tensor,
    weights: tl.tensor,
    values: tl.tensor,
    coefficients: tl.tensor,
    seed: tl.tensor,
    entries: tl.tensor,
    arrays: tl.tensor,
    partial_rows: tl.tensor,
    partials: tl.tensor,
    RULE: tl.constexpr,
    INDIRECT: tl.constexpr,
    WEIGHTED: tl.constexpr,
    DIM: tl.constexpr,
    CHUNK: tl.constexpr,
    CHUNKS: tl.constexpr,
    COLUMNS: tl.constexpr,
    AHEAD: tl.constexpr,
) -> None:
    """Walks a few chunks side by side. Each leaves two partial sums: of the row that it took over
    from the chunk before, and of the row that it hands on. An unused one has row -1."""
    chunk = tl.program_id(0) * CHUNKS + tl.arange(0, CHUNKS)[:, None]
    column = (tl.program_id(1) if DIM > COLUMNS else 0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    first, inside = chunk * CHUNK, column < DIM
    taken_over = _row_at(rows, first - 1, entries)
    partial = partials + 2 * chunk.to(tl.int64) * DIM + column

    total = tl.zeros((CHUNKS, COLUMNS), tl.float32)
    for start in range(0, CHUNK, AHEAD):
        # Several reads are begun at once, to hide how long each takes.
        terms = ()
        for n in tl.static_range(AHEAD):
            entry = first + start + n
            source = tl.load(sources + entry, entry < entries, 0) if INDIRECT else entry
            present = inside & (_row_at(rows, entry, entries) >= 0)
            terms += (tl.load(values + source.to(tl.int64) * DIM + column, present, 0.0),)  # type: ignore[assignment]
        for n in tl.static_range(AHEAD):
            entry = first + start + n
            row = _row_at(rows, entry, entries)
            ends = (row >= 0) & (row != _row_at(rows, entry + 1, entries))
            if WEIGHTED:
                total += terms[n].to(tl.float32) * tl.load(weights + entry, entry < entries, 0.0)
            else:
                total += terms[n].to(tl.float32)
            place = row.to(tl.int64) * DIM + column
            _apply(
                arrays, place, total, inside & ends & (row != taken_over), coefficients, seed, RULE
            )
            tl.store(partial, total, inside & ends & (row == taken_over))
            total = tl.where(ends, 0.0, total)

    last = _row_at(rows, first + CHUNK - 1, entries)
    handed_on = (last >= 0) & (last == _row_at(rows, first + CHUNK, entries))
    # A row that fills the chunk has its sum in the first partial, and zeros in the second.
    tl.store(partial, total, inside & handed_on & (last == taken_over))
    tl.store(partial + DIM, tl.where(last == taken_over, 0.0, total), inside & handed_on)
    continued = _row_at(rows, first, entries) == taken_over
    tl.store(partial_rows + 2 * chunk, tl.where(continued, taken_over, -1), first < entries)
    tl.store(partial_rows + 2 * chunk + 1, tl.where(handed_on, last, -1), first < entries)
