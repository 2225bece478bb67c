"""Scattered writes that entries can skip."""

import triton
import triton.language as tl


@triton.jit
def mix(x: tl.tensor) -> tl.tensor:
    """As `precision.rounding.mix`."""
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)


@triton.jit
def stamp(
    slots: tl.tensor,
    mark: tl.tensor,
    count: tl.tensor,
    updated: tl.tensor,
    ENTRIES: tl.constexpr,
    WORDS: tl.constexpr,
) -> None:
    """Writes to a frequent key's slot would queue up. So a few programs take the entries in turn,
    and most find their slot marked already."""
    item = tl.pointer_type(tl.uint64 if WORDS == 2 else tl.uint32)
    new = tl.load(mark.to(item))
    for first in range(tl.program_id(0) * ENTRIES, count, tl.num_programs(0) * ENTRIES):
        entry = first + tl.arange(0, ENTRIES)
        slot = tl.load(slots + entry, entry < count, -1)
        place = updated[0].to(item) + slot
        tl.store(place, new, (slot >= 0) & (tl.load(place, slot >= 0) != new))


@triton.jit
def occupy(
    slots: tl.tensor,
    keys: tl.tensor,
    scores: tl.tensor,
    digests: tl.tensor,
    count: tl.tensor,
    updated: tl.tensor,
    SCORED: tl.constexpr,
    ENTRIES: tl.constexpr,
) -> None:
    wide = tl.pointer_type(tl.uint64)
    entry = tl.program_id(0) * ENTRIES + tl.arange(0, ENTRIES)
    slot = tl.load(slots + entry, entry < count, -1)
    key, digest = tl.load(keys.to(wide) + entry, slot >= 0), tl.load(digests + entry, slot >= 0)
    score = tl.load(scores.to(wide) + entry * SCORED, slot >= 0)
    tl.store(updated[0].to(wide) + slot, key, slot >= 0)
    tl.store(updated[1].to(wide) + slot, score, slot >= 0)
    tl.store(updated[2] + slot, digest, slot >= 0)


@triton.jit
def fill_rows(
    rows: tl.tensor,
    seeds: tl.tensor,
    numbers: tl.tensor,
    scales: tl.tensor,
    count: tl.tensor,
    updated: tl.tensor,
    NOISE: tl.constexpr,
    ENTRIES: tl.constexpr,
    DIM: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A row at a time. XLA's loop of unknown length would make the host wait for the GPU."""
    entries = tl.program_id(0) * ENTRIES + tl.arange(0, ENTRIES)
    waiting = tl.where(tl.load(rows + entries, entries < count, -1) >= 0, entries, -1)
    entry = tl.max(waiting)
    while entry >= 0:
        row = updated[0] + tl.load(rows + entry).to(tl.int64) * DIM
        for start in range(0, DIM, COLUMNS):
            column = start + tl.arange(0, COLUMNS)
            values = tl.zeros((COLUMNS,), tl.float32)
            if NOISE:
                seed, number = tl.load(seeds + entry), tl.load(numbers + entry)
                bits = mix(mix(mix(number) ^ seed) ^ mix(seed + column.to(tl.uint32)))
                values = ((bits >> 8).to(tl.float32) * 2.0**-23 - 1) * tl.load(scales + entry)
            tl.store(row + column, values, column < DIM)
        entry = tl.max(tl.where(waiting < entry, waiting, -1))
