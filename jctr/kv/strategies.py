"""How a key's score changes when it is written. The higher score survives."""

from typing import Literal

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Int32

from jctr.kv import words
from jctr.kv.words import Words

Strategy = Literal["lru", "lfu", "epoch_lru", "epoch_lfu", "customized"]

TIMED = ("lru", "epoch_lru")
"""These score by the clock, so every key of a call gets the same score."""
COUNTED = ("lfu", "epoch_lfu")
BY_EPOCH = ("epoch_lru", "epoch_lfu")


def time_score(strategy: Strategy, clock: Words, epoch: ArrayLike) -> Words:
    return clock if strategy == "lru" else words.pair(clock[0], epoch)


def given_scores(
    strategy: Strategy, old: Words, given: Words, last: Int32[Array, " n"], epoch: ArrayLike
) -> Words:
    """The new score of each key, at its `last` copy. `old` is 0 for a key that isn't held."""
    if strategy == "lfu":
        return words.add(old, words.sum_at(last, given))
    if strategy == "epoch_lfu":
        low = jnp.array([[2**32 - 1, 0]], jnp.uint32)
        count = words.add(old & low, words.sum_at(last, given & low))
        return words.pair(words.clip_to_low(count), epoch)
    return given
