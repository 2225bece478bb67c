"""JAX's primitives as ONNX operators. A rule takes the result's shape and type, the operands and
the primitive's parameters. It raises `NotImplementedError` for a use that it doesn't cover."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jctr.serving.onnx import graph as g
from jctr.serving.onnx.graph import Operand, apply, ints, node

Rule = Callable[..., Operand | list[Operand]]
Result = Any
"""The abstract value of a primitive's first result."""

_SAME = {
    **{n: n.title() for n in ("add", "sub", "mul", "div", "min", "neg", "abs", "sign")},
    **{n: n.title() for n in ("floor", "ceil", "exp", "log", "sqrt", "tanh", "erf", "sin", "cos")},
    **{n: n.title() for n in ("tan", "asin", "acos", "atan", "sinh", "cosh")},
    **{n: n.title() for n in ("asinh", "acosh", "atanh")},
    "add_any": "Add",
    "logistic": "Sigmoid",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}
_FORMULAS: dict[str, Callable[..., Operand]] = {
    "ne": lambda x, y: ~g.equal(x, y),
    "pow": lambda x, y: apply("Pow", x, g.cast(y, x.dtype)),
    "square": lambda x: x * x,
    "rsqrt": lambda x: 1 / apply("Sqrt", x),
    "exp2": lambda x: apply("Exp", x * math.log(2)),
    "log1p": g.log1p,
    "expm1": lambda x: g.cast(apply("Exp", g.cast(x, np.float64)) - 1, x.dtype),
    "erfc": lambda x: 1 - apply("Erf", x),
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "is_finite": lambda x: abs(x) < np.inf,
    "rem": lambda x, y: apply("Mod", x, y, fmod=1),
    "clamp": lambda low, x, high: apply("Min", apply("Max", x, low), high),
    **dict.fromkeys(("copy", "name", "stop_gradient", "sharding_constraint"), lambda x: x),
    **dict.fromkeys(("device_put", "optimization_barrier"), lambda *operands: list(operands)),
}
_REDUCTIONS = {"sum": "Sum", "prod": "Prod", "max": "Max", "min": "Min", "or": "Max", "and": "Min"}


def zeros(out: Result) -> Operand:
    return g.expand(np.zeros((), out.dtype), out.shape)


def _logical(op: str, out: Result, *operands: Operand) -> Operand:
    return apply(op if out.dtype == bool else f"Bitwise{op}", *operands)


def _max(out: Result, x: Operand, y: Operand) -> Operand:
    """ONNX Runtime fuses a Relu with the product before it."""
    zero = isinstance(y, np.ndarray) and y.size == 1 and not y.any()
    rectifies = zero and out.dtype == np.float32 and x.shape == out.shape
    return apply("Relu", x) if rectifies else apply("Max", x, y)


def _integer_pow(out: Result, x: Operand, *, y: int) -> Operand:
    power = functools.reduce(g.Value.__mul__, [x] * abs(y)) if y else zeros(out) + 1
    return 1 / power if y < 0 else power


def _round(_: Result, x: Operand, *, rounding_method: Any) -> Operand:
    if rounding_method == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        return apply("Round", x)
    return apply("Sign", x) * apply("Floor", abs(x) + 0.5)


def _select_n(out: Result, which: Operand, *cases: Operand) -> Operand:
    if out.dtype == bool:  # which ONNX Runtime's Where doesn't take
        numbers = [g.cast(case, np.uint8) for case in cases]
        return g.cast(_select_n(numbers[0], which, *numbers), bool)
    chosen = cases[0]
    for at, case in enumerate(cases[1:], 1):
        chosen = g.where(which if which.dtype == bool else which >= at, case, chosen)
    return chosen


def _broadcast_in_dim(
    out: Result, x: Operand, *, broadcast_dimensions: Sequence[int], **_: Any
) -> Operand:
    x = g.unexpanded(x)
    own = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return g.expand(g.reshape(x, [own.get(at, 1) for at in range(out.ndim)]), out.shape)


def _reshape(out: Result, x: Operand, *, dimensions: Sequence[int] | None, **_: Any) -> Operand:
    return g.reshape(g.transpose(x, dimensions) if dimensions else x, out.shape)


def _slice(
    _: Result, x: Operand, *, start_indices: Any, limit_indices: Any, strides: Any = None
) -> Operand:
    steps = strides or [1] * len(x.shape)
    for axis, bounds in enumerate(zip(start_indices, limit_indices, steps, strict=True)):
        x = g.narrow(x, axis, *bounds)
    return x


def _dynamic_slice(out: Result, x: Operand, *starts: Operand, **_: Any) -> Operand:
    """Under `vmap` its starts are constants, since it would otherwise be a gather."""
    for axis, (start, size) in enumerate(zip(starts, out.shape, strict=True)):
        if size != x.shape[axis]:
            first = int(np.clip(start, 0, x.shape[axis] - size))
            x = g.narrow(x, axis, first, first + size)
    return x


