"""A user's keys and scores, checked and put in a form that JAX can't truncate."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array

from jctr.errors import Error
from jctr.kv import words
from jctr.kv.words import Words


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Wide:
    """64-bit integers that pass through `jit` whole. `np.asarray` turns them back."""

    words: Words
    dtype: np.dtype = dataclasses.field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, ...]:
        return self.words.shape[:-1]

    def __len__(self) -> int:
        return len(self.words[..., 0])

    def __getitem__(self, where: Any) -> "Wide":
        return Wide(self.words[*np.index_exp[where], :], self.dtype)

    def __iter__(self) -> Any:
        return iter(np.asarray(self))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(words.to_host(self.words, self.dtype), dtype, copy=copy)

    def join(self) -> Array:
        """A real 64-bit JAX array, for use in a predicate or under `jax.enable_x64`."""
        with jax.enable_x64():
            return words.join(self.words, self.dtype)


def keys(array: Any) -> Wide:
    """The device form of 64-bit keys or scores. Make it outside `jit`, and pass it in.

    A JAX array must be 64 bits wide already, since a narrower one may have been truncated.

    >>> jax.jit(kv.contains)(table, kv.keys([2, 2**40 + 2])).tolist()
    [True, False]
    """
    if isinstance(array, Wide):
        return array
    if not isinstance(array, jax.Array):
        integers = _on_host(array, "Keys")
        return Wide(jnp.asarray(words.from_host(integers)), integers.dtype)
    _check_integers(array, "Keys")
    if array.dtype.itemsize < 8:
        raise Error(
            f"The keys are a JAX array of {array.dtype}, so JAX may have cut them from 64 bits. "
            "Call kv.keys on the NumPy array outside jit, and pass that in. If they really are "
            "this narrow, cast them to int64 inside `with jax.enable_x64():`."
        )
    with jax.enable_x64():
        return Wide(words.split(array), array.dtype)


def score_words(scores: Any) -> Words:
    """Scores are often counts, so they may be narrow. A negative one that is traced counts as 0."""
    if isinstance(scores, Wide):
        return scores.words
    if not isinstance(scores, jax.core.Tracer):
        scores = _on_host(scores, "Scores")
        if (scores < 0).any():
            raise Error(f"A score is {scores.min()}, but scores are unsigned. Use 0 or more.")
        return keys(scores).words
    _check_integers(scores, "Scores")
    with jax.enable_x64():
        return words.split(jnp.maximum(scores, 0).astype(jnp.uint64))


def _on_host(array: Any, what: str) -> np.ndarray:
    try:
        integers = np.asarray(array)
    except ValueError:
        raise Error(f"{what} are nested lists of unequal length. Pass one flat array.") from None
    if integers.size:
        _check_integers(integers, what)
    return integers.astype(np.uint64 if integers.dtype.kind == "u" else np.int64, copy=False)


def _check_integers(array: Any, what: str) -> None:
    if not jnp.issubdtype(array.dtype, jnp.integer):
        raise Error(
            f"{what} must be integers, but these are {array.dtype}. Pass an int64 or uint64 array, "
            "and don't go by way of floats: they can't hold every 64-bit integer."
        )
