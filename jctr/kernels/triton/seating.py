"""The choice of a slot for each new key. It only reads the table, so programs can't race."""

import triton
import triton.language as tl


@triton.jit
def _wide(words: tl.tensor) -> tl.tensor:
    return words.to(tl.pointer_type(tl.uint64))


@triton.jit
def _rank(
    keys: tl.tensor,
    scores: tl.tensor,
    line: tl.tensor,
    order: tl.tensor,
    count: tl.tensor,
    at: tl.tensor,
    bucket: tl.tensor,
    key: tl.tensor,
    score: tl.tensor,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """How many of its bucket's newcomers are better than each. Counting stops past `WIDTH`."""
    lane = tl.arange(0, 8)[None, :]
    direction = lane % 2 * 2 - 1  # four neighbours on each side at a time
    other = at[:, None] + direction * (lane // 2 + 1)
    rank = tl.zeros_like(at)
    looking = (bucket[:, None] >= 0) & (other >= 0) & (other < count)
    while tl.max(looking.to(tl.int32)) != 0:
        looking &= tl.load(line + other, looking, -1) == bucket[:, None]
        rival = tl.load(order + other, looking, 0)
        its_key = tl.load(_wide(keys) + rival, looking, 0)
        its_score = tl.load(_wide(scores) + rival, looking, 0)
        tied = its_score == score[:, None]
        better = tl.where(tied, its_key > key[:, None], its_score > score[:, None])
        rank += tl.sum((looking & better).to(tl.int32), 1)
        other += direction * 4
        looking &= (rank[:, None] < WIDTH) & (other >= 0) & (other < count)
    return rank


@triton.jit
def _worst(
    held: tl.tensor, held_scores: tl.tensor, digests: tl.tensor, slots: tl.tensor, turn: tl.tensor
) -> tl.tensor:
    """The `turn`-th worst of one bucket's held slots, from 0, and its score."""
    top = tl.full(slots.shape, -1, tl.int64).to(tl.uint64, bitcast=True)
    standing, scores = tl.load(digests + slots) != 0, tl.load(_wide(held_scores) + slots)
    worst, lowest = standing, tl.zeros((), tl.uint64)
    while turn >= 0:
        lowest = tl.min(tl.where(standing, scores, top))
        tied = standing & (scores == lowest)
        keys = tl.where(tied, tl.load(_wide(held) + slots, tied, 0), top)
        worst = tied & (keys == tl.min(keys))
        standing &= ~worst
        turn -= 1
    return tl.max(tl.where(worst, slots, -1)), lowest


@triton.jit
def choose_slots(
    held: tl.tensor,
    held_scores: tl.tensor,
    digests: tl.tensor,
    keys: tl.tensor,
    scores: tl.tensor,
    may_evict: tl.tensor,
    line: tl.tensor,
    order: tl.tensor,
    count: tl.tensor,
    updated: tl.tensor,
    ALWAYS: tl.constexpr,
    NEWCOMERS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """`line` is the buckets in order with the padding last, where each program stops."""
    start = tl.program_id(0) * NEWCOMERS
    while tl.load(line + start, start < count, -1) >= 0:
        at = start + tl.arange(0, NEWCOMERS)
        bucket = tl.load(line + at, at < count, -1)
        entry = tl.load(order + at, bucket >= 0, 0)
        slots = bucket[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
        vacant = tl.load(digests + slots, bucket[:, None] >= 0, 1) == 0
        key, score = tl.load(_wide(keys) + entry), tl.load(_wide(scores) + entry)
        rank = _rank(keys, scores, line, order, count, at, bucket, key, score, WIDTH)

        own = vacant & (tl.cumsum(vacant.to(tl.int32), 1) == rank[:, None] + 1)
        vacancy = tl.max(tl.where(own, slots, -1), 1)
        contends = (bucket >= 0) & (rank < WIDTH) & (tl.load(may_evict + entry) != 0)
        turn = tl.where(contends, rank - tl.sum(vacant.to(tl.int32), 1), -1)

        # One eviction at a time: a bucket's scores take too many registers to hold several.
        victim = tl.full((NEWCOMERS,), -1, tl.int32)
        while tl.max(turn) >= 0:
            served = at == tl.max(tl.where(turn >= 0, at, -1))
            its_slots = tl.max(tl.where(served, bucket, -1)) * WIDTH + tl.arange(0, WIDTH)
            its_turn = tl.max(tl.where(served, turn, -1))
            slot, lowest = _worst(held, held_scores, digests, its_slots, its_turn)
            victim = tl.where(served if ALWAYS else served & (score >= lowest), slot, victim)
            turn = tl.where(served, -1, turn)

        tl.store(updated[0] + entry, tl.maximum(vacancy, victim), bucket >= 0)
        tl.store(updated[1] + entry, (victim >= 0).to(tl.int8), bucket >= 0)
        start += tl.num_programs(0) * NEWCOMERS
