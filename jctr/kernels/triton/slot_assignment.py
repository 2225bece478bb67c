"""The choice of a slot for each new key. It only reads the table, so programs can't race.

The order of `line` and of each chain depends on timing, but no newcomer's rank does.

Scattered reads take most of the time, so none is made that can't matter: `SCORED` says that each
newcomer has a score of its own, and `SHARED` that a chain may pass through several buckets.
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
    SCORED: tl.constexpr,
    SHARED: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """How many of its bucket's newcomers are better than each. Counting stops past `WIDTH`."""
    key = tl.load(_wide(keys) + entry)[:, None]
    score = tl.load(_wide(scores) + entry * SCORED)[:, None]
    rank = tl.zeros_like(entry)
    while tl.max(rival) >= 0:
        other = (rival >= 0) & (rival != entry[:, None])
        better = tl.load(_wide(keys) + rival, other, 0) > key
        if SCORED:
            its_score = tl.load(_wide(scores) + rival, other, 0)
            better = tl.where(its_score == score, better, its_score > score)
        if SHARED:
            better &= tl.load(buckets + rival, other, -1) == bucket[:, None]
        rival = tl.load(links + rival, rival >= 0, -1)
        rank += tl.sum(better.to(tl.int32), 1)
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
    SCORED: tl.constexpr,
    SHARED: tl.constexpr,
    NEWCOMERS: tl.constexpr,
    CELLS: tl.constexpr,
    CHAINS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """For each place in `line` it also notes how many evictions come before that newcomer's own,
    if it may make one, and a bit for each of its bucket's vacancies."""
    slots, contested, count = updated[0], updated[1], tl.load(total)
    part, word = tl.arange(0, WIDTH // 32)[None, :], tl.arange(0, 8)[None, None, :]
    contests = False
    for start in range(tl.program_id(0) * NEWCOMERS, count, tl.num_programs(0) * NEWCOMERS):
        at = start + tl.arange(0, NEWCOMERS)
        present = at < count
        entry = tl.load(line + at, present, 0)
        bucket = tl.load(buckets + entry, present, 0)
        packed = digests.to(tl.pointer_type(tl.uint32)) + bucket[:, None, None] * (WIDTH // 4)
        packed += part[:, :, None] * 8 + word
        flags = zero_bytes(tl.load(packed, eviction_policy="evict_first"))
        # The product brings the top bits of a word's four bytes together, in their order.
        vacant = tl.sum((flags * 0x204081 >> 28) << (4 * word).to(tl.uint32), 2)
        chains = heads + (bucket[:, None] & (CELLS - 1)) * CHAINS + tl.arange(0, CHAINS)[None, :]
        rival = tl.load(chains, present[:, None], -1)
        rank = _rank(keys, scores, buckets, links, entry, bucket, rival, SCORED, SHARED, WIDTH)

        room = _count_bits(vacant)
        passed = rank[:, None] - (tl.cumsum(room, 1) - room)
        slot = bucket[:, None] * WIDTH + part * 32 + _nth_bit(vacant, passed)
        slot = tl.max(tl.where((passed >= 0) & (passed < room), slot, -1), 1)
        tl.store(slots + entry, slot, present)

        contends = present & (rank < WIDTH) & (tl.load(may_evict + entry) != 0)
        turn = tl.where(contends, rank - tl.sum(room, 1), -1)
        tl.store(turns + at, turn, present)
        noted = vacancies + at.to(tl.int64)[:, None] * (WIDTH // 32) + part
        tl.store(noted, vacant, turn[:, None] >= 0)
        contests |= tl.max(turn) >= 0
    tl.store(contested, count, contests & (tl.load(contested) == 0))


@triton.jit
def _least(numbers: tl.tensor, among: tl.tensor) -> tl.tensor:
    """Which of the chosen numbers are the least. A warp reduces 32 bits in one step."""
    for shift in tl.static_range(32, -1, -32):
        words = tl.where(among, (numbers >> shift).to(tl.uint32), 0xFFFFFFFF)
        among &= words == tl.min(words)
    return among


@triton.jit
def _contest(
    held_scores: tl.tensor,
    buckets: tl.tensor,
    line: tl.tensor,
    turns: tl.tensor,
    at: tl.tensor,
    end: tl.tensor,
    WIDTH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The turn and entry at a place in `line`, and its bucket's first slot and scores."""
    turn, entry = tl.load(turns + at, at < end, -1), tl.load(line + at, at < end, 0)
    first = tl.load(buckets + entry, turn >= 0, 0) * WIDTH
    place = _wide(held_scores) + first + tl.arange(0, WIDTH)
    return turn, entry, first, tl.load(place, turn >= 0, 0)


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
    SCORED: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """`contested` is the length of `line`, or 0 if no newcomer has a turn to evict.

    A program takes a stretch of the line, and reads each bucket while it serves the one before.
    """
    count, place = tl.load(contested), tl.arange(0, WIDTH)
    share = tl.cdiv(count, tl.num_programs(0))
    start = tl.program_id(0) * share
    end = min(start + share, count)
    ahead = _contest(held_scores, buckets, line, turns, start, end, WIDTH)
    for at in range(start, end):
        turn, entry, first, its_scores = ahead
        ahead = _contest(held_scores, buckets, line, turns, at + 1, end, WIDTH)
        noted = vacancies + tl.cast(at, tl.int64) * (WIDTH // 32) + place // 32
        standing = (tl.load(noted, turn >= 0, 0) >> (place % 32).to(tl.uint32)) & 1 == 0
        if not ALWAYS:
            standing &= its_scores <= tl.load(_wide(scores) + entry * SCORED)
        victim = -1
        for _ in range(turn + 1):
            worst = _least(its_scores, standing)
            if tl.sum(worst.to(tl.int32)) > 1:
                worst = _least(tl.load(_wide(held) + first + place, worst, 0), worst)
            victim = tl.max(tl.where(worst, first + place, -1))
            standing &= ~worst
        tl.store(updated[0] + entry, victim, victim >= 0)
        tl.store(updated[1] + entry, 1, victim >= 0)
