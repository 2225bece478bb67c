"""The search of a bucket, fused with the read of the row found."""

import triton
import triton.language as tl


@triton.jit
def zero_bytes(words: tl.tensor) -> tl.tensor:
    """The top bit of each byte that is zero."""
    return (((words & 0x7F7F7F7F) + 0x7F7F7F7F) | words | 0x7F7F7F7F) ^ 0xFFFFFFFF


@triton.jit
def probe(
    held: tl.tensor,
    held_digests: tl.tensor,
    keys: tl.tensor,
    digests: tl.tensor,
    buckets: tl.tensor,
    values: tl.tensor,
    count: tl.tensor,
    slots: tl.tensor,
    rows: tl.tensor,
    KEYS: tl.constexpr,
    WIDTH: tl.constexpr,
    DIM: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Compares digests four at a time, then reads only the keys whose digest matched."""
    entry = tl.program_id(0) * KEYS + tl.arange(0, KEYS)
    bucket = tl.load(buckets + entry, entry < count, -1)
    key = tl.load(keys.to(tl.pointer_type(tl.uint64)) + entry, entry < count, 0)
    digest = tl.load(digests + entry, entry < count, 0).to(tl.uint32)

    # A bucket is cut into parts of 32 places, whose digests are eight words.
    part, word = tl.arange(0, WIDTH // 32)[None, :], tl.arange(0, 8)[None, None, :]
    first = bucket[:, None] * WIDTH + part * 32
    packed = held_digests.to(tl.pointer_type(tl.uint32)) + bucket[:, None, None] * (WIDTH // 4)
    four = tl.load(packed + part[:, :, None] * 8 + word, bucket[:, None, None] >= 0, 0)
    alike = zero_bytes(four ^ (digest * 0x01010101)[:, None, None])
    # Bit 8 * byte + word of the sum stands for that place.
    candidates = tl.sum(alike >> (7 - word).to(tl.uint32), 2)
    candidates = tl.where(bucket[:, None] >= 0, candidates, 0)

    found = tl.full((KEYS, WIDTH // 32), -1, tl.int32)
    while tl.max(candidates) != 0:
        others = candidates & (candidates - 1)
        # The exponent of a power of two says which bit it is.
        bit = ((candidates ^ others).to(tl.float32).to(tl.int32, bitcast=True) >> 23) - 127
        tried = first + (bit & 7) * 4 + (bit >> 3)
        there = tl.load(held.to(tl.pointer_type(tl.uint64)) + tried, candidates != 0, 0)
        hit = (candidates != 0) & (there == key[:, None])
        found = tl.where(hit, tried, found)
        candidates = tl.where(hit, 0, others)
    slot = tl.max(found, 1)
    tl.store(slots + entry, slot, entry < count)

    for start in range(0, DIM, COLUMNS):
        column = start + tl.arange(0, COLUMNS)[None, :]
        source = values + slot.to(tl.int64)[:, None] * DIM + column
        row = tl.load(source, (slot[:, None] >= 0) & (column < DIM), 0)
        place = entry.to(tl.int64)[:, None] * DIM + column
        tl.store(rows + place, row, (entry[:, None] < count) & (column < DIM))