def _split(_: Result, x: Operand, *, sizes: Sequence[int], axis: int) -> list[Operand]:
    bounds = itertools.pairwise([0, *itertools.accumulate(map(int, sizes))])
    return [g.narrow(x, axis, *own) for own in bounds]


def stack(parts: Sequence[Operand], axis: int) -> Operand:
    shape = *parts[0].shape[:axis], 1, *parts[0].shape[axis:]
    return g.concatenate([g.reshape(part, shape) for part in parts], axis)


def _tile(out: Result, x: Operand, *, reps: Sequence[int]) -> Operand:
    return node("Tile", x, ints(*reps), shape=out.shape)


def _rev(_: Result, x: Operand, *, dimensions: Sequence[int]) -> Operand:
    for axis in (axis for axis in dimensions if x.shape[axis] != 1):
        x = g.take(x, np.arange(x.shape[axis])[::-1], axis)
    return x


def _pad(_: Result, x: Operand, fill: Operand, *, padding_config: Any) -> Operand:
    for axis, (low, high, interior) in enumerate(padding_config):
        if interior:
            raise NotImplementedError("with interior padding")
        x = g.narrow(x, axis, max(-low, 0), x.shape[axis] + min(high, 0))
        before, after = (
            g.expand(fill, (*x.shape[:axis], max(size, 0), *x.shape[axis + 1 :]))
            for size in (low, high)
        )
        x = g.concatenate([before, x, after], axis)
    return x


def _reduce(op: str, out: Result, x: Operand, *, axes: Sequence[int], **_: Any) -> Operand:
    if op == "ReduceSum" and 0 in x.shape:
        return zeros(out)
    return g.reduce(op, x, axes)


def _arg(op: str, out: Result, x: Operand, *, axes: Sequence[int], **_: Any) -> Operand:
    x = g.cast(x, np.uint8) if x.dtype == bool else x
    return g.cast(node(op, x, shape=out.shape, dtype=np.int64, axis=axes[0], keepdims=0), out.dtype)


def _cumsum(out: Result, x: Operand, *, axis: int, reverse: bool) -> Operand:
    return node("CumSum", x, np.array(axis, np.int64), shape=out.shape, reverse=int(reverse))


def _top_k(out: Result, x: Operand, *, k: int, axis: int = -1, **_: Any) -> list[Operand]:
    values = node("TopK", x, ints(k), shape=out.shape, axis=axis)
    places = dataclasses.replace(values, dtype=np.dtype(np.int64), output=1)
    return [values, g.cast(places, np.int32)]


def _reduce_window(op: str, out: Result, x: Operand, **own: Any) -> Operand:
    """Pooling, as a slice for each place in the window."""
    if set(own["base_dilation"]) != {1}:
        raise NotImplementedError("with a dilated input")
    fill = np.array({"Add": 0, "Max": -np.inf, "Min": np.inf}[op], x.dtype)
    x = _pad(out, x, fill, padding_config=[(*pair, 0) for pair in own["padding"]])
    axes = zip(own["window_dimensions"], own["window_strides"], own["window_dilation"], strict=True)
    for axis, (window, stride, gap) in enumerate(axes):
        span = (out.shape[axis] - 1) * stride + 1
        parts = [g.narrow(x, axis, at * gap, at * gap + span, stride) for at in range(window)]
        x = functools.reduce(functools.partial(apply, op), parts)
    return x


def _dot_general(out: Result, x: Operand, y: Operand, *, dimension_numbers: Any, **_: Any) -> Any:
    if 0 in x.shape:
        return zeros(out)
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    x_free, y_free = _others(x, *x_summed, *x_batch), _others(y, *y_summed, *y_batch)
    left = _merged(g.cast(x, out.dtype), *[x_batch] * bool(x_batch), x_free, x_summed)
    right = _merged(g.cast(y, out.dtype), *[y_batch] * bool(y_batch), y_summed, y_free)
    product = node("MatMul", left, right, shape=(*left.shape[:-1], right.shape[-1]))
    return g.reshape(product, out.shape)


def _convolution(out: Result, x: Operand, filters: Operand, **own: Any) -> Operand:
    if set(own["lhs_dilation"]) - {1} or own["batch_group_count"] > 1:
        raise NotImplementedError("that is transposed, or whose filters depend on the row")
    x_order, filter_order, out_order = own["dimension_numbers"]
    result = node(
        "Conv",
        g.transpose(x, x_order),
        g.transpose(filters, filter_order),
        shape=tuple(out.shape[at] for at in out_order),
        strides=list(own["window_strides"]),
        dilations=list(own["rhs_dilation"]),
        pads=[int(pair[end]) for end in (0, 1) for pair in own["padding"]],
        group=own["feature_group_count"],
    )
    return g.transpose(result, np.argsort(out_order).tolist())


