"""The dot interaction. A program takes one sample, as tiles of vectors, vector 0 being `bottom`."""

import triton
import triton.language as tl


@triton.jit
def _vectors(
    bottom: tl.tensor,
    table: tl.tensor,
    rows: tl.tensor,
    sample: tl.tensor,
    vector: tl.tensor,
    column: tl.tensor,
    GATHER: tl.constexpr,
    FIELDS: tl.constexpr,
    DIM: tl.constexpr,
) -> tl.tensor:
    """A tile of a sample's vectors. Without `GATHER`, `table` has its rows already in order."""
    is_field = (vector >= 1) & (vector <= FIELDS)
    place = sample * FIELDS + vector - 1
    if GATHER:
        row = tl.load(rows + place, is_field, -1).to(tl.int64)[:, None]
    else:
        row = tl.where(is_field, place, -1)[:, None]
    first = tl.load(bottom + sample * DIM + column, column < DIM, 0.0)
    inside = (row >= 0) & (column[None, :] < DIM)
    rest = tl.load(table + row * DIM + column[None, :], inside, 0.0).to(first.dtype)
    return tl.where(vector[:, None] == 0, first[None, :], rest)


@triton.jit
def _dot(left: tl.tensor, right: tl.tensor, total: tl.tensor, PRODUCT: tl.constexpr) -> tl.tensor:
    """`total` plus a product, in one of Triton's input precisions or from bfloat16 operands."""
    if PRODUCT == "bf16":
        total = tl.dot(left.to(tl.bfloat16), right.to(tl.bfloat16), total)
    else:
        total = tl.dot(left, right, total, input_precision=PRODUCT)
    return total


@triton.jit
def forward(
    bottom: tl.tensor,
    table: tl.tensor,
    rows: tl.tensor,
    result: tl.tensor,
    GATHER: tl.constexpr,
    FIELDS: tl.constexpr,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
    COLUMNS: tl.constexpr,
    PRODUCT: tl.constexpr,
) -> None:
    """Writes one tile of a sample's lower triangle; the first tile also writes both ends."""
    sample = tl.program_id(0).to(tl.int64)
    down = tl.program_id(1) if FIELDS >= TILE else 0
    across = tl.program_id(2) if FIELDS >= TILE else 0
    if across <= down:
        i, j = down * TILE + tl.arange(0, TILE), across * TILE + tl.arange(0, TILE)
        result += sample * WIDTH
        products = tl.zeros((TILE, TILE), tl.float32)
        for start in range(0, DIM, COLUMNS):
            column = start + tl.arange(0, COLUMNS)
            left = _vectors(bottom, table, rows, sample, i, column, GATHER, FIELDS, DIM)
            right = left
            if FIELDS >= TILE:
                right = _vectors(bottom, table, rows, sample, j, column, GATHER, FIELDS, DIM)
            products = _dot(left, tl.trans(right), products, PRODUCT)
            first = tl.load(bottom + sample * DIM + column, column < DIM)
            tl.store(result + column, first, (column < DIM) & (down == 0))
        pair = (i * (i - 1) // 2)[:, None] + j[None, :]
        tl.store(result + DIM + pair, products, (j[None, :] < i[:, None]) & (i[:, None] <= FIELDS))
        padding = DIM + FIELDS * (FIELDS + 1) // 2 + tl.arange(0, 8)
        tl.store(result + padding, 0.0, (padding < WIDTH) & (down == 0))


@triton.jit
def backward(
    bottom: tl.tensor,
    table: tl.tensor,
    rows: tl.tensor,
    d_result: tl.tensor,
    d_bottom: tl.tensor,
    d_rows: tl.tensor,
    GATHER: tl.constexpr,
    FIELDS: tl.constexpr,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
    COLUMNS: tl.constexpr,
    PRODUCT: tl.constexpr,
) -> None:
    """A tile of vectors' gradients: the symmetric matrix of pair gradients times the vectors."""
    sample = tl.program_id(0).to(tl.int64)
    down = tl.program_id(1) if FIELDS >= TILE else 0
    across = tl.program_id(2) if DIM > COLUMNS else 0
    i = down * TILE + tl.arange(0, TILE)[:, None]
    column = across * COLUMNS + tl.arange(0, COLUMNS)
    d_result += sample * WIDTH

    total = tl.zeros((TILE, COLUMNS), tl.float32)
    for start in range(0, FIELDS + 1, TILE):
        j = start + tl.arange(0, TILE)
        high, low = tl.maximum(i, j[None, :]), tl.minimum(i, j[None, :])
        pair = high * (high - 1) // 2 + low
        d_pairs = tl.load(d_result + DIM + pair, (low < high) & (high <= FIELDS), 0.0)
        vectors = _vectors(bottom, table, rows, sample, j, column, GATHER, FIELDS, DIM)
        total = _dot(d_pairs, vectors, total, PRODUCT)
    passed_on = tl.load(d_result + column, column < DIM, 0.0).to(tl.float32)
    total += tl.where(i == 0, passed_on[None, :], 0.0)
    vector = tl.where(i == 0, d_bottom + sample * DIM, d_rows + (sample * FIELDS + i - 1) * DIM)
    tl.store(vector + column[None, :], total, (i <= FIELDS) & (column[None, :] < DIM))
