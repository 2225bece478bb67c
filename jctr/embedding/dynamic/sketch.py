"""A count-min sketch of the ids that are yet to earn a row. It never counts too few."""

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
    counted: Bool[Array, ""],
) -> tuple[Sketch, Bool[Array, " n"]]:
    """Counts a sighting of each key if `counted`, and says which now have the `needed` number.

    `salts` tell the keys of different tables apart.
    """
    if not len(sketch):
        return sketch, needed <= 1
    counters = words.mix(words.mix(keys) ^ salts[:, None]) % jnp.uint32(len(sketch))
    # An id that has earned its row isn't counted further, which spares those it collides with.
    short = (sketch[counters].min(axis=1) < needed) & (needed > 1)
    sketch = sketch.at[jnp.where((short & counted)[:, None], counters, len(sketch))].add(
        1, mode="drop"
    )
    return sketch, (sketch[counters].min(axis=1) >= needed) | (needed <= 1)


@jax.jit
def thinned(sketch: Sketch, needed: int) -> Sketch:
    """Halves every count if the sketch is crowded, so that old sightings make way for new ones."""
    return jnp.where((sketch >= needed).mean() > MAX_CROWDING, sketch // 2, sketch)
