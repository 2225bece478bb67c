"""The table's rules in plain Python, one bucket and one key at a time."""

from jctr.kv.index import Status

FULL, LOW = 2**64 - 1, 2**32 - 1
STRATEGIES = ["lru", "lfu", "epoch_lru", "epoch_lfu", "customized"]


def mix(key):
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        key = (key ^ key >> 33) * factor & FULL
    return key ^ key >> 33


def new_score(strategy, old, given, clock, epoch):
    return {
        "lru": clock,
        "lfu": min(old + given, FULL),
        "epoch_lru": epoch << 32 | clock & LOW,
        "epoch_lfu": epoch << 32 | min((old & LOW) + (given & LOW), LOW),
        "customized": given,
    }[strategy]


def admit(held, offers, strategy, clock, epoch, *, width=128, may_evict=True):
    """Changes one bucket's {key: score}, given (key, score, may_insert) offers.

    Returns each key's status, and the {key: score} that were evicted or refused.
    """
    status, new = {}, {}
    for key, given, _ in offers:
        scores = held if key in held else new
        scores[key] = new_score(strategy, scores.get(key, 0), given, clock, epoch)
        status[key] = Status.HIT if key in held else Status.SKIPPED
    wanted = {key for key, _, may_insert in offers if may_insert and key in new}
    residents, left = sorted(held, key=lambda key: (held[key], key)), {}
    for key in sorted(wanted, key=lambda key: (new[key], key), reverse=True):
        if len(held) < width:
            status[key] = Status.INSERTED
        elif may_evict and residents and (strategy == "lfu" or new[key] >= held[residents[0]]):
            victim, status[key] = residents.pop(0), Status.EVICTED
            left[victim] = held.pop(victim)
            if victim in status:
                status[victim] = Status.DISPLACED
        else:
            status[key], left[key] = Status.REFUSED, new[key]
            continue
        held[key] = new[key]
    return status, left