def _gather(out: Result, x: Operand, starts: Operand, **own: Any) -> Operand:
    """Merges the axes that are indexed, and reads each element of a slice by its place in them."""
    numbers, sizes = own["dimension_numbers"], own["slice_sizes"]
    indexed, x_batch = numbers.start_index_map, numbers.operand_batching_dims
    rest = _others(x, *indexed, *x_batch)
    for axis in rest:
        x = g.narrow(x, axis, 0, sizes[axis])
    *outer, last = range(len(starts.shape))
    batch = list(numbers.start_indices_batching_dims)
    outer = batch + [axis for axis in outer if axis not in batch]
    starts = g.cast(g.transpose(starts, [*outer, last]), np.int64)

    extents, window = [x.shape[axis] for axis in indexed], [sizes[axis] for axis in indexed]
    clamped = g.clip(starts, 0, ints(*extents) - ints(*window))
    strides = [math.prod(extents[at + 1 :]) for at in range(len(extents))]
    terms = [g.take(clamped, at, last) for at in range(len(indexed))]
    first = sum((t * n for t, n in zip(terms[:-1], strides, strict=False)), terms[-1])
    offsets = np.ravel_multi_index(tuple(np.indices(window)), extents)
    places = g.reshape(first, first.shape + (1,) * len(window))
    places = places + offsets if offsets.any() else places

    before = [] if batch else [axis for axis in rest if axis < min(indexed)]
    after = [axis for axis in rest if axis not in before]
    table = _merged(x, *zip([*x_batch, *before]), indexed, *zip(after))
    if batch:
        shape = places.shape + table.shape[len(batch) + 1 :]
        found = node("GatherND", table, g.unsqueeze(places), shape=shape, batch_dims=len(batch))
    else:
        found = g.take(table, places, len(before))

    # Axes are named by their number in x, or by ~ their number in `starts`.
    have = [*before, *(~axis for axis in outer), *indexed, *after]
    dropped = numbers.collapsed_slice_dims
    kept, others = iter(_others(x, *dropped, *x_batch)), iter(range(last))
    want = [next(kept) if at in numbers.offset_dims else ~next(others) for at in range(out.ndim)]
    found = g.reshape(g.transpose(found, [have.index(n) for n in (*want, *dropped)]), out.shape)
    if own["mode"] != jax.lax.GatherScatterMode.FILL_OR_DROP:
        return found
    inside = g.reduce("ReduceMin", g.equal(starts, clamped), [last])
    inside = g.transpose(inside, np.argsort(outer).tolist())
    spread = [at for at in range(out.ndim) if at not in numbers.offset_dims]
    inside = _broadcast_in_dim(out, inside, broadcast_dimensions=spread)
    return _select_n(out, inside, np.array(own["fill_value"], out.dtype), found)


def _others(x: Operand, *axes: int) -> list[int]:
    return [axis for axis in range(len(x.shape)) if axis not in axes]


def _merged(x: Operand, *groups: Sequence[int]) -> Operand:
    """`x` with one axis for each group of its axes."""
    turned = g.transpose(x, [axis for group in groups for axis in group])
    return g.reshape(turned, [math.prod(x.shape[axis] for axis in group) for group in groups])


def _elementwise(formula: Callable[..., Operand]) -> Rule:
    return lambda _, *operands, **__: formula(*operands)


LAYOUTS: dict[str, Rule] = {
    "broadcast_in_dim": _broadcast_in_dim,
    "concatenate": lambda _, *parts, dimension: g.concatenate(parts, dimension),
    "convert_element_type": lambda out, x, **_: g.cast(x, out.dtype),
    "reshape": _reshape,
    "slice": _slice,
    "split": _split,
    "squeeze": lambda out, x, **_: g.reshape(x, out.shape),
    "stack": lambda _, *parts, axis: stack(parts, axis),
    "transpose": lambda _, x, permutation: g.transpose(x, permutation),
    "unstack": lambda _, x, axis: [g.take(x, at, axis) for at in range(x.shape[axis])],
}
"""The rules that give constants for constants, which saves compiling an operation to fold them."""

RULES: dict[str, Rule] = {
    **LAYOUTS,
    **{name: _elementwise(functools.partial(apply, op)) for name, op in _SAME.items()},
    **{name: _elementwise(formula) for name, formula in _FORMULAS.items()},
    **{name: functools.partial(_logical, name.title()) for name in ("and", "or", "xor", "not")},
    **{f"reduce_{n}": functools.partial(_reduce, f"Reduce{op}") for n, op in _REDUCTIONS.items()},
    "argmax": functools.partial(_arg, "ArgMax"),
    "argmin": functools.partial(_arg, "ArgMin"),
    "conv_general_dilated": _convolution,
    "cumsum": _cumsum,
    "dot_general": _dot_general,
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "integer_pow": _integer_pow,
    "max": _max,
    "pad": _pad,
    "reduce_window_max": functools.partial(_reduce_window, "Max"),
    "reduce_window_min": functools.partial(_reduce_window, "Min"),
    "reduce_window_sum": functools.partial(_reduce_window, "Add"),
    "rev": _rev,
    "round": _round,
    "select_n": _select_n,
    "tile": _tile,
    "top_k": _top_k,
}
