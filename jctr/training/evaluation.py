"""Runs a model over a split, and measures it."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jctr._util.console import is_primary
from jctr._util.programs import jit_with
from jctr.data.batch import Batch, stacked
from jctr.data.io.cells import Keys
from jctr.data.loader.dataset import Dataset
from jctr.metrics.labelled import Labelled
from jctr.metrics.scores import Accumulator, Metric, Scores, by_name
from jctr.routing.mesh import replicated
from jctr.routing.processes import from_all_processes
from jctr.training import forward, step
from jctr.training.devices import dispatch, feed, generic, staging
from jctr.training.state import Spec, State


@dataclasses.dataclass(frozen=True)
class Evaluator:
    """Measures models on the splits of some data."""

    data: Dataset
    with_loss: bool = False
    """Whether to add the loss that training minimises, as `average_loss`."""
    own: Mapping[str, Metric] = dataclasses.field(default_factory=dict)
    groups: Mapping[str, Keys] = dataclasses.field(default_factory=dict)
    """For the splits that get a grouped AUC, each row's group."""
    calibrates: bool = False
    """Whether the loop fits the model's calibration before it validates."""
    drawn_at_random: bool = False
    """Whether the validation rows are a random sample of the training data."""

    def __call__(self, spec: Spec, state: State, split: str) -> dict[str, Any]:
        """The metrics of a split, its number of rows, and by column how many ids were unseen."""
        total = accumulate(spec, state, self.data, split)
        scored = Labelled.of(self.data.encoding.schema.labels, total)
        found = scored.metrics(self.own, self.groups.get(split))
        if self.with_loss:
            found["average_loss"] = average_loss(spec, state, total)
        unseen = from_all_processes(np.asarray(total.unseen)).sum(axis=0)
        return found | {"unseen": by_name(spec.fields, unseen)}


def accumulate(
    spec: Spec, state: State, data: Dataset, split: str, only: range | None = None
) -> Accumulator:
    return Accumulator.of(
        score(spec, state, data, split, only), data.negative_sampling.get(split, 1)
    )


def average_loss(spec: Spec, state: State, total: Accumulator) -> float:
    return total.average_loss + (float(spec.penalty(state.params)) if spec.penalty else 0)


def score(
    spec: Spec,
    state: State,
    data: Dataset,
    split: str,
    only: range | None = None,
    *,
    raw: bool = False,
) -> Iterator[Scores]:
    """Scores every row once, in order, a batch at a time. `only` picks a run of batches.

    `raw` gives the model's outputs as they are before `scored`.
    """
    together = 1 if only else batches_together(spec, data, split)
    data = dataclasses.replace(data, batch_size=together * data.batch_size)
    numbers, inspect = only or range(data.steps(split)), data.encoding.count_unseen
    cache = staging.cache_for(spec, state, data, trains=False)
    batches = staging.batches(cache, spec, data, split, start=numbers.start, inspect=inspect)
    field_of_slot = np.array(list(map(spec.fields.index, forward.slot_fields(spec))), int)

    def scored(batch: Batch) -> Any:
        own, arrays = cache.lent(spec, state) if cache else (spec, state)
        program, starts = generic.of(own)
        return scorer(program, together)(arrays, batch, starts)

    with contextlib.closing(batches):
        chosen = itertools.islice(batches, len(numbers))
        results = feed.fetch_behind((*scored(batch), unseen) for batch, unseen in chosen)
        for number, (*arrays, hits, unseen) in zip(numbers, results, strict=True):
            first = number * data.batch_size
            rows = min(data.batch_size, data.rows(split) - first)
            outputs, logits, labels, weights, losses = (array[:rows] for array in arrays)
            if is_primary():  # the host counted every dynamic id as unseen
                np.subtract.at(unseen, field_of_slot, hits)
            scores = Scores(outputs if raw else logits, labels, weights, unseen, losses)
            yield scores.checked(split, first)


def batches_together(spec: Spec, data: Dataset, split: str) -> int:
    """How many batches one dispatch scores. Lists, and a mesh, each cut a batch their own way."""
    together = dispatch.batches_together(spec, data.batch_size)
    plain = spec.layout.mesh.size == 1 and not data.encoding.schema.fields_of("list")
    return together if plain and data.steps(split) >= together else 1


@functools.lru_cache(maxsize=16)
def scorer(program: Spec, together: int, /) -> Any:
    """The program for so many batches end to end, which needs only one's memory."""

    def score(spec: Spec, state: State, batch: Batch) -> tuple[jax.Array, ...]:
        if together == 1:
            return _score(spec, state, batch)
        *by_row, hits = jax.lax.map(
            functools.partial(_score, spec, state), stacked(batch, together)
        )
        return *(array.reshape(-1, *array.shape[2:]) for array in by_row), hits.sum(axis=0)

    return jit_with(generic.taking_starts(score), program)


def _score(spec: Spec, state: State, batch: Batch) -> tuple[jax.Array, ...]:
    logits, hits = step.infer(spec, state, batch)
    by_label = logits, forward.scored(spec, logits), batch.labels
    by_row = batch.weights, forward.losses(spec, logits, batch.labels)
    results = *(array.reshape(len(logits), -1) for array in by_label), *by_row, hits
    return jax.lax.with_sharding_constraint(results, replicated(spec.layout.mesh))
