"""What a model's outputs mean: from them to each label's score, and to a row's loss.

For a label that is `given` another, the output is conditional on that one. The score and the loss
are of both together, over all rows, as in ESMM (Ma et al., 2018, arXiv:1804.07931).
"""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from jctr.errors import Error

Outputs = Float[Array, "batch *labels"]
Column = Float[Array, " batch"]
Loss = Callable[[Outputs, Outputs], Array]
"""From logits and labels to each row's loss, or to that of each of its labels."""

LOG_LOSS: Loss = optax.sigmoid_binary_cross_entropy


@dataclasses.dataclass(frozen=True)
class Head:
    """One label, as a step knows it."""

    name: str
    scale: float | None = None
    """For a regression, what an output of 1 stands for."""
    weight: float = 1.0
    given: int | None = None
    """The place of that label."""
    answered: float = 1.0
    """Of the rows in which that label is 1, the share that have this one."""


def scores(heads: Sequence[Head], outputs: Outputs, offset: float) -> Outputs:
    """Each binary label's logit, and each regression's mean. `offset` is added to the first."""
    first, *others = _columns(outputs)
    found = _joint(heads, [first + offset, *others])
    for at, head in enumerate(heads):
        if head.scale is not None and head.given is not None:
            found[at] *= jax.nn.sigmoid(found[head.given])
    return _stacked(found)


def losses(
    heads: Sequence[Head], loss: Loss, outputs: Outputs, labels: Outputs, negatives_kept: float
) -> Column:
    """Each row's weighted sum over the labels that it has."""
    if heads == (Head(heads[0].name),):
        return loss(outputs, labels)
    truths = _columns(labels)
    factors = _stacked([_factor(heads, at, truths, negatives_kept) for at in range(len(heads))])
    found = _stacked(_joint(heads, _columns(outputs)))
    found = jnp.where(factors > 0, found, jax.lax.stop_gradient(found))  # or a NaN would come back
    if loss is LOG_LOSS:
        each = _stacked(list(map(_usual_loss, heads, _columns(found), truths)))
    elif jnp.shape(each := loss(found, labels)) != labels.shape:
        if jnp.shape(each) == labels.shape[:1]:
            return each
        raise Error(
            f"The loss has shape {jnp.shape(each)}. Return one loss a row, or one for each of its "
            "labels, not their mean."
        )
    return (factors * jnp.where(factors > 0, each, 0)).reshape(len(labels), -1).sum(axis=1)


def _joint(heads: Sequence[Head], outputs: Sequence[Column]) -> list[Column]:
    """The logit of each binary label with all that it is given, and regressions in their units."""

    def joint(at: int) -> Column:
        head, own = heads[at], outputs[at]
        if head.scale is not None:
            return head.scale * own
        if head.given is None:
            return own
        # The logit of sigmoid(a) sigmoid(b), in a form that rounding can't take above a.
        before = joint(head.given)
        return before - jax.nn.softplus(jax.nn.softplus(before) - own)

    return list(map(joint, range(len(heads))))


def _factor(heads: Sequence[Head], at: int, truths: Sequence[Column], kept: float) -> Column:
    """What a label's loss counts for in each row."""
    head, root = heads[at], at
    factor = head.weight * (truths[at] >= 0 if head.scale is None else ~jnp.isnan(truths[at]))
    if head.given is not None:
        # A regression learns its mean among the clicks. A conversion can be unknown only after a
        # click, so the other clicks stand in for those.
        asked, binary = truths[head.given] == 1, head.scale is None
        factor *= jnp.where(asked, 1 / head.answered, 1) if binary else asked
    while (given := heads[root].given) is not None:
        root = given
    if root and kept < 1:  # no offset could undo sampling by another label
        factor *= jnp.where(truths[0] == 0, 1, kept)
    return factor


def _usual_loss(head: Head, score: Column, truth: Column) -> Column:
    if head.scale is None:
        return LOG_LOSS(score, truth)
    return optax.l2_loss((score - jnp.nan_to_num(truth)) / head.scale)


def _columns(values: Outputs) -> list[Column]:
    return [values] if values.ndim == 1 else [values[:, at] for at in range(values.shape[1])]


def _stacked(columns: Sequence[Column]) -> Outputs:
    return jnp.stack(columns, axis=1) if len(columns) > 1 else columns[0]
