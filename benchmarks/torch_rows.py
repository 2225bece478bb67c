"""Adam and Adagrad on the rows that a batch read, for the tuned PyTorch baseline.

Nothing is sorted, and every shape is static, so that a step can be one CUDA graph. Gradients are
added into a buffer of the table's size. One entry of each row then updates it, and clears its sum.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_ELEMENTS = 2048


@triton.jit
def _add(
    ids: tl.tensor,
    sources: tl.tensor,
    d_rows: tl.tensor,
    sums: tl.tensor,
    owners: tl.tensor,
    count: tl.tensor,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    real, columns = at < count, tl.arange(0, DIM)[None, :]
    rows, source = tl.load(ids + at, real), tl.load(sources + at, real)
    gradient = tl.load(d_rows + source[:, None] * DIM + columns, real[:, None]).to(tl.float32)
    tl.atomic_add(sums + rows[:, None] * DIM + columns, gradient, real[:, None], sem="relaxed")
    tl.store(owners + rows, at, real)


@triton.jit
def _move(
    ids: tl.tensor,
    sums: tl.tensor,
    owners: tl.tensor,
    table: tl.tensor,
    means: tl.tensor,
    squares: tl.tensor,
    scalars: tl.tensor,
    count: tl.tensor,
    ADAM: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    rows = tl.load(ids + at, at < count, other=0)
    own = ((at < count) & (tl.load(owners + rows) == at))[:, None]
    places = rows[:, None] * DIM + tl.arange(0, DIM)[None, :]
    change, square = tl.load(sums + places, own), tl.load(squares + places, own)
    square = 0.999 * square + 0.001 * change * change if ADAM else square + change * change
    if ADAM:
        change = 0.9 * tl.load(means + places, own) + 0.1 * change
        tl.store(means + places, change, own)
    change *= tl.load(scalars) / (tl.sqrt(square) + tl.load(scalars + 1))
    tl.store(table + places, tl.load(table + places, own) - change, own)
    tl.store(squares + places, square, own)
    tl.store(sums + places, tl.zeros_like(change), own)


class RowOptimizer:
    def __init__(self, table: Tensor, *, adam: bool, start: float) -> None:
        self.table, self.adam = table, adam
        self.sums, self.squares = torch.zeros_like(table), torch.full_like(table, start)
        self.means = torch.zeros_like(table) if adam else self.squares
        self.owners = torch.zeros(len(table), dtype=torch.int32, device=table.device)

    def step(self, ids: Tensor, sources: Tensor, d_rows: Tensor, scalars: Tensor) -> None:
        """`sources` has each id's row of `d_rows`, and `scalars` the rate and epsilon."""
        count, dim = len(ids), self.table.shape[1]
        sizes = {"DIM": dim, "BLOCK": min(_ELEMENTS // dim, 256)}
        grid = (triton.cdiv(count, sizes["BLOCK"]),)
        _add[grid](ids, sources, d_rows, self.sums, self.owners, count, **sizes)
        state = self.table, self.means, self.squares
        _move[grid](ids, self.sums, self.owners, *state, scalars, count, self.adam, **sizes)
