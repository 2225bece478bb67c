"""The sum per row, fused with the optimizer.

Grouped entries are cut into chunks, and each chunk is added up in order. A row whose entries cross
a chunk's edge leaves partial sums, which are the entries of a further, much smaller launch. No two
programs write one row, so the result is the same on every run.

A chunk leaves two partial sums: of the row that it took over from the chunk before, and of the row
that it hands on. An unused one has row -1. A row that fills the chunk has zeros in the second.
"""

import triton
import triton.language as tl

from jctr.kernels.triton.fill import mix


@triton.jit
def _stochastic_bfloat16(values: tl.tensor, seed: tl.tensor) -> tl.tensor:
    """Bit for bit as `precision.rounding.stored`."""
    bits = values.to(tl.uint32, bitcast=True)
    rounded = ((bits + (mix(bits ^ seed) >> 16)) >> 16).to(tl.uint16).to(tl.bfloat16, bitcast=True)
    return tl.where(values == values, rounded, values.to(tl.bfloat16))


@triton.jit
def _read(arrays: tl.tensor, place: tl.tensor, mask: tl.tensor) -> tl.tensor:
    old = ()
    for n in tl.static_range(len(arrays)):
        old += (tl.load(arrays[n] + place, mask),)  # type: ignore[assignment]
    return old


