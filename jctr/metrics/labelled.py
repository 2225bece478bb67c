"""Scored rows beside what their labels mean, and the metrics of all those labels."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jctr.data.features.columns.labels import is_known
from jctr.data.features.schema import Target
from jctr.data.io.cells import Keys
from jctr.metrics import pointwise, slices
from jctr.metrics.pointwise import Values
from jctr.metrics.scores import Accumulator, Metric, summarise

ByLabel = Float[np.ndarray, "rows labels"]


class Labelled(NamedTuple):
    targets: Sequence[Target]
    logits: ByLabel
    """For a regression, its predictions."""
    labels: ByLabel
    weights: Values

    @classmethod
    def of(cls, targets: Sequence[Target], total: Accumulator) -> Self:
        return cls(targets, *total.arrays(len(targets)))

    def take(self, rows: np.ndarray) -> "Labelled":
        return Labelled(self.targets, self.logits[rows], self.labels[rows], self.weights[rows])

    def unsampled(self, negatives_kept: float) -> Self:
        weights = pointwise.unsampled(self.labels[:, 0], self.weights, negatives_kept)
        return self._replace(weights=weights)

    def asked(self, at: int) -> np.ndarray:
        """The rows in which any label that this one is `given` is 1."""
        if (given := self.targets[at].given) is None:
            return np.ones(len(self.weights), bool)
        return self.labels[:, [target.name for target in self.targets].index(given)] == 1

    def known(self, at: int) -> np.ndarray:
        return is_known(self.labels[:, at], self.targets[at])

    def column(self, at: int) -> tuple[Values, Values, Values]:
        """The logits, labels and weights of the rows that have a label."""
        known, weights = self.known(at), self.weights
        if self.targets[at].given is not None:
            # A conversion can be unknown only after a click, so other clicks stand in for those.
            asked = self.asked(at)
            clicks, answered = (weights[rows].sum(dtype=float) for rows in (asked, asked & known))
            weights = np.where(asked, weights * (clicks / (answered or 1)), weights)
        rows = slice(None) if known.all() else known
        return self.logits[rows, at], self.labels[rows, at], weights[rows]

    def metrics(
        self, own: Mapping[str, Metric] | None = None, groups: Keys | None = None
    ) -> dict[str, Any]:
        """The first label's metrics. With several, each one's is under `labels` too."""
        first, each = self.targets[0], dict[str, dict[str, Any]]()
        for at, target in enumerate(self.targets):
            scored, suited = self.column(at), own if target.task == first.task else None
            each[target.name] = summarise(*scored, own=suited, regression=target.regression)
            if groups is not None and not target.regression:
                theirs = Keys(*(array[self.known(at)] for array in groups))
                each[target.name] |= slices.within_groups(theirs, *scored)
        found = each[first.name] | {"rows": len(self.weights)}
        if len(each) == 1:
            return found
        return found | {"combined_loss": self._combined_loss(each), "labels": each}

    def _combined_loss(self, each: Mapping[str, Mapping[str, Any]]) -> float | None:
        """The labels' losses, weighted as in training."""
        losses = [
            target.weight * ((loss / target.scale) ** 2 / 2 if target.regression else loss)
            for target in self.targets
            if (loss := each[target.name]["rmse" if target.regression else "logloss"]) is not None
        ]
        return sum(losses) if losses else None


def predicted(targets: Sequence[Target], logits: ByLabel) -> ByLabel:
    """In float64: the probability of each binary label, and each regression's prediction."""
    regressions = np.array([target.regression for target in targets])
    return np.where(regressions, logits, pointwise.probabilities(logits))
