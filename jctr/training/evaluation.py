"""Runs a model over a split."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jctr._util.console import is_primary
from jctr.data.batch import Batch
from jctr.data.loader.dataset import Dataset
from jctr.errors import Error
from jctr.metrics import pointwise
from jctr.routing.mesh import replicated
from jctr.routing.processes import from_all_processes
from jctr.training import feed, forward, step
from jctr.training.state import Spec, State


class Scores(NamedTuple):
    """Some rows' scores, without padding."""

    logits: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    unseen: np.ndarray
    """For each field, this process's share of the ids that fell back on its rare row."""
    losses: np.ndarray


def score(
    spec: Spec, state: State, data: Dataset, split: str, only: range | None = None
) -> Iterator[Scores]:
    """Scores every row once, in order, a batch at a time. `only` picks a run of batches."""
    numbers, inspect = only or range(data.steps(split)), data.encoding.count_unseen
    batches = feed.device_batches(
        spec.layout.mesh, data, split, start=numbers.start, inspect=inspect
    )
    field_of_slot = np.array(list(map(spec.fields.index, forward.slot_fields(spec))), int)
    with contextlib.closing(batches):
        chosen = itertools.islice(batches, len(numbers))
        results = feed.fetch_behind((*_score(spec, state, b), unseen) for b, unseen in chosen)
        for number, (*arrays, hits, unseen) in zip(numbers, results, strict=True):
            first = number * data.batch_size
            rows = min(data.batch_size, data.rows(split) - first)
            logits, labels, weights, losses = (array[:rows] for array in arrays)
            if not np.isfinite(logits).all():
                raise Error(
                    f"The score of row {first + np.isfinite(logits).argmin() + 1:,} of the {split} "
                    "data is not finite. Look there for a huge number, or lower the learning rate."
                )
            if is_primary():  # the host counted every dynamic id as unseen
                np.subtract.at(unseen, field_of_slot, hits)
            yield Scores(logits, labels, weights, unseen, losses)


def evaluate(
    spec: Spec, state: State, data: Dataset, split: str, *, with_loss: bool = False
) -> dict[str, Any]:
    """The metrics of a split, its number of rows, and by column how many ids were unseen."""
    scores, kept = score(spec, state, data, split), data.negative_sampling.get(split, 1)
    return summarise(spec, state, scores, negatives_kept=kept, with_loss=with_loss)


def summarise(
    spec: Spec,
    state: State,
    scores: Iterable[Scores],
    *,
    negatives_kept: float = 1,
    with_loss: bool = False,
) -> dict[str, Any]:
    """`with_loss` adds the loss that training minimises, as `average_loss`."""
    columns: list[list[np.ndarray]] = [[np.zeros(0, np.float32)] for _ in range(3)]
    unseen, loss, weight = np.zeros(len(spec.fields), int), 0.0, 0.0
    for part in scores:
        restored = pointwise.counted(part.labels, part.weights, negatives_kept)
        for column, values in zip(columns, (part.logits, part.labels, restored), strict=True):
            column.append(values)
        unseen += part.unseen
        loss += (part.losses.astype(np.float64) * part.weights).sum()
        weight += part.weights.sum(dtype=np.float64)
    # One at a time, so that only one is ever held twice.
    logits, labels, weights = (np.concatenate(columns.pop(0)) for _ in range(3))
    summary: dict[str, Any] = pointwise.summarise(logits, labels, weights)
    if with_loss:
        penalty = float(spec.penalty(state.params)) if spec.penalty else 0
        summary["average_loss"] = float(loss / weight if weight else 0) + penalty
    return summary | {"rows": len(labels), "unseen": unseen_by_field(spec, unseen)}


def unseen_by_field(spec: Spec, counts: np.ndarray) -> dict[str, int]:
    totals = from_all_processes(counts).sum(axis=0).tolist()
    return {name: count for name, count in zip(spec.fields, totals, strict=True) if count}


@functools.partial(jax.jit, static_argnums=0)
def _score(spec: Spec, state: State, batch: Batch) -> tuple[jax.Array, ...]:
    logits, hits = step.forward(spec, state, batch)
    labels = batch.labels if batch.labels.ndim == 1 else batch.labels[:, 0]
    losses = spec.loss(logits, batch.labels)
    results = step.scored(spec, logits), labels, batch.weights, losses, hits
    return jax.lax.with_sharding_constraint(results, replicated(spec.layout.mesh))
