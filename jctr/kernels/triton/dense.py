"""The products of a ReLU layer, for Hopper.

The backward pass needs only which outputs were positive, so the forward pass leaves that as bits.
A strip's 128 columns take four words. Each has a pair out of every eight, as one thread does.
"""

import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from jctr.kernels.triton import products


@gluon.jit
def forward(
    inputs: gl.tensor,
    weights: gl.tensor,
    bias: gl.tensor,
    updated: gl.tuple,
    signs: gl.tensor,
    SHAPE: gl.constexpr,
    STAGES: gl.constexpr,
) -> None:
    """relu(inputs @ weights + bias), and its signs."""
    products.run(_activate, inputs, weights, updated[0], (bias, signs), SHAPE, STAGES, False)


@gluon.jit
def backward(
    d_outputs: gl.tensor,
    weights: gl.tensor,
    signs: gl.tensor,
    _after: gl.tensor,
    updated: gl.tuple,
    sums: gl.tensor,
    SHAPE: gl.constexpr,
    STAGES: gl.constexpr,
) -> None:
    """d_outputs @ weights.T where `signs` are set, and each warp's share of its column sums."""
    products.run(_pass_back, d_outputs, weights, updated[0], (signs, sums), SHAPE, STAGES, True)


@gluon.jit
def _activate(
    ring: products.Ring,
    group: gl.tensor,
    outputs: gl.tensor,
    buffer: gl.tensor,
    others: gl.tuple,
    SHAPE: gl.constexpr,
) -> None:
    bias, signs = others
    zeros = products.zeros(ring)
    _, columns = _indices(zeros, 0, gl.program_id(0) * 128)
    offsets, _ = gl.broadcast(gl.load(bias + columns, columns < SHAPE[2], 0.0), zeros)
    for tile in range(group, products.tiles(ring, SHAPE), 2):
        row, column = products.corner(ring, tile)
        total = products.added(offsets, ring, tile, SHAPE, False)
        products.write(gl.maximum(total, 0.0, tl.PropagateNan.ALL), outputs, buffer, row, column)
        bits = gl.sum(gl.sum(gl.where(_by_word(total) > 0, _bits(total), 0), 3), 1)
        words, inside = _words(signs, row, bits, SHAPE)
        gl.store(words, bits, inside)


@gluon.jit
def _pass_back(
    ring: products.Ring,
    group: gl.tensor,
    d_inputs: gl.tensor,
    buffer: gl.tensor,
    others: gl.tuple,
    SHAPE: gl.constexpr,
) -> None:
    signs, sums = others
    zeros = products.zeros(ring)
    own_sums = _sums_by_thread(zeros)  # those among threads are slow, and wait until the end
    for tile in range(group, products.tiles(ring, SHAPE), 2):
        row, column = products.corner(ring, tile)
        words, inside = _words(signs, row, gl.sum(gl.sum(_by_word(zeros), 3), 1), SHAPE)
        words = gl.load(words, inside, 0)
        total = products.added(zeros, ring, tile, SHAPE, True)
        kept = gl.where(words[:, None, :][:, :, :, None] & _bits(total) != 0, _by_word(total), 0.0)
        total = gl.convert_layout(gl.reshape(kept, zeros.shape), zeros.type.layout, True)
        products.write(total, d_inputs, buffer, row, column)
        own_sums += _sums_by_thread(total)
    shares = gl.sum(own_sums, 1)
    warps, columns = _indices(shares, 4 * (2 * gl.program_id(1) + group), gl.program_id(0) * 128)
    gl.store(sums + warps * SHAPE[2] + columns, shares, columns < SHAPE[2])


@gluon.jit
def _by_word(tile: gl.tensor) -> gl.tensor:
    """As [rows, 16 pairs, 4 words, 2]."""
    return gl.reshape(tile, [tile.shape[0], 16, 4, 2])


@gluon.jit
def _bits(tile: gl.tensor) -> gl.tensor:
    """Each output's bit in its word, shaped `_by_word`."""
    _, columns = _indices(tile, 0, 0)
    return _by_word(gl.broadcast(1 << (columns // 8 * 2 + columns % 2), tile)[0])


@gluon.jit
def _words(
    signs: gl.tensor, row: gl.tensor, like: gl.tensor, SHAPE: gl.constexpr
) -> tuple[gl.tensor, gl.tensor]:
    """Where a tile's words lie, as [rows, 4], and which of them exist."""
    rows, words = _indices(like, row, 0)
    return signs + 4 * (gl.program_id(0).to(gl.int64) * SHAPE[0] + rows) + words, rows < SHAPE[0]


@gluon.jit
def _indices(like: gl.tensor, row: gl.tensor, column: gl.tensor) -> tuple[gl.tensor, gl.tensor]:
    """The rows and columns of a matrix with this corner, in the threads that hold `like`."""
    rows = gl.arange(0, like.shape[0], gl.SliceLayout(1, like.type.layout))
    columns = gl.arange(0, like.shape[1], gl.SliceLayout(0, like.type.layout))
    return row + rows[:, None], column + columns[None, :]


@gluon.jit
def _sums_by_thread(tile: gl.tensor) -> gl.tensor:
    """Of every 64 rows a warp has 16, and a thread two that are eight apart."""
    return gl.sum(gl.sum(gl.reshape(tile, [tile.shape[0] // 64, 4, 2, 8, 128]), 2), 0)
