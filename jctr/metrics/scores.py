"""The record of scored rows, and the accumulator that turns such records into metrics."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from jctr.errors import Error, show
from jctr.metrics import pointwise
from jctr.metrics.auc import areas
from jctr.metrics.pointwise import Values

Metric = Callable[[Values, Values, Values], float | None]
"""From labels, probabilities and weights to a number."""

_OWN_KEYS = (
    *("auc", "pr_auc", "logloss", "normalized_entropy", "calibration", "average_loss"),
    *("rows", "unseen", "grouped_auc", "groups", "slices", "best_possible_auc"),
    *("rmse", "mae", "r2", "labels", "combined_loss"),
)


class Scores(NamedTuple):
    """Consecutive rows as a model scored them, without padding."""

    logits: Float[np.ndarray, "rows labels"]
    """For a regression, its predictions."""
    labels: Float[np.ndarray, "rows labels"]
    weights: Values
    unseen: Int[np.ndarray, " fields"]
    """This process's share of the ids that fell back on their field's rare row."""
    losses: Values | None = None
    """What training minimises, where that is known."""

    def checked(self, split: str, first_row: int) -> Self:
        """These scores, if all are finite. `first_row` is their place in the split."""
        if not (finite := np.isfinite(self.logits).all(axis=1)).all():
            raise Error(
                f"The score of row {first_row + finite.argmin() + 1:,} of the {split} data is not "
                "finite. Look there for a huge number, or train with a lower learning rate."
            )
        return self


@dataclasses.dataclass
class Accumulator:
    """What metrics need of the rows so far. Exact AUCs need every row, at 12 bytes each."""

    negatives_kept: float = 1
    """The share of the first label's negatives that sampling has left in these rows."""
    unseen: Any = 0
    loss: float = 0.0
    weight: float = 0.0
    _columns: tuple[list[np.ndarray], ...] = dataclasses.field(default_factory=lambda: ([], [], []))

    @classmethod
    def of(cls, scores: Iterable[Scores], negatives_kept: float = 1) -> Self:
        total = cls(negatives_kept)
        for each in scores:
            total.add(each)
        return total

    def add(self, scores: Scores) -> None:
        weights = pointwise.unsampled(scores.labels[:, 0], scores.weights, self.negatives_kept)
        loss = 0 if scores.losses is None else (scores.losses * scores.weights.astype(float)).sum()
        weight = scores.weights.sum(dtype=float)
        columns = [scores.logits], [scores.labels], [weights]
        self.merge(Accumulator(self.negatives_kept, scores.unseen, loss, weight, columns))

    def merge(self, later: "Accumulator") -> None:
        """Takes in another's rows, after its own."""
        self.unseen = self.unseen + later.unseen
        self.loss += later.loss
        self.weight += later.weight
        for own, more in zip(self._columns, later._columns, strict=True):
            own += more

    def arrays(self, labels: int) -> tuple[np.ndarray, np.ndarray, Values]:
        """Every row's logits, labels and weight. With no rows, there are so many `labels`."""
        if not self._columns[0]:
            return (nothing := np.zeros((0, labels), np.float32)), nothing, nothing[:, 0]
        for parts in self._columns:  # one at a time, so that only one is ever held twice
            parts[:] = [np.concatenate(parts)] if len(parts) > 1 else parts
        (logits,), (values,), (weights,) = self._columns
        return logits, values, weights

    @property
    def average_loss(self) -> float:
        return float(self.loss / self.weight) if self.weight else 0.0


def summarise(
    logits: Values,
    labels: Values,
    weights: Values,
    *,
    own: Mapping[str, Metric] | None = None,
    regression: bool = False,
) -> dict[str, Any]:
    """One label's metrics, then the user's `own`, then `rows`. One that is undefined is None."""
    scored = logits, labels, weights
    found: dict[str, Any] = (
        pointwise.errors(*scored) if regression else areas(*scored) | pointwise.summarise(*scored)
    )
    for name, metric in (own or {}).items():
        known = (labels >= 0) | regression  # which also gives each metric copies of its own
        predicted = logits.astype(float) if regression else pointwise.probabilities(logits[known])
        found[name] = _number(name, metric(labels[known], predicted, weights[known]))
    return found | {"rows": len(labels)}


def by_name(fields: Sequence[str], unseen: Any) -> dict[str, int]:
    """The counts of unseen ids that aren't 0."""
    return {fields[at]: int(unseen[at]) for at in np.flatnonzero(unseen).tolist()}


def checked_metrics(own: Mapping[str, Metric] | None) -> Mapping[str, Metric]:
    if own is None:
        return {}
    if not isinstance(own, Mapping) or not all(
        isinstance(name, str) and callable(metric) for name, metric in own.items()
    ):
        raise Error(
            f"metrics is {show(own)}. Give functions by name, as in "
            "{'mine': lambda labels, probabilities, weights: 0.0}."
        )
    if taken := own.keys() & _OWN_KEYS:
        raise Error(f"jctr has its own metric {min(taken)!r}. Give yours another name.")
    return own


def _number(name: str, value: Any) -> float | None:
    try:
        return float(value) if value is not None and math.isfinite(value) else None
    except TypeError:
        raise Error(f"The metric {name!r} returned {show(value)}. Return one number.") from None
