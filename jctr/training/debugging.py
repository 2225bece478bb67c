"""Finds where a value that isn't finite first appears."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
from flax.traverse_util import flatten_dict
from jax.extend.core import get_opaque_trace_state

from jctr.data.batch import Batch
from jctr.embedding.dynamic import admission
from jctr.embedding.lookup import lookup
from jctr.precision.scaling import all_finite
from jctr.training import forward, step
from jctr.training.state import Spec, State


def first_in_forward_pass(spec: Spec, state: State, batch: Batch) -> str | None:
    """The first input or layer that would not be finite in the next step, if there is one."""
    return _first(jax.device_get(_forward_pass(spec, state, batch)))


def first_in_weights(spec: Spec, state: State) -> str | None:
    return _first(jax.device_get(_weights(spec, state)))


def _first(findings: list[dict[str, Any]]) -> str | None:
    return next((name for each in findings for name, finite in each.items() if not finite), None)


@functools.partial(jax.jit, static_argnums=0)
def _forward_pass(spec: Spec, state: State, batch: Batch) -> list[dict[str, jax.Array]]:
    batch, _ = admission.locate(spec.layout, state.ids, batch)
    rows, _ = lookup(spec.layout, state.tables, batch)
    features = forward.features(spec, batch, rows)
    found = [{"the dense inputs": all_finite(features.dense)}]
    found += [{f"the embedding of {name!r}": all_finite(features[name])} for name in features.names]
    trace = get_opaque_trace_state()

    def watch(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        result, module = method(*args, **kwargs), context.module
        # What a scan's body makes can't leave it, so its layer answers for it.
        if context.method_name == "__call__" and get_opaque_trace_state() == trace:
            name = getattr(module, "title", f"layer {'/'.join(module.path) or 'at the top'}")
            found.append({f"the output of {name}": all_finite(result)})
        return result

    variables, key = forward.variables_of(state, state.params), step.dropout_key(state)
    with nn.intercept_methods(watch):
        logits = forward.forward(spec, variables, rows, batch, key=key).logits
    return [*found, {"the loss": all_finite(forward.losses(spec, logits, batch.labels))}]


@functools.partial(jax.jit, static_argnums=0)
def _weights(spec: Spec, state: State) -> list[dict[str, jax.Array]]:
    named = flatten_dict(state.params, sep="/")
    found = [{f"the update of {name}": all_finite(named[name])} for name in reversed(named)]
    for stack, arrays in zip(spec.layout.stacks, state.tables, strict=True):
        names = ", ".join(placed.table.name for placed in stack.placed)
        found.append({f"the update of the {stack.like.role} tables {names}": all_finite(arrays)})
    return found
