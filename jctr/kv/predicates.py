"""Runs a user's function of one entry over many, with real 64-bit keys and scores."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, subjaxprs
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from jctr.errors import Error, show
from jctr.kv import words
from jctr.kv.words import Words

Predicate = Callable[[Array, Array, Array], ArrayLike]
"""From one entry's key, row and score to a boolean."""
KeyPredicate = Callable[[Array, Array], ArrayLike]


def holds(
    predicate: Predicate,
    keys: Words,
    values: Float[Array, "n dim"],
    scores: Words,
    key_dtype: np.dtype,
) -> Bool[Array, " n"]:
    _check_takes(predicate, "key", "value", "score")

    def test(key: Array, value: Array, score: Array) -> Array:
        return _boolean(predicate(words.join(key, key_dtype), value, words.join(score)))

    try:
        return _with_x64(jax.vmap(test), keys, values, scores)
    except jax.errors.TracerBoolConversionError as error:
        raise Error(
            "The predicate asks Python for the truth of an array, with `and`, `or`, `not`, `if` or "
            "a chained comparison. Use &, |, ~ and jnp.where, with each comparison in brackets."
        ) from error
    except OverflowError as error:
        raise Error(
            "The predicate uses a Python integer that JAX can't take. Write one of 2**63 or more "
            "as np.uint64(...)."
        ) from error


def without_value(predicate: KeyPredicate) -> Predicate:
    _check_takes(predicate, "key", "score")
    return lambda key, _, score: predicate(key, score)


def _with_x64(function: Callable[..., Array], *inputs: Array) -> Array:
    with jax.enable_x64():
        traced = jax.make_jaxpr(function)(*inputs)
        run: Callable[..., Any] = functools.partial(jax.core.eval_jaxpr, traced.jaxpr)
        # JAX traces argmax afresh when it lowers the caller's jit, by which time x64 is off again.
        # Exporting lowers it now.
        if _seeks_an_index(traced.jaxpr):
            run = jax.export.export(jax.jit(run))(traced.consts, *inputs).call
        return run(traced.consts, *inputs)[0]


def _seeks_an_index(program: Jaxpr) -> bool:
    here = any(eqn.primitive in (jax.lax.argmax_p, jax.lax.argmin_p) for eqn in program.eqns)
    return here or any(map(_seeks_an_index, subjaxprs(program)))


def _boolean(answer: Any) -> Array:
    found = show(answer)
    if isinstance(answer, jax.Array | np.ndarray | np.generic | bool):
        if (answer := jnp.asarray(answer)).shape == () and answer.dtype == bool:
            return answer
        found = f"{answer.dtype} of shape {answer.shape}"
    raise Error(
        f"The predicate gave {found} for one entry, but it must give one boolean. End it with a "
        "comparison, and reduce a row with .any() or .all()."
    )


def _check_takes(predicate: Callable[..., Any], *names: str) -> None:
    try:
        inspect.signature(predicate).bind(*names)
    except TypeError:
        raise Error(
            f"The predicate must be a function of ({', '.join(names)}). erase_if and "
            "export_batch_if pass (key, score); their _v2 forms and size_if, (key, value, score)."
        ) from None
    except ValueError:  # it has no signature to check
        pass
