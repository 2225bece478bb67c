"""The products of a ReLU layer, for Hopper. A program stays on its multiprocessor, and works down
one strip of columns. Operands are TMA descriptors, which read zeros past an array's edge and
drop what is written there.

The backward pass needs only which outputs were positive, so the forward pass leaves that as bits.
128 columns take four words. Each has a pair out of every eight columns, as one thread does.
"""

import triton
import triton.language as tl


@triton.jit
def _words(
    signs: tl.tensor,
    row: tl.tensor,
    BATCH: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Where a tile's words lie, as [rows, groups of 128 columns, 4], and which of them exist."""
    rows = row + tl.arange(0, ROWS)[:, None, None]
    groups = tl.program_id(0) * (COLUMNS // 128) + tl.arange(0, COLUMNS // 128)[None, :, None]
    first = rows.to(tl.int64) * tl.cdiv(WIDTH, 128) + groups
    inside = (rows < BATCH) & (groups < tl.cdiv(WIDTH, 128))
    return signs + 4 * first + tl.arange(0, 4)[None, None, :], inside


@triton.jit
def _bits() -> tl.tensor:
    return 1 << 2 * tl.arange(0, 16)[None, None, :, None, None] + tl.arange(0, 2)


@triton.jit
def forward(
    inputs: tl.tensor,
    weights: tl.tensor,
    bias: tl.tensor,
    updated: tl.tensor,
    signs: tl.tensor,
    BATCH: tl.constexpr,
    INNER: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """relu(inputs @ weights + bias), and its signs."""
    column = tl.program_id(0) * COLUMNS
    columns = column + tl.arange(0, COLUMNS)
    offsets = tl.load(bias + columns, columns < WIDTH, 0.0)[None, :]
    for row in tl.range(tl.program_id(1) * ROWS, BATCH, tl.num_programs(1) * ROWS, flatten=True):
        total = tl.zeros((ROWS, COLUMNS), tl.float32)
        for inner in range(0, INNER, DEPTH):
            total = tl.dot(inputs.load([row, inner]), weights.load([inner, column]), total)
        total += offsets
        updated[0].store([row, column], tl.maximum(total, 0.0, tl.PropagateNan.ALL))
        bits = tl.where(total.reshape(ROWS, COLUMNS // 128, 16, 4, 2) > 0, _bits(), 0)
        words, inside = _words(signs, row, BATCH, WIDTH, ROWS, COLUMNS)
        tl.store(words, tl.sum(tl.sum(bits, 4), 2), inside)


@triton.jit
def backward(
    d_outputs: tl.tensor,
    weights: tl.tensor,
    signs: tl.tensor,
    updated: tl.tensor,
    sums: tl.tensor,
    BATCH: tl.constexpr,
    INNER: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """d_outputs @ weights.T where `signs` are set, and this program's share of its column sums."""
    column = tl.program_id(0) * COLUMNS
    # A thread holds rows eight apart. Sums among threads are slow, and wait until the end.
    own_sums = tl.zeros((ROWS // 16, 8, COLUMNS), tl.float32)
    for row in tl.range(tl.program_id(1) * ROWS, BATCH, tl.num_programs(1) * ROWS, flatten=True):
        words, inside = _words(signs, row, BATCH, WIDTH, ROWS, COLUMNS)
        words = tl.load(words, inside, 0)
        total = tl.zeros((ROWS, COLUMNS), tl.float32)
        for inner in range(0, INNER, DEPTH):
            total = tl.dot(d_outputs.load([row, inner]), weights.load([column, inner]).T, total)
        positive = words[:, :, None, :, None] & _bits() != 0
        total = tl.where(positive.reshape(ROWS, COLUMNS), total, 0.0)
        updated[0].store([row, column], total)
        own_sums += tl.sum(total.reshape(ROWS // 16, 2, 8, COLUMNS), 1)
    columns = column + tl.arange(0, COLUMNS)
    share = tl.sum(tl.sum(own_sums, 1), 0)
    tl.store(sums + tl.program_id(1) * WIDTH + columns, share, columns < WIDTH)
