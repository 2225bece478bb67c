"""The choice of a slot for each new key. It only reads the table, so programs can't race.

The order of `line` and of each chain depends on timing, but no newcomer's rank does.
"""

import triton
import triton.language as tl

from jctr.kernels.triton.probe import zero_bytes


@triton.jit
def _wide(words: tl.tensor) -> tl.tensor:
    return words.to(tl.pointer_type(tl.uint64))


@triton.jit
def line_up(
    buckets: tl.tensor,
    count: tl.tensor,
    updated: tl.tensor,
    links: tl.tensor,
    line: tl.tensor,
    ENTRIES: tl.constexpr,
    CELLS: tl.constexpr,
    CHAINS: tl.constexpr,
) -> None:
    """Packs the newcomers into `line`, and links each into one of its bucket's chains."""
    heads, total = updated[0], updated[1]
    entry = tl.program_id(0) * ENTRIES + tl.arange(0, ENTRIES)
    bucket = tl.load(buckets + entry, entry < count, -1)
    new = bucket >= 0
    head = heads + (bucket & (CELLS - 1)) * CHAINS + entry % CHAINS
    tl.store(links + entry, tl.atomic_xchg(head, entry, new, sem="relaxed"), new)
    first = tl.atomic_add(total, tl.sum(new.to(tl.int32)), sem="relaxed")
    tl.store(line + first + tl.cumsum(new.to(tl.int32), 0) - 1, entry, new)


