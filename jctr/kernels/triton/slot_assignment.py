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
def _beats(score: tl.tensor, key: tl.tensor, its_score: tl.tensor, its_key: tl.tensor) -> tl.tensor:
    return tl.where(score == its_score, key > its_key, score > its_score)


@triton.jit
def _best(
    entry: tl.tensor,
    score: tl.tensor,
    key: tl.tensor,
    rival: tl.tensor,
    its_score: tl.tensor,
    its_key: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The better of two newcomers, of which either may be -1."""
    won = (rival < 0) | ((entry >= 0) & _beats(score, key, its_score, its_key))
    return tl.where(won, entry, rival), tl.where(won, score, its_score), tl.where(won, key, its_key)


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
) -> tuple[tl.tensor, tl.tensor]:
    """How many of its bucket's newcomers are better than each, and the next worse one, or -1.
    The search stops once `WIDTH` are better."""
    key, score = tl.load(_wide(keys) + entry), tl.load(_wide(scores) + entry, SCORED, 0)
    rank, nothing = tl.zeros_like(entry), tl.zeros(rival.shape, tl.uint64)
    following = tl.full(rival.shape, -1, tl.int32), nothing, nothing
    while tl.max(rival) >= 0:
        competes = (rival >= 0) & (rival != entry[:, None])
        its_key = tl.load(_wide(keys) + rival, competes, 0)
        its_score = tl.load(_wide(scores) + rival, competes & SCORED, 0)
        if SHARED:
            competes &= tl.load(buckets + rival, competes, -1) == bucket[:, None]
        better = competes & _beats(its_score, its_key, score[:, None], key[:, None])
        following = _best(tl.where(competes & ~better, rival, -1), its_score, its_key, *following)
        rank += tl.sum(better.to(tl.int32), 1)
        rival = tl.load(links + rival, (rival >= 0) & (rank[:, None] < WIDTH), -1)
    return rank, tl.reduce(following, 1, _best)[0]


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
    firsts: tl.tensor,
    successors: tl.tensor,
    vacancies: tl.tensor,
    SCORED: tl.constexpr,
    SHARED: tl.constexpr,
    NEWCOMERS: tl.constexpr,
    CELLS: tl.constexpr,
    CHAINS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """It also notes each newcomer's successor in its bucket. At the place in `line` of a bucket's
    first to find no vacancy, it notes that newcomer, and a bit for each of the vacancies."""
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
        rank, successor = _rank(
            keys, scores, buckets, links, entry, bucket, rival, SCORED, SHARED, WIDTH
        )

        room = _count_bits(vacant)
        passed = rank[:, None] - (tl.cumsum(room, 1) - room)
        slot = bucket[:, None] * WIDTH + part * 32 + _nth_bit(vacant, passed)
        slot = tl.max(tl.where((passed >= 0) & (passed < room), slot, -1), 1)
        tl.store(slots + entry, slot, present)

        first = present & (rank == tl.sum(room, 1)) & (tl.load(may_evict + entry) != 0)
        tl.store(firsts + at, tl.where(first, entry, -1), present)
        tl.store(successors + entry, successor, present & (rank >= tl.sum(room, 1)))
        noted = vacancies + at.to(tl.int64)[:, None] * (WIDTH // 32) + part
        tl.store(noted, vacant, first[:, None])
        contests |= tl.max(first.to(tl.int32)) > 0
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
    firsts: tl.tensor,
    at: tl.tensor,
    end: tl.tensor,
    WIDTH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """One of `firsts`, and its bucket's slots and their scores."""
    entry = tl.load(firsts + at, at < end, -1)
    slots = tl.load(buckets + entry, entry >= 0, 0) * WIDTH + tl.arange(0, WIDTH)
    return entry, slots, tl.load(_wide(held_scores) + slots, entry >= 0, 0)


@triton.jit
def choose_victims(
    held: tl.tensor,
    held_scores: tl.tensor,
    scores: tl.tensor,
    buckets: tl.tensor,
    firsts: tl.tensor,
    successors: tl.tensor,
    vacancies: tl.tensor,
    contested: tl.tensor,
    updated: tl.tensor,
    ALWAYS: tl.constexpr,
    SCORED: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Serves each of `firsts` and its successors, while it reads the scores for the next.

    `contested` is the length of `firsts`, or 0 if it holds no newcomer.
    """
    count, place = tl.load(contested), tl.arange(0, WIDTH)
    share = tl.cdiv(count, tl.num_programs(0))
    start = tl.program_id(0) * share
    end = min(start + share, count)
    ahead = _contest(held_scores, buckets, firsts, start, end, WIDTH)
    for at in range(start, end):
        entry, slots, its_scores = ahead
        ahead = _contest(held_scores, buckets, firsts, at + 1, end, WIDTH)
        noted = vacancies + tl.cast(at, tl.int64) * (WIDTH // 32) + place // 32
        standing = (tl.load(noted, entry >= 0, 0) >> (place % 32).to(tl.uint32)) & 1 == 0
        while entry >= 0:
            successor = tl.load(successors + entry)
            if not ALWAYS:
                standing &= its_scores <= tl.load(_wide(scores) + entry * SCORED)
            worst = _least(its_scores, standing)
            if tl.sum(worst.to(tl.int32)) > 1:
                worst = _least(tl.load(_wide(held) + slots, worst, 0), worst)
            victim = tl.max(tl.where(worst, slots, -1))
            tl.store(updated[0] + entry, victim)
            tl.store(updated[1] + entry, victim >= 0)
            standing &= ~worst
            entry = tl.where(victim >= 0, successor, -1)
