"""A scratch hash set, with one cell for each distinct key of a batch."""

import triton
import triton.language as tl


@triton.jit
def _claim(cell: tl.tensor, entry: tl.tensor, holder: tl.tensor) -> tl.tensor:
    """Where `holder` is -1, puts `entry` in a cell that is still empty, and gives what it held.
    Triton's own compare-and-swap takes no mask."""
    return tl.inline_asm_elementwise(
        """{ .reg .pred empty; setp.lt.s32 empty, $3, 0; mov.b32 $0, $3;
        @empty atom.relaxed.gpu.global.cas.b32 $0, [$1], $3, $2; }""",
        "=r,l,r,r",
        [cell.to(tl.int64), entry, holder],
        dtype=tl.int32,
        is_pure=False,
        pack=1,
    )


@triton.jit
def claim_cells(
    keys: tl.tensor,
    buckets: tl.tensor,
    starts: tl.tensor,
    count: tl.tensor,
    updated: tl.tensor,
    leaders: tl.tensor,
    ENTRIES: tl.constexpr,
    CELLS: tl.constexpr,
) -> None:
    """Walks each entry from its start to the first cell that is empty or holds a copy of it.

    The copy that claimed the cell leads the others, and the last of them is noted at its place in
    `lasts`. Which copy leads depends on timing, but which is last doesn't.
    """
    cells, lasts, keys = updated[0], updated[1], keys.to(tl.pointer_type(tl.uint64))
    # From the end, so that few copies come after their leader.
    entry = (tl.num_programs(0) - 1 - tl.program_id(0)) * ENTRIES + tl.arange(0, ENTRIES)
    bucket = tl.load(buckets + entry, entry < count, -1)
    walking = bucket >= 0
    key, cell = tl.load(keys + entry, walking, 0), tl.load(starts + entry, walking, 0)

    leader = tl.where(walking, entry, -1)
    while tl.max(walking.to(tl.int32)) != 0:
        # Looking first spares the copies of a frequent key from queueing at one cell.
        holder = _claim(cells + cell, entry, tl.load(cells + cell, walking, 0, volatile=True))
        walking &= holder >= 0
        same = walking & (tl.load(keys + holder, walking, 0) == key)
        same &= tl.load(buckets + holder, same, -1) == bucket
        leader = tl.where(same, holder, leader)
        walking &= ~same
        cell = (cell + 1) & (CELLS - 1)
    later = (leader >= 0) & (entry > leader)
    later &= entry > tl.load(lasts + leader, later, 0, volatile=True)
    tl.atomic_max(lasts + leader, entry, later, sem="relaxed")
    tl.store(leaders + entry, leader, entry < count)