@triton.jit
def _apply(
    arrays: tl.tensor,
    old: tl.tensor,
    place: tl.tensor,
    gradient: tl.tensor,
    mask: tl.tensor,
    coefficients: tl.tensor,
    seed: tl.tensor,
    RULE: tl.constexpr,
    DECAYS: tl.constexpr,
) -> None:
    """`coefficients` holds the L2 factor and the step size, then the rule's own numbers. With
    decay, its speed, the last step that is spared, and this step come first."""
    if RULE == "store":
        tl.store(arrays[0] + place, gradient, mask)
    else:
        weights = old[0].to(tl.float32)
        if DECAYS:
            last = old[len(old) - 1]
            missed = tl.where(last > 0, tl.maximum(tl.load(coefficients + 1) - last, 0.0), 0.0)
            weights *= tl.exp(-tl.load(coefficients) * missed)
            tl.store(arrays[len(old) - 1] + place, tl.load(coefficients + 2), mask)
            coefficients += 3
        gradient += tl.load(coefficients) * weights
        if RULE == "adagrad":
            squares = old[1] + gradient * gradient
            tl.store(arrays[1] + place, squares, mask)
            initial, epsilon = tl.load(coefficients + 2), tl.load(coefficients + 3)
            gradient /= tl.sqrt(squares + initial) + epsilon
        if RULE == "adam":
            mean, squares = old[1], old[2]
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
def _name_partials(
    rows: tl.tensor,
    partial_rows: tl.tensor,
    chunk: tl.tensor,
    entries: tl.tensor,
    CHUNK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Writes the rows of a chunk's partial sums. Says if it hands one on, and if that fills it."""
    first = chunk * CHUNK
    taken_over, last = _row_at(rows, first - 1, entries), _row_at(rows, first + CHUNK - 1, entries)
    handed_on = (last >= 0) & (last == _row_at(rows, first + CHUNK, entries))
    continued = _row_at(rows, first, entries) == taken_over
    tl.store(partial_rows + 2 * chunk, tl.where(continued, taken_over, -1), first < entries)
    tl.store(partial_rows + 2 * chunk + 1, tl.where(handed_on, last, -1), first < entries)
    return handed_on, handed_on & (last == taken_over)


@triton.jit
def walk(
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
    DECAYS: tl.constexpr,
    INDIRECT: tl.constexpr,
    WEIGHTED: tl.constexpr,
    DIM: tl.constexpr,
    CHUNK: tl.constexpr,
    CHUNKS: tl.constexpr,
    COLUMNS: tl.constexpr,
    AHEAD: tl.constexpr,
) -> None:
    """Walks a few chunks side by side, an entry at a time. This wastes no work."""
    chunk = tl.program_id(0) * CHUNKS + tl.arange(0, CHUNKS)[:, None]
    column = (tl.program_id(1) if DIM > COLUMNS else 0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    first, inside = chunk * CHUNK, column < DIM
    taken_over = _row_at(rows, first - 1, entries)
    partial = partials + 2 * chunk.to(tl.int64) * DIM + column

    total = tl.zeros((CHUNKS, COLUMNS), tl.float32)
    for start in range(0, CHUNK, AHEAD):
        # Several reads are begun at once, to hide how long each takes.
        begun = ()
        for n in tl.static_range(AHEAD):
            entry = first + start + n
            row = _row_at(rows, entry, entries)
            source = tl.load(sources + entry, entry < entries, 0) if INDIRECT else entry
            term = tl.load(values + source.to(tl.int64) * DIM + column, inside & (row >= 0), 0.0)
            ends = (row >= 0) & (row != _row_at(rows, entry + 1, entries))
            old = _read(
                arrays, row.to(tl.int64) * DIM + column, inside & ends & (row != taken_over)
            )
            begun += ((row, term, ends, old),)  # type: ignore[assignment]
        for n in tl.static_range(AHEAD):
            entry = first + start + n
            row, term, ends, old = begun[n]
            if WEIGHTED:
                total += term.to(tl.float32) * tl.load(weights + entry, entry < entries, 0.0)
            else:
                total += term.to(tl.float32)
            place, own = row.to(tl.int64) * DIM + column, row != taken_over
            _apply(arrays, old, place, total, inside & ends & own, coefficients, seed, RULE, DECAYS)
            tl.store(partial, total, inside & ends & ~own)
            total = tl.where(ends, 0.0, total)

    handed_on, filled = _name_partials(rows, partial_rows, chunk, entries, CHUNK)
    tl.store(partial, total, inside & filled)
    tl.store(partial + DIM, tl.where(filled, 0.0, total), inside & handed_on)


@triton.jit
def _add_within(
    earlier: tl.tensor, earlier_starts: tl.tensor, later: tl.tensor, later_starts: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    return tl.where(later_starts, later, earlier + later), earlier_starts | later_starts


@triton.jit
def scan(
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
    DECAYS: tl.constexpr,
    INDIRECT: tl.constexpr,
    WEIGHTED: tl.constexpr,
    DIM: tl.constexpr,
    CHUNK: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Takes a long chunk all at once. With too few entries to fill the GPU, that ends sooner."""
    chunk = tl.program_id(0)
    column = (tl.program_id(1) if DIM > COLUMNS else 0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    first, inside = chunk * CHUNK, column < DIM
    entry = first + tl.arange(0, CHUNK)[:, None]
    row, taken_over = _row_at(rows, entry, entries), _row_at(rows, first - 1, entries)
    source = tl.load(sources + entry, entry < entries, 0) if INDIRECT else entry
    terms = tl.load(values + source.to(tl.int64) * DIM + column, inside & (row >= 0), 0.0)
    ends, own = (row >= 0) & (row != _row_at(rows, entry + 1, entries)), row != taken_over
    place = row.to(tl.int64) * DIM + column
    old = _read(arrays, place, inside & ends & own)
    if WEIGHTED:
        terms *= tl.load(weights + entry, entry < entries, 0.0)
    starts = tl.broadcast_to(row != _row_at(rows, entry - 1, entries), terms.shape)
    total, _ = tl.associative_scan((terms.to(tl.float32), starts), 0, _add_within)

    _apply(arrays, old, place, total, inside & ends & own, coefficients, seed, RULE, DECAYS)
    hands_on = (row >= 0) & ~ends & (entry == first + CHUNK - 1)
    partial = partials + (2 * chunk.to(tl.int64) + own) * DIM + column
    tl.store(partial, total, inside & (hands_on | (ends & ~own)))
    _, filled = _name_partials(rows, partial_rows, chunk, entries, CHUNK)
    tl.store(partials + (2 * chunk.to(tl.int64) + 1) * DIM + column, 0.0, inside & filled)
