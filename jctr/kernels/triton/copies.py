"""A scratch hash set, with one cell for each distinct key of a batch."""

import triton
import triton.language as tl


@triton.jit
def claim_cells(
    keys: tl.tensor,
    buckets: tl.tensor,
    starts: tl.tensor,
    count: tl.tensor,
    updated: tl.tensor,
    claimed: tl.tensor,
    ENTRIES: tl.constexpr,
    CELLS: tl.constexpr,
) -> None:
    """Walks each entry from its start to the first cell that is empty or holds a copy of it.

    Once claimed, a cell only ever holds copies of one key, and it ends with the last of them.
    Which cell a key gets depends on timing, but what that cell holds in the end doesn't.
    """
    cells, keys = updated[0], keys.to(tl.pointer_type(tl.uint64))
    entry = tl.program_id(0) * ENTRIES + tl.arange(0, ENTRIES)
    bucket = tl.load(buckets + entry, entry < count, -1)
    walking = bucket >= 0
    key, cell = tl.load(keys + entry, walking, 0), tl.load(starts + entry, walking, 0)

    while tl.max(walking.to(tl.int32)) != 0:
        # Looking first spares the copies of a frequent key from queueing at one cell.
        holder = tl.load(cells + cell, walking, 0, volatile=True)
        trying = walking & (holder < 0)
        # The swap takes no mask, so the others ask for a value that no cell holds.
        asked = cells + tl.where(trying, cell, entry & (CELLS - 1))
        before = tl.atomic_cas(asked, tl.where(trying, -1, -2), entry, sem="relaxed")
        holder = tl.where(trying, before, holder)
        walking &= holder >= 0
        same = walking & (tl.load(keys + holder, walking, 0) == key)
        same &= tl.load(buckets + holder, same, -1) == bucket
        tl.atomic_max(cells + cell, entry, same & (entry > holder), sem="relaxed")
        walking &= ~same
        cell = tl.where(walking, (cell + 1) & (CELLS - 1), cell)
    tl.store(claimed + entry, cell, entry < count)
