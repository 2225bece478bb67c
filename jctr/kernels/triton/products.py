"""Warp-specialised products for Hopper, in Gluon, to which a kernel adds how to finish a tile.

A program stays on its multiprocessor, and works down one strip of the result's columns. One warp
reads operands into a ring of buffers. Two groups of four warps take the tiles in turn, so that one
has the tensor cores while the other finishes its tile. Operands are TMA descriptors, which read
zeros past an array's edge and drop what is written there. `SHAPE` is (rows, inner, columns).
"""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

# Triton 3.8 renamed these.
_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global


class Ring(NamedTuple):
    """Shared memory. All but `turn` have an item for each stage."""

    lefts: gl.shared_memory_descriptor
    rights: gl.shared_memory_descriptor
    full: gl.shared_memory_descriptor
    empty: gl.shared_memory_descriptor
    turn: gl.shared_memory_descriptor
    """A barrier whose n-th phase ends when the n-th tile's products have all begun."""


@gluon.jit
def run(
    work: gl.constexpr,
    left: gl.tensor,
    right: gl.tensor,
    result: gl.tensor,
    others: gl.tuple,
    SHAPE: gl.constexpr,
    STAGES: gl.constexpr,
    TRANSPOSED: gl.constexpr,
) -> None:
    """Has each group do `work(ring, group, result, buffer, others, SHAPE)`."""
    ring = Ring(
        _buffers(left, STAGES),
        _buffers(right, STAGES),
        _barriers(STAGES),
        _barriers(STAGES),
        _barriers(1).index(0),
    )
    buffers, zero = _buffers(result, 2), gl.to_tensor(0)
    gl.warp_specialize(
        [
            (_group, (work, (ring, zero, result, buffers.index(0), others), SHAPE)),
            (_group, (work, (ring, zero + 1, result, buffers.index(1), others), SHAPE)),
            (_read, (ring, left, right, SHAPE, TRANSPOSED)),
        ],
        worker_num_warps=[4, 1],
        worker_num_regs=[232, 40],
    )


@gluon.jit
def zeros(ring: Ring) -> gl.tensor:
    """A tile, spread over a group's threads as the tensor cores have it."""
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 128, 16])
    rows: gl.constexpr = ring.lefts.shape[1]
    return gl.zeros((rows, 128), gl.float32, layout)


@gluon.jit
def tiles(ring: Ring, SHAPE: gl.constexpr) -> gl.tensor:
    """How many this program has."""
    return gl.cdiv(gl.cdiv(SHAPE[0], ring.lefts.shape[1]) - gl.program_id(1), gl.num_programs(1))


@gluon.jit
def corner(ring: Ring, tile: gl.tensor) -> tuple[gl.tensor, gl.tensor]:
    """A tile's first row and column."""
    row = (tile * gl.num_programs(1) + gl.program_id(1)) * ring.lefts.shape[1]
    return row, gl.program_id(0) * 128


@gluon.jit
def added(
    total: gl.tensor, ring: Ring, tile: gl.tensor, SHAPE: gl.constexpr, TRANSPOSED: gl.constexpr
) -> gl.tensor:
    """`total` plus a tile of the product."""
    stages: gl.constexpr = ring.lefts.shape[0]
    first, end = tile * _steps(ring, SHAPE), (tile + 1) * _steps(ring, SHAPE)
    total = hopper.warpgroup_mma_init(total)
    mbarrier.wait(ring.turn, (tile & 1) ^ 1)
    for step in range(first, end):
        left, right = ring.lefts.index(step % stages), ring.rights.index(step % stages)
        mbarrier.wait(ring.full.index(step % stages), step // stages & 1)
        total = hopper.warpgroup_mma(
            left, right.permute((1, 0)) if TRANSPOSED else right, total, is_async=True
        )
        total = hopper.warpgroup_mma_init(hopper.warpgroup_mma_wait(1, deps=(total,)))
        mbarrier.arrive(ring.empty.index((step + stages - 1) % stages), pred=step > first)
    mbarrier.arrive(ring.turn)
    total = hopper.warpgroup_mma_wait(0, deps=(total,))
    mbarrier.arrive(ring.empty.index((end - 1) % stages))
    return total


@gluon.jit
def write(
    values: gl.tensor, result: gl.tensor, buffer: gl.tensor, row: gl.tensor, column: gl.tensor
) -> None:
    """Half a tile at a time, which leaves shared memory for one more stage of the ring."""
    pairs = gl.reshape(values.to(result.dtype), [values.shape[0], 2, 64])
    halves = gl.split(gl.permute(pairs, (0, 2, 1)))
    for at in gl.static_range(2):
        tma.store_wait(0)
        buffer.store(halves[at])
        hopper.fence_async_shared()
        _store(result, [row, column + 64 * at], buffer)


@gluon.jit
def _group(work: gl.constexpr, arguments: gl.tuple, SHAPE: gl.constexpr) -> None:
    work(*arguments, SHAPE)
    tma.store_wait(0)


@gluon.jit
def _read(
    ring: Ring, left: gl.tensor, right: gl.tensor, SHAPE: gl.constexpr, TRANSPOSED: gl.constexpr
) -> None:
    stages: gl.constexpr = ring.lefts.shape[0]
    for step in range(tiles(ring, SHAPE) * _steps(ring, SHAPE)):
        row, column = corner(ring, step // _steps(ring, SHAPE))
        inner, stage = step % _steps(ring, SHAPE) * ring.lefts.shape[2], step % stages
        full, place = ring.full.index(stage), [column, inner] if TRANSPOSED else [inner, column]
        mbarrier.wait(ring.empty.index(stage), (step // stages & 1) ^ 1)
        mbarrier.expect(full, left.block_type.nbytes + right.block_type.nbytes)
        _load(left, [row, inner], full, ring.lefts.index(stage))
        _load(right, place, full, ring.rights.index(stage))


@gluon.jit
def _steps(ring: Ring, SHAPE: gl.constexpr) -> gl.tensor:
    """How many stages a tile takes."""
    return gl.cdiv(SHAPE[1], ring.lefts.shape[2])


@gluon.jit
def _buffers(like: gl.tensor, COUNT: gl.constexpr) -> gl.shared_memory_descriptor:
    shape: gl.constexpr = [COUNT, like.block_type.shape[0], like.block_type.shape[1]]
    return gl.allocate_shared_memory(like.dtype, shape, like.layout)


@gluon.jit
def _barriers(COUNT: gl.constexpr) -> gl.shared_memory_descriptor:
    barriers = gl.allocate_shared_memory(gl.int64, (COUNT, 1), mbarrier.MBarrierLayout())
    for at in gl.static_range(COUNT):
        mbarrier.init(barriers.index(at), count=1)
    return barriers