@triton.jit
def _rank(
    keys: tl.tensor,
    scores: tl.tensor,
    buckets: tl.tensor,
    links: tl.tensor,
    entry: tl.tensor,
    bucket: tl.tensor,
    rival: tl.tensor,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """How many of its bucket's newcomers are better than each. Counting stops past `WIDTH`."""
    key, score = tl.load(_wide(keys) + entry)[:, None], tl.load(_wide(scores) + entry)[:, None]
    rank = tl.zeros_like(entry)
    while tl.max(rival) >= 0:
        other = (rival >= 0) & (rival != entry[:, None])
        competes = other & (tl.load(buckets + rival, other, -1) == bucket[:, None])
        its_key = tl.load(_wide(keys) + rival, other, 0)
        its_score = tl.load(_wide(scores) + rival, other, 0)
        rival = tl.load(links + rival, rival >= 0, -1)
        better = tl.where(its_score == score, its_key > key, its_score > score)
        rank += tl.sum((competes & better).to(tl.int32), 1)
        rival = tl.where(rank[:, None] < WIDTH, rival, -1)
    return rank


@triton.jit
def _count_bits(x: tl.tensor) -> tl.tensor:
    x -= (x >> 1) & 0x55555555
    x = (x & 0x33333333) + ((x >> 2) & 0x33333333)
    return ((((x + (x >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24).to(tl.int32)


@triton.jit
def _nth_bit(x: tl.tensor, n: tl.tensor) -> tl.tensor:
    """The place of the set bit that has `n` others below it."""
    place = tl.zeros_like(x)
    for halving in tl.static_range(5):
        tried = place + (16 >> halving)
        place = tl.where(_count_bits(x << (32 - tried)) <= n, tried, place)
    return place.to(tl.int32)


@triton.jit
def choose_vacancies(
    digests: tl.tensor,
    keys: tl.tensor,
    scores: tl.tensor,
    buckets: tl.tensor,
    may_evict: tl.tensor,
    heads: tl.tensor,
    links: tl.tensor,
    line: tl.tensor,
    total: tl.tensor,
    updated: tl.tensor,
    turns: tl.tensor,
    vacancies: tl.tensor,
    NEWCOMERS: tl.constexpr,
    CELLS: tl.constexpr,
    CHAINS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """For each place in `line` it also notes how many evictions come before that newcomer's own,
    if it may make one, and a bit for each of its bucket's vacancies."""
    slots, contested, count = updated[0], updated[1], tl.load(total)
    part, word = tl.arange(0, WIDTH // 32)[None, :], tl.arange(0, 8)[None, None, :]
    for start in range(tl.program_id(0) * NEWCOMERS, count, tl.num_programs(0) * NEWCOMERS):
        at = start + tl.arange(0, NEWCOMERS)
        present = at < count
        entry = tl.load(line + at, present, 0)
        bucket = tl.load(buckets + entry, present, 0)
        packed = digests.to(tl.pointer_type(tl.uint32)) + bucket[:, None, None] * (WIDTH // 4)
        flags = zero_bytes(tl.load(packed + part[:, :, None] * 8 + word))
        # The product brings the top bits of a word's four bytes together, in their order.
        vacant = tl.sum((flags * 0x204081 >> 28) << (4 * word).to(tl.uint32), 2)
        chains = heads + (bucket[:, None] & (CELLS - 1)) * CHAINS + tl.arange(0, CHAINS)[None, :]
        rival = tl.load(chains, present[:, None], -1)
        rank = _rank(keys, scores, buckets, links, entry, bucket, rival, WIDTH)

        room = _count_bits(vacant)
        passed = rank[:, None] - (tl.cumsum(room, 1) - room)
        slot = bucket[:, None] * WIDTH + part * 32 + _nth_bit(vacant, passed)
        slot = tl.max(tl.where((passed >= 0) & (passed < room), slot, -1), 1)
        tl.store(slots + entry, slot, present)

        contends = present & (rank < WIDTH) & (tl.load(may_evict + entry) != 0)
        turn = tl.where(contends, rank - tl.sum(room, 1), -1)
        tl.store(turns + at, turn, present)
        tl.store(
            vacancies + at.to(tl.int64)[:, None] * (WIDTH // 32) + part, vacant, present[:, None]
        )
        if tl.max(turn) >= 0:
            tl.store(contested, count)


@triton.jit
def _least(numbers: tl.tensor, among: tl.tensor) -> tl.tensor:
    """Which of each row's chosen numbers are its least. A warp reduces 32 bits in one step."""
    for shift in tl.static_range(32, -1, -32):
        words = tl.where(among, (numbers >> shift).to(tl.uint32), 0xFFFFFFFF)
        among &= words == tl.min(words, 1)[:, None]
    return among


@triton.jit
def choose_victims(
    held: tl.tensor,
    held_scores: tl.tensor,
    scores: tl.tensor,
    buckets: tl.tensor,
    line: tl.tensor,
    turns: tl.tensor,
    vacancies: tl.tensor,
    contested: tl.tensor,
    updated: tl.tensor,
    ALWAYS: tl.constexpr,
    NEWCOMERS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """`contested` is the length of `line`, or 0 if no newcomer has a turn to evict."""
    count, place = tl.load(contested), tl.arange(0, WIDTH)[None, :]
    for start in range(tl.program_id(0) * NEWCOMERS, count, tl.num_programs(0) * NEWCOMERS):
        at = start + tl.arange(0, NEWCOMERS)[:, None]
        turn, entry = tl.load(turns + at, at < count, -1), tl.load(line + at, at < count, 0)
        slots = tl.load(buckets + entry) * WIDTH + place
        vacant = tl.load(vacancies + at.to(tl.int64) * (WIDTH // 32) + place // 32, turn >= 0, 0)
        its_scores = tl.load(_wide(held_scores) + slots, turn >= 0, 0)
        standing = (vacant >> (place % 32).to(tl.uint32)) & 1 == 0
        if not ALWAYS:
            standing &= its_scores <= tl.load(_wide(scores) + entry)
        while tl.max(turn) >= 0:
            tied = _least(its_scores, standing & (turn >= 0))
            worst = _least(tl.load(_wide(held) + slots, tied, 0), tied)
            victim = tl.max(tl.where(worst, slots, -1), 1)[:, None]
            tl.store(updated[0] + entry, victim, (turn == 0) & (victim >= 0))
            tl.store(updated[1] + entry, 1, (turn == 0) & (victim >= 0))
            standing &= ~worst
            turn -= 1
