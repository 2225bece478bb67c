"""Runs a model over a split."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jctr.data.batch import Batch
from jctr.data.dataset import Dataset
from jctr.errors import Error
from jctr.routing.mesh import whole
from jctr.routing.processes import from_all_processes
from jctr.training import feed, metrics
from jctr.training.state import Spec, State
from jctr.training.step import apply


class Scores(NamedTuple):
    """Some rows' scores, without padding."""

    logits: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    unseen: np.ndarray
    """For each field, how many of the ids that this process read fell back on its rare row."""


def score(spec: Spec, state: State, data: Dataset, split: str) -> Iterator[Scores]:
    """Scores every row once, in order, a batch at a time."""
    batches = feed.device_batches(spec.layout.mesh, data, split, inspect=data.encoding.count_unseen)
    with contextlib.closing(batches):
        results = feed.fetch_behind((*_score(spec, state, b), unseen) for b, unseen in batches)
        for number, (*arrays, unseen) in enumerate(results):
            first = number * data.batch_size
            rows = min(data.batch_size, data.rows(split) - first)
            logits, labels, weights = (array[:rows] for array in arrays)
            if not np.isfinite(logits).all():
                raise Error(
                    f"The score of row {first + np.isfinite(logits).argmin() + 1:,} of the {split} "
                    "data is not finite. Look there for a huge number, or lower the learning rate."
                )
            yield Scores(logits, labels, weights, unseen)


def evaluate(spec: Spec, state: State, data: Dataset, split: str) -> dict[str, Any]:
    """The metrics of a split, its number of rows, and by column how many ids were unseen."""
    nothing = np.zeros(0, np.float32)
    parts = [Scores(nothing, nothing, nothing, np.zeros(len(spec.fields), int))]
    logits, labels, weights, unseen = zip(*parts, *score(spec, state, data, split), strict=True)
    summary = metrics.summarise(*map(np.concatenate, (logits, labels, weights)))
    counts = unseen_by_field(spec, np.sum(unseen, axis=0))
    return summary | {"rows": data.rows(split), "unseen": counts}


def unseen_by_field(spec: Spec, counts: np.ndarray) -> dict[str, int]:
    totals = from_all_processes(counts).sum(axis=0).tolist()
    return {name: count for name, count in zip(spec.fields, totals, strict=True) if count}


@functools.partial(jax.jit, static_argnums=0)
def _score(spec: Spec, state: State, batch: Batch) -> tuple[jax.Array, ...]:
    results = apply(spec, state, batch), batch.labels, batch.weights
    return jax.lax.with_sharding_constraint(results, whole(spec.layout.mesh))
