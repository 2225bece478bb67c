"""The last layer of a graph: its loss, and the penalty on its weights."""

from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import optax
import pydantic
from jaxtyping import Array, Float

from jctr.models.graph.layers import Node, require


class Loss(Node):
    """Reads the logits and the label. A batch's loss is the mean of `per_row`, plus `penalty`."""

    type: Literal["BinaryCrossEntropyLoss", "CrossEntropyLoss", "MultiCrossEntropyLoss"]
    target_weight: tuple[float, ...] | None = None
    """For `MultiCrossEntropyLoss`, the weight of each label."""
    regularizer: Literal["L1", "L2"] | None = None
    """A penalty on every dense parameter, times `strength`."""
    strength: float | None = None
    """HugeCTR's `lambda`."""

    @pydantic.model_validator(mode="after")
    def _complete(self) -> Self:
        if len(self.bottom) != 2:
            raise ValueError("bottom must name the logits, then the label.")
        if self.type == "MultiCrossEntropyLoss" and not self.target_weight:
            raise ValueError("target_weight is required. Give a weight for each label.")
        if self.regularizer and self.strength is None:
            raise ValueError("a regularizer needs its lambda. Add it.")
        return self

    def logits(self, scores: Array, label: tuple[int, int]) -> Array:
        """The log odds of each label, given the tensor that the loss reads and the label's shape.

        That is [batch], or [batch, labels] for MultiCrossEntropyLoss.
        """
        batch, labels = label
        several = self.type == "MultiCrossEntropyLoss"
        wanted = len(self.target_weight or ()) if several else 1
        require(labels == wanted, f"this loss needs a label_dim of {wanted}.")
        width = 2 if self.type == "CrossEntropyLoss" else labels
        require(
            scores.shape == (batch, width),
            f"it needs [{batch}, {width}] logits. Check the leading_dim of each Reshape, and the "
            "last layer's num_output.",
        )
        scores = scores.astype(jnp.float32)
        if several:
            return scores
        # The softmax of two classes is the sigmoid of their difference.
        return scores[:, 1] - scores[:, 0] if width == 2 else scores[:, 0]

    def per_row(self, logits: Array, labels: Array) -> Float[Array, " batch"]:
        """The loss of each row, given what the graph returned and labels of the same shape."""
        if self.type == "CrossEntropyLoss":
            labels = (labels >= 0.5).astype(logits.dtype)
        losses = optax.sigmoid_binary_cross_entropy(logits, labels)
        if self.type != "MultiCrossEntropyLoss":
            return losses
        weights = jnp.array([self.target_weight], logits.dtype)
        return jnp.where(labels < -0.5, 0, losses * weights).mean(axis=1)

    def penalty(self, params: Any, device_batch: float) -> Float[Array, ""]:
        """The regularizer over every dense parameter. HugeCTR divides it by one GPU's batch."""
        total = jnp.float32(0)
        for w in jax.tree.leaves(params) if self.regularizer else ():
            # Written so that the slope of |w| at 0 is -1, as HugeCTR's is.
            total += (jnp.where(w > 0, w, -w) if self.regularizer == "L1" else w * w / 2).sum()
        return (self.strength or 0) / device_batch * total
