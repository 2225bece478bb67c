"""A count-min sketch of the ids that are yet to earn a row. It never counts too few."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int32, UInt32

from jctr.kv import words
from jctr.kv.words import Words

Sketch = Int32[Array, " counters"]

MAX_CROWDING = 0.25
"""An id has two counters, so at this share of full ones a sixteenth of new ids get in at once."""


def count(
    sketch: Sketch,
    keys: Words,
    salts: UInt32[Array, " n"],
    needed: Int32[Array, " n"],
    sightings: Int32[Array, " n"],
    tell_everyone: Callable[..., Sketch],
) -> tuple[Sketch, Bool[Array, " n"]]:
    """Counts the sightings of each key, and says which now have the `needed` number.

    `salts` tell the keys of different tables apart. Every device has the whole sketch, so what one
    adds it must `tell_everyone`.
    """
    if not len(sketch):
        return sketch, needed <= 1
    counters = words.mix(words.mix(keys) ^ salts[:, None]) % jnp.uint32(len(sketch))
    # An id that has earned its row isn't counted further, which spares those it collides with.
    short = (sketch[counters].min(axis=1) < needed) & (needed > 1)
    sketch = tell_everyone((counters, sightings), short & (sightings > 0), _add, sketch)
    return sketch, (sketch[counters].min(axis=1) >= needed) | (needed <= 1)


def _add(sketch: Sketch, news: tuple[Array, Array], chosen: Bool[Array, " n"]) -> Sketch:
    counters, sightings = news
    places = sketch.at[jnp.where(chosen[:, None], counters, len(sketch))]
    return places.add(sightings[:, None], mode="drop")


@jax.jit
def thinned(sketch: Sketch, needed: int) -> Sketch:
    """Halves every count if the sketch is crowded, so that old sightings make way for new ones."""
    return jnp.where((sketch >= needed).mean() > MAX_CROWDING, sketch // 2, sketch)
