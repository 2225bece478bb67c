"""A trained model as one function of plain arrays, for one device and any number of rows.

The tables are read for the whole batch. The model is traced for one row, under `vmap`, so it never
meets a symbolic size: `len(x)` and Python branches on shapes work as they do in training.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jctr.data.batch import Batch
from jctr.embedding.layout import Stack
from jctr.errors import Error
from jctr.kernels.gather import take
from jctr.serving.inputs import Inputs
from jctr.training.forward import Variables, forward, scored
from jctr.training.state import Spec

PLATFORMS = "cpu", "cuda"

Arrays = Mapping[str, Any]


class Program(NamedTuple):
    logits: Callable[[Arrays, Arrays], Float[Array, "batch *labels"]]
    """Takes the weights, then the inputs. Those are `dense`, and the stacks of `tables`."""
    regressions: tuple[bool, ...]
    """For each label, whether its "logit" is the prediction itself."""


def build(spec: Spec, variables: Variables, like: Batch) -> Program:
    """The scoring function of a model on any mesh, for batches as wide as `like`.

    `spec` is for scoring, and has no dynamic table. Only the structure of `variables` counts.
    """
    names, structure = list(dense(variables)), jax.tree.structure(variables)
    layout, lists = spec.layout, 0 if like.lists is None else like.lists.offsets.shape[1] - 1

    def logits(weights: Arrays, inputs: Arrays) -> Array:
        vectors = [
            _read(stack, at, weights, inputs, lists).astype(layout.rows_dtype(stack))
            for at, stack in enumerate(layout.stacks)
        ]
        variables = jax.tree.unflatten(structure, [weights[name] for name in names])
        each_row = jax.vmap(functools.partial(one_row, spec, like, variables))
        return each_row(vectors, inputs["keys"], inputs["dense"])

    return Program(logits, tuple(head.scale is not None for head in spec.heads))


def one_row(
    spec: Spec, like: Batch, variables: Variables, vectors: list[Array], keys: Array, numbers: Array
) -> Array:
    batch = Batch(keys[None], numbers[None], jnp.zeros((1, *like.labels.shape[1:])), jnp.ones(1))
    rows = tuple(each[None] for each in vectors)
    return scored(spec, forward(spec, variables, rows, batch).logits)[0]


def dense(variables: Variables) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(variables)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}


def shapes(example: Inputs) -> dict[str, str]:
    """The shape of each input, with `rows` and `ids` left open."""
    return {
        name: f"rows, {array.shape[1]}" if array.ndim == 2 else "ids"
        for name, array in example.items()
    }


def serialise(
    program: Program, dense: Arrays, stacks: Arrays, example: Inputs, model_name: str
) -> bytes:
    """The function as StableHLO, in `jax.export`'s format. The weights are arguments."""
    lengths = {
        name: f"stack{name.partition('/')[2]}, _" if array.ndim == 2 else None
        for name, array in stacks.items()
    }
    weights, inputs = jax.export.symbolic_args_specs(
        ({**dense, **stacks}, example), (dict.fromkeys(dense) | lengths, shapes(example))
    )
    try:
        with without_source_paths():
            export = jax.export.export(jax.jit(program.logits), platforms=PLATFORMS)
            return bytes(export(weights, inputs).serialize())
    except (NotImplementedError, ValueError, TypeError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise Error(
            f"The model {model_name} can't be exported: {reason}. An export holds only JAX "
            "operations that run on both a CPU and a GPU, and no callback into Python. Replace "
            "that operation, or score with the run's folder."
        ) from None


@contextlib.contextmanager
def without_source_paths() -> Iterator[None]:
    """A block whose programs don't record the files that they were traced from."""
    setting = "jax_traceback_in_locations_limit"
    before = getattr(jax.config, setting)
    jax.config.update(setting, 0)
    try:
        yield
    finally:
        jax.config.update(setting, before)


def _read(
    stack: Stack, at: int, weights: Arrays, inputs: Arrays, lists: int
) -> Float[Array, "batch n dim"]:
    """The vector of each field that reads a stack."""
    owners = np.full(stack.first_list + lists, -1)
    for number, placed in enumerate(stack.placed):
        owners[list(placed.table.fields)] = number
    starts = jnp.where(owners < 0, -1, weights[f"starts/{at}"][np.maximum(owners, 0)])

    def rows(ids: Array, starts: Array) -> Array:
        addresses = jnp.where((ids >= 0) & (starts >= 0), ids + starts, -1)
        found, scales = take(weights[f"weights/{at}"], addresses), weights.get(f"scales/{at}")
        return found if scales is None else found.astype(jnp.float32) * take(scales, addresses)

    singles = np.flatnonzero(owners[: stack.first_list] >= 0)
    vectors = rows(inputs["keys"][:, singles], starts[None, singles])
    if not stack.lists:
        return vectors
    bags, batch = inputs["list_bags"], vectors.shape[0]
    items = rows(inputs["list_ids"], starts[stack.first_list :][bags % lists])
    sums = jax.ops.segment_sum(items * inputs["list_weights"][:, None], bags, batch * lists)
    pooled = sums.reshape(batch, lists, stack.like.dim)[:, np.array(stack.lists)]
    return jnp.concatenate([vectors, pooled], axis=1)
